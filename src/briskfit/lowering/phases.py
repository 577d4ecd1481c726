"""Cuts a step into phases. Within a phase, no thread reads what another writes."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from briskfit.graph.integers import Atom, Integer
from briskfit.lowering.kernels import Buffer, Kernel, Step, conflicts, dependences, kernels_in


class Sharing(enum.Enum):
    """How the threads divide a step."""

    #: Each takes chunks of rows through all such steps of the phase.
    ROWS = enum.auto()
    #: Each takes a range of this kernel's outer loops.
    RANGES = enum.auto()
    #: One runs it whole.
    WHOLE = enum.auto()


@dataclass
class Phase:
    rows: list[Step] = field(default_factory=list)
    ranges: list[Step] = field(default_factory=list)
    #: Lists of steps that depend on each other, and so go to one thread.
    tasks: list[list[Step]] = field(default_factory=list)

    @property
    def steps(self) -> list[Step]:
        return [*self.rows, *self.ranges, *[step for task in self.tasks for step in task]]


def row_axis(buffer: Buffer, rows: Integer | None) -> int | None:
    return buffer.shape.index(rows) if buffer.shape.count(rows) == 1 else None


def row_variable(kernel: Kernel, rows: Integer | None) -> Atom | None:
    found = [variable for variable in kernel.all_variables if variable.extent == rows]
    return found[0] if len(found) == 1 else None


def row_local(step: Step, rows: Integer | None) -> frozenset[Buffer]:
    """The buffers of which each row of the step touches only that same row."""
    coupled = set()
    for kernel in kernels_in([step]):
        row = row_variable(kernel, rows)
        for buffer, indices, _ in kernel.accesses:
            axis = row_axis(buffer, rows)
            if row is None or axis is None or indices[axis] != row.value:
                coupled.add(buffer)
    return (step.reads | step.writes) - coupled


def cut(
    steps: Sequence[Step], sharing: Mapping[Step, Sharing], rows: Integer | None
) -> list[Phase]:
    """The phases in which the rows are passed over the fewest times.

    A copy of the weights that only the backward pass needs would part it from the forward pass,
    whose results would then leave the cache. So the rows may do better to wait for a phase.
    """
    options = [_earliest(steps, sharing, rows, wait) for wait in (0, 1)]
    return min(options, key=lambda phases: sum(bool(phase.rows) for phase in phases))


def _earliest(
    steps: Sequence[Step], sharing: Mapping[Step, Sharing], rows: Integer | None, wait: int
) -> list[Phase]:
    """Put each step in the earliest phase that its dependences allow, and rows after `wait`."""
    phases: list[Phase] = []
    levels: dict[Step, int] = {}
    local = {step: row_local(step, rows) for step in steps if sharing[step] is Sharing.ROWS}
    for step, earlier in zip(steps, dependences(steps), strict=True):
        parents = {steps[number] for number in earlier}
        level = wait if step in local else 0
        for parent in parents:
            together = sharing[parent] is sharing[step] is not Sharing.RANGES
            if together and step in local:
                together = conflicts(parent, step) <= local[parent] & local[step]
            level = max(level, levels[parent] + (not together))
        levels[step] = level
        while level >= len(phases):
            phases.append(Phase())
        phase = phases[level]
        if sharing[step] is Sharing.WHOLE:
            linked = [task for task in phase.tasks if not parents.isdisjoint(task)]
            phase.tasks = [task for task in phase.tasks if task not in linked]
            phase.tasks.append([*[other for task in linked for other in task], step])
        else:
            (phase.rows if step in local else phase.ranges).append(step)
    return phases
