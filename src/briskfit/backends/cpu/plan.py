"""A plan: everything that has been decided about a program before its code is printed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from briskfit.backends.cpu.layouts import Layout
from briskfit.backends.cpu.rows import CACHE_BYTES, Rows
from briskfit.backends.cpu.tiling import Schedule
from briskfit.lowering.kernels import Buffer, Kernel, Loop, Step
from briskfit.lowering.phases import Phase

#: The cycles of a barrier, and the bytes that arrive in a cycle from beyond a core's own cache.
_BARRIER, _FAR_BYTES = 800, 16
_MEMORY_SLOWNESS = 4


@dataclass
class Plan:
    rows: Rows
    phases: list[Phase]
    layouts: Mapping[Buffer, Layout]
    schedules: dict[Kernel, Schedule]
    #: Temporaries that hold one chunk of rows, of which each thread has its own.
    scratch: set[Buffer]

    @property
    def cycles(self) -> float:
        """An estimate of a step's time, to compare plans by."""
        rows = self.rows
        shared = {
            b for phase in self.phases for step in phase.steps for b in step.writes
        } - self.scratch

        def computing(step: Step) -> float:
            if isinstance(step, Loop):
                return rows.typical(step.counter.extent) * sum(map(computing, step.steps))
            return self.schedules[step].cycles + 15

        def moving(buffer: Buffer) -> float:
            size = rows.bytes([buffer]) * rows.chunk / rows.count
            # Chunks that fill the shared cache as well come from memory, which is slower still.
            slowness = min(max(1, size / CACHE_BYTES), _MEMORY_SLOWNESS)
            return size * rows.chunks * slowness / _FAR_BYTES

        def time(step: Step, share: float, far: set[Buffer]) -> float:
            waiting = sum(map(moving, far & (step.reads | step.writes)))
            return computing(step) * share + waiting / rows.threads

        total: float = _BARRIER * (rows.threads > 1) * len(self.phases)
        far = shared if rows.bytes(shared) > CACHE_BYTES * rows.threads else set()
        spilled = {b for b in self.scratch if 3 * rows.bytes([b]) > CACHE_BYTES * rows.chunks}
        for phase in self.phases:
            total += sum(
                time(x, -(-rows.chunks // rows.threads), far | spilled) for x in phase.rows
            )
            total += sum(time(x, 1 / rows.threads, far) for x in phase.ranges)
            total += sum(time(x, 1, far) for task in phase.tasks for x in task)
        return total
