"""Calls compiled programs: checks the arrays, fills in a frame, and picks a number of threads."""

from __future__ import annotations

import ctypes
import time
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from briskfit.backends.checks import check_inputs, check_state, step_table
from briskfit.backends.cpu import cache, pool
from briskfit.backends.cpu.frames import Frame, Slot, Striding, stride_name
from briskfit.backends.cpu.target import Target
from briskfit.backends.cpu.tensors import Tensor, allocate
from briskfit.backends.cpu.tuner import Tuner
from briskfit.backends.protocol import Counter, Run, Steps, Values
from briskfit.errors import ArgumentError
from briskfit.graph import integers, primitives
from briskfit.graph.program import Program

#: A thread may pay with this many cycles between barriers, and this many in a whole call.
_CYCLES_PER_BARRIER, _CYCLES_PER_CALL = 2000, 30_000
#: With this many times as much, it nearly always does.
_SURE = 6
#: Cycles between two choices of threads. Where cores are taken, a bad choice is very slow.
_TRIAL_CYCLES, _PIECE_CYCLES = 1_500_000, 15_000_000
#: How many forms of input keep their frame and arena between calls.
_MOST_CALLS = 4

# An enum's members are slow to look up, and these are needed at every run.
_FIRST, _STEPS, _TABLE, _FAILED = map(int, (Slot.FIRST, Slot.STEPS, Slot.TABLE, Slot.FAILED))
_MEASURES = slice(int(Slot.SHARED_BYTES), Slot.BARRIERS + 1)
#: Counts the steps that nobody asked to have counted.
_NOBODY: Counter = types.SimpleNamespace(iterations=0)

#: A view of this type gives an array's address in a sixth of the time of `array.ctypes.data`.
_Bytes: Any = ctypes.c_char * 0
_Measure = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)


class _Code:
    """A program, compiled for one way in which its inputs can lie."""

    def __init__(self, program: Program, target: Target, striding: Striding) -> None:
        def build() -> bytes:
            # A process with a warm cache never imports the compiler.
            from briskfit.backends.cpu import compiler

            return compiler.compile_program(program, target, striding)

        self.frame = Frame(program, striding)
        self.library = cache.library(f"{target} {striding}\n{program}", build)
        self.measure = _Measure(self.library.address("measure"))
        self.run = _Entry(self.library.address("run"))


class _Call:
    """A frame and an arena for inputs of one form. One thread at a time has the use of it."""

    def __init__(self, executable: Executable, inputs: Sequence[Values]) -> None:
        program = executable.program
        symbols = check_inputs(program, inputs)
        striding = {}
        for position, array in enumerate(inputs):
            if not array.flags.c_contiguous:
                strides = [stride // array.itemsize for stride in array.strides]
                striding[position] = tuple(i for i, stride in enumerate(strides) if stride == 1)
                symbols |= {stride_name(position, i): stride for i, stride in enumerate(strides)}
        self.code = code = executable.code_for(striding)
        self.limit = executable.threads
        self.outputs = [
            (tuple(max(0, size) for size in integers.static(node.shape, symbols)), node.dtype)
            for node in program.outputs
        ]
        self.words = (ctypes.c_int64 * code.frame.size)()
        self.address = ctypes.addressof(self.words)
        self._table: Any = None
        #: The table of a single step.
        self._row = (ctypes.c_int64 * len(program.stepped))()
        for position, tensor in enumerate(executable.state):
            self.words[code.frame.state + position] = tensor.address
        for name, slot in code.frame.symbols.items():
            self.words[slot] = symbols[name]
        self.words[Slot.THREADS] = 1
        self._make_room(0)
        self.tuner = Tuner(1)
        self.cycles = 0
        #: The pool whose addresses the frame holds, and how many threads were asked of it.
        self._joined: tuple[pool.Pool | None, int] = (None, 0)

    def set_steps(self, program: Program, steps: Steps) -> int:
        """Put the steps in the frame, and return their number."""
        row = []
        for name in program.stepped:
            if len(values := steps[name]) != 1 or not 0 <= values[0] < 2**63:
                break
            row.append(values[0])
        # NumPy would take longer to make a table than a small step takes to run.
        if row and len(row) == len(self._row):
            self._row[:] = row
            self.prepare(1, ctypes.addressof(self._row))
            return 1
        self._table = table = step_table(program, steps)
        self.prepare(len(table), ctypes.addressof(_Bytes.from_buffer(table)))
        return len(table)

    def prepare(self, steps: int, table: int = 0) -> None:
        """Make room for the steps, on as many threads as they could use."""
        words = self.words
        words[_FIRST], words[_STEPS], words[_TABLE] = 0, steps, table
        self.code.measure(self.address)
        shared, scratch, self.cycles, barriers = words[_MEASURES]
        if self.cycles > _CYCLES_PER_CALL:
            each = max(_CYCLES_PER_CALL, steps * barriers * _CYCLES_PER_BARRIER)
            most = min(self.limit, self.cycles // each)
            if most > self.tuner.most:
                # A short run ends before any trial, so it starts on threads that are sure to pay.
                self.tuner = Tuner(most, max(1, self.cycles // (_SURE * each)))
        size = shared + self.tuner.most * scratch
        if size > self.arena.size:
            self._make_room(size)

    def _make_room(self, size: int) -> None:
        self.arena = allocate(size)
        self.words[Slot.ARENA] = self.arena.ctypes.data

    def launch(
        self, arrays: tuple[Values, ...], cycles: int, counter: Counter = _NOBODY, steps: int = 0
    ) -> None:
        """Run the steps in the frame, on the tuner's choice of threads if the pool is free."""
        workers, threads = pool.current, self.tuner.threads
        shared = threads > 1 and workers.lock.acquire(False)
        try:
            if (joined := (workers, threads if shared else 1)) != self._joined:
                self._join(*joined)
            start = time.perf_counter()
            try:
                self.code.run(self.address, arrays)
            finally:
                # Python raises for a signal as the call returns, when the steps have been taken.
                counter.iterations += steps
            # A time taken alone would tell the tuner nothing of the threads that it chose.
            if shared or threads == 1:
                self.tuner.record(time.perf_counter() - start, cycles)
        finally:
            if shared:
                workers.lock.release()

    def _join(self, workers: pool.Pool, threads: int) -> None:
        self._joined = (workers, threads)
        self.words[Slot.THREADS] = 1 if threads == 1 else workers.grow(threads)
        if threads > 1:
            self.words[Slot.POOL : Slot.BARRIER + 1] = workers.addresses

    def run_steps(self, arrays: tuple[Values, ...], steps: int, counter: Counter) -> int:
        """Returns the step that failed, or else `steps`."""
        words, first = self.words, counter.iterations
        words[_FAILED] = steps
        if self.tuner.most == 1:
            try:
                self.code.run(self.address, arrays)
            finally:
                counter.iterations += steps
        else:
            self._run_in_pieces(arrays, steps, counter)
        if (failed := words[_FAILED]) < steps:
            counter.iterations = first + failed + 1
        return failed

    def _run_in_pieces(self, arrays: tuple[Values, ...], steps: int, counter: Counter) -> None:
        """The threads can change between pieces."""
        words, each, done = self.words, self.cycles // (steps or 1) or 1, 0
        while done < steps and words[_FAILED] == steps:
            piece = _TRIAL_CYCLES if self.tuner.on_trial else _PIECE_CYCLES
            stop = min(steps, done + 1 + piece // each)
            words[_FIRST], words[_STEPS] = done, stop
            self.launch(arrays, each * (stop - done), counter, stop - done)
            done = stop


class Executable:
    """The CPU's `protocol.Executable`. It compiles when it first sees how its inputs lie."""

    def __init__(
        self, program: Program, state: Sequence[Tensor], target: Target, threads: int
    ) -> None:
        check_state(program, state)
        self.program, self.state, self.target, self.threads = program, list(state), target, threads
        self._tables = tuple(map(primitives.value_of, program.tables))
        self._codes: dict[str, _Code] = {}
        self._calls: dict[Hashable, _Call] = {}

    def code_for(self, striding: Striding) -> _Code:
        if str(striding) not in self._codes:
            self._codes[str(striding)] = _Code(self.program, self.target, striding)
        return self._codes[str(striding)]

    def _new_call(self, inputs: Sequence[Values]) -> _Call:
        for old in list(self._calls)[: 1 - _MOST_CALLS]:
            self._calls.pop(old, None)
        return _Call(self, inputs)

    def _single_call(self, inputs: Sequence[Values]) -> _Call:
        if self.program.stepped:
            raise ArgumentError("A program with stepped symbols needs `run`.")
        call = self._new_call(inputs)
        call.prepare(steps=1)
        return call

    def bind(self) -> Callable[[Values], Values]:
        key, calls, tables, empty = object(), self._calls, self._tables, np.empty

        # This is all that stands between `predict` and the machine code, so it is kept lean.
        def bound(array: Values) -> Values:
            call = calls.pop(key, None)
            if call is None:
                if not _is_readable(array):
                    return self.call(array)[0]
                call = self._single_call([array])
            ((shape, dtype),) = call.outputs
            output = empty(shape, dtype)
            arrays = (array, *tables, output) if tables else (array, output)
            if call.tuner.most == 1:
                call.code.run(call.address, arrays)
            else:
                call.launch(arrays, call.cycles)
            calls[key] = call
            return output

        return bound

    def call(self, *inputs: Values) -> list[Values]:
        key: tuple[object, ...] = ()
        for array in inputs:
            key += (type(array), array.shape, array.strides, array.dtype)
        call = self._calls.pop(key, None)
        if call is None:
            if not all(map(_is_readable, inputs)):
                return self.call(*map(_readable, inputs))
            call = self._single_call(inputs)
        outputs = []
        for shape, dtype in call.outputs:
            outputs.append(np.empty(shape, dtype))
        if call.tuner.most == 1:
            call.code.run(call.address, (*inputs, *self._tables, *outputs))
        else:
            call.launch((*inputs, *self._tables, *outputs), call.cycles)
        self._calls[key] = call
        return outputs

    def run(self, inputs: Sequence[Values], steps: Steps, counter: Counter | None = None) -> Run:
        key: tuple[object, ...] = ("run",)
        for array in inputs:
            key += (type(array), array.shape, array.strides, array.dtype)
        call = self._calls.pop(key, None)
        if call is None:
            if not all(map(_is_readable, inputs)):
                return self.run(list(map(_readable, inputs)), steps, counter)
            call = self._new_call(inputs)
        count, outputs = call.set_steps(self.program, steps), []
        for shape, dtype in call.outputs:
            outputs.append(np.empty((count, *shape), dtype))
        arrays = (*inputs, *self._tables, *outputs)
        failed = call.run_steps(arrays, count, _NOBODY if counter is None else counter)
        self._calls[key] = call
        if failed < count:
            return Run([output[: failed + 1] for output in outputs], True)
        return Run(outputs, False)


def _is_readable(array: Values) -> bool:
    """Native code needs a real array, with strides that are whole elements."""
    return isinstance(array, np.ndarray) and (
        array.flags.c_contiguous or not any(stride % array.itemsize for stride in array.strides)
    )


def _readable(array: Values) -> Values:
    return array if _is_readable(array) else np.array(array, order="C")
