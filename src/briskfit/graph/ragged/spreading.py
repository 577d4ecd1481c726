"""Giving a scalar a different value in each row, in a graph that already has an axis of rows.

This is `vmap`, except that the new axis merges with the rows' own wherever the two meet. Until
then a value is "lifted": it has the rows as an extra first axis.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from briskfit.graph import integers, primitives, scan
from briskfit.graph.nodes import ELEMENTWISE, Node, Op, walk
from briskfit.graph.program import ROWS
from briskfit.graph.ragged.extents import PaddingError, resized
from briskfit.graph.rows import ROW_SYMBOL, mixes_rows, row_axes
from briskfit.graph.vmap import vmap

_SHARED = "it makes one value for all rows from the length of each"


class _Value(NamedTuple):
    node: Node
    lifted: bool = False

    def lift(self) -> Node:
        return (
            self.node if self.lifted else primitives.broadcast(self.node, (ROWS, *self.node.shape))
        )


def spread_over_rows(roots: Sequence[Node], scalars: Mapping[Node, Node]) -> list[Node]:
    """`roots`, when each placeholder takes its values from a vector, which may use earlier ones."""
    known: dict[Node, _Value] = {}
    for scalar, vector in scalars.items():
        known[scalar] = _Value(_spread([vector], known)[0].node, lifted=True)
    values = _spread(roots, known)
    if any(value.lifted for value in values):
        raise PaddingError(_SHARED)
    return [value.node for value in values]


def _spread(roots: Sequence[Node], known: dict[Node, _Value]) -> list[_Value]:
    loops: dict[Node, list[_Value]] = {}
    for node in walk(roots, known):
        if node in known or node.op is Op.SCAN:
            continue
        if node.op is Op.RESULT:
            (loop,) = node.inputs
            if loop not in loops:
                loops[loop] = _scan(loop, [known[operand] for operand in loop.inputs])
            known[node] = loops[loop][node.attribute]
            continue
        operands = [known[operand] for operand in node.inputs]
        if any(operand.lifted for operand in operands):
            known[node] = _apply(node, operands)
        else:
            known[node] = _Value(node.with_inputs(operand.node for operand in operands))
    return [known[root] for root in roots]


def _row_axis(node: Node) -> int | None:
    axes = row_axes(node)
    if len(axes) > 1 or any(node.shape[axis] != ROWS for axis in axes):
        raise PaddingError("it uses each row's length after rows were merged or paired", node)
    return axes[0] if axes else None


def _apply(node: Node, operands: Sequence[_Value]) -> _Value:
    """An operation of which some operand is lifted."""
    axis = _row_axis(node)
    if mixes_rows(node):
        raise PaddingError(_SHARED, node)
    if axis is not None and (node.op in ELEMENTWISE or node.op is Op.BROADCAST):
        placed = [_place(x.node, axis, node.rank) if x.lifted else x.node for x in operands]
        return _Value(node.with_inputs(placed))
    # Anything else is done for a batch of one row, and vectorised over the rows.
    stand_ins, batches = [], dict[Node, Node]()
    for operand, lifted in operands:
        if not lifted and (own := _row_axis(operand)) is not None:
            shape = (*operand.shape[:own], 1, *operand.shape[own + 1 :])
            operand = primitives.reshape(primitives.move_axis(operand, own, 0), (ROWS, *shape))
            lifted = True
        stand_ins.append(scan.step_of(operand) if lifted else operand)
        batches |= {stand_ins[-1]: operand} if lifted else {}
    (result,) = vmap([resized(node, stand_ins, {ROW_SYMBOL: 1})], batches, ROWS)
    return _Value(result, True) if axis is None else _Value(_place(result, axis, node.rank))


def _place(lifted: Node, axis: int, rank: int) -> Node:
    """Move the rows to where, at that rank, the value has an axis of size 1."""
    shape = (1,) * (rank + 1 - lifted.rank) + lifted.shape[1:]
    squeezed = primitives.reshape(lifted, (ROWS, *shape[:axis], *shape[axis + 1 :]))
    return primitives.move_axis(squeezed, 0, axis)


def _scan(loop: Node, operands: Sequence[_Value]) -> list[_Value]:
    body: scan.Scan = loop.attribute
    if not any(operand.lifted for operand in operands):
        return list(map(_Value, scan.results_of(loop.with_inputs(x.node for x in operands))))
    if ROW_SYMBOL in integers.leaves(body.length):
        raise PaddingError("a scan over the rows uses their lengths", loop)
    parameters, results = scan.open_body(loop)
    known, carries, sequences = dict(zip(parameters, operands, strict=True)), [], []
    for parameter, operand in zip(parameters[: body.carries], operands, strict=False):
        lifted = not row_axes(parameter)
        first = operand.lift() if lifted else operand.node
        known[parameter] = _Value(primitives.placeholder(first.shape, first.dtype), lifted)
        carries.append((known[parameter], first))
    for parameter in parameters[body.carries : body.varying]:
        array, lifted = known[parameter]
        array = primitives.move_axis(array, 0, 1) if lifted else array
        known[parameter] = _Value(scan.step_of(array), lifted)
        sequences.append((known[parameter].node, array))
    values = _spread(results, known)
    triples = [
        (carry.node, first, value.lift() if carry.lifted else value.node)
        for (carry, first), value in zip(carries, values, strict=False)
    ]
    outputs = values[body.carries :]
    last, stacks = scan.scan(triples, sequences, [value.node for value in outputs], *body[-2:])
    return [_Value(node, carry.lifted) for node, (carry, _) in zip(last, carries, strict=True)] + [
        _Value(primitives.move_axis(stack, 1, 0), True) if value.lifted else _Value(stack)
        for stack, value in zip(stacks, outputs, strict=True)
    ]
