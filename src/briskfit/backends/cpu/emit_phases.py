"""Prints the phases of one step: which thread calls which kernel, and the barriers between."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from briskfit.backends.cpu import rows
from briskfit.backends.cpu.builder import POINTER, WORD, Value
from briskfit.backends.cpu.driver import Driver, Job
from briskfit.backends.cpu.emit_kernel import KernelPrinter
from briskfit.backends.cpu.frames import Slot
from briskfit.graph import integers
from briskfit.graph.integers import Atom
from briskfit.lowering.kernels import Buffer, Loop, Role, Step
from briskfit.lowering.phases import Phase, Sharing


class PhasePrinter(Driver):
    """A function of (frame, thread, threads, step, addresses) that runs some phases.

    `places` tells where among the addresses that of each temporary is.
    """

    def __init__(self, job: Job, kernels: KernelPrinter, places: Mapping[Buffer, int]) -> None:
        super().__init__(job)
        self.kernels, self.places = kernels, places
        self.thread, self.threads, self.step = (self.code.parameter(WORD) for _ in range(3))
        self.addresses = self.code.parameter(POINTER)
        self.define(rows.THREAD, self.thread)
        self.define(rows.THREADS, self.threads)
        self.enter_step(self.step)

    def emit(self, phases: Sequence[Phase]) -> str:
        for phase in phases:
            self._phase(phase)
        return self.job.module.define(self.code)

    def _phase(self, phase: Phase) -> None:
        code = self.code
        if phase.rows:
            with self._chunks():
                for step in phase.rows:
                    self._step(step, Sharing.ROWS)
        for step in phase.ranges:
            self._step(step, Sharing.RANGES)
        for number, task in enumerate(phase.tasks):
            # Counting down from the last thread spares the first, which has woken the others.
            turn = code.binary("urem", code.binary("add", self.thread, number + 1), self.threads)
            with code.when(code.binary("icmp eq", turn, 0)):
                for step in task:
                    self._step(step, Sharing.WHOLE)
        with code.when(code.binary("icmp ne", self.threads, 1)):
            barrier, pool = self.word(Slot.BARRIER, POINTER), self.word(Slot.POOL, POINTER)
            code.call(barrier.name, [pool, self.thread, self.threads])

    @contextmanager
    def _chunks(self) -> Iterator[None]:
        """This thread's groups, and the chunks of each."""
        code, value, plan = self.code, self.index.value, self.plan.rows
        assert plan.extent is not None
        chunks, groups = integers.ceil_divide(plan.extent, plan.chunk), plan.groups
        start, stop = (value(groups * (rows.THREAD + i) // rows.THREADS) for i in (0, 1))
        with code.loop(stop, start) as group:
            self.define(rows.GROUP, group)
            start, stop = (value(chunks * (rows.GROUP + i) // groups) for i in (0, 1))
            with code.loop(stop, start) as chunk:
                self.define(rows.CHUNK, chunk)
                self.define(rows.DONE, code.binary("sub", chunk, start))
                self.define(
                    rows.COUNT,
                    value(integers.minimum(plan.extent - rows.CHUNK * plan.chunk, plan.chunk)),
                )
                yield

    def _step(self, step: Step, sharing: Sharing) -> None:
        code = self.code
        if isinstance(step, Loop):
            with code.loop(self.index.value(step.counter.extent)) as counter:
                self.index.values[step.counter] = counter
                for inner in step.steps:
                    self._step(inner, sharing)
            return
        name, arguments = self.kernels.emit(step, sharing)
        tripped = code.call(name, list(map(self._argument, arguments)), WORD)
        if any(buffer.guarded for buffer in step.writes):
            with code.when(code.binary("icmp ne", tripped, 0)):
                code.effect(
                    f"store atomic {self.step}, {self.slot(Slot.FAILED)} monotonic, align 8"
                )

    def _argument(self, key: Buffer | Atom) -> Value:
        code, layout = self.code, self.job.layout
        if isinstance(key, Atom):
            return self.index.value(key.value)
        # A pointer is loaded where it is needed. Held across all the calls before its own, it
        # would make the allocation of registers quadratic in the number of kernels.
        if key.role is Role.TEMPORARY:
            return code.load(code.advance(self.addresses, "ptr", self.places[key]), POINTER)
        first = {Role.INPUT: layout.inputs, Role.OUTPUT: layout.outputs, Role.STATE: layout.state}
        pointer = code.load(self.slot(first[key.role] + key.position), POINTER)
        if key.role is not Role.OUTPUT:
            return pointer
        size = self.index.value(self.job.bytes(key))
        return code.advance(pointer, "i8", code.binary("mul", self.step, size))
