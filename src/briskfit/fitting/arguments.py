"""Checks on the arguments that the fitting functions share."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from briskfit.errors import ArgumentError, ArgumentTypeError, DataError, ShapeError
from briskfit.fitting.calls import Values
from briskfit.fitting.residuals import LOSSES
from briskfit.fitting.solver import Settings
from briskfit.fitting.trust_region import Bounds

UNBOUNDED = (-math.inf, math.inf)
_SMALL = 4096


def real_array(value: Any, name: str, dtype: Any = None) -> Values:
    """An array of real numbers, without any mask. It is copied only to change its type."""
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O":
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} must be a regular array of real numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ArgumentTypeError(
            f"{name} must hold real numbers, got {array.dtype}. Convert it to floats first."
        )
    return array if dtype is None else array.astype(dtype, copy=False)


def mask_of(value: Any) -> Values | None:
    """Which elements of a masked array are hidden. This avoids importing `numpy.ma`."""
    mask = getattr(value, "mask", None) if isinstance(value, np.ndarray) else None
    return mask if isinstance(mask, np.ndarray) else None


def require(good: Values, array: Values, rule: str, remedy: str = "") -> None:
    """Raise an error that names the first element that breaks a rule."""
    if not good.all():
        place = np.unravel_index(np.argmin(good), good.shape)
        where = f" at index {', '.join(map(str, place))}" if place else ""
        raise DataError(f"{rule}, but has {array[place]}{where}. {remedy}".rstrip())


def require_finite(array: Values, name: str, remedy: str = "") -> None:
    # One product is the quickest test, until BLAS starts threads that would compete with ours.
    if array.size > _SMALL or not math.isfinite(np.vdot(array, array)):
        require(np.isfinite(array), array, f"{name} must not contain infs or NaNs", remedy)


def count_parameters(function: Callable[..., Any], constants: int = 0) -> int:
    """How many positional parameters follow x, apart from the last `constants`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    count = sum(x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD) for x in parameters)
    if count - constants < 2:
        raise ArgumentError(
            "Unable to determine the number of fit parameters from the function's signature. "
            "Pass p0, with a starting value for each."
        )
    return count - constants - 1


def read_bounds(bounds: Any, shape: tuple[int, ...]) -> Bounds:
    """(lower, upper), each with an entry for every parameter; `None` if all are infinite."""
    if bounds is None or bounds is UNBOUNDED:
        return None
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        bounds = (bounds.lb, bounds.ub)
    if not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ArgumentError(f"bounds must be a pair (lower, upper), got {bounds!r}.")
    sides = [real_array(side, "bounds", float) for side in bounds]
    try:
        np.broadcast_to(sides[0], shape), np.broadcast_to(sides[1], shape)
    except ValueError:
        raise ShapeError(
            f"Each of the bounds (lower, upper) must be a number or have shape {shape}, "
            f"got shapes {sides[0].shape} and {sides[1].shape}."
        ) from None
    lower, upper, _ = map(np.array, np.broadcast_arrays(*sides, np.empty(shape[-1:])))
    require(lower < upper, lower, "Each lower bound must be less than its upper bound")
    return (lower, upper) if np.isfinite(lower).any() or np.isfinite(upper).any() else None


def default_start(count: int, bounds: Bounds) -> Values:
    """Ones, or with bounds their middle, or 1 inside the only one."""
    if bounds is None:
        return np.ones(count)
    low, high = np.isfinite(bounds)
    lower, upper = np.where(low, bounds[0], 0), np.where(high, bounds[1], 0)
    return np.where(low & high, (lower + upper) / 2, np.where(high, upper - 1, lower + 1))


def require_inside(start: Values, bounds: Bounds, name: str) -> None:
    if bounds is not None:
        inside = (start >= bounds[0]) & (start <= bounds[1]) | np.isnan(start)
        require(inside, np.broadcast_to(start, inside.shape), f"{name} must be within the bounds")


def read_settings(
    defaults: Settings, options: Mapping[str, Any], loss: Any, absolute_sigma: bool
) -> Settings:
    """The defaults, overridden by SciPy's keyword arguments."""
    if loss not in LOSSES and not callable(loss):
        raise ArgumentError(f"loss must be one of {', '.join(LOSSES)}; got {loss!r}.")
    changes = {"absolute_sigma": 1.0} if absolute_sigma or loss == "poisson" else {}
    for given, value in options.items():
        name = "maxfev" if given == "max_nfev" else given
        if name not in Settings._fields:
            raise ArgumentTypeError(
                f"The argument {given!r} is not supported. The solver's options are "
                "ftol, xtol, gtol, maxfev (or max_nfev), loss and f_scale."
            )
        if value is None or (name == "maxfev" and value == 0):
            continue
        if not isinstance(value, numbers.Real) or not float(value) >= 0:
            raise ArgumentError(f"{given} must be a number that is not negative, got {value!r}.")
        if name == "f_scale" and not 0 < float(value) < math.inf:
            raise ArgumentError(f"f_scale must be positive and finite, got {value!r}.")
        changes[name] = float(value)
    return defaults._replace(**changes) if changes else defaults


def require_callable(function: Any, name: str) -> None:
    if not callable(function):
        raise ArgumentTypeError(f"{name} must be a function, got {function!r}.")


def require_counts(y: Values | None, sigma: Any) -> None:
    """What the Poisson loss needs."""
    if sigma is not None:
        raise ArgumentError('loss="poisson" takes its errors from the counts. Leave sigma out.')
    if y is not None:
        require(y >= 0, y, 'With loss="poisson", ydata must hold counts, which are not negative')
