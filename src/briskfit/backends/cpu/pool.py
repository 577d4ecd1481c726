"""The worker threads. They live in native code and never hold the interpreter's lock.

A worker spins for a short while after a job, so that the next one starts in well under a
microsecond, and then sleeps on a lock of CPython's portable thread library.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from briskfit.backends.cpu import cache, native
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
from briskfit.backends.cpu.target import Target, host
from briskfit.backends.cpu.tensors import allocate

MOST_THREADS = 256
# The pool's memory is a record for each thread. The barrier's count has a cache line to itself.
_WORDS = 32
_ARRIVED, _STATE, _FUNCTION, _FRAME, _THREADS, _NUMBER, _LOCK, _YIELD, _ACQUIRE, _RELEASE = (
    0,
    *range(16, 25),
)
_ASLEEP, _IDLE, _BUSY = range(3)
#: Turns of a waiting loop before it starts to give the core away, and before a worker sleeps.
_SPINS, _PATIENCE = 300, 1500


class _Code(Function):
    """A function of the pool's runtime."""

    def __init__(self, module: Module, target: Target) -> None:
        super().__init__(module)
        self.target = target

    def record(self, pool: Value, thread: Value) -> Value:
        return self.advance(pool, f"[{_WORDS} x i64]", thread)

    def get(self, record: Value, field: int, type: Type = WORD) -> Value:
        return self.effect(
            f"load atomic {type}, {self.advance(record, 'i64', field)} acquire, align 8", type
        )

    def put(self, record: Value, field: int, value: Value) -> None:
        self.effect(f"store atomic {value}, {self.advance(record, 'i64', field)} release, align 8")

    def wait(self, record: Value, ready: Callable[[Value], Value]) -> None:
        """Wait until `ready(turns so far)`, yielding the core if that takes long."""
        turns = self.cell(constant(0))
        with self.forever() as done:
            turn = turns.get()
            self.leave(done, ready(turn))
            turns.set(self.binary("add", turn, 1))
            if self.target.is_x86:
                self.effect(self.call_text("x86.sse2.pause", VOID, []))
            elif self.target.is_arm:
                self.effect(self.call_text("aarch64.isb", VOID, [constant(15, Type("i32"))]))
            with self.when(self.binary("icmp sgt", turn, _SPINS)):
                self.call(self.get(record, _YIELD, POINTER).name, [])


def _emit_barrier(code: _Code) -> None:
    pool, thread, threads = code.parameter(POINTER), code.parameter(WORD), code.parameter(WORD)
    own = code.record(pool, thread)
    count = code.binary("add", code.get(own, _ARRIVED), 1)
    code.put(own, _ARRIVED, count)
    with code.loop(threads) as other:
        record = code.record(pool, other)
        code.wait(own, lambda _: code.binary("icmp sge", code.get(record, _ARRIVED), count))


def _emit_launch(code: _Code) -> None:
    pool, function, frame = (code.parameter(POINTER) for _ in range(3))
    threads = code.parameter(WORD)
    with code.loop(threads) as thread:
        code.put(code.record(pool, thread), _ARRIVED, constant(0))
    with code.loop(threads, constant(1)) as thread:
        record = code.record(pool, thread)
        for field, value in ((_FUNCTION, function), (_FRAME, frame), (_THREADS, threads)):
            code.put(record, field, value)
        state = code.advance(record, "i64", _STATE)
        before = code.effect(f"atomicrmw xchg {state}, i64 {_BUSY} acq_rel", WORD)
        with code.when(code.binary("icmp eq", before, _ASLEEP)):
            code.call(code.get(record, _RELEASE, POINTER).name, [code.get(record, _LOCK, POINTER)])
    code.call(function.name, [frame, constant(0), threads])
    # Once no worker is inside the program, its code and its frame may be freed.
    with code.loop(threads, constant(1)) as thread:
        record = code.record(pool, thread)
        code.wait(pool, lambda _: code.binary("icmp ne", code.get(record, _STATE), _BUSY))


def _emit_serve(code: _Code) -> None:
    record = code.parameter(POINTER)

    def posted_or_bored(turn: Value) -> Value:
        posted = code.binary("icmp eq", code.get(record, _STATE), _BUSY)
        return code.binary("or", posted, code.binary("icmp sgt", turn, _PATIENCE))

    with code.forever():
        code.wait(record, posted_or_bored)
        state, pair = code.advance(record, "i64", _STATE), Type("{ i64, i1 }")
        swap = code.effect(f"cmpxchg {state}, i64 {_IDLE}, i64 {_ASLEEP} acq_rel acquire", pair)
        with code.when(code.effect(f"extractvalue {swap}, 1", Type("i1"))):
            lock = code.get(record, _LOCK, POINTER)
            code.call(code.get(record, _ACQUIRE, POINTER).name, [lock, constant(1, Type("i32"))])
        job = [
            code.get(record, _FRAME, POINTER),
            code.get(record, _NUMBER),
            code.get(record, _THREADS),
        ]
        code.call(code.get(record, _FUNCTION, POINTER).name, job)
        code.put(record, _STATE, constant(_IDLE))


def runtime_source(target: Target) -> str:
    module = Module()
    for name, emit in (
        ("barrier", _emit_barrier),
        ("launch", _emit_launch),
        ("serve", _emit_serve),
    ):
        code = _Code(module, target)
        emit(code)
        module.define(code, name)
    return str(module)


def _address(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def _python_function(name: str, result: type | None, *arguments: type) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


class Pool:
    """One job runs at a time, under `lock`. A caller that finds it taken works alone."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.threads = 1
        #: The pool's memory, and its `launch` and `barrier` functions, as a frame holds them.
        self.addresses: list[Any] = []

    def _start(self) -> None:
        self.library = cache.library(
            f"pool {host()}", lambda: native.to_object(runtime_source(host()), host())
        )
        self.records = allocate(8 * _WORDS * MOST_THREADS).view("i8").reshape(MOST_THREADS, _WORDS)
        self.records[:] = 0
        if sys.platform == "win32":
            self.records[:, _YIELD] = _address(ctypes.windll.kernel32.SwitchToThread)
        else:
            self.records[:, _YIELD] = _address(ctypes.CDLL(None).sched_yield)
        self.records[:, _ACQUIRE] = _address(ctypes.pythonapi.PyThread_acquire_lock)
        self.records[:, _RELEASE] = _address(ctypes.pythonapi.PyThread_release_lock)
        self.addresses = [
            self.records.ctypes.data,
            *map(self.library.address, ("launch", "barrier")),
        ]
        # Workers outlive the interpreter, so their code and memory must never be freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def grow(self, wanted: int) -> int:
        """Start workers, with `lock` held, and return how many of the threads wanted there are."""
        if not self.addresses:
            self._start()
        pointer = ctypes.c_void_p
        while self.threads < wanted:
            record = self.records[self.threads]
            lock = _python_function("PyThread_allocate_lock", pointer)()
            _python_function("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
            record[[_STATE, _NUMBER, _LOCK]] = _IDLE, self.threads, lock
            start = _python_function("PyThread_start_new_thread", ctypes.c_long, pointer, pointer)
            if start(self.library.address("serve"), record.ctypes.data) == -1:
                break
            self.threads += 1
        return min(wanted, self.threads)


current = Pool()


def _forget_workers() -> None:
    """A forked child has none of its parent's threads."""
    global current
    current = Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
