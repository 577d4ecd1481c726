"""Derivatives of the functions that the tracer cannot follow."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from briskfit.autodiff.dual import Dual, as_dual
from briskfit.errors import ShapeError, TraceError
from briskfit.fitting.traced import Call, Values, agree
from briskfit.fitting.trust_region import Bounds

_EPSILON = float(np.finfo(float).eps)
#: The relative error of exact derivatives, once they have been through a factorisation.
EXACT = 64 * _EPSILON


class Derivatives(NamedTuple):
    """A way to get the prediction, and then its derivative by each parameter."""

    name: str
    outputs: Callable[[Values], list[Values]]
    accuracy: float = EXACT


def by_duals(call: Call, start: Values) -> Iterator[Derivatives]:
    """Those that work at the start: with the data as duals, so `zeros_like(x)` is one, and not."""
    expected = call.predict(start)
    for lifted in (True, False):
        outputs = functools.partial(_dual_outputs, call, lifted)
        try:
            found = outputs(start)[0]
        except TraceError:
            continue
        if agree(found, expected):
            yield Derivatives("duals", outputs)


def _dual_outputs(call: Call, lifted: bool, params: Values) -> list[Values]:
    count = len(params)
    try:
        data = [as_dual(call.data[0], count), *call.data[1:]] if lifted else None
        with np.errstate(all="ignore"):
            result = as_dual(call(Dual.variables(params), data), count)
        rows = [result.value, *np.moveaxis(result.gradient, -1, 0)]
        return [np.broadcast_to(row, call.shape).ravel() for row in rows]
    except Exception as error:  # Users' code can fail on duals in any way, and on any branch.
        raise TraceError(f"Dual numbers cannot follow the function: {error}") from error


def by_jacobian(call: Call, jacobian: Callable[..., Any]) -> Derivatives:
    def outputs(params: Values) -> list[Values]:
        prediction = call.predict(params)
        matrix = np.asarray(call._replace(function=jacobian)(params), float)
        if matrix.shape != (prediction.size, len(params)):
            raise ShapeError(
                f"jac must return shape (points, parameters), {(prediction.size, len(params))}, "
                f"but returned {matrix.shape}. Leave it out to get exact derivatives."
            )
        return [prediction, *matrix.T]

    return Derivatives("jac", outputs)


def by_differences(call: Call, bounds: Bounds) -> Derivatives:
    def outputs(params: Values) -> list[Values]:
        centre = call.predict(params)
        if not np.isfinite(centre).any():
            return [centre] * (len(params) + 1)
        return [centre, *[_slope(call, params, centre, i, bounds) for i in range(len(params))]]

    return Derivatives("finite differences", outputs, 1e-9)


def _slope(call: Call, params: Values, centre: Values, index: int, bounds: Bounds) -> Values:
    """A central difference, whose step is corrected if the parameter's size misjudges its scale."""
    value = params[index]
    lowest, highest = (-np.inf, np.inf) if bounds is None else (each[index] for each in bounds)
    step = _EPSILON ** (1 / 3) * (abs(value) or 1)
    longest = 1e-3 * max(abs(value), 1)

    def moved(to: float) -> tuple[float, Values]:
        point = params.copy()
        point[index] = min(max(to, lowest), highest)
        result = call.predict(point)
        usable = np.array_equal(np.isfinite(result), np.isfinite(centre))
        return (point[index], result) if usable else (value, centre)

    def size(values: Values) -> float:
        return float(np.max(np.abs(values), initial=0, where=np.isfinite(values)))

    best, least_bend = centre, np.inf
    for _ in range(6):
        (left, below), (right, above) = moved(value - step), moved(value + step)
        slope, change = (above - below) / ((right - left) or 1), size(above - below)
        bend = size(above + below - 2 * centre) / (change or np.inf) * (left < value < right)
        if least_bend < np.inf and not 0 < bend < least_bend / 10:
            return best  # A shorter step did not help: the bend is noise, or a corner.
        if change < 1e-8 * size(centre) and step < longest:
            step = min(step * 1e4, longest)
        elif bend > 1e-3:
            step, best, least_bend = step / 100, slope, bend
        else:
            break
    return slope
