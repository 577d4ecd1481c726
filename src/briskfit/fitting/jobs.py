"""Fits curves that are in memory: together in a pool if it can, and otherwise one by one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from briskfit.errors import TraceError
from briskfit.fitting.calls import Call, Values
from briskfit.fitting.curves import Curves
from briskfit.fitting.drivers import Problem
from briskfit.fitting.failures import explain
from briskfit.fitting.pool import Pool
from briskfit.fitting.programs import PARAMS
from briskfit.fitting.residuals import Target
from briskfit.fitting.single import fit_one
from briskfit.fitting.solver import Settings
from briskfit.fitting.status import warn_not_compiled
from briskfit.fitting.traced import trace_model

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
                with np.errstate(all="ignore"):
                    first.call.predict(first.start)  # A function that is simply wrong raises here.
                if self.device != "cpu":
                    raise TraceError(
                        f"{self.device} runs only a function and a loss that can be traced. To see "
                        'why not, call briskfit.jit(function) on one curve; or use device="cpu".'
                    )
                warn_not_compiled(_NOT_COMPILED)
                self._one_by_one(curves, table)
            elif first.target.y.size >= _LONG_CURVE and self.device == "cpu":
                self._one_by_one(curves, table)
            else:
                Pool(curves, traced, table, self.settings, self.device, self.threads).drain()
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
            explain(curves, table[index : index + 1], np.array([index]))
