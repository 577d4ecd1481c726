"""Drives the solver over many curves, a block at a time, so that memory does not grow with them.

A block of fresh curves runs for as many steps as most curves have needed so far. Those that are
not done wait for enough others to fill a block, so a slow curve never holds up the lanes beside it.
"""

from __future__ import annotations

import itertools

import numpy as np

from briskfit.fitting.calls import Values
from briskfit.fitting.curves import Curves, Rows
from briskfit.fitting.failures import explain
from briskfit.fitting.programs import EVALUATIONS, STATUS, Form, compile_solver
from briskfit.fitting.solver import Settings
from briskfit.fitting.traced import Traced

#: A block has about this many numbers in its largest Jacobians, and at most this many curves.
_BLOCK_ELEMENTS, _MOST_CURVES = 2_500_000, 8192
#: A multiple of this many curves leaves no lane idle.
_WHOLE = 64
#: The share of a block that should finish in its first run.
_FIRST_SHARE = 0.8
_FIRST_STEPS, _MOST_STEPS = 6, 32
#: This many curves tell how many steps the rest will need.
_PILOT = 256


class Pool:
    def __init__(
        self,
        curves: Curves,
        traced: Traced,
        table: Values,
        settings: Settings,
        device: str,
        threads: int | None,
    ) -> None:
        self.curves, self.traced, self.table = curves, traced, table
        self.settings = np.array(settings, curves.dtype)
        y, weight, loss = curves.target(slice(0, 1))
        bounded = "lower" in curves.operands
        batched = [True, *([] if weight is None else [weight.ndim > 1])]
        batched += [curves.varies("lower"), curves.varies("upper")] * bounded
        batched += [curves.varies(name) for name in curves.data_names[not traced.takes_x :]]
        batched += [False] * len(traced.captured)
        form = Form(str(loss), weight is not None, bounded, batched=tuple(batched))
        self.advance = compile_solver(traced.graph, form, device, threads)
        elements = y.size * (len(traced.graph.params) + 1)
        self.capacity = min(_MOST_CURVES, _WHOLE * max(1, _BLOCK_ELEMENTS // elements // _WHOLE))
        #: The positions and states of the curves that are not done.
        self.waiting: list[tuple[Values, Values]] = []

    def drain(self) -> None:
        steps, total, states = _FIRST_STEPS, len(self.table), np.empty(0)
        for begin, end in itertools.pairwise(_edges(total, self.capacity)):
            rows = slice(begin, end)
            # One thread fills the states while the others wait, so a shared start fills them once.
            if len(states) < end - begin or self.curves.varies("p0"):
                start = self.curves.take("p0", rows)
                states = self.advance.init(np.broadcast_to(start, (end - begin, start.shape[-1])))
            result = self._run(rows, np.arange(begin, end), states[: end - begin], steps)
            if end < total:
                steps = _steps_for(result[:_PILOT], steps)
            self._resume(least=self.capacity if end < total else 1)

    def _resume(self, least: int) -> None:
        steps = 2
        while sum(len(places) for places, _ in self.waiting) >= least:
            places, states = (np.concatenate(each) for each in zip(*self.waiting, strict=True))
            size = self.capacity
            self.waiting = [(places[size:], states[size:])]
            result = self._run(places[:size], places[:size], states[:size], steps)
            # Longer runs spare the slow curves most of the cost of being sorted again.
            if np.mean(result[:, STATUS] <= 0) > 0.5:
                steps = min(2 * steps, _MOST_STEPS)

    def _run(self, rows: Rows, places: Values, state: Values, steps: int) -> Values:
        curves = self.curves
        y, weight, _ = curves.target(rows)
        data = [curves.take(name, rows) for name in curves.data_names]
        arrays = [y, *([] if weight is None else [weight]), *(curves.bounds(rows) or ())]
        counter = np.empty((steps, 0), curves.dtype)
        state, result = self.advance.call(
            counter, self.settings, state, *arrays, *self.traced.inputs(data)
        )
        running = result[:, STATUS] <= 0
        if running.any():
            self.waiting.append((places[running], state[running]))
        explain(curves, result, places)
        self.table[rows] = result
        return result


def _edges(total: int, capacity: int) -> list[int]:
    """A small first block shows how many steps curves need. Equal ones then share their memory."""
    pilot = _PILOT if min(total // 8, capacity) > _PILOT else 0
    blocks = -(-(total - pilot) // capacity)
    size = min(capacity, _WHOLE * -(-(total - pilot) // (blocks * _WHOLE)))
    return [*[0] * bool(pilot), *range(pilot, total, size), total]


def _steps_for(results: Values, steps: int) -> int:
    """How many steps the next fresh curves get, if so many left these results."""
    needed = np.sort(results[:, EVALUATIONS] + (results[:, STATUS] <= 0) * (1 + steps // 6))
    return min(int(needed[int(_FIRST_SHARE * len(needed))]), _MOST_STEPS)
