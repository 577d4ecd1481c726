"""`fit_many`: one function, fitted to each of many curves."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from briskfit.backends import get_backend
from briskfit.errors import ArgumentTypeError, ShapeError
from briskfit.extras import is_lazy
from briskfit.fitting import arguments
from briskfit.fitting.curves import (
    Curves,
    Operand,
    as_array,
    by_broadcasting,
    by_leading_shape,
    read_x,
)
from briskfit.fitting.jobs import Job
from briskfit.fitting.programs import COST, EVALUATIONS, PARAMS, STATUS
from briskfit.fitting.solver import Settings
from briskfit.fitting.status import Status
from briskfit.nn.arguments import float_width, one_of, whole


class Fits(NamedTuple):
    """The results of `fit_many`, each with the curves' leading shape."""

    #: (..., parameters), and NaN for a curve that failed.
    params: Any
    #: (..., parameters), and infinite for a parameter that the data do not determine.
    stderr: Any
    #: Half the sum of the squared weighted residuals, or of their losses.
    cost: Any
    #: Whether a minimum was found, and the data determine every parameter there.
    converged: Any
    #: Values of `Status`.
    status: Any
    #: How many times the function and its derivatives were evaluated.
    iterations: Any


def fit_many(
    f: Callable[..., Any],
    x: Any,
    curves: Any,
    p0: Any = None,
    *,
    args: Sequence[Any] = (),
    mask: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    bounds: Any = None,
    loss: Any = "linear",
    nan_policy: str | None = None,
    dtype: Any = "float64",
    device: str = "cpu",
    threads: int | None = None,
    **options: Any,
) -> Fits:
    """Fit `f(x, *params, *args)` to every curve, each with a status of its own.

    Args:
        x: (points,) or (predictors, points), shared; or that after the curves' leading shape.
        curves: (..., points). A Dask array gives lazy results.
        p0: (parameters,), or (..., parameters).
        args: Constants. Those whose shape starts with the leading shape are per curve.
        mask: Booleans that broadcast to the curves: True for the points to use.
        sigma: The points' standard deviations, which broadcast to the curves.
        bounds: (lower, upper), each of which broadcasts to (..., parameters).
        loss: "linear", "soft_l1", "huber", "cauchy", "arctan" or "poisson".
        nan_policy: By default a curve with NaN fails alone. "omit" leaves such points out, and
            "raise" stops the call.
        **options: `ftol`, `xtol`, `gtol`, `maxfev` and `f_scale`.
    """
    arguments.require_callable(f, "f")
    width, threads = float_width(dtype), None if threads is None else whole("threads", threads)
    get_backend(device)
    one_of("nan_policy", nan_policy, None, "propagate", "raise", "omit")
    if not isinstance(args, tuple | list):
        raise ArgumentTypeError("args must be a tuple of constants. For one, pass args=(value,).")
    y = as_array(curves, "curves")
    if not y.ndim or not y.shape[-1]:
        raise ShapeError(f"curves must have shape (..., points), with points, got {y.shape}.")
    operands = _read_parameters(f, p0, bounds, y.shape[:-1], len(args))
    operands |= _read_weights(mask, sigma, y.shape)
    if loss == "poisson":
        arguments.require_counts(None, sigma)
    constants = [_read_constant(value, y.shape[:-1]) for value in args]
    operands |= {i: each for i, each in enumerate(constants) if each.per_curve}
    function = _bind(f, constants)

    def predicts_one_curve(array: Any) -> bool:
        first = [operands[name] for name in ("p0", *range(len(args))) if name in operands]
        start, *rest = [np.asarray(each[0] if varies else each) for each, varies in first]
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            return np.shape(function(np.array(array, float), *start, *rest)) == y.shape[-1:]
        return False

    operands["x"] = read_x(x, y.shape, predicts_one_curve)
    operands["y"] = Operand(y, per_curve=True)
    count, tolerance = operands["p0"].array.shape[-1], 1e-8 if width == np.float64 else 1e-5
    defaults = Settings(tolerance, tolerance, tolerance, 200.0 * (count + 1), 1.0, 0.0)
    settings = arguments.read_settings(defaults, options, loss, absolute_sigma)
    job = Job(function, settings, device, threads)
    given = Curves(operands, width, loss, nan_policy)
    table = _lazily(job, given, count) if is_lazy(y) else job.run(_loaded(given))
    status = table[..., STATUS].astype(np.int8)
    return Fits(
        table[..., PARAMS : PARAMS + count],
        table[..., PARAMS + count :],
        table[..., COST],
        status == int(Status.CONVERGED),
        status,
        table[..., EVALUATIONS].astype(np.int32),
    )


def _read_parameters(
    f: Callable[..., Any], p0: Any, bounds: Any, leading: tuple[int, ...], constants: int
) -> dict[str | int, Operand]:
    start = None if p0 is None else np.atleast_1d(as_array(p0, "p0"))
    count = arguments.count_parameters(f, constants) if start is None else start.shape[-1]
    shape = (*leading, count)
    limits = arguments.read_bounds(bounds, shape)
    if start is None:
        start = arguments.default_start(count, limits)
    if start.shape not in (shape, shape[-1:]) or not count:
        raise ShapeError(
            f"p0 must have shape (parameters,), or that after the curves' leading shape {leading}; "
            f"got {start.shape}."
        )
    if start.ndim == 1:
        arguments.require_finite(np.asarray(start, float), "p0")
    if not is_lazy(start):
        arguments.require_inside(start, limits, "p0")
    operands: dict[str | int, Operand] = {"p0": Operand(start, start.ndim > 1)}
    for name, side in zip(("lower", "upper"), limits or (), strict=False):
        operands[name] = by_broadcasting(side, "bounds", shape)
    return operands


def _read_weights(mask: Any, sigma: Any, shape: tuple[int, ...]) -> dict[str | int, Operand]:
    operands: dict[str | int, Operand] = {}
    if mask is not None:
        mask = as_array(mask, "mask")
        if mask.dtype != bool:
            raise ArgumentTypeError(
                f"mask must hold booleans, True for the points to use; got {mask.dtype}."
            )
        operands["mask"] = by_broadcasting(mask, "mask", shape)
    if sigma is not None:
        operands["sigma"] = by_broadcasting(as_array(sigma, "sigma"), "sigma", shape)
    return operands


def _read_constant(value: Any, leading: tuple[int, ...]) -> Operand:
    if not hasattr(value, "shape") and not isinstance(value, list):
        return Operand(value)
    return by_leading_shape(as_array(value, "args"), leading, own_axes=0)


def _bind(f: Callable[..., Any], constants: Sequence[Operand]) -> Callable[..., Any]:
    """`f` with its shared constants in place, so that it takes only those that vary."""
    varying = sum(each.per_curve for each in constants)
    if varying == len(constants):
        return f

    def bound(*values: Any) -> Any:
        split = len(values) - varying
        rest = iter(values[split:])
        return f(*values[:split], *[next(rest) if own else shared for shared, own in constants])

    return bound


def _loaded(curves: Curves) -> Curves:
    """The same in memory, after the checks that need the values."""
    operands = {
        name: each._replace(array=each.array.compute()) if is_lazy(each.array) else each
        for name, each in curves.operands.items()
    }
    curves = dataclasses.replace(curves, operands=operands)
    curves.check()
    return curves


def _lazily(job: Job, curves: Curves, count: int) -> Any:
    lazy = importlib.import_module("dask.array")
    leading = [f"leading.{axis}" for axis in range(len(curves.leading))]
    chunks = curves.operands["y"].array.chunks[:-1]
    names = [name for name, each in curves.operands.items() if each.per_curve]
    shared = {name: each for name, each in curves.operands.items() if not each.per_curve}
    template = dataclasses.replace(curves, operands=shared)
    pairs = []
    for name in names:
        array = lazy.asanyarray(curves.operands[name].array)
        own = [f"{name}.{axis}" for axis in range(array.ndim - len(leading))]
        pairs += [array.rechunk((*chunks, *[-1] * len(own))), (*leading, *own)]

    def fit_block(*arrays: Any) -> Any:
        varying = {name: Operand(array, True) for name, array in zip(names, arrays, strict=True)}
        return job.run(_loaded(dataclasses.replace(template, operands=shared | varying)))

    return lazy.blockwise(
        fit_block,
        (*leading, "result"),
        *pairs,
        new_axes={"result": PARAMS + 2 * count},
        concatenate=True,
        meta=np.empty((0,) * (len(leading) + 1), curves.dtype),
    )
