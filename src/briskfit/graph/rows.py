"""Where a graph's rows are, and whether it keeps them apart."""

from __future__ import annotations

from collections.abc import Iterable

from briskfit.graph import integers
from briskfit.graph.nodes import Node, Op, walk
from briskfit.graph.program import ROWS

(ROW_SYMBOL,) = integers.leaves(ROWS)


def row_axes(node: Node) -> list[int]:
    """The axes whose sizes depend on the number of rows."""
    return [axis for axis, size in enumerate(node.shape) if ROW_SYMBOL in integers.leaves(size)]


def couples_rows(roots: Iterable[Node]) -> bool:
    """Whether a row's values may depend on the other rows of its batch, or on their number."""
    return any(map(mixes_rows, walk(roots)))


def mixes_rows(node: Node) -> bool:
    if node.op is Op.EXTENT:
        return ROW_SYMBOL in integers.leaves(node.attribute)
    if node.op is Op.SCAN:
        loop = node.attribute
        return ROW_SYMBOL in integers.leaves(loop.length) or couples_rows(loop.results)
    if not any(map(row_axes, node.inputs)):
        return False
    axes = row_axes(node.inputs[0])
    if node.op in (Op.SLICE, Op.PAD):
        return any(
            node.attribute[axis] != (0, 1) or node.shape[axis] != node.inputs[0].shape[axis]
            for axis in axes
        )
    if node.op is Op.GATHER and node.attribute in axes:
        return True
    return len(row_axes(node)) != 1
