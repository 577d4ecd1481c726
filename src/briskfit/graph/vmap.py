"""Vectorisation: a pass that gives a graph one more leading axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from briskfit.graph import primitives, scan
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import BOOL, ELEMENTWISE, Node, Op, Shape, replace, walk
from briskfit.graph.numpy_api.joining import merge
from briskfit.graph.primitives import Labels, Stride


def vmap(roots: Sequence[Node], batches: Mapping[Node, Node], size: Integer) -> list[Node]:
    """The stacked values of `roots`, when each key of `batches` runs along axis 0 of its value."""
    batched = dict(batches)
    loops: dict[Node, list[Node]] = {}

    def stacked(node: Node) -> Node:
        return batched.get(node) or primitives.broadcast(node, (size, *node.shape))

    for node in walk(roots, batches):
        if node in batched:
            continue
        if node.op is Op.RESULT and node.inputs[0] in loops:
            batched[node] = loops[node.inputs[0]][node.attribute]
        elif any(operand in batched for operand in node.inputs):
            if node.op is Op.SCAN:
                loops[node] = _batch_scan(node, batched, size)
            elif node.op in (Op.GATHER, Op.SCATTER_ADD):
                batched[node] = _batch_indexing(node, list(map(stacked, node.inputs)), batched)
            else:
                batched[node] = _batch(node, batched, (size, *node.shape))
    return [stacked(root) for root in roots]


def _align(operand: Node, rank: int) -> Node:
    """Insert axes after the batch axis, so that broadcasting leaves that one in front."""
    ones = (1,) * (rank - operand.rank)
    return primitives.reshape(operand, (operand.shape[0], *ones, *operand.shape[1:]))


def _batch_padding(node: Node, shape: Shape) -> Node | None:
    """Shared pieces of a concatenation, with the batch axis, so that it is still seen as one."""
    pads: list[Node] = []
    pending, join = [node], Op.OR if node.dtype == BOOL else Op.ADD
    while pending:
        term = pending.pop()
        if term.shape != shape[1:] or term.op not in (Op.PAD, join) or len(pads) > 1024:
            return None
        if term.op is Op.PAD:
            piece = primitives.broadcast(term.inputs[0], (shape[0], *term.inputs[0].shape))
            pads.append(_batch(term, {term.inputs[0]: piece}, shape))
        else:
            pending.extend(reversed(term.inputs))
    return merge(pads)


def _batch(node: Node, batched: Mapping[Node, Node], shape: Shape) -> Node:
    operands = [batched.get(operand, operand) for operand in node.inputs]
    attribute = node.attribute
    if node.op in ELEMENTWISE or node.op is Op.BROADCAST:
        operands = [_align(batched[x], len(shape)) if x in batched else x for x in node.inputs]
        if node.op in (Op.ADD, Op.OR):
            operands = [_batch_padding(x, shape) or x for x in operands]
    elif node.op is Op.RESHAPE:
        return primitives.reshape(operands[0], shape)
    elif node.op is Op.TRANSPOSE:
        attribute = (0, *[axis + 1 for axis in attribute])
    elif node.op in (Op.SLICE, Op.PAD):
        attribute = (Stride(0, 1), *attribute)
    elif node.op in (Op.UNFOLD, Op.FOLD):
        attribute = tuple(window._replace(axis=window.axis + 1) for window in attribute)
    elif node.op is Op.REDUCE:
        attribute = (attribute[0], tuple(axis + 1 for axis in attribute[1]))
    elif node.op is Op.CONTRACT:
        label = max(attribute.left + attribute.right, default=0) + 1
        present = [operand in batched for operand in node.inputs] + [True]
        attribute = Labels(*[(label,) * p + old for p, old in zip(present, attribute, strict=True)])
    return Node(node.op, tuple(operands), shape, node.dtype, attribute)


def _batch_indexing(node: Node, operands: list[Node], batched: Mapping[Node, Node]) -> Node:
    shared = node.attribute
    if node.op is Op.SCATTER_ADD:
        return primitives.scatter_add(operands[0], operands[1], node.shape[shared], shared + 1)
    if node.inputs[0] in batched:
        return primitives.gather(operands[0], operands[1], shared + 1)
    # One source serves the whole batch: the batch is more picks, and the source is not copied.
    picks = primitives.move_axis(operands[1], 0, shared)
    return primitives.move_axis(primitives.gather(node.inputs[0], picks, shared), shared, 0)


def _batch_scan(loop: Node, batched: Mapping[Node, Node], size: Integer) -> list[Node]:
    body: scan.Scan = loop.attribute
    parameters, results = scan.open_body(loop)
    carries, sequences = [], []
    inner, outer = dict[Node, Node](), dict[Node, Node]()
    for position, (parameter, operand) in enumerate(zip(parameters, loop.inputs, strict=True)):
        if position < body.carries:
            first = primitives.broadcast(batched.get(operand, operand), (size, *operand.shape))
            inner[parameter] = primitives.placeholder(first.shape, first.dtype)
            carries.append((inner[parameter], first))
        elif position >= body.varying:
            (inner if operand in batched else outer)[parameter] = batched.get(operand, operand)
        elif operand in batched:
            sequence = primitives.move_axis(batched[operand], 0, 1)
            inner[parameter] = scan.step_of(sequence)
            sequences.append((inner[parameter], sequence))
        else:
            sequences.append((parameter, operand))
    results = vmap(replace(results, outer), inner, size)
    last, stacks = scan.scan(
        [(*carry, result) for carry, result in zip(carries, results, strict=False)],
        sequences,
        results[body.carries :],
        body.length,
        body.reverse,
    )
    return last + [primitives.move_axis(stack, 1, 0) for stack in stacks]
