"""`curve_fit`, with SciPy's signature."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from briskfit.errors import ArgumentError, ArgumentTypeError, DataError, ShapeError
from briskfit.fitting import arguments
from briskfit.fitting.arguments import UNBOUNDED, mask_of, real_array, require_finite
from briskfit.fitting.calls import Call, Values
from briskfit.fitting.drivers import Problem
from briskfit.fitting.residuals import Target
from briskfit.fitting.single import Fit, fit_one
from briskfit.fitting.solver import Settings
from briskfit.fitting.status import BadStartError, ConvergenceError, OptimizeWarning, Status
from briskfit.nn.arguments import one_of

_DEFAULTS = Settings(1e-15, 1e-15, 1e-15, maxfev=5000.0, f_scale=1.0, absolute_sigma=0.0)
_OMIT = 'Pass nan_policy="omit" to leave out the points with NaN.'


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = UNBOUNDED,
    method: str | None = None,
    jac: Callable[..., Any] | str | None = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **kwargs: Any,
) -> Any:
    """Fit `f(xdata, *params)` to `ydata` by least squares, in float64, with exact derivatives.

    Args:
        xdata: (points,), (predictors, points), or any object that `f` understands.
        ydata: (points,). The masked points of a masked array are left out.
        p0: Starting values. By default, 1 for each parameter in the signature of `f`.
        sigma: The standard deviation of the points, or their (points, points) covariance.
        absolute_sigma: Whether `sigma` holds true errors, or only their ratios.
        bounds: (lower, upper), each a number or one for each parameter.
        method: Any of SciPy's names; one solver does the work of all three.
        jac: A function for the (points, parameters) Jacobian, or "2-point" or "3-point" for
            finite differences.
        nan_policy: "raise" or "omit".
        **kwargs: `ftol`, `xtol`, `gtol`, `maxfev` or `max_nfev`, `loss` and `f_scale`.

    Returns:
        `popt, pcov`; with `full_output`, also `infodict, mesg, ier`. `infodict["derivatives"]` is
        "traced", "duals", "finite differences" or "jac".

    Raises:
        ConvergenceError: A `RuntimeError` whose `params` are the best point found.
    """
    arguments.require_callable(f, "f")
    loss = kwargs.pop("loss", "linear")
    settings = arguments.read_settings(_DEFAULTS, kwargs, loss, absolute_sigma)
    start = None if p0 is None else np.array(real_array(p0, "p0"), float, ndmin=1)
    count = arguments.count_parameters(f) if start is None else start.size
    limits = arguments.read_bounds(bounds, (count,))
    if start is None:
        start = arguments.default_start(count, limits)
    if start.ndim != 1 or not count:
        raise ShapeError(f"p0 must list one value for each parameter, got shape {start.shape}.")
    require_finite(start, "p0")
    arguments.require_inside(start, limits, "p0")
    _check_method(method, jac, limits is not None)

    x, y, sigma = _read_data(xdata, ydata, sigma, check_finite, nan_policy)
    if y.size < count and limits is None and method in (None, "lm"):
        raise ArgumentTypeError(
            f"The number of parameters, {count}, must not exceed the number of points, {y.size}."
        )
    if loss == "poisson":
        arguments.require_counts(y, sigma)
    target = Target(y.ravel(), None if sigma is None else _weight(sigma, y), loss)
    problem = Problem(Call(f, (x,), y.shape), target, start, limits, settings)
    fit = fit_one(problem, jac)

    result = fit.result
    if result.status != Status.CONVERGED:
        status = Status(int(result.status))
        if status is Status.BAD_START:
            raise BadStartError(status, start, np.nan)
        if status is not Status.UNDETERMINED:
            raise ConvergenceError(status, result.params, float(result.cost))
        warnings.warn(status.message, OptimizeWarning, stacklevel=2)
    if not full_output:
        return result.params, result.covariance
    details = _details(problem, fit)
    return result.params, result.covariance, details, details["status"].message, 1


def _check_method(method: Any, jac: Any, bounded: bool) -> None:
    one_of("method", method, None, "lm", "trf", "dogbox")
    if method == "lm" and bounded:
        raise ArgumentError('Method "lm" takes no bounds, as in SciPy. Leave method out.')
    if not (jac is None or callable(jac) or jac in ("2-point", "3-point")):
        raise ArgumentError(
            f'jac must be a function, "2-point" or "3-point", not {jac!r}. '
            "Leave it out to get exact derivatives."
        )


def _read_data(
    xdata: Any, ydata: Any, sigma: Any, check_finite: bool | None, nan_policy: str | None
) -> tuple[Any, Values, Values | None]:
    """x, y and sigma as floats, without the points that are masked or omitted."""
    one_of("nan_policy", nan_policy, None, "raise", "omit")
    x, y = xdata, real_array(ydata, "ydata", float)
    numeric = isinstance(x, np.ndarray | list | tuple | range) or getattr(x, "ndim", 0) == 1
    if numeric:
        x = real_array(x, "xdata", float)
    hidden = [mask for mask in map(mask_of, (xdata, ydata, sigma)) if mask is not None]
    if type(xdata) in (list, tuple) and x.ndim > 1:
        hidden += [mask for mask in map(mask_of, xdata) if mask is not None]
    sigma = None if sigma is None else real_array(sigma, "sigma", float)
    arrays = {"ydata": y, "xdata": x} if numeric else {"ydata": y}
    if nan_policy == "omit":
        hidden += [np.isnan(array) for array in arrays.values()]
    if hidden and any(mask.any() for mask in hidden):
        x, y, sigma = _without(hidden, x, y, sigma)
        arrays = {"ydata": y, "xdata": x}
    for name, array in arrays.items():
        if nan_policy is None if check_finite is None else check_finite:
            require_finite(array, name, _OMIT)
        elif nan_policy == "raise":
            arguments.require(~np.isnan(array), array, f"{name} must not contain nan", _OMIT)
    if not y.size:
        raise DataError("ydata must not be empty, but it has no points to fit.")
    return x, y, sigma


def _without(
    hidden: list[Values], x: Any, y: Values, sigma: Values | None
) -> tuple[Values, Values, Values | None]:
    if not isinstance(x, np.ndarray) or any(
        array.shape[array.ndim - y.ndim :] != y.shape for array in (x, *hidden)
    ):
        raise ShapeError(
            f"To leave points out, xdata must be an array whose shape ends in ydata's, {y.shape}; "
            f"got {np.shape(x)}. Remove those points before the call."
        )
    keep = ~np.concatenate([mask.reshape(-1, *y.shape) for mask in hidden]).any(0)
    if sigma is not None and sigma.shape == y.shape:
        sigma = sigma[keep]
    elif sigma is not None and sigma.shape == (y.size, y.size):
        sigma = sigma[np.ix_(keep.ravel(), keep.ravel())]
    return np.ascontiguousarray(x[..., keep]), y[keep], sigma


def _weight(sigma: Values, y: Values) -> Values:
    if sigma.size == 1 or sigma.shape == y.shape:
        arguments.require(sigma > 0, sigma, "sigma must be positive", "Leave such points out.")
        return 1 / sigma.ravel() if sigma.size == y.size else np.full(y.size, 1 / sigma.item())
    if sigma.shape != (y.size, y.size):
        raise ShapeError(
            f"sigma must be a number, or have shape {y.shape} or {(y.size, y.size)}; "
            f"got {sigma.shape}."
        )
    require_finite(sigma, "sigma")
    try:
        return np.linalg.inv(np.linalg.cholesky(sigma))
    except np.linalg.LinAlgError:
        raise DataError("A sigma with two axes must be positive definite, but is not.") from None


def _details(problem: Problem, fit: Fit) -> dict[str, Any]:
    result, target = fit.result, problem.target._replace(loss="linear")
    with np.errstate(all="ignore"):
        system, _ = target.system(fit.derivatives.outputs(result.params), None)
    count = len(result.params)
    # As from MINPACK, the transpose of `fjac` has R in its upper triangle.
    factors = np.linalg.qr(system.T, mode="raw")[0]
    return {
        "nfev": int(result.evaluations),
        "fvec": system[-1],
        "fjac": factors[:count],
        "ipvt": np.arange(count),
        "qtf": factors[count, :count],
        "cost": float(result.cost),
        "status": Status(int(result.status)),
        "derivatives": fit.derivatives.name,
        "compiled": fit.compiled,
    }
