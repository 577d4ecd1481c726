"""Decides whether samples go in the SIMD lanes, and how many a thread takes at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from briskfit.backends.cpu.tiling import operations
from briskfit.graph import integers
from briskfit.graph.integers import Integer
from briskfit.graph.program import ROWS
from briskfit.lowering.kernels import Kernel, Loop, Role, Step, kernels_in, loads_in
from briskfit.lowering.phases import row_variable

#: Given to a kernel that works on a chunk: which chunk, how many rows it has, its group, and how
#: many chunks of that group came before it.
CHUNK, COUNT, GROUP, DONE = map(integers.symbol, ("chunk", "count", "group", "done"))
#: Given to a kernel that the threads divide.
THREAD, THREADS = integers.symbol("thread"), integers.symbol("threads")

#: A second thread pays once each has this many cycles of work between barriers.
CYCLES_PER_BARRIER = 2500
#: The bytes that a chunk's temporaries should fit: a good part of a core's own cache.
_CHUNK_BYTES = 600_000
#: What to assume of a symbol that has no hint.
_UNKNOWN = 64


@dataclass(frozen=True)
class Rows:
    #: The extent that goes in the lanes, or `None` if kernels vectorise over features and space.
    extent: Integer | None
    lanes: int
    hints: Mapping[str, int]
    cores: int
    #: Rows in a chunk: a whole number of vectors.
    chunk: int = 1
    #: Partial sums belong to this many groups of chunks at most, and never to threads.
    most_groups: int = 1

    def typical(self, value: Integer) -> int:
        return max(0, integers.resolve(value, self.hints, _UNKNOWN))

    @property
    def count(self) -> int:
        return self.typical(self.extent or 1)

    @property
    def chunks(self) -> int:
        return -(-self.count // self.chunk)

    @property
    def groups(self) -> Integer:
        return integers.minimum(
            integers.ceil_divide(self.extent or 1, self.chunk), self.most_groups
        )

    @property
    def idle_share(self) -> float:
        """How much of the cores' time is lost if each takes whole chunks."""
        longest = -(-self.chunks // self.cores) * self.chunk
        return 1 - -(-self.count // self.lanes) * self.lanes / (self.cores * longest)

    def cycles(self, step: Step) -> float:
        """A rough cost, for decisions that come before any schedule."""
        return self.typical(cycles(step, self.lanes)) / (2 * self.lanes)


def cycles(step: Step, lanes: int) -> Integer:
    """The vector operations of a step, counted for each lane."""
    if isinstance(step, Loop):
        return step.counter.extent * integers.total(cycles(each, lanes) for each in step.steps)
    each: Integer = int(operations(step.epilogue)) + len(step.accesses)
    if step.reduction:
        terms = integers.product(variable.extent for variable in step.reduction.variables)
        each = each + terms * max(1, int(operations(step.terms)))
    return each * integers.product(variable.extent for variable in step.variables) + 20 * lanes


def choose_rows(steps: Sequence[Step], hints: Mapping[str, int], lanes: int, cores: int) -> Rows:
    kernels = list(kernels_in(steps))
    rows = Rows(_lane_extent(kernels), lanes, hints, cores)
    if rows.count <= lanes // 2:
        return replace(rows, extent=None)
    blocks = -(-rows.count // lanes)
    written = {b for kernel in kernels for b in kernel.writes if b.role is Role.TEMPORARY}
    row_bytes = sum(
        rows.typical(integers.product(buffer.shape)) * buffer.dtype.itemsize / rows.count
        for buffer in written
        if rows.extent in buffer.shape
    )
    work = sum(map(rows.cycles, steps))
    sums = sum(
        rows.typical(integers.product(variable.extent for variable in kernel.variables))
        for kernel in kernels
        if kernel.reduction and row_variable(kernel, rows.extent) in kernel.reduction.variables
    )
    weights = {
        x.buffer for k in kernels for x in loads_in(k.terms) if rows.extent not in x.buffer.shape
    }
    weight_bytes = sum(rows.typical(integers.product(b.shape)) * b.dtype.itemsize for b in weights)
    # What each chunk costs, whatever its size: calls, partial sums, and weights from a far cache.
    fixed = (
        30 * len(kernels)
        + sums / 4 * (blocks >= 64)
        + weight_bytes / 12 * (weight_bytes > _CHUNK_BYTES)
    )
    threads = max(1, min(cores, int(work // (4 * CYCLES_PER_BARRIER))))

    def cost(size: int) -> float:
        """The time on the busier thread, for chunks of `size` vectors."""
        chunks = -(-blocks // size)
        spilled = max(0.0, math.log2(max(1.0, size * lanes * row_bytes) / _CHUNK_BYTES))
        # Narrow chunks make poor register tiles.
        overhead = 0.15 / size**2 + fixed * blocks / size / max(1, work)
        return -(-chunks // threads) * size * (1 + overhead + 0.04 * spilled + 0.001 * size)

    size = min((n for n in (1, 2, 3, 4, 6, 8, 12, 16, 32, 64) if n <= blocks), key=cost)
    most_groups = min(64, max(4, 1 << max(0, 20 - sums.bit_length())))
    return replace(rows, chunk=size * lanes, most_groups=most_groups)


def _lane_extent(kernels: Sequence[Kernel]) -> Integer | None:
    """The batch axis; in a program of fixed shapes, a long leading axis serves as well."""
    extents = {variable.extent for kernel in kernels for variable in kernel.all_variables}
    if ROWS in extents:
        return ROWS
    inputs = {b for kernel in kernels for b in kernel.reads if b.role is Role.INPUT and b.shape}
    sizes = [b.shape[0] for b in inputs if b.shape.count(b.shape[0]) == 1]
    longest = max((size for size in sizes if isinstance(size, int)), default=0)
    return longest if longest >= 256 else None
