"""The operations through which rows' lengths cannot be followed."""

from __future__ import annotations

from collections.abc import Set

from briskfit.graph import integers
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import UINT32, Node, Op, Shape
from briskfit.graph.program import ROWS
from briskfit.graph.ragged.extents import PaddingError, never_shrinks
from briskfit.graph.rows import ROW_SYMBOL, mixes_rows, row_axes

_SUMS = (Op.REDUCE, Op.CONTRACT, Op.SCATTER_ADD)


def per_row(extent: Integer) -> Integer:
    """Rows and steps may share an axis, row after row. This is one row's part of it."""
    return integers.substitute(extent, {ROW_SYMBOL: 1})


def ragged_axes(shape: Shape, symbols: Set[Atom]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if symbols & integers.leaves(size)]


def check(node: Node, symbols: Set[Atom]) -> None:
    """Raise if the operation cannot be made blind to padding."""
    problem = _problem(node, symbols)
    if problem is not None:
        shapes = " and ".join(str(operand.shape) for operand in node.inputs)
        raise PaddingError(f"{problem} ({node.op.name.lower()} of {shapes} to {node.shape})", node)


def _problem(node: Node, symbols: Set[Atom]) -> str | None:
    axes = ragged_axes(node.shape, symbols)
    for size in (node.shape[axis] for axis in axes):
        part = per_row(size)
        if size not in (part, ROWS * part):
            return "an axis mixes rows and steps"
        if not all(never_shrinks(part, symbol) for symbol in symbols & integers.leaves(part)):
            return "an axis gets shorter as the sequence gets longer"
    if node.op is Op.SCAN or not any(ragged_axes(x.shape, symbols) for x in node.inputs):
        return None
    source = node.inputs[0]
    if mixes_rows(node) and (axes or row_axes(node) or node.op not in _SUMS):
        return "it mixes different rows step by step"
    if _counts_for_random_bits(node) or _counts_for_random_bits(source):
        return None
    if any(operand.op is Op.IOTA and row_axes(operand) for operand in node.inputs):
        return "it numbers the steps of all rows together"
    if node.op is Op.RESHAPE and _runs(source.shape, symbols) != _runs(node.shape, symbols):
        return "a reshape moves padding in between real steps"
    if node.op is Op.REDUCE and node.attribute[0] == "argmax":
        inner = set(node.attribute[1][1:])
        if inner.intersection(ragged_axes(source.shape, symbols)):
            return "a position in a flattened array counts the padding"
    if node.op is Op.FOLD and any(symbols & integers.leaves(w.start) for w in node.attribute):
        return "the windows start at a place that depends on the length"
    return None


def _counts_for_random_bits(node: Node) -> bool:
    """Which random numbers a step gets may depend on the padding, as it does on its row."""
    return node.op is Op.CAST and node.dtype == UINT32 and node.inputs[0].op is Op.IOTA


def _runs(shape: Shape, symbols: Set[Atom]) -> list[Integer]:
    """For each ragged axis, how many runs of real values and then padding the array has."""
    return [
        integers.product(shape[:axis]) * (1 if shape[axis] == per_row(shape[axis]) else ROWS)
        for axis in ragged_axes(shape, symbols)
    ]
