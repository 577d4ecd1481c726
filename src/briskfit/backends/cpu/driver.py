"""What the functions around the kernels share: the frame, and the symbols that are read from it."""

from __future__ import annotations

from dataclasses import dataclass

from briskfit.backends.cpu.arithmetic import Indexer
from briskfit.backends.cpu.builder import POINTER, WORD, Function, Module, Type, Value
from briskfit.backends.cpu.frames import Frame, Slot
from briskfit.backends.cpu.plan import Plan
from briskfit.backends.cpu.target import Target
from briskfit.graph import integers
from briskfit.graph.integers import Integer
from briskfit.graph.program import Program
from briskfit.lowering.kernels import Buffer


@dataclass(frozen=True)
class Job:
    """A planned program, and the module that it is printed into."""

    module: Module
    program: Program
    plan: Plan
    layout: Frame
    target: Target

    def bytes(self, buffer: Buffer) -> Integer:
        return self.plan.layouts[buffer].size * buffer.dtype.itemsize


class Driver:
    """A function, as it is being printed, whose first parameter is the frame."""

    def __init__(self, job: Job) -> None:
        self.job, self.plan = job, job.plan
        self.code = Function(job.module)
        self.frame = self.code.parameter(POINTER)
        self.index = Indexer(self.code, lambda atom: self.word(job.layout.symbols[atom.name]))

    def slot(self, number: int) -> Value:
        return self.code.advance(self.frame, "i64", int(number))

    def word(self, number: int, type: Type = WORD) -> Value:
        """A word of the frame. It is always there to read, so the load goes to the entry."""
        return self.code.read(self.slot(number), type, anywhere=True)

    def define(self, symbol: Integer, value: Value) -> None:
        (atom,) = integers.leaves(symbol)
        self.index.values[atom] = value

    def enter_step(self, step: Value) -> None:
        """Give the stepped symbols their values."""
        code, stepped = self.code, self.job.program.stepped
        row = code.advance(self.word(Slot.TABLE, POINTER), f"[{len(stepped)} x i64]", step)
        for i, name in enumerate(stepped):
            self.define(integers.symbol(name), code.read(code.advance(row, "i64", i), WORD))
