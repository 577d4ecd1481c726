"""Drives the solver over many curves, a block at a time, so that memory does not grow with them.

A block of fresh curves runs for as many steps as most curves have needed so far. Those that are
not done wait for enough others to fill a block, so a slow curve never holds up the lanes beside it.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from briskfit.errors import TraceError
from briskfit.fitting.calls import Call, Values
from briskfit.fitting.curves import Curves, Rows
from briskfit.fitting.programs import COST, EVALUATIONS, PARAMS, STATUS, Form, compile_solver
from briskfit.fitting.residuals import Target
from briskfit.fitting.single import Problem, fit_one
from briskfit.fitting.solver import Settings
from briskfit.fitting.status import NotCompiledWarning, Status
from briskfit.fitting.traced import Traced, trace_model

#: A block has about this many numbers in its largest Jacobians, and at most this many curves.
_BLOCK_ELEMENTS, _MOST_CURVES = 2_500_000, 8192
#: The share of a block that should finish in its first run.
_FIRST_SHARE = 0.8
_MOST_STEPS = 32
#: A curve of this many points fills the lanes and threads alone, and several would flood the cache.
_LONG_CURVE = 1 << 16

_NOT_COMPILED = (
    "fit_many is not compiled, because the function or the loss cannot be traced, so it fits one "
    "curve at a time. To see why, call briskfit.jit(function) on one curve."
)


class Job(NamedTuple):
    function: Callable[..., Any]
    settings: Settings
    device: str
    threads: int | None

    def run(self, curves: Curves) -> Values:
        """The table of results, with the curves' leading shape."""
        count = curves.operands["p0"].array.shape[-1]
        table = np.empty((math.prod(curves.leading), PARAMS + 2 * count), curves.dtype)
        if len(table):
            first = self._problem(curves, 0, curves.dtype)
            traced = trace_model(first.call, first.start, alone=False)
            usable = traced and (traced.takes_x or not curves.varies("x"))
            if not (traced and usable and isinstance(curves.loss, str)):
                first.call.predict(first.start)  # A function that is simply wrong raises here.
                if self.device != "cpu":
                    raise TraceError(
                        f"{self.device} runs only a function and a loss that can be traced. To see "
                        'why not, call briskfit.jit(function) on one curve; or use device="cpu".'
                    )
                warnings.warn(_NOT_COMPILED, NotCompiledWarning, stacklevel=3)
                self._one_by_one(curves, table)
            elif first.target.y.size >= _LONG_CURVE and self.device == "cpu":
                self._one_by_one(curves, table)
            else:
                _Pool(self, curves, traced, table).drain()
        return table.reshape(*curves.leading, table.shape[1])

    def _problem(self, curves: Curves, index: int, dtype: Any) -> Problem:
        rows = slice(index, index + 1)

        def one(array: Values, varies: bool) -> Values:
            array = array[0, ...] if varies else array
            return array.astype(dtype, copy=False) if array.dtype.kind == "f" else array

        x, *args, start = [
            one(curves.take(name, rows), curves.varies(name)) for name in [*curves.data_names, "p0"]
        ]
        y, weight, loss = curves.target(rows)
        target = Target(
            one(y, True), weight if weight is None else one(weight, weight.ndim > 1), loss
        )
        bounds: Any = curves.bounds(rows)
        bounds = bounds and tuple(one(side, side.ndim > 1) for side in bounds)
        call = Call(self.function, (x, *args), target.y.shape)
        return Problem(call, target, start, bounds, self.settings, self.threads)

    def _one_by_one(self, curves: Curves, table: Values) -> None:
        for index, row in enumerate(table):
            result = fit_one(self._problem(curves, index, float)).result
            errors = np.sqrt(np.diagonal(result.covariance))
            row[:] = [*result[:PARAMS], *result.params, *errors]
            _explain(curves, table[index : index + 1], np.array([index]))


class _Pool:
    def __init__(self, job: Job, curves: Curves, traced: Traced, table: Values) -> None:
        self.curves, self.traced, self.table = curves, traced, table
        self.settings = np.array(job.settings, curves.dtype)
        y, weight, loss = curves.target(slice(0, 1))
        bounded = "lower" in curves.operands
        batched = [True, *([] if weight is None else [weight.ndim > 1])]
        batched += [curves.varies("lower"), curves.varies("upper")] * bounded
        batched += [curves.varies(name) for name in curves.data_names[not traced.takes_x :]]
        batched += [False] * len(traced.captured)
        form = Form(str(loss), weight is not None, bounded, batched=tuple(batched))
        self.advance = compile_solver(traced.graph, form, job.device, job.threads)
        elements = y.size * (len(traced.graph.params) + 1)
        self.capacity = min(_MOST_CURVES, 64 * max(1, _BLOCK_ELEMENTS // elements // 64))
        #: The positions and states of the curves that are not done.
        self.waiting: list[tuple[Values, Values]] = []

    def drain(self) -> None:
        total, steps = len(self.table), 6
        for begin in range(0, total, self.capacity):
            end = min(total, begin + self.capacity)
            rows = slice(begin, end)
            start = self.curves.take("p0", rows)
            state = self.advance.init(np.broadcast_to(start, (end - begin, start.shape[-1])))
            result = self._run(rows, np.arange(begin, end), state, steps)
            running = result[:, STATUS] <= 0
            if np.mean(running) > 1 - _FIRST_SHARE:
                steps = min(steps + 1 + steps // 4, _MOST_STEPS)
            elif np.mean(result[:, EVALUATIONS] < steps) > _FIRST_SHARE:
                steps = max(steps - 1, 2)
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
        _explain(curves, result, places)
        self.table[rows] = result
        return result


def _explain(curves: Curves, results: Values, places: Values) -> None:
    """Blank the fits that failed, and blame the data where they are the cause."""
    status = results[:, STATUS]
    (doubtful,) = np.nonzero(status > Status.CONVERGED)
    if not doubtful.size:
        return
    rows, count = places[doubtful], (results.shape[1] - PARAMS) // 2
    y, weight, loss = curves.target(rows)
    used = np.broadcast_to(True if weight is None else weight != 0, y.shape)
    bad = ~np.isfinite(y) | ((y < 0) & (loss == "poisson"))
    if weight is not None:
        bad |= np.isnan(weight)
    x = curves.take("x", rows)
    if curves.varies("x") and x.shape[-1] == y.shape[-1]:
        bad |= ~np.isfinite(x).reshape(len(rows), -1, y.shape[-1]).all(1)
    status[doubtful[(bad & used).any(-1)]] = Status.BAD_DATA
    status[doubtful[used.sum(-1) < count]] = Status.TOO_FEW_POINTS
    results[status > Status.UNDETERMINED, PARAMS:] = np.nan
    results[status >= Status.BAD_START, COST] = np.nan
