"""Derivatives of the functions that the tracer cannot follow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from briskfit.autodiff.dual import Dual, as_dual
from briskfit.errors import ShapeError, TraceError
from briskfit.fitting.calls import Call, Values, agree
from briskfit.fitting.trust_region import Bounds

#: The names of the ways, as `curve_fit` reports them.
TRACED, DUALS, DIFFERENCES, GIVEN = "traced", "duals", "finite differences", "jac"

_EPSILON = float(np.finfo(float).eps)
#: The relative error of exact derivatives, once they have been through a factorisation.
EXACT = 64 * _EPSILON
#: Relative steps. The forward one is longer than rounding asks for, since a function that cannot be
#: traced is often noisy.
_CENTRAL_STEP, _FORWARD_STEP = _EPSILON ** (1 / 3), 1e-6
_MOST_CORRECTIONS = 6


class Derivatives(NamedTuple):
    """A way to get the prediction's derivative by each parameter, and then the prediction.

    `outputs` meets values that are not finite, so call it with NumPy's warnings silenced.
    """

    name: str
    outputs: Callable[[Values], Sequence[Values]]
    accuracy: float = EXACT


def by_duals(call: Call, lifted: bool) -> Derivatives:
    """With x `lifted` to a dual, `zeros_like(x)` is one too. The outputs may raise `TraceError`."""
    checked = False

    def outputs(params: Values) -> list[Values]:
        nonlocal checked
        rows = _dual_outputs(call, lifted, params)
        checked = checked or agree(rows[-1], call.predict(params))
        if not checked:
            raise TraceError("The function gives other results on duals than on numbers.")
        return rows

    return Derivatives(DUALS, outputs)


def _dual_outputs(call: Call, lifted: bool, params: Values) -> list[Values]:
    count = len(params)
    try:
        data = [as_dual(call.data[0], count), *call.data[1:]] if lifted else None
        result = as_dual(call(Dual.variables(params), data), count)
        rows = np.empty((*call.shape, count + 1))
        rows[..., :-1], rows[..., -1] = result.gradient, result.value
        return list(rows.reshape(-1, count + 1).T)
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
        return [*matrix.T, prediction]

    return Derivatives(GIVEN, outputs)


def by_forward_differences(call: Call, bounds: Bounds) -> Derivatives:
    """Rough slopes, for half the calls of central differences and none of their checks."""

    def outputs(params: Values) -> Any:
        count, steps = len(params), _FORWARD_STEP * (abs(params) + (params == 0))
        ends = params + steps
        if bounds is not None:
            ends = np.where(ends <= bounds[1], ends, np.maximum(params - steps, bounds[0]))
        points = params[None].repeat(count + 1, 0)
        points.ravel()[:: count + 1] = ends
        rows = np.array([*map(call.predict, points)])
        rows[:-1] = (rows[:-1] - rows[-1]) / (ends - params)[:, None]
        return rows

    return Derivatives(DIFFERENCES, outputs, _FORWARD_STEP)


def by_differences(call: Call, bounds: Bounds) -> Derivatives:
    def outputs(params: Values) -> list[Values]:
        centre = call.predict(params)
        if not np.isfinite(centre).any():
            return [centre] * (len(params) + 1)
        around = _Neighbourhood(call, params, centre, bounds)
        return [*map(around.slope, range(len(params))), centre]

    return Derivatives(DIFFERENCES, outputs, 1e-9)


class _Neighbourhood:
    """The function near `params`, where it gives `centre`."""

    def __init__(self, call: Call, params: Values, centre: Values, bounds: Bounds) -> None:
        self._call, self._params, self._centre, self._bounds = call, params, centre, bounds
        self._finite, self._size = np.isfinite(centre).tobytes(), _largest(centre)

    def slope(self, index: int) -> Values:
        """A central difference, whose step is corrected if the parameter's size misjudges it."""
        value = self._params[index]
        step, longest = _CENTRAL_STEP * (abs(value) or 1), 1e-3 * max(abs(value), 1)
        best, least_bend = self._centre, math.inf
        for _ in range(_MOST_CORRECTIONS):
            left, below = self._moved(index, value - step)
            right, above = self._moved(index, value + step)
            rise = above - below
            slope, change = rise / ((right - left) or 1), _largest(rise)
            bend = 0.0
            if change and left < value < right:
                bend = _largest(above + below - 2 * self._centre) / change
            if least_bend < math.inf and not 0 < bend < least_bend / 10:
                return best  # A shorter step did not help: the bend is noise, or a corner.
            if change < 1e-8 * self._size and step < longest:
                step = min(step * 1e4, longest)
            elif bend > 1e-3:
                step, best, least_bend = step / 100, slope, bend
            else:
                break
        return slope

    def _moved(self, index: int, value: float) -> tuple[float, Values]:
        """Where one parameter got to, and the prediction there. It stays if that is not finite."""
        if self._bounds is not None:
            value = min(max(value, self._bounds[0][index]), self._bounds[1][index])
        point = self._params.copy()
        point[index] = value
        result = self._call.predict(point)
        if np.isfinite(result).tobytes() != self._finite:
            return self._params[index], self._centre
        return value, result


def _largest(values: Values) -> float:
    """The largest size of a finite value."""
    sizes = abs(values)
    largest = sizes[sizes.argmax()]
    return largest if largest < math.inf else np.max(sizes, initial=0, where=np.isfinite(sizes))
