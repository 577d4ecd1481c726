"""Calls compiled programs: checks the arrays, and cuts up work that the device cannot hold."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from briskfit.backends import checks
from briskfit.backends.protocol import Counter, Run, Steps, Values, run_counted
from briskfit.backends.webgpu import chunks
from briskfit.backends.webgpu.device import Device
from briskfit.backends.webgpu.runner import Runner, blank_output
from briskfit.backends.webgpu.tensors import Tensor
from briskfit.errors import ArgumentError
from briskfit.graph.integers import Integer
from briskfit.graph.program import ROWS, Program

#: The table of a program with no stepped symbols.
_ONCE = np.zeros((1, 0), np.int64)


def _ignore(steps: int) -> None:
    pass


class Executable:
    def __init__(self, program: Program, state: Sequence[Tensor], device: Device) -> None:
        if not all(isinstance(tensor, Tensor) and tensor.device is device for tensor in state):
            raise ArgumentError("A program's state must be tensors of the device that runs it.")
        checks.check_state(program, state)
        self.program, self.state, self.device = program, list(state), device
        self._runner = Runner(program, state, device)
        self._streamed: dict[tuple[int, ...], tuple[chunks.Streamed, Runner]] = {}

    @functools.cached_property
    def _row_widths(self) -> list[Integer] | None:
        return chunks.row_widths(self._runner.program, self._runner.steps)

    def call(self, *given: Values) -> list[Values]:
        if self.program.stepped:
            raise ArgumentError("A program with stepped symbols needs `run`.")
        inputs = list(map(np.asarray, given))
        symbols = checks.check_inputs(self.program, inputs)
        rows = length = symbols.get("rows", 0)
        if rows > 1 and self._row_widths:
            length = chunks.rows_per_chunk(self._row_widths, symbols, self.device.limits.words)
        if rows <= length:
            return self._once(inputs, symbols)
        outputs = [blank_output(node, symbols) for node in self.program.outputs]
        for first in range(0, rows, length):
            part = slice(first, first + length)
            keys = [
                (*[part if size == ROWS else slice(None) for size in node.shape], ...)
                for node in (*self.program.inputs, *self.program.outputs)
            ]
            pieces = [array[key] for array, key in zip(inputs, keys, strict=False)]
            results = self._once(pieces, {**symbols, "rows": min(length, rows - first)})
            for output, key, result in zip(outputs, keys[len(inputs) :], results, strict=True):
                output[key] = result
        return outputs

    def _once(self, inputs: Sequence[Values], symbols: Mapping[str, int]) -> list[Values]:
        return [x[0, ...] for x in self._runner.run(inputs, symbols, _ONCE, _ignore).outputs]

    def run(self, inputs: Sequence[Values], steps: Steps, counter: Counter | None = None) -> Run:
        return run_counted(self, inputs, steps, counter, _ignore)

    def run_queued(
        self,
        inputs: Sequence[Values],
        steps: Steps,
        progress: Callable[[int], None],
    ) -> Run:
        inputs = list(map(np.asarray, inputs))
        symbols = checks.check_inputs(self.program, inputs)
        table, capacity = checks.step_table(self.program, steps), self.device.limits.words
        feeds = self._runner.feeds
        large = tuple({i for i, form in feeds if form.size_in_words(inputs[i]) > capacity})
        if not large or not len(table):
            return self._runner.run(inputs, symbols, table, progress)
        if large not in self._streamed:
            streamed = chunks.Streamed(self.program, large)
            self._streamed[large] = streamed, Runner(streamed.program, self.state, self.device)
        streamed, runner = self._streamed[large]
        runs, done = [], 0

        def report(count: int) -> None:
            progress(done + count)

        for arrays, part in streamed.chunks(inputs, symbols, table, capacity):
            known = symbols | streamed.program.bind([array.shape for array in arrays])
            runs.append(runner.run(arrays, known, part, report))
            done += len(part)
            if runs[-1].diverged:
                break
        outputs = zip(*[run.outputs for run in runs], strict=True)
        return Run(list(map(np.concatenate, outputs)), runs[-1].diverged)
