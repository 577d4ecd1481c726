"""Turns fused kernels into a plan for the CPU: layouts, schedules, phases and memory.

A plan depends on shapes, hints and the target. It never depends on the threads that a call uses,
so neither do the results.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from briskfit.backends.cpu.layouts import Layout
from briskfit.backends.cpu.placement import Placement
from briskfit.backends.cpu.plan import Plan
from briskfit.backends.cpu.rows import BLOCK, CACHE_BYTES, DONE, GROUP, candidates
from briskfit.backends.cpu.target import Target
from briskfit.backends.cpu.tiling import Schedule, Tiler, operations
from briskfit.graph import integers
from briskfit.graph.integers import Atom
from briskfit.graph.nodes import FLOAT32
from briskfit.graph.program import Program
from briskfit.lowering import kernels, lower, reshaping
from briskfit.lowering.fusion import prune
from briskfit.lowering.kernels import PICKED, Access, Buffer, Kernel, Loop, Role, Step, kernels_in
from briskfit.lowering.phases import Sharing, cut, row_local, row_variable
from briskfit.lowering.sparse_updates import scatter_in_place

#: A kernel of fewer cycles than this is not worth dividing among threads.
_DIVISIBLE = 3000
#: Cycles that a thread loses when a kernel is divided otherwise than its neighbours are.
_REGROUPING = 4000
#: Cycles to copy a vector into another layout, within a core's own cache and beyond it.
_COPYING = (6, 12)
#: The operands' bytes in one block of a long sum, and the fewest terms that repay storing it.
_BLOCK_BYTES, _BLOCK_TERMS = 250_000, 512


def make_plan(program: Program, target: Target, strided: Mapping[int, Layout]) -> Plan:
    """`strided` has the layouts of the inputs that are not in C order, by position."""
    steps = prune(scatter_in_place(lower(program)))
    written = [buffer.dtype for kernel in kernels_in(steps) for buffer in kernel.writes]
    floats = [node.dtype for node in program.state if node.dtype.kind == "f"]
    floats = floats or [dtype for dtype in written if dtype.kind == "f"]
    lanes = target.lanes(max(floats, default=FLOAT32))
    plans = [
        _Planner(Placement(rows, target, strided)).plan(steps)
        for rows in candidates(steps, program.hints, lanes, target.cores)
    ]
    return plans[0] if len(plans) == 1 else min(plans, key=lambda plan: plan.cycles)


@dataclass
class _Block:
    """The planned steps of the program or of a loop, and the copies that are current there."""

    loop: Loop | None
    steps: list[Step]
    copies: dict[tuple[Buffer, int], Buffer]


class _Planner:
    def __init__(self, layouts: Placement) -> None:
        self.layouts, self.rows = layouts, layouts.rows
        self.schedules: dict[Kernel, Schedule] = {}
        self.tiles: dict[Hashable, dict[Hashable, Schedule]] = {}
        self.blocks = [_Block(None, [], {})]
        #: The buffers that take a part of a reduction over the rows from each chunk.
        self.partial: set[Buffer] = set()
        self.updated: set[Buffer] = set()

    def plan(self, fused: Sequence[Step]) -> Plan:
        self.updated = {b for step in fused for b in step.writes if b.role is Role.STATE}
        for step in fused:
            self._add(step)
        steps = [self._coalesce(step) for step in prune(self.blocks[0].steps)]
        sharing = {step: self._sharing(step) for step in steps}
        phases = cut(steps, sharing, self.rows.extent)
        for step in steps:
            for kernel in kernels_in([step]):
                if kernel not in self.schedules:
                    self.schedules[kernel] = self._schedule(kernel, sharing[step] is Sharing.ROWS)
        return Plan(
            self.rows, phases, self.layouts, self.schedules, self.layouts.shrink_scratch(phases)
        )

    # Copies and splits.

    def _add(self, step: Step) -> None:
        block = self.blocks[-1]
        if isinstance(step, Loop):
            self.blocks.append(_Block(step, [], {}))
            for inner in step.steps:
                self._add(inner)
            return self._append(block, Loop(step.counter, tuple(self.blocks.pop().steps)))
        if block.loop is None and self._sums_in_groups(step):
            first, second = reshaping.split_groups(step, self.rows.groups, GROUP, DONE + BLOCK)
            (partial,) = first.writes
            self.layouts.place_groups(partial)
            self.partial.add(partial)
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
        by_rows = self._by_rows(kernel)
        schedule = self._schedule(kernel, by_rows, may_copy=True)
        merged = self._coalesce_kernel(kernel) if schedule.copies else kernel
        # Loops that run as one may fill their vectors with no copy at all.
        if merged is not kernel and self._schedule(merged, by_rows).cycles <= schedule.cycles:
            return self._append(block, kernel)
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
        copy = self.layouts.new_copy(source, axis)
        if source not in kernel.writes:
            home.steps.append(kernels.copy_kernel(source, copy))
            home.copies[source, axis] = copy
            self.updated |= {copy} if source in self.updated else set()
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
        loops = [*kernel.all_variables, *[b.loop.counter for b in self.blocks if b.loop]]
        if not integers.leaves(*buffer.shape) <= integers.leaves(*[x.extent for x in loops]):
            return None  # The kernel reads a part of it, and the whole could be any size.
        inside = self.blocks[self.blocks.index(home) + 1 :]
        repeats = math.prod(self.rows.typical(b.loop.counter.extent) for b in inside if b.loop)
        # Blocks at the edges cost as much as whole ones, and far memory costs more.
        lanes, length = self.rows.lanes, max(1, self.rows.typical(buffer.shape[axis]))
        size = self.rows.elements([buffer]) / length * -(-length // lanes) * min(lanes, 2 * length)
        pace = _COPYING[self.rows.bytes([buffer]) > CACHE_BYTES / 2]
        return 40 + pace * size / lanes / max(1, repeats)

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
        worthwhile = 4 * results <= rows.elements(operands) * min(1, 4 / rows.chunks)
        return (worthwhile or (rows.count >= 1024 and rows.chunk >= 16)) and not self._is_uneven(
            kernel
        )

    def _block(self, kernel: Kernel) -> tuple[Atom, int] | None:
        """How to cut a chunk's product over space or time, so that every tile finds it cached."""
        rows, operands = self.rows, {place.buffer for place in kernels.loads_in(kernel.terms)}
        if self.partial.isdisjoint(kernel.writes) or not kernel.reduction or len(operands) < 2:
            return None
        extents = {x: rows.typical(x.extent) for x in kernel.reduction.variables}
        most = min(rows.bytes(operands) / _BLOCK_BYTES, math.prod(extents.values()) / _BLOCK_TERMS)
        blocks = int(most / rows.chunks)
        others = [x for x in extents if x != row_variable(kernel, rows.extent)]
        if blocks < 3 or not others:
            return None
        variable = next((x for x in others if extents[x] >= blocks), others[0])
        return variable, -(-extents[variable] // blocks)

    def _coalesce(self, step: Step) -> Step:
        if isinstance(step, Loop):
            return Loop(step.counter, tuple(map(self._coalesce, step.steps)))
        return self._coalesce_kernel(step)

    def _coalesce_kernel(self, kernel: Kernel) -> Kernel:
        rows = self.rows
        keep = row_variable(kernel, rows.extent) if rows.chunks > 1 or rows.in_lanes else None
        return reshaping.coalesce(
            kernel, lambda place: self.layouts[place.buffer].offset(place.indices), keep
        )

    # Sharing among threads.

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
        activations = rows.elements(b for b in step.reads | step.writes if rows.extent in b.shape)
        weights = rows.elements(step.reads & self.updated)
        return not (weights > 2 * activations or self._is_uneven(step))

    def _is_uneven(self, kernel: Kernel) -> bool:
        """Whether there are too few chunks to share out a kernel of this weight."""
        idle = self.rows.idle_share
        return idle > 0.1 and idle * self.rows.cycles(kernel) > _REGROUPING * self.rows.threads

    def _sharing(self, step: Step) -> Sharing:
        if self._by_rows(step):
            return Sharing.ROWS
        if isinstance(step, Loop) or not step.variables or any(s.accumulate for s in step.stores):
            return Sharing.WHOLE
        self.schedules[step] = self._schedule(step, by_rows=False)
        return Sharing.RANGES if self.schedules[step].cycles > _DIVISIBLE else Sharing.WHOLE

    def _schedule(self, kernel: Kernel, by_rows: bool, may_copy: bool = False) -> Schedule:
        rows = self.rows
        sizes: dict[Atom, int] = {x: rows.typical(x.extent) for x in kernel.all_variables}
        share = 1.0
        row = row_variable(kernel, rows.extent)
        if by_rows and row:
            sizes[row], share = min(rows.chunk, rows.count), 1 / rows.chunks

        def copy_cost(place: Access, axis: int) -> float | None:
            cost = self._copy_cost(kernel, place, axis) if may_copy else None
            return cost and cost * share

        over_rows = bool(kernel.reduction and row in kernel.reduction.variables)
        # Unless they are whole vectors, neighbouring chunks would overwrite each other's lanes.
        barred = row if by_rows and not rows.in_lanes else None
        blocks = 1
        if block := self._block(kernel):
            blocks, sizes[block[0]] = -(-sizes[block[0]] // block[1]), block[1]
            share /= blocks
        machine = (self.layouts, rows.lanes, self.layouts.target)
        best = Tiler(kernel, *machine, sizes, over_rows, barred, copy_cost, self.tiles).best()
        return replace(best, cycles=best.cycles * blocks, block=block)
