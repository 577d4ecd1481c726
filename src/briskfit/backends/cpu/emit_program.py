"""Prints the functions around the kernels: the loop over steps, its phases, and the entry points.

`measure(frame)` tells how much memory and work the steps in the frame need. `run(frame, arrays)`
runs them, on a tuple of NumPy arrays.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from briskfit.backends.cpu import lookahead, rows
from briskfit.backends.cpu.arithmetic import Indexer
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
from briskfit.backends.cpu.emit_kernel import emit_kernel
from briskfit.backends.cpu.frames import Frame, Slot
from briskfit.backends.cpu.layouts import ALIGNMENT
from briskfit.backends.cpu.plan import Plan
from briskfit.backends.cpu.target import Target
from briskfit.graph import integers
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.program import Program
from briskfit.lowering.arena import share_slots
from briskfit.lowering.kernels import Buffer, Loop, Role, Step, kernels_in
from briskfit.lowering.phases import Phase, Sharing

#: Where CPython keeps a tuple's items, and NumPy an array's data pointer. Reading them in native
#: code saves about a microsecond for each array of a call.
ITEMS_OFFSET, DATA_OFFSET = tuple.__basicsize__, object.__basicsize__


def emit_program(program: Program, plan: Plan, frame: Frame, target: Target) -> str:
    module = Module()
    _Driver(module, program, plan, frame, target).emit_measure()
    _Driver(module, program, plan, frame, target).emit_work()
    _emit_run(module, frame)
    return str(module)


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


class _Driver:
    def __init__(
        self, module: Module, program: Program, plan: Plan, layout: Frame, target: Target
    ) -> None:
        self.module, self.program, self.plan, self.layout, self.target = (
            module,
            program,
            plan,
            layout,
            target,
        )
        self.code = Function(module)
        self.frame = self.code.parameter(POINTER)
        self.index = Indexer(self.code, lambda atom: self.word(layout.symbols[atom.name]))
        self.offsets: dict[Buffer, Value] = {}

    def slot(self, number: int) -> Value:
        return self.code.advance(self.frame, "i64", int(number))

    def word(self, number: int, type: Type = WORD) -> Value:
        """A word of the frame. It is always there to read, so the load goes to the entry."""
        return self.code.read(self.slot(number), type, anywhere=True)

    def define(self, symbol: Integer, value: Value) -> None:
        (atom,) = integers.leaves(symbol)
        self.index.values[atom] = value

    @contextmanager
    def steps(self) -> Iterator[Value]:
        code, stepped = self.code, self.program.stepped
        with code.loop(self.word(Slot.STEPS), self.word(Slot.FIRST)) as step:
            row = code.advance(self.word(Slot.TABLE, POINTER), f"[{len(stepped)} x i64]", step)
            for i, name in enumerate(stepped):
                self.define(integers.symbol(name), code.read(code.advance(row, "i64", i), WORD))
            yield step

    # Memory.

    def _bytes(self, buffer: Buffer) -> Integer:
        return self.plan.layouts[buffer].size * buffer.dtype.itemsize

    def _place(self, moments: Sequence[Sequence[Step]], scratch: bool) -> Value:
        """Give offsets to the shared temporaries, or to one thread's, and return their end."""
        code, end = self.code, constant(0)
        used = [
            [
                place.buffer
                for kernel in kernels_in(steps)
                for place in kernel.accesses
                if place.buffer.role is Role.TEMPORARY
                and (place.buffer in self.plan.scratch) == scratch
            ]
            for steps in moments
        ]
        for slot in share_slots(used, lambda buffer: self.plan.rows.typical(self._bytes(buffer))):
            self.offsets.update(dict.fromkeys(slot, end))
            sizes = [self.index.value(self._bytes(buffer)) for buffer in slot]
            size = functools.reduce(functools.partial(code.intrinsic, "smax"), sizes, constant(0))
            # The extra line keeps buffers of equal, round sizes out of each other's cache sets.
            size = code.binary("and", code.binary("add", size, 2 * ALIGNMENT - 1), -ALIGNMENT)
            end = code.binary("add", end, size)
        return end

    def place_temporaries(self) -> tuple[Value, Value]:
        phases = self.plan.phases
        shared = self._place([phase.steps for phase in phases], scratch=False)
        return shared, self._place(
            [[step] for phase in phases for step in phase.rows], scratch=True
        )

    def emit_measure(self) -> None:
        code, plan = self.code, self.plan
        cells = {
            slot: code.cell(constant(0))
            for slot in (Slot.SHARED_BYTES, Slot.SCRATCH_BYTES, Slot.CYCLES)
        }
        steps = [step for phase in plan.phases for step in phase.rows + phase.ranges]
        work = integers.total(rows.cycles(step, plan.rows.lanes) for step in steps)
        with self.steps():
            for slot, size in zip(cells, self.place_temporaries(), strict=False):
                cells[slot].set(code.intrinsic("smax", cells[slot].get(), size))
            cycles = self.index.value(work // (2 * plan.rows.lanes))
            cells[Slot.CYCLES].set(code.binary("add", cells[Slot.CYCLES].get(), cycles))
        for slot, cell in cells.items():
            code.store(self.slot(slot), cell.get())
        code.store(self.slot(Slot.BARRIERS), constant(len(plan.phases)))
        self.module.define(code, "measure")

    def _argument(self, key: Buffer | Atom) -> Value:
        code = self.code
        if isinstance(key, Atom):
            return self.index.value(key.value)
        if key.role is Role.TEMPORARY:
            base = self.scratch if key in self.plan.scratch else self.word(Slot.ARENA, POINTER)
            return code.advance(base, "i8", self.offsets[key])
        first = {
            Role.INPUT: self.layout.inputs,
            Role.OUTPUT: self.layout.outputs,
            Role.STATE: self.layout.state,
        }
        pointer = self.word(first[key.role] + key.position, POINTER)
        if key.role is Role.OUTPUT:
            return code.advance(
                pointer, "i8", code.binary("mul", self.step, self.index.value(self._bytes(key)))
            )
        return pointer

    # The steps.

    def emit_work(self) -> None:
        code = self.code
        self.thread, self.threads = code.parameter(WORD), code.parameter(WORD)
        self.errands = lookahead.errands(self.plan)
        self.define(rows.THREAD, self.thread)
        self.define(rows.THREADS, self.threads)
        own = code.binary("mul", self.word(Slot.SCRATCH_BYTES), self.thread)
        own = code.binary("add", own, self.word(Slot.SHARED_BYTES))
        self.scratch = code.advance(self.word(Slot.ARENA, POINTER), "i8", own)
        with self._flushing_denormals(), code.forever() as done:
            with self.steps() as self.step:
                self.place_temporaries()
                for phase in self.plan.phases:
                    self._phase(phase)
                if self.program.guarded:
                    # A thread that is ahead can only write a later step, so all decide alike.
                    failed = code.effect(
                        f"load atomic i64, {self.slot(Slot.FAILED)} monotonic, align 8", WORD
                    )
                    code.leave(done, code.binary("icmp sle", failed, self.step))
            code.leave(done, constant(1, Type("i1")))
        self.module.define(code, "work")

    @contextmanager
    def _flushing_denormals(self) -> Iterator[None]:
        """Denormal numbers are many times slower. The caller gets its own mode back."""
        code = self.code

        def call(name: str, operands: Sequence[Value], type: Type = VOID) -> Value:
            return code.effect(code.call_text(name, type, operands), type)

        if self.target.is_x86:
            saved = code.cell(constant(0, Type("i32")))
            call("x86.sse.stmxcsr", [saved.pointer])
            call("x86.sse.ldmxcsr", [code.cell(constant(0x9FC0, Type("i32"))).pointer])
            yield
            call("x86.sse.ldmxcsr", [saved.pointer])
        elif self.target.is_arm:
            mode = call("aarch64.get.fpcr", [], WORD)
            call("aarch64.set.fpcr", [constant(1 << 24)])
            yield
            call("aarch64.set.fpcr", [mode])
        else:
            yield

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
        name, arguments = emit_kernel(
            self.module, self.target, self.plan, step, sharing, self.errands.get(step, ())
        )
        tripped = code.call(name, list(map(self._argument, arguments)), WORD)
        if any(buffer.guarded for buffer in step.writes):
            with code.when(code.binary("icmp ne", tripped, 0)):
                code.effect(
                    f"store atomic {self.step}, {self.slot(Slot.FAILED)} monotonic, align 8"
                )
