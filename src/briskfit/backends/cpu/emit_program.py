"""Prints a program's entry points, its loop over steps, and the places of its temporaries.

`measure(frame)` tells how much memory and work the steps in the frame need. `run(frame, arrays)`
runs them, on a tuple of NumPy arrays.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from briskfit.backends.cpu import rows
from briskfit.backends.cpu.builder import (
    POINTER,
    VOID,
    WORD,
    Function,
    Module,
    Type,
    Value,
    constant,
)
from briskfit.backends.cpu.driver import Driver, Job
from briskfit.backends.cpu.emit_kernel import KernelPrinter
from briskfit.backends.cpu.emit_phases import PhasePrinter
from briskfit.backends.cpu.frames import Frame, Slot
from briskfit.backends.cpu.layouts import ALIGNMENT
from briskfit.backends.cpu.plan import Plan
from briskfit.backends.cpu.target import Target
from briskfit.graph import integers
from briskfit.graph.program import Program
from briskfit.lowering.arena import share_slots
from briskfit.lowering.kernels import Buffer, Role, kernels_in

#: Where CPython keeps a tuple's items, and NumPy an array's data pointer. Reading them in native
#: code saves about a microsecond for each array of a call.
ITEMS_OFFSET, DATA_OFFSET = tuple.__basicsize__, object.__basicsize__
#: LLVM's time grows faster than a function does, so each has this many phases at most.
_MOST_PHASES = 8
_LEAST_LOOPED = 12

#: Temporaries in groups, each of which shares one piece of memory.
Slots = Sequence[Sequence[Buffer]]


def emit_program(program: Program, plan: Plan, frame: Frame, target: Target) -> str:
    job = Job(Module(), program, plan, frame, target)
    shared, own = _slots(job, scratch=False), _slots(job, scratch=True)
    _Steps(job).emit_measure(shared, own)
    _Steps(job).emit_work(shared, own)
    _emit_run(job.module, frame)
    return str(job.module)


def _slots(job: Job, scratch: bool) -> Slots:
    """Those of the temporaries that all threads share, or of one thread's scratch."""
    plan = job.plan
    alone = [[step] for phase in plan.phases for step in phase.rows]
    used = [
        [
            buffer
            for kernel in kernels_in(steps)
            for buffer in kernel.buffers
            if buffer.role is Role.TEMPORARY and (buffer in plan.scratch) == scratch
        ]
        for steps in (alone if scratch else [phase.steps for phase in plan.phases])
    ]
    return share_slots(used, lambda buffer: plan.rows.typical(job.bytes(buffer)))


def _emit_run(module: Module, layout: Frame) -> None:
    code = Function(module)
    frame, arrays = code.parameter(POINTER), code.parameter(POINTER)
    for i, slot in enumerate(range(layout.inputs, layout.state)):
        array = code.load(code.advance(arrays, "i8", ITEMS_OFFSET + 8 * i), POINTER)
        data = code.load(code.advance(array, "i8", DATA_OFFSET), POINTER)
        code.store(code.advance(frame, "i64", slot), data)
    threads = code.load(code.advance(frame, "i64", Slot.THREADS), WORD)
    with code.when(code.binary("icmp eq", threads, 1)):
        code.call("@work", [frame, constant(0), threads])
    with code.when(code.binary("icmp ne", threads, 1)):
        pool, launch = (
            code.load(code.advance(frame, "i64", x), POINTER) for x in (Slot.POOL, Slot.LAUNCH)
        )
        code.call(launch.name, [pool, Value("@work", POINTER), frame, threads])
    module.define(code, "run")


class _Steps(Driver):
    """A function that loops over the steps."""

    @contextmanager
    def _steps(self) -> Iterator[Value]:
        with self.code.loop(self.word(Slot.STEPS), self.word(Slot.FIRST)) as step:
            self.enter_step(step)
            yield step

    def _runs(self, slots: Slots) -> Iterator[tuple[Value, int]]:
        """For each run of slots of one size, that size and their number."""
        code = self.code
        needs = [tuple(dict.fromkeys(map(self.job.bytes, slot))) for slot in slots]
        for sizes, run in itertools.groupby(needs):
            larger = functools.partial(code.intrinsic, "smax")
            size = functools.reduce(larger, map(self.index.value, sizes), constant(0))
            # The extra line keeps buffers of equal, round sizes out of each other's cache sets.
            size = code.binary("and", code.binary("add", size, 2 * ALIGNMENT - 1), -ALIGNMENT)
            yield size, len(list(run))

    def emit_measure(self, shared: Slots, own: Slots) -> None:
        code, plan = self.code, self.plan
        cells = {
            slot: code.cell(constant(0))
            for slot in (Slot.SHARED_BYTES, Slot.SCRATCH_BYTES, Slot.CYCLES)
        }
        steps = [step for phase in plan.phases for step in phase.rows + phase.ranges]
        work = integers.total(rows.cycles(step, plan.rows.lanes) for step in steps)
        with self._steps():
            for slot, slots in zip(cells, (shared, own), strict=False):
                sizes = [code.binary("mul", *run) for run in self._runs(slots)]
                size = functools.reduce(functools.partial(code.binary, "add"), sizes, constant(0))
                cells[slot].set(code.intrinsic("smax", cells[slot].get(), size))
            cycles = self.index.value(work // (2 * plan.rows.lanes))
            cells[Slot.CYCLES].set(code.binary("add", cells[Slot.CYCLES].get(), cycles))
        for slot, cell in cells.items():
            code.store(self.slot(slot), cell.get())
        code.store(self.slot(Slot.BARRIERS), constant(len(plan.phases)))
        self.job.module.define(code, "measure")

    def emit_work(self, shared: Slots, own: Slots) -> None:
        code, job = self.code, self.job
        thread, threads = code.parameter(WORD), code.parameter(WORD)
        places = {buffer: i for i, slot in enumerate([*shared, *own]) for buffer in slot}
        kernels = KernelPrinter(job.module, job.target, job.plan)
        with self._flushing_denormals(), code.forever() as done:
            with self._steps() as step:
                arguments = [self.frame, thread, threads, step, self._place(shared, own, thread)]
                for start in range(0, len(job.plan.phases), _MOST_PHASES):
                    phases = job.plan.phases[start : start + _MOST_PHASES]
                    code.call(PhasePrinter(job, kernels, places).emit(phases), arguments)
                if job.program.guarded:
                    # A thread that is ahead can only write a later step, so all decide alike.
                    failed = code.effect(
                        f"load atomic i64, {self.slot(Slot.FAILED)} monotonic, align 8", WORD
                    )
                    code.leave(done, code.binary("icmp sle", failed, step))
            code.leave(done, constant(1, Type("i1")))
        job.module.define(code, "work")

    def _place(self, shared: Slots, own: Slots, thread: Value) -> Value:
        """A table on the stack, with the address of each slot in this step."""
        code, arena = self.code, self.word(Slot.ARENA, POINTER)
        before = code.binary("mul", self.word(Slot.SCRATCH_BYTES), thread)
        scratch = code.advance(
            arena, "i8", code.binary("add", before, self.word(Slot.SHARED_BYTES))
        )
        table = code.allocate(POINTER, len(shared) + len(own))
        entry = table
        for start, slots in ((arena, shared), (scratch, own)):
            for size, count in self._runs(slots):
                for number in self._count(count):
                    address = code.advance(start, "i8", code.binary("mul", number, size))
                    code.store(code.advance(entry, "ptr", number), address)
                entry = code.advance(entry, "ptr", count)
                start = code.advance(start, "i8", code.binary("mul", size, count))
        return table

    def _count(self, stop: int) -> Iterator[Value]:
        """A loop to write as `for`. LLVM takes quadratic time over a long one that is unrolled."""
        if stop < _LEAST_LOOPED:
            yield from map(constant, range(stop))
        else:
            with self.code.loop(constant(stop)) as number:
                yield number

    @contextmanager
    def _flushing_denormals(self) -> Iterator[None]:
        """Denormal numbers are many times slower. The caller gets its own mode back."""
        code = self.code

        def call(name: str, operands: Sequence[Value], type: Type = VOID) -> Value:
            return code.effect(code.call_text(name, type, operands), type)

        if self.job.target.is_x86:
            saved = code.cell(constant(0, Type("i32")))
            call("x86.sse.stmxcsr", [saved.pointer])
            call("x86.sse.ldmxcsr", [code.cell(constant(0x9FC0, Type("i32"))).pointer])
            yield
            call("x86.sse.ldmxcsr", [saved.pointer])
        elif self.job.target.is_arm:
            mode = call("aarch64.get.fpcr", [], WORD)
            call("aarch64.set.fpcr", [constant(1 << 24)])
            yield
            call("aarch64.set.fpcr", [mode])
        else:
            yield
