"""Prints a kernel that loads vectors along one variable and stores them along another."""

from __future__ import annotations

from briskfit.backends.cpu import arithmetic
from briskfit.backends.cpu.builder import Type, Value
from briskfit.backends.cpu.loops import Nest, Units
from briskfit.graph import integers
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import Op


def transpose(nest: Nest, corner: Units) -> None:
    """Compute a block, turn it in registers, and store it."""
    code, (store,) = nest.code, nest.kernel.stores
    assert nest.schedule.vector and nest.schedule.across
    read, write = nest.axes[nest.schedule.vector], nest.axes[nest.schedule.across]
    wide = arithmetic.memory_type(store.value.dtype, read.lanes)
    turned = Type(wide.element, write.lanes)

    def compute(position: Integer) -> Value:
        value = nest.bodies.value(store.value, nest.point({**corner, write.variable: position}))
        return code.convert("zext", code.splat(value, read.lanes), wide.element)

    first = corner[write.variable] * write.lanes
    moves_only = all(node.op in (Op.LOAD, Op.CAST) for node in nest.kernel.epilogue)
    if moves_only:
        vectors = [
            compute(integers.minimum(first + i, write.count - 1)) for i in range(write.lanes)
        ]
    else:
        block = code.allocate(wide, write.lanes)
        with nest.loop(integers.minimum(write.count - first, write.lanes), write.lanes) as line:
            code.store(nest.index.address(block, str(wide), line), compute(first + line))
        vectors = [nest.pick(block, wide, i) for i in range(write.lanes)]
    columns = code.transposed(vectors, 16 // store.value.dtype.itemsize)
    start = corner[read.variable] * read.lanes

    def put(count: Integer) -> None:
        # The stack cuts the vectors to another length. Where the count is known, LLVM sees through.
        direct = isinstance(count, int) and read.lanes == write.lanes
        block = None if direct else code.spill(columns)
        for line in nest.unrolled(count, read.lanes, isinstance(count, int)):
            point = nest.point({**corner, read.variable: start + line}, write.variable)
            value = nest.pick(block, turned, line) if block else columns[integers.resolve(line, {})]
            nest.bodies.store(store, value, point)

    lines = integers.minimum(read.count - start, read.lanes)
    if isinstance(lines, int) or not moves_only:
        return put(lines)
    return code.either(
        nest.index.holds(lines - read.lanes), lambda: put(read.lanes), lambda: put(lines)
    )
