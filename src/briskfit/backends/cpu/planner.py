"""Turns fused kernels into a plan for the CPU: layouts, schedules, phases and memory.

A plan depends on shapes and hints, never on the number of threads, so neither do the results.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from briskfit.backends.cpu import layouts
from briskfit.backends.cpu.layouts import Layout
from briskfit.backends.cpu.rows import CHUNK, DONE, GROUP, Rows, choose_rows
from briskfit.backends.cpu.target import Target
from briskfit.backends.cpu.tiling import TRANSPOSED, Schedule, Tiler, operations
from briskfit.graph import integers
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import FLOAT32
from briskfit.graph.program import Program
from briskfit.lowering import kernels, lower, reshaping
from briskfit.lowering.fusion import prune
from briskfit.lowering.kernels import PICKED, Access, Buffer, Kernel, Loop, Role, Step, kernels_in
from briskfit.lowering.phases import Phase, Sharing, cut, row_axis, row_local, row_variable

#: A kernel of fewer cycles than this is not worth dividing among threads.
_DIVISIBLE = 3000
#: Cycles that a thread loses when a kernel is divided otherwise than its neighbours are.
_REGROUPING = 4000


@dataclass
class Plan:
    rows: Rows
    phases: list[Phase]
    layouts: dict[Buffer, Layout]
    schedules: dict[Kernel, Schedule]
    #: Temporaries that hold one chunk of rows, of which each thread has its own.
    scratch: set[Buffer]


def make_plan(program: Program, target: Target, strided: Mapping[int, Layout]) -> Plan:
    """`strided` has the layouts of the inputs that are not in C order, by position."""
    return _Planner(program, target, strided).plan()


class _Layouts(dict[Buffer, Layout]):
    """Gives a buffer its default layout when it is first asked for."""

    def __init__(self, rows: Rows, target: Target, strided: Mapping[int, Layout]) -> None:
        self.rows, self.target, self.strided = rows, target, strided

    def __missing__(self, buffer: Buffer) -> Layout:
        axis = row_axis(buffer, self.rows.extent)
        if buffer.role is Role.STATE:
            layout = layouts.of_state(buffer.shape, self.target.lanes(buffer.dtype))
        elif buffer.role is Role.INPUT and buffer.position in self.strided:
            layout = self.strided[buffer.position]
        elif buffer.role is not Role.TEMPORARY:
            layout = layouts.dense(buffer.shape)
        elif axis is not None:
            layout = layouts.panels(buffer.shape, axis, self.rows.lanes)
            layout = layouts.staggered(layout, buffer.dtype.itemsize)
        else:
            layout = layouts.padded(buffer.shape, self.rows.lanes)
        return self.setdefault(buffer, layout)


@dataclass
class _Block:
    """The planned steps of the program or of a loop, and the copies that are current there."""

    loop: Loop | None
    steps: list[Step]
    copies: dict[tuple[Buffer, int], Buffer]


class _Planner:
    def __init__(self, program: Program, target: Target, strided: Mapping[int, Layout]) -> None:
        self.target = target
        self.steps = lower(program)
        written = [b.dtype for kernel in kernels_in(self.steps) for b in kernel.writes]
        floats = [x.dtype for x in program.state if x.dtype.kind == "f"]
        floats = floats or [dtype for dtype in written if dtype.kind == "f"]
        self.rows = choose_rows(
            self.steps, program.hints, target.lanes(max(floats, default=FLOAT32)), target.cores
        )
        self.layouts = _Layouts(self.rows, target, strided)
        self.schedules: dict[Kernel, Schedule] = {}
        self.blocks = [_Block(None, [], {})]
        #: The kernels that do a part of a reduction over the rows for each chunk.
        self.partial: set[Buffer] = set()
        self.updated = {b for step in self.steps for b in step.writes if b.role is Role.STATE}

    def plan(self) -> Plan:
        for step in self.steps:
            self._add(step)
        steps = [self._coalesce(step) for step in prune(self.blocks[0].steps)]
        sharing = {step: self._sharing(step) for step in steps}
        phases = cut(steps, sharing, self.rows.extent)
        for step in steps:
            for kernel in kernels_in([step]):
                self.schedules[kernel] = self._schedule(kernel, sharing[step] is Sharing.ROWS)
        return Plan(self.rows, phases, self.layouts, self.schedules, self._make_scratch(phases))

    # Copies and splits.

    def _add(self, step: Step) -> None:
        block = self.blocks[-1]
        if isinstance(step, Loop):
            self.blocks.append(_Block(step, [], {}))
            for inner in step.steps:
                self._add(inner)
            return self._append(block, Loop(step.counter, tuple(self.blocks.pop().steps)))
        if block.loop is None and self._sums_in_groups(step):
            first, second = reshaping.split_groups(step, self.rows.groups, GROUP, DONE)
            self._lay_out_groups(first.stores[0].target.buffer)
            self._add_kernel(first)
            return self._add_kernel(second)
        return self._add_kernel(step)

    def _append(self, block: _Block, step: Step) -> None:
        block.steps.append(step)
        block.copies = {
            key: copy for key, copy in block.copies.items() if key[0] not in step.writes
        }

    def _add_kernel(self, kernel: Kernel) -> None:
        block = self.blocks[-1]
        schedule = self._schedule(kernel, self._by_rows(kernel), may_copy=True)
        summing_lanes = kernel.reduction and schedule.vector in kernel.reduction.variables
        if summing_lanes and kernel.variables and operations(kernel.epilogue) > 3:
            for part in reshaping.split_epilogue(kernel):
                self._add_kernel(part)
            return
        copies = {place: self._copy(place, axis, kernel) for place, axis in schedule.copies.items()}
        moved = reshaping.with_accesses(
            kernel, lambda x: x._replace(buffer=copies.get(x, x.buffer))
        )
        self._append(block, moved)
        for place, copy in copies.items():
            if place.buffer in kernel.writes:
                self._append(block, kernels.copy_kernel(copy, place.buffer))
                block.copies[place.buffer, schedule.copies[place]] = copy

    def _home(self, buffer: Buffer) -> _Block:
        """The innermost block that writes the buffer: a copy made there serves all those inside."""
        return next(b for b in reversed(self.blocks) if not b.loop or buffer in b.loop.writes)

    def _copy(self, place: Access, axis: int, kernel: Kernel) -> Buffer:
        source, home = place.buffer, self._home(place.buffer)
        if source not in kernel.writes and (source, axis) in home.copies:
            return home.copies[source, axis]
        copy = Buffer(source.shape, source.dtype)
        self.layouts[copy] = layouts.panels(
            copy.shape, axis, self.rows.lanes, inner=row_axis(copy, self.rows.extent)
        )
        if source not in kernel.writes:
            home.steps.append(kernels.copy_kernel(source, copy))
            home.copies[source, axis] = copy
        return copy

    def _copy_cost(self, kernel: Kernel, place: Access, axis: int) -> float | None:
        buffer, home = place.buffer, self._home(place.buffer)
        whole = place.indices == kernels.loop_variables(buffer.shape, "i")[1]
        if PICKED in place.indices or (
            buffer in kernel.writes and (buffer in kernel.reads or not whole)
        ):
            return None
        if buffer not in kernel.writes and (buffer, axis) in home.copies:
            return 0
        inside = self.blocks[self.blocks.index(home) + 1 :]
        repeats = math.prod(self.rows.typical(b.loop.counter.extent) for b in inside if b.loop)
        elements = self.rows.typical(integers.product(buffer.shape))
        return 30 + TRANSPOSED * elements / max(1, repeats)

    def _sums_in_groups(self, kernel: Kernel) -> bool:
        """Whether to reduce over the rows chunk by chunk, while each is still in the cache."""
        rows, row = self.rows, row_variable(kernel, self.rows.extent)
        if not kernel.reduction or kernel.reduction.kind == "argmax" or rows.chunks < 2:
            return False
        if row not in kernel.reduction.variables:
            return False
        operands = [
            x.buffer for x in kernels.loads_in(kernel.terms) if rows.extent in x.buffer.shape
        ]
        results = rows.typical(integers.product(x.extent for x in kernel.variables))
        worthwhile = 4 * results <= self._elements(operands) * min(1, 4 / rows.chunks)
        return (worthwhile or rows.count >= 1024) and not self._is_uneven(kernel)

    def _lay_out_groups(self, buffer: Buffer) -> None:
        shape, lanes = buffer.shape[1:], self.rows.lanes
        inner = layouts.of_state(shape, lanes)
        # Groups belong to different threads, which must not share a cache line.
        line = layouts.ALIGNMENT // buffer.dtype.itemsize
        stride = integers.ceil_divide(inner.size, line) * line
        axis = None if inner.axis is None else inner.axis + 1
        self.layouts[buffer] = Layout(
            (stride, *inner.strides), stride * buffer.shape[0], axis, inner.width
        )
        self.partial.add(buffer)

    def _coalesce(self, step: Step) -> Step:
        if isinstance(step, Loop):
            return Loop(step.counter, tuple(map(self._coalesce, step.steps)))
        return reshaping.coalesce(
            step,
            lambda place: self.layouts[place.buffer].offset(place.indices),
            keep=row_variable(step, self.rows.extent),
        )

    # Sharing among threads.

    def _elements(self, buffers: Iterable[Buffer]) -> int:
        return sum(self.rows.typical(integers.product(buffer.shape)) for buffer in buffers)

    def _by_rows(self, step: Step) -> bool:
        rows = self.rows
        if not self.partial.isdisjoint(step.writes):
            return True
        if rows.chunks < 2 or not step.writes <= row_local(step, rows.extent):
            return False
        if any(row_variable(k, rows.extent) not in k.variables for k in kernels_in([step])):
            return False
        if isinstance(step, Loop):
            return True
        # Whichever is larger, the weights or the rows, should stay with one core.
        activations = self._elements(b for b in step.reads | step.writes if rows.extent in b.shape)
        weights = self._elements(step.reads & self.updated)
        return not (weights > 2 * activations or self._is_uneven(step))

    def _is_uneven(self, kernel: Kernel) -> bool:
        """Whether there are too few chunks to share out a kernel of this weight."""
        idle = self.rows.idle_share
        return idle > 0.1 and idle * self.rows.cycles(kernel) > _REGROUPING * self.target.cores

    def _sharing(self, step: Step) -> Sharing:
        if self._by_rows(step):
            return Sharing.ROWS
        if isinstance(step, Loop) or not step.variables or any(s.accumulate for s in step.stores):
            return Sharing.WHOLE
        return Sharing.RANGES if self._schedule(step, False).cycles > _DIVISIBLE else Sharing.WHOLE

    def _schedule(self, kernel: Kernel, by_rows: bool, may_copy: bool = False) -> Schedule:
        rows = self.rows
        sizes: dict[Atom, int] = {x: rows.typical(x.extent) for x in kernel.all_variables}
        share = 1.0
        if by_rows and (row := row_variable(kernel, rows.extent)):
            sizes[row], share = min(rows.chunk, rows.count), 1 / rows.chunks

        def copy_cost(place: Access, axis: int) -> float | None:
            cost = self._copy_cost(kernel, place, axis) if may_copy else None
            return cost and cost * share

        over_rows = bool(
            kernel.reduction and row_variable(kernel, rows.extent) in kernel.reduction.variables
        )
        return Tiler(
            kernel, self.layouts, rows.lanes, self.target.registers, sizes, over_rows, copy_cost
        ).best()

    def _make_scratch(self, phases: Sequence[Phase]) -> set[Buffer]:
        """Shrink to one chunk the temporaries that only one phase's row steps use."""
        rows = self.rows
        owners: dict[Buffer, set[int | None]] = {}
        for number, phase in enumerate(phases):
            for step in phase.steps:
                local = row_local(step, rows.extent) if step in phase.rows else ()
                for buffer in step.reads | step.writes:
                    owners.setdefault(buffer, set()).add(number if buffer in local else None)
        scratch = set()
        for buffer, found in owners.items():
            if buffer.role is Role.TEMPORARY and len(found) == 1 and None not in found:
                axis, old = row_axis(buffer, rows.extent), self.layouts[buffer]
                shape: list[Integer] = [
                    rows.chunk if i == axis else n for i, n in enumerate(buffer.shape)
                ]
                origin = tuple(CHUNK * rows.chunk * (i == axis) for i in range(len(shape)))
                new = layouts.panels(tuple(shape), old.axis, rows.lanes, inner=axis)
                new = layouts.staggered(new, buffer.dtype.itemsize)
                self.layouts[buffer] = new._replace(origin=origin)
                scratch.add(buffer)
        return scratch
