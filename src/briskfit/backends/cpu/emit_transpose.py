"""Prints a kernel that loads vectors along one variable and stores them along another."""

from __future__ import annotations

from briskfit.backends.cpu import arithmetic
from briskfit.backends.cpu.builder import Type, Value
from briskfit.backends.cpu.loops import Nest, Units
from briskfit.graph import integers
from briskfit.graph.integers import Integer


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
    if len(nest.kernel.epilogue) == 1:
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
        # Where the count is known, LLVM forwards the stores on the stack to the loads.
        block = code.spill(columns)
        for line in nest.unrolled(count, read.lanes, isinstance(count, int)):
            point = nest.point({**corner, read.variable: start + line}, write.variable)
            nest.bodies.store(store, nest.pick(block, turned, line), point)

    lines = integers.minimum(read.count - start, read.lanes)
    if isinstance(lines, int) or len(nest.kernel.epilogue) > 1:
        return put(lines)
    return code.either(
        nest.index.holds(lines - read.lanes), lambda: put(read.lanes), lambda: put(lines)
    )
