"""Calls compiled programs: checks the arrays, fills in a frame, and picks a number of threads."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from briskfit.backends.checks import check_inputs, check_state, step_table
from briskfit.backends.cpu import cache, pool
from briskfit.backends.cpu.frames import Frame, Slot, Striding, stride_name
from briskfit.backends.cpu.target import Target
from briskfit.backends.cpu.tensors import Tensor, allocate
from briskfit.backends.cpu.tuner import Tuner
from briskfit.backends.protocol import Run, Values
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
        for position, tensor in enumerate(executable.state):
            self.words[code.frame.state + position] = tensor.address
        for name, slot in code.frame.symbols.items():
            self.words[slot] = symbols[name]
        self.arena = allocate(0)
        self.tuner = Tuner(1)
        self.cycles = 0

    def prepare(self, steps: int, table: int = 0) -> None:
        """Make room for the steps, on as many threads as they could use."""
        words = self.words
        words[Slot.FIRST], words[Slot.STEPS] = 0, steps
        words[Slot.TABLE], words[Slot.THREADS] = table, 1
        self.code.measure(self.address)
        self.cycles = words[Slot.CYCLES]
        each = max(_CYCLES_PER_CALL, steps * words[Slot.BARRIERS] * _CYCLES_PER_BARRIER)
        most = min(self.limit, self.cycles // each)
        if most > self.tuner.most:
            # A short run ends before any trial, so it starts on threads that are sure to pay.
            self.tuner = Tuner(most, max(1, self.cycles // (_SURE * each)))
        size = words[Slot.SHARED_BYTES] + self.tuner.most * words[Slot.SCRATCH_BYTES]
        if size > self.arena.size or not words[Slot.ARENA]:
            self.arena = allocate(size)
            words[Slot.ARENA] = self.arena.ctypes.data

    def launch(self, arrays: tuple[Values, ...], cycles: float) -> None:
        """Run the steps in the frame, on the tuner's choice of threads if the pool is free."""
        workers, words, threads = pool.current, self.words, self.tuner.threads
        shared = threads > 1 and workers.lock.acquire(blocking=False)
        try:
            words[Slot.THREADS] = workers.grow(threads) if shared else 1
            if shared:
                words[Slot.POOL : Slot.BARRIER + 1] = workers.addresses
            start = time.perf_counter()
            self.code.run(self.address, arrays)
            self.tuner.record(time.perf_counter() - start, cycles)
        finally:
            if shared:
                workers.lock.release()

    def run_steps(self, arrays: tuple[Values, ...], steps: int) -> int:
        """Run in pieces, between which the threads can change. Returns the step that failed."""
        words, each = self.words, max(1, self.cycles // max(1, steps))
        words[Slot.FAILED], done = steps, 0
        while done < steps == words[Slot.FAILED]:
            piece = _TRIAL_CYCLES if self.tuner.on_trial else _PIECE_CYCLES
            stop = min(steps, done + 1 + piece // each) if self.tuner.most > 1 else steps
            words[Slot.FIRST], words[Slot.STEPS] = done, stop
            self.launch(arrays, each * (stop - done))
            done = stop
        return words[Slot.FAILED]


class Executable:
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

    def call(self, *inputs: Values) -> list[Values]:
        # This is all that stands between `predict` and the machine code, so it is kept lean.
        key: tuple[object, ...] = ()
        for array in inputs:
            key += (type(array), array.shape, array.strides, array.dtype)
        call = self._calls.pop(key, None)
        if call is None:
            if self.program.stepped:
                raise ArgumentError("A program with stepped symbols needs `run`.")
            if not all(map(_is_readable, inputs)):
                return self.call(*map(_readable, inputs))
            call = self._new_call(inputs)
            call.prepare(steps=1)
        outputs = []
        for shape, dtype in call.outputs:
            outputs.append(np.empty(shape, dtype))
        if call.tuner.most == 1:
            call.code.run(call.address, (*inputs, *self._tables, *outputs))
        else:
            call.launch((*inputs, *self._tables, *outputs), call.cycles)
        self._calls[key] = call
        return outputs

    def run(self, inputs: Sequence[Values], steps: Mapping[str, Values]) -> Run:
        inputs = list(map(_readable, inputs))
        table = step_table(self.program, steps)
        key = ("run", *[(array.shape, array.strides, array.dtype) for array in inputs])
        call = self._calls.pop(key, None) or self._new_call(inputs)
        call.prepare(len(table), table.ctypes.data)
        outputs = [np.empty((len(table), *shape), dtype) for shape, dtype in call.outputs]
        failed = call.run_steps((*inputs, *self._tables, *outputs), len(table))
        self._calls[key] = call
        return Run([output[: failed + 1] for output in outputs], failed < len(table))


def _is_readable(array: Values) -> bool:
    """Native code needs a real array, with strides that are whole elements."""
    return isinstance(array, np.ndarray) and (
        array.flags.c_contiguous or not any(stride % array.itemsize for stride in array.strides)
    )


def _readable(array: Values) -> Values:
    return array if _is_readable(array) else np.array(array, order="C")
