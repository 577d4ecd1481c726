"""The frame: an array of words, through which Python and a compiled program talk."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import TypeAlias

from briskfit.backends.cpu.layouts import Layout
from briskfit.graph import integers
from briskfit.graph.program import Program

#: For each input that is not in C order, by position: the axes whose stride is one element.
Striding: TypeAlias = Mapping[int, tuple[int, ...]]


class Slot(enum.IntEnum):
    """The first words of every frame."""

    THREADS = 0
    #: The thread pool's memory and its two functions; unused on one thread.
    POOL = enum.auto()
    LAUNCH = enum.auto()
    BARRIER = enum.auto()
    ARENA = enum.auto()
    #: The steps to run are `range(FIRST, STEPS)`.
    FIRST = enum.auto()
    STEPS = enum.auto()
    #: A row of words for each step, with the values of the stepped symbols.
    TABLE = enum.auto()
    #: The step at which a guard tripped, or the number of steps.
    FAILED = enum.auto()
    #: Written by `measure`: bytes that all threads share, bytes for each, cycles, and barriers.
    SHARED_BYTES = enum.auto()
    SCRATCH_BYTES = enum.auto()
    CYCLES = enum.auto()
    BARRIERS = enum.auto()


class Frame:
    """Where the rest lies: pointers to the arrays of a call, pointers to the state, and symbols."""

    def __init__(self, program: Program, striding: Striding) -> None:
        self.inputs = len(Slot)
        self.outputs = self.inputs + len(program.inputs) + len(program.tables)
        self.state = self.outputs + len(program.outputs)
        names = list(program.symbols)
        self.layouts = {}
        for position, unit_axes in striding.items():
            axes = range(program.inputs[position].rank)
            strides = [
                1 if i in unit_axes else integers.symbol(stride_name(position, i)) for i in axes
            ]
            self.layouts[position] = Layout(
                tuple(strides), integers.product(program.inputs[position].shape)
            )
            names += [stride_name(position, axis) for axis in axes]
        first = self.state + len(program.state)
        self.symbols = {name: first + i for i, name in enumerate(names)}
        self.size = first + len(names)


def stride_name(position: int, axis: int) -> str:
    """The symbol of a stride. It may be negative, and so is only ever multiplied and added."""
    return f"stride{position}.{axis}"
