"""The ways to take the rows of a batch: in the SIMD lanes or not, and how many at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from briskfit.backends.cpu.tiling import operations
from briskfit.graph import integers
from briskfit.graph.integers import Integer
from briskfit.graph.program import ROWS
from briskfit.lowering.kernels import Buffer, Kernel, Loop, Role, Step, kernels_in, loads_in
from briskfit.lowering.phases import row_variable

#: Given to a kernel that works on a chunk: which chunk, how many rows it has, its group, and how
#: many chunks of that group came before it.
CHUNK, COUNT, GROUP, DONE = map(integers.symbol, ("chunk", "count", "group", "done"))
#: Within a kernel whose reduction is cut into blocks, how many came before this one.
BLOCK = integers.symbol("block")
#: Given to a kernel that the threads divide.
THREAD, THREADS = integers.symbol("thread"), integers.symbol("threads")

#: The bytes that a thread's temporaries should fit: a good part of a core's own cache.
CACHE_BYTES = 600_000
#: Each thread of a step needs this many cycles of work to repay its barriers.
_CYCLES_PER_THREAD = 10_000
#: What to assume of a symbol that has no hint.
_UNKNOWN = 64


@dataclass(frozen=True)
class Rows:
    #: The extent of the batch, if the program has one.
    extent: Integer | None
    lanes: int
    hints: Mapping[str, int]
    #: The threads that the work of a step can keep busy.
    threads: int = 1
    #: Whether samples are the SIMD lanes. If not, kernels vectorise over features and space.
    in_lanes: bool = False
    #: How many rows a thread takes at a time; in lanes, a whole number of vectors.
    chunk: int = 1
    #: Partial sums belong to this many groups of chunks at most, and never to threads.
    most_groups: int = 1

    def typical(self, value: Integer) -> int:
        return max(0, integers.resolve(value, {**self.hints, "count": self.chunk}, _UNKNOWN))

    def elements(self, buffers: Iterable[Buffer]) -> int:
        return sum(self.typical(integers.product(buffer.shape)) for buffer in buffers)

    def bytes(self, buffers: Iterable[Buffer]) -> int:
        return sum(self.elements([buffer]) * buffer.dtype.itemsize for buffer in buffers)

    @property
    def count(self) -> int:
        return max(1, self.typical(self.extent or 1))

    @property
    def unit(self) -> int:
        """The fewest rows that a kernel can work on."""
        return self.lanes if self.in_lanes else 1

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
        """How much of the threads' time is lost if each takes whole chunks."""
        longest = -(-self.chunks // self.threads) * self.chunk
        return 1 - -(-self.count // self.unit) * self.unit / (self.threads * longest)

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


def candidates(
    steps: Sequence[Step], hints: Mapping[str, int], lanes: int, cores: int
) -> list[Rows]:
    """The ways that are worth planning in full."""
    kernels = list(kernels_in(steps))
    rows = Rows(_batch_extent(kernels), lanes, hints, most_groups=cores)
    work = sum(map(rows.cycles, steps))
    rows = replace(rows, threads=max(1, min(cores, int(work // _CYCLES_PER_THREAD))))
    written = {b for kernel in kernels for b in kernel.writes if b.role is Role.TEMPORARY}
    row_bytes = rows.bytes(b for b in written if rows.extent in b.shape) / rows.count
    apart, together = (
        _with_chunks(replace(rows, in_lanes=in_lanes), kernels, work, row_bytes)
        for in_lanes in (False, True)
    )
    if rows.count <= lanes // 4:
        return [apart]
    # Samples in lanes suit any shape. They lose to empty lanes, idle threads or a spilled cache.
    filled = rows.count / (-(-rows.count // lanes) * lanes) * (1 - together.idle_share)
    if filled > 0.85 and row_bytes * lanes < 4 * CACHE_BYTES:
        return [together]
    return [together, apart]


def _with_chunks(rows: Rows, kernels: Sequence[Kernel], work: float, row_bytes: float) -> Rows:
    units = -(-rows.count // rows.unit)
    sums = sum(
        rows.typical(integers.product(variable.extent for variable in kernel.variables))
        for kernel in kernels
        if kernel.reduction and row_variable(kernel, rows.extent) in kernel.reduction.variables
    )
    operands = {place.buffer for kernel in kernels for place in loads_in(kernel.terms)}
    weight_bytes = rows.bytes(b for b in operands if rows.extent not in b.shape)
    # What each chunk costs, whatever its size: calls, partial sums, and weights from a far cache.
    fixed = 30 * len(kernels) + sums / 4 * (rows.count >= 1024)
    fixed += weight_bytes / 12 * (weight_bytes > CACHE_BYTES)

    def cost(size: int) -> float:
        """The time on the busiest thread, for chunks of `size` units."""
        chunks = -(-units // size)
        spilled = math.log2(max(1.0, size * rows.unit * row_bytes / CACHE_BYTES))
        spilled += 5 * max(0, spilled - 3)  # Beyond the shared cache too.
        # Narrow chunks make poor register tiles.
        overhead = (0.15 if rows.in_lanes else 0.6) / size**2 + fixed * units / size / max(1, work)
        return (
            -(-chunks // rows.threads)
            * size
            * (1 + overhead + 0.04 * spilled + 0.0001 * size * rows.unit)
        )

    sizes = {*range(1, 9), 12, 16, 32, 64, -(-units // rows.threads)}
    size = min(sorted(n for n in sizes if n <= min(units, 64)), key=cost)
    return replace(rows, chunk=size * rows.unit)


def _batch_extent(kernels: Sequence[Kernel]) -> Integer | None:
    """The batch axis; in a program of fixed shapes, a long leading axis serves as well."""
    extents = {variable.extent for kernel in kernels for variable in kernel.all_variables}
    if ROWS in extents:
        return ROWS
    inputs = {b for kernel in kernels for b in kernel.reads if b.role is Role.INPUT and b.shape}
    sizes = [b.shape[0] for b in inputs if b.shape.count(b.shape[0]) == 1]
    longest = max((size for size in sizes if isinstance(size, int)), default=0)
    return longest if longest >= 256 else None
