"""What a traced graph shows about a model, whichever layers made it."""

from __future__ import annotations

import math
from collections.abc import Iterable

from briskfit.graph import integers, primitives
from briskfit.graph.functions.sigmoids import sigmoid
from briskfit.graph.nodes import ELEMENTWISE, VIEWS, Node, Op, dependants, walk
from briskfit.graph.rows import row_axes
from briskfit.graph.tracer import Array, Tracer, trace
from briskfit.nn.activations import softmax

_SOURCES = (Op.INPUT, Op.GATHER, Op.CONTRACT)


def before_sigmoid(scores: Array) -> Array | None:
    """The logits, if `scores` came straight from a sigmoid."""
    if not isinstance(scores, Tracer):
        return None
    node = _before_reshape(scores.node)
    if node.attribute is not sigmoid:
        return None
    return trace(primitives.reshape(node.inputs[0], scores.node.shape))


def before_softmax(scores: Array) -> Array | None:
    """The logits, if `scores` came straight from a softmax over their last axis."""
    if not isinstance(scores, Tracer):
        return None
    node = logits = _before_reshape(scores.node)
    for op in (Op.DIVIDE, Op.FUNCTION, Op.SUBTRACT):
        if logits.op is not op:
            return None
        logits = logits.inputs[0]
    if logits.shape[-1:] != scores.node.shape[-1:] or logits.shape[-1:] in ((), (1,)):
        return None
    # Equal graphs are one object, so making the softmax again tells whether this was one.
    if softmax(trace(logits)).node is not node:
        return None
    return trace(primitives.reshape(logits, scores.node.shape))


def _before_reshape(node: Node) -> Node:
    return node.inputs[0] if node.op is Op.RESHAPE else node


def is_linear(scores: Array) -> bool:
    """Whether `scores` come from a linear layer, and have since been at most scaled or added to."""
    if not isinstance(scores, Tracer):
        return False
    linear: set[Node] = set()
    data: set[Node] = set()
    for node in walk([scores.node]):
        source = node.op in _SOURCES and any(not isinstance(size, int) for size in node.shape)
        if source or not data.isdisjoint(node.inputs):
            data.add(node)
        # Statistics of the batch and dropout's masks count as fixed factors.
        varying = [
            each
            for each in node.inputs
            if each in data and any(not isinstance(size, int) for size in each.shape)
        ]
        if node.op in (Op.ADD, Op.SUBTRACT):
            keeps = not linear.isdisjoint(varying)
        elif node.op is Op.DIVIDE:
            keeps = varying == [node.inputs[0]] and varying[0] in linear
        else:
            scales = node.op in (Op.MULTIPLY, Op.NEGATIVE, Op.SELECT, Op.CAST, Op.REDUCE, *VIEWS)
            keeps = scales and len(varying) == 1 and varying[0] in linear
        if source or keeps:
            linear.add(node)
    return scores.node in linear


def is_broadcast_against(targets: Node, predictions: Node, roots: Iterable[Node]) -> bool:
    """Whether the targets, as they came, get stretched over the predictions' units or rows."""
    order = walk(roots, [targets, predictions])
    predicted = dependants(order, [predictions])
    return any(
        predictions in node.inputs or len(row_axes(node)) > 1
        for node in order
        if node.op in ELEMENTWISE
        and node in predicted
        and targets in node.inputs
        and node.shape != targets.shape
    )


def values_per_row(roots: Iterable[Node]) -> int:
    """How many numbers one row has in the largest array on the way, windows aside."""
    arrays = [node for node in walk(roots) if row_axes(node) and node.op is not Op.UNFOLD]
    return max([1, *[integers.resolve(integers.product(x.shape), {}, 1) for x in arrays]])


def products_per_row(roots: Iterable[Node]) -> int:
    """How many multiplications the contractions make for one row: a rough measure of work."""
    total = 0
    for node in walk(roots):
        if node.op is Op.CONTRACT:
            (left, right), labels = node.inputs, node.attribute
            sizes = dict(zip(labels.left + labels.right, left.shape + right.shape, strict=True))
            total += math.prod(integers.resolve(size, {}, 1) for size in sizes.values())
    return total
