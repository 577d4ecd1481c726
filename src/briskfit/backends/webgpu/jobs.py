"""What a plan is made of: jobs, which run side by side in a dispatch, and loops on the host."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from briskfit.backends.webgpu.schedules import Scattered, Schedule
from briskfit.graph import integers
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.program import ROWS
from briskfit.lowering.kernels import Kernel, Loop, Step
from briskfit.lowering.phases import Sharing


@dataclass(frozen=True)
class Segment:
    """A stretch of a loop that is too long for one dispatch. The host counts the stretches."""

    counter: Atom
    length: int

    def span(self, extent: Integer) -> tuple[Integer, Integer]:
        first = self.counter.value * self.length
        return first, integers.minimum(first + self.length, extent)


@dataclass(frozen=True, eq=False)
class Job:
    """Steps that need no barrier across workgroups.

    Under ROWS, each workgroup takes a chunk of rows through all the steps. Under WHOLE, one
    workgroup runs them. Under RANGES there is one kernel, with a workgroup for each tile.
    """

    sharing: Sharing
    steps: Sequence[Step]
    schedules: Mapping[Kernel, Schedule]
    chunk: int
    #: If given, the job has one step, a loop or a scatter, and runs only this much of it.
    segment: Segment | None = None

    @property
    def workgroups(self) -> Integer:
        if self.sharing is Sharing.RANGES:
            assert isinstance(self.steps[0], Kernel)
            return self.schedules[self.steps[0]].tiles
        return integers.ceil_divide(ROWS, self.chunk) if self.sharing is Sharing.ROWS else 1

    @property
    def trips(self) -> Integer:
        """How many times, at most, an invocation goes round a loop."""
        return integers.total(self._trips(step, self.segment) for step in self.steps)

    def _trips(self, step: Step, segment: Segment | None = None) -> Integer:
        if isinstance(step, Loop):
            rounds = segment.length if segment else integers.maximum(step.counter.extent, 0)
            return (rounds + 1) * (1 + integers.total(map(self._trips, step.steps)))
        schedule = self.schedules[step]
        if self.sharing is Sharing.RANGES:
            return segment.length if segment and isinstance(schedule, Scattered) else schedule.trips
        return (schedule.tiles + 1) * (schedule.trips + 1)


@dataclass(frozen=True, eq=False)
class Dispatch:
    jobs: Sequence[Job]

    @property
    def workgroups(self) -> Integer:
        return integers.total(job.workgroups for job in self.jobs)


@dataclass(frozen=True, eq=False)
class Repeat:
    """Commands that the host records once for each value of a counter."""

    counter: Atom
    commands: Sequence[Command]


Command = Dispatch | Repeat


def dispatches_in(commands: Iterable[Command]) -> Iterator[Dispatch]:
    for command in commands:
        yield from dispatches_in(command.commands) if isinstance(command, Repeat) else [command]
