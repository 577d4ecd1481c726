"""Packs fused kernels into as few dispatches as their dependences and the adapter allow.

A dispatch costs more than the arithmetic of a small layer. So a workgroup takes its rows through
the forward pass, the loss and the backward pass at one go, a recurrence included, and independent
kernels share a dispatch. Only large kernels are spread over the whole device.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from briskfit.backends.webgpu import memory, schedules, splitting
from briskfit.backends.webgpu.adapters import Limits
from briskfit.backends.webgpu.jobs import Command, Dispatch, Job, Repeat, Segment
from briskfit.backends.webgpu.memory import Bank, Key
from briskfit.backends.webgpu.schedules import BUSY, Nest, Scattered, Schedule, count
from briskfit.backends.webgpu.wgsl import WORKGROUP
from briskfit.errors import LimitError
from briskfit.graph import integers
from briskfit.graph.integers import Integer
from briskfit.graph.program import ROWS, Program
from briskfit.lowering.kernels import Kernel, Loop, Step, kernels_in
from briskfit.lowering.phases import Phase, Sharing, cut, row_local, row_variable

#: Loop iterations of one invocation that a plan aims to stay under. Lavapipe ends loops in silence
#: near 65,535, and the system resets a GPU whose dispatch takes seconds.
TRIPS = 16_000
#: The most terms that one workgroup takes on for a kernel, in a chain or by itself.
_CHAINED, _ALONE = 1 << 17, 1 << 12
#: A product of more terms than this gains more from tiles than a dispatch costs.
_LARGE_PRODUCT = 1 << 23
#: Drivers take more than linear time over a long shader.
_MOST_KERNELS = 24
#: Bindings kept for the guard, the small inputs, the temporaries and the outputs.
_COMMON_BINDINGS = 4


@dataclass
class Plan:
    commands: list[Command]
    banks: list[Bank]
    homes: dict[Key, Bank]


def make_plan(
    program: Program, steps: Sequence[Step], sizes: Mapping[str, int], limits: Limits
) -> Plan:
    """A plan that suits the given values of the symbols."""
    planner = _Planner(steps, sizes, limits)
    phases = planner.phases_of(steps)
    banks = memory.make_banks(program, [x.steps for x in phases], planner.typical, limits.words)
    planner.homes = {key: bank for bank in banks for slot in bank.slots for key in slot}
    return Plan(planner.commands_of(phases), banks, planner.homes)


class _Planner:
    def __init__(self, steps: Sequence[Step], sizes: Mapping[str, int], limits: Limits) -> None:
        self.sizes, self.limits = sizes, limits
        self.schedules: dict[Kernel, Schedule] = {}
        self.sharing: dict[Step, Sharing] = {}
        #: What the host repeats: loops, with their phases, and the jobs of very long steps.
        self.unrolled: dict[Step, list[Phase]] = {}
        self.segmented: dict[Step, Job] = {}
        self.homes: dict[Key, Bank] = {}
        self.chunk = self._choose_chunk(steps)

    def typical(self, value: Integer) -> int:
        return max(0, integers.resolve(value, self.sizes, 0))

    def _choose_chunk(self, steps: Sequence[Step]) -> int:
        """Few rows make many workgroups, but each needs work for all of its invocations."""
        rows = max(1, self.typical(ROWS))
        shares = [
            self.typical(count(kernel.all_variables)) // rows
            for kernel in kernels_in(steps)
            if row_variable(kernel, ROWS) in kernel.variables
        ]
        heaviest = max([1, *shares])
        wanted = max(4 * WORKGROUP // heaviest, min(rows // (4 * BUSY), _CHAINED // heaviest))
        return schedules.power_of_two(min(wanted, WORKGROUP))

    # Which workgroups run what.

    def phases_of(self, steps: Sequence[Step]) -> list[Phase]:
        placed = [each for step in steps for each in self._place(step)]
        return cut(placed, self.sharing, ROWS)

    def _place(self, step: Step) -> list[Step]:
        """Choose how a step is shared out, and return the steps that do its work."""
        spare = splitting.own_banks(step)[self.limits.bindings - _COMMON_BINDINGS :]
        if spare and isinstance(step, Kernel):
            return [each for part in splitting.stage(step, spare) for each in self._place(part)]
        for sharing in (Sharing.ROWS, Sharing.WHOLE):
            if not spare and self._try_chain(step, sharing):
                return [step]
        if isinstance(step, Kernel):
            return self._spread(step)
        phases = self.phases_of(step.steps)
        loop = Loop(step.counter, tuple(each for phase in phases for each in phase.steps))
        self.sharing[loop], self.unrolled[loop] = Sharing.RANGES, phases
        return [loop]

    def _try_chain(self, step: Step, sharing: Sharing) -> bool:
        """Let one workgroup run the step, on its own rows or whole, if that is little enough."""
        kernels = list(kernels_in([step]))
        by_rows = sharing is Sharing.ROWS
        if by_rows and not step.writes <= row_local(step, ROWS):
            return False
        for kernel in kernels:
            nest = Nest(kernel, row_variable(kernel, ROWS) if by_rows else None, self.chunk)
            if by_rows and nest.row not in kernel.variables:
                return False
            most = _CHAINED if by_rows or isinstance(step, Loop) else _ALONE
            if self.typical(nest.points(kernel.all_variables)) > most:
                return False
            work = self.typical(count(kernel.all_variables))
            if work > _LARGE_PRODUCT and schedules.reuses_factors(kernel, self.typical):
                return False
            self.schedules[kernel] = schedules.choose(nest, self.typical, workgroups=1)
        job = self._job(sharing, [step])
        if self.typical(job.trips) <= TRIPS:
            self.sharing[step] = sharing
            return True
        if isinstance(step, Kernel):
            return False
        length = TRIPS // (1 + self.typical(self._job(sharing, step.steps).trips))
        if length > 1:
            self._segment(job, step.counter.extent, length)
        return length > 1

    def _spread(self, kernel: Kernel) -> list[Step]:
        schedule = schedules.choose(Nest(kernel), self.typical, BUSY)
        self.sharing[kernel], self.schedules[kernel] = Sharing.RANGES, schedule
        trips, tiles = self.typical(schedule.trips), max(1, self.typical(schedule.tiles))
        if isinstance(schedule, Scattered):
            if trips > TRIPS:
                self._segment(self._job(Sharing.RANGES, [kernel]), count(schedule.picks), TRIPS)
            return [kernel]
        # A long sum with few results, as in a convolution's gradient, would leave the device idle.
        starved = tiles < BUSY // 4 and self.typical(schedule.nest.terms) >= 1024 and trips >= 64
        parts = max(-(-trips // TRIPS), min(2 * BUSY // tiles, trips // 32) if starved else 1)
        if parts == 1:
            return [kernel]
        first, second = splitting.in_parts(kernel, parts)
        nest = Nest(first, part=first.variables[0])
        # The parts keep the shape of tile that made their number right.
        self.schedules[first] = dataclasses.replace(schedule, nest=nest)
        self.sharing[first] = Sharing.RANGES
        return [first, *self._place(second)]

    def _job(self, sharing: Sharing, steps: Sequence[Step]) -> Job:
        return Job(sharing, steps, self.schedules, self.chunk)

    def _segment(self, job: Job, extent: Integer, length: int) -> None:
        counter = integers.variable("segment", integers.ceil_divide(extent, length))
        (step,) = job.steps
        self.sharing[step] = Sharing.RANGES
        self.segmented[step] = dataclasses.replace(job, segment=Segment(counter, length))

    # Which jobs share a dispatch.

    def commands_of(self, phases: Sequence[Phase]) -> list[Command]:
        commands: list[Command] = []
        for phase in phases:
            chains = [self._job(Sharing.ROWS, phase.rows)]
            chains += [self._job(Sharing.WHOLE, task) for task in phase.tasks]
            for step in phase.ranges:
                if isinstance(step, Loop) and step in self.unrolled:
                    commands.append(Repeat(step.counter, self.commands_of(self.unrolled[step])))
                elif (job := self.segmented.get(step)) and job.segment:
                    commands.append(Repeat(job.segment.counter, [Dispatch([job])]))
                else:
                    chains.append(self._job(Sharing.RANGES, [step]))
            commands += self._pack(chains)
        return commands

    def _pack(self, chains: Sequence[Job]) -> list[Dispatch]:
        """Put each piece of a chain in the first dispatch with room that follows its last piece."""
        packed: list[list[Job]] = []
        for chain in chains:
            number = 0
            for job in self._pieces(chain):
                while number < len(packed) and not self._fits([*packed[number], job]):
                    number += 1
                if number == len(packed):
                    packed.append([])
                packed[number].append(job)
                number += 1
        return [Dispatch(jobs) for jobs in packed]

    def _pieces(self, chain: Job) -> Iterator[Job]:
        steps: list[Step] = []
        for step in chain.steps:
            longer = self._job(chain.sharing, [*steps, step])
            if steps and not (self._fits([longer]) and self.typical(longer.trips) <= 2 * TRIPS):
                yield self._job(chain.sharing, steps)
                steps = []
            steps.append(step)
            if self._bindings([step]) > self.limits.bindings:
                raise LimitError(
                    f"One operation needs {self._bindings([step])} device buffers at once, and "
                    f"this adapter allows {self.limits.bindings}. Use a smaller batch."
                )
        if steps:
            yield self._job(chain.sharing, steps)

    def _fits(self, jobs: Sequence[Job]) -> bool:
        steps = [step for job in jobs for step in job.steps]
        short = len(list(kernels_in(steps))) <= _MOST_KERNELS
        return short and self._bindings(steps) <= self.limits.bindings

    def _bindings(self, steps: Sequence[Step]) -> int:
        """The banks that the steps use, and one for the guard."""
        buffers = [buffer for step in steps for buffer in step.reads | step.writes]
        return len({self.homes[memory.key_of(buffer)] for buffer in buffers}) + 1
