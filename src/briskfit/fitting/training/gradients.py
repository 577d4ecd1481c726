"""The gradient of a batch's cost, by dense forward mode, hybrid forward mode or reverse mode.

Forward mode carries one derivative for each number that a sample reads from the parameters. Dense
mode counts the whole vector as read. Hybrid mode looks at the indices: a pixel that picks 2 cells
of 100 carries their 10 derivatives and not 500, and they are scattered to their places at the end.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from briskfit.autodiff import rules
from briskfit.autodiff.forward import push_forward
from briskfit.autodiff.reverse import gradients, pull_back
from briskfit.graph import integers, primitives
from briskfit.graph.nodes import VIEWS, Node, Op, replace, walk
from briskfit.graph.program import ROWS
from briskfit.graph.tracer import Array, trace, tracing
from briskfit.graph.vmap import vmap

MODES = ("auto", "dense", "hybrid", "reverse")
#: By default, up to this many derivatives are each given code of their own.
CRITICALITY = 32
TYPICAL_ROWS = 1024
#: `exp` and its like are series of about this length.
_FUNCTION_OPERATIONS = 16


class Derivative(NamedTuple):
    gradient: Node
    mode: str
    #: Roughly how many numbers it computes, for `TYPICAL_ROWS` samples.
    work: int


def differentiate(
    cost: Node, prediction: Node, params: Node, mode: str, criticality: int
) -> Derivative:
    """The cost's gradient by that mode. Up to `prediction`, rows must not meet."""
    found = {}
    with tracing(cost.dtype):
        if mode in ("auto", "reverse"):
            found["reverse"] = gradients(cost, [params])[0]
        if mode == "dense":
            found["dense"] = _forward(_shares(cost, prediction), params, [params], criticality=0)
        if mode in ("auto", "hybrid"):
            shares = _shares(cost, prediction)
            reads = _reads(shares, params)
            if mode == "hybrid" or sum(map(_entries, reads)) <= criticality:
                found["hybrid"] = _forward(shares, params, reads, criticality)
    options = [Derivative(gradient, name, _work([gradient])) for name, gradient in found.items()]
    return min(options, key=lambda option: option.work)


def _shares(cost: Node, prediction: Node) -> Node:
    """A number for each row, whose sum has the cost's gradient. A loss may couple the rows."""
    model = set(walk([prediction]))
    # A loss may reach behind the prediction, as a cross-entropy does for the logits.
    used = [x for node in walk([cost], model) if node not in model for x in node.inputs]
    ends = [node for node in dict.fromkeys(used) if node in model]
    rows = trace(primitives.extent(ROWS)).astype(cost.dtype)
    total = None
    slopes = pull_back([(cost, primitives.constant(1, cost.dtype))], ends)
    for end, slope in zip(ends, slopes, strict=True):
        if slope is not None:
            fixed = primitives.elementwise(Op.STOP_GRADIENT, slope)
            terms = trace(primitives.elementwise(Op.CHAIN, fixed, end))
            others = tuple(axis for axis, size in enumerate(end.shape) if size != ROWS)
            term = np.sum(terms, others) if ROWS in end.shape else np.sum(terms) / rows
            total = rules.add(total, primitives.broadcast(term.node, (ROWS,)))
    return total or primitives.full((ROWS,), 0, cost.dtype)


def _reads(shares: Node, params: Node) -> list[Node]:
    """The slices and picks of the parameters on which the result depends smoothly."""
    order = walk([shares])
    selections = {params}
    for node in order:
        picks = (node.op in VIEWS and node.op is not Op.BROADCAST) or node.op is Op.GATHER
        if picks and node.inputs[0] in selections and ROWS not in node.shape[1:]:
            selections.add(node)
    live, found = {shares}, list[Node]()
    for node in reversed(order):
        if node in live and node in selections:
            found.append(node)
        elif node in live and rules.is_differentiable(node):
            live.update(node.inputs)
    return found


def _own_shape(read: Node) -> tuple[int, ...]:
    """The shape of what one sample reads."""
    return integers.static(read.shape[read.shape[:1] == (ROWS,) :])


def _entries(read: Node) -> int:
    return math.prod(_own_shape(read))


def _forward(shares: Node, params: Node, reads: Sequence[Node], criticality: int) -> Node:
    """The gradient, from a tangent for each entry of each read: apart if few, else as a block."""
    # One read may be made from another, so each gets a placeholder to keep them apart.
    stand_ins = {read: primitives.placeholder(read.shape, read.dtype) for read in reads}
    (cut,) = replace([shares], stand_ins)
    sparse = sum(map(_entries, reads)) <= criticality
    slopes = []
    for read, stand_in in stand_ins.items():
        shape, count = _own_shape(read), _entries(read)
        direction = primitives.placeholder(shape, read.dtype)
        seeds = {stand_in: primitives.broadcast(direction, read.shape)}
        change = rules.or_zeros(push_forward([cut], seeds)[0], cut)
        places = trace(primitives.iota(count))
        basis = (places[:, None] == places).astype(read.dtype).reshape(count, *shape)
        if sparse:
            units = [
                basis[i].node if count > 1 else primitives.full(shape, 1, read.dtype)
                for i in range(count)
            ]
            rows = np.stack([trace(replace([change], {direction: x})[0]) for x in units])
        else:
            rows = trace(vmap([change], {direction: basis.node}, count)[0])
        slope: Array = np.sum(rows, 1) if shape == read.shape else rows.T
        slopes.append(primitives.reshape(slope.node, read.shape))
    slopes = replace(slopes, {stand_in: read for read, stand_in in stand_ins.items()})
    return rules.or_zeros(pull_back(list(zip(reads, slopes, strict=True)), [params])[0], params)


def _work(roots: Sequence[Node]) -> int:
    """Roughly how many numbers are computed, for a batch of typical size."""
    total = 0
    for node in walk(roots):
        sizes = [integers.product(each.shape) for each in (node, *node.inputs)]
        if node.op is Op.SCAN:
            total += _typical(node.attribute.length) * _work(node.attribute.results)
        elif node.op is Op.CONTRACT:
            # Each label occurs in two of the three shapes, or in all.
            total += math.isqrt(math.prod(map(_typical, sizes)))
        elif node.op is Op.FUNCTION:
            total += _FUNCTION_OPERATIONS * _typical(sizes[0])
        elif node.inputs and node.op not in VIEWS:
            total += _typical(sizes[node.op in (Op.REDUCE, Op.SCATTER_ADD)])
    return total


def _typical(size: integers.Integer) -> int:
    return integers.resolve(size, {}, default=TYPICAL_ROWS)
