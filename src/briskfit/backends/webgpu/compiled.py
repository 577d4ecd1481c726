"""A plan with its pipelines and memory, and the recording of its steps as commands."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.backends.webgpu.device import Device, Pipeline
from briskfit.backends.webgpu.emit_shader import STEP, Frame, Shader, emit_shader
from briskfit.backends.webgpu.jobs import Command, Dispatch, Repeat, dispatches_in
from briskfit.backends.webgpu.memory import Bank
from briskfit.backends.webgpu.planner import Plan
from briskfit.graph import integers
from briskfit.graph.integers import Atom
from briskfit.graph.program import Program
from briskfit.lowering.kernels import Role

#: The values of the symbols that decide how much work and memory a step takes.
Sizes = tuple[tuple[str, int], ...]
Found = TypeVar("Found")
#: Enough for an epoch of sequences, whose batches come in hundreds of lengths.
_REMEMBERED = 2048


class Script(NamedTuple):
    """One step, at given sizes, with the host's loops unrolled."""

    #: Each dispatch, with its grid of workgroups and the number of its frame within the step.
    launches: list[tuple[Dispatch, tuple[int, int], int]]
    #: For each frame, the values of the host's loop counters.
    counters: Values


class Compiled:
    def __init__(self, program: Program, plan: Plan, device: Device) -> None:
        self.program, self.plan, self.device = program, plan, device
        self.frame = Frame()
        self._shaders: dict[Dispatch, Shader] = {
            dispatch: emit_shader(plan, dispatch, self.frame, program.guarded)
            for dispatch in dispatches_in(plan.commands)
        }
        self._counters = list(dict.fromkeys(_counters_in(plan.commands)))
        self._counter_words = [self.frame[counter] for counter in self._counters]
        self._frame_words = -(-self.frame.size // device.frame_alignment) * device.frame_alignment
        self._pipelines: dict[Dispatch, Pipeline] = {}
        self._groups: dict[Dispatch, Any] = {}
        self._owned: dict[Hashable, Any] = {}
        self._bound: dict[Hashable, Any] = {}
        self._remembered: dict[tuple[str, Sizes], Any] = {}

    def _remember(
        self, name: str, sizes: Sizes, compute: Callable[[dict[str, int]], Found]
    ) -> Found:
        if (name, sizes) not in self._remembered:
            if len(self._remembered) > _REMEMBERED:
                self._remembered.clear()
            self._remembered[name, sizes] = compute(dict(sizes))
        return self._remembered[name, sizes]

    def slots(self, sizes: Sizes) -> dict[Bank, list[int]]:
        """The words in each slot of the banks that several buffers share."""
        shared = [bank for bank in self.plan.banks if bank.owner is None]
        return self._remember("slots", sizes, lambda known: {x: x.measure(known) for x in shared})

    def trips(self, sizes: Sizes) -> int:
        """The most loop iterations that an invocation may make."""
        jobs = [job for dispatch in self._shaders for job in dispatch.jobs]
        return self._remember(
            "trips",
            sizes,
            lambda known: max([0, *[integers.resolve(x.trips, known) for x in jobs]]),
        )

    def script(self, sizes: Sizes) -> Script:
        return self._remember("script", sizes, self._unroll)

    def _unroll(self, symbols: Mapping[str, int]) -> Script:
        launches: list[tuple[Dispatch, tuple[int, int], int]] = []
        frames: dict[tuple[int, ...], int] = {}

        @functools.cache
        def grid(dispatch: Dispatch) -> tuple[int, int]:
            workgroups = integers.resolve(dispatch.workgroups, symbols)
            lines = -(-workgroups // self.device.limits.workgroups)
            return -(-workgroups // max(1, lines)), lines

        def visit(commands: Sequence[Command], counters: dict[Atom, int]) -> None:
            for command in commands:
                if isinstance(command, Repeat):
                    for value in range(integers.resolve(command.counter.extent, symbols)):
                        visit(command.commands, counters | {command.counter: value})
                elif grid(command)[0]:
                    values = tuple(counters.get(counter, 0) for counter in self._counters)
                    launches.append(
                        (command, grid(command), frames.setdefault(values, len(frames)))
                    )

        visit(self.plan.commands, {})
        return Script(launches, np.array([*frames], int).reshape(len(frames), len(self._counters)))

    # Memory.

    def reserve(self, name: Hashable, words: int, *usage: str) -> Any:
        """A buffer of at least that size, which later runs use again."""
        if name not in self._owned or self._owned[name].size < 4 * words:
            self._owned[name] = self.device.allocate(words, *usage)
        return self.attach(name, self._owned[name])

    def attach(self, name: Hashable, buffer: Any) -> Any:
        """Use the buffer for a bank, the guard or the frames."""
        if self._bound.get(name) is not buffer:
            self._bound[name] = buffer
            self._groups.clear()
        return buffer

    def release(self, name: Hashable) -> None:
        """Let go of a buffer, so that its memory is freed once its other owners do."""
        self._owned.pop(name, None)
        if self._bound.pop(name, None) is not None:
            self._groups.clear()

    def _group(self, dispatch: Dispatch) -> Any:
        if dispatch not in self._groups:
            source, banks, written, guarded = self._shaders[dispatch]
            if dispatch not in self._pipelines:
                self._pipelines[dispatch] = self.device.pipeline(
                    source, (*written, *[True] * guarded)
                )
            buffers = [self._bound[name] for name in [*banks, *["guard"] * guarded]]
            self._groups[dispatch] = self.device.bind(
                self._pipelines[dispatch], self._bound["frames"], self._frame_words, buffers
            )
        return self._groups[dispatch]

    # Commands.

    def frames(
        self, symbols: Mapping[str, Any], slots: Mapping[Bank, Sequence[int]], count: int
    ) -> Values:
        """A frame for each of `count` steps. A symbol is a number, or an array with one a step."""
        frames = np.zeros((count, self._frame_words), np.int64)
        frames[:, STEP] = steps = np.arange(count)
        for key, word in self.frame.items():
            if isinstance(key, Atom) and key.kind == "symbol":
                frames[:, word] = symbols[key.name]
        for bank, sizes in slots.items():
            # The outputs of every step are kept, one step after another.
            base = steps * sum(sizes) if bank.role is Role.OUTPUT else 0
            for slot, start in zip(bank.slots, itertools.accumulate([0, *sizes]), strict=False):
                frames[:, [self.frame[key] for key in slot if key in self.frame]] = np.reshape(
                    base + start, (-1, 1)
                )
        return frames.astype(np.int32)

    def record(self, frames: Values, scripts: Sequence[Script]) -> Any:
        """Write the frames of some steps, and return an encoder that holds their dispatches."""
        counts = [len(script.counters) for script in scripts]
        frames = np.repeat(frames, counts, axis=0)
        if self._counters:
            frames[:, self._counter_words] = np.concatenate([x.counters for x in scripts])
        buffer = self.reserve("frames", max(frames.size, 1 << 16), "UNIFORM|COPY_DST")
        self.device.upload(buffer, frames)
        encoder = self.device.handle.create_command_encoder()
        commands = encoder.begin_compute_pass()
        for script, first in zip(scripts, itertools.accumulate([0, *counts]), strict=False):
            for dispatch, grid, frame in script.launches:
                group = self._group(dispatch)
                commands.set_pipeline(self._pipelines[dispatch].handle)
                commands.set_bind_group(0, group, [4 * self._frame_words * (first + frame)])
                commands.dispatch_workgroups(*grid)
            self.device.counts["dispatches"] += len(script.launches)
        commands.end()
        return encoder


def _counters_in(commands: Sequence[Command]) -> list[Atom]:
    loops = [command for command in commands if isinstance(command, Repeat)]
    return [counter for loop in loops for counter in (loop.counter, *_counters_in(loop.commands))]
