"""NumPy's functions that are short formulas in its other functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph import primitives
from briskfit.graph.numpy_api.joining import cut
from briskfit.graph.numpy_api.shapes import axes_of
from briskfit.graph.tracer import (
    FUNCTIONS,
    Array,
    as_extent,
    context,
    implements,
    node_of,
    promote,
    trace,
    tracing,
)


def _traced(*values: Any, floating: bool = False) -> list[Array]:
    return [trace(node) for node in promote(values, floating)]


def _positions(size: Any) -> Array:
    return trace(primitives.iota(as_extent(size)))


@implements("isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    a, b = _traced(a, b, floating=True)
    close = ((np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements("select")
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    *choices, result = _traced(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = np.where(condition, choice, result)
    return result


@implements("sinc")
def sinc(x: Array) -> Array:
    with tracing():
        angle = math.pi * x
        # Near 0 the quotient's slope cancels badly, and at 0 it is 0/0, so a series serves.
        square, near = angle * angle, np.abs(angle) < 0.03
        series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42))
        return np.where(near, series, np.sin(angle) / angle)


@implements("polyval")
def polyval(p: Any, x: Any) -> Array:
    p, x = _traced(p, x)
    return functools.reduce(lambda total, factor: total * x + factor, p, np.zeros_like(x))


@implements("linspace")
def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Array:
    start, stop = _traced(start, stop, floating=True)
    with tracing():
        places = _positions(num)[(..., *[None] * max(start.ndim, stop.ndim))]
        values = places * ((stop - start) / max(num - endpoint, 1)) + start
        return np.where(places == num - 1, stop, values) if endpoint and num > 1 else values


def _before(a: Array, b: Array) -> Array:
    """The order of sorting, in which NaN comes last."""
    return (a < b) | ((a == a) & (b != b))


@implements("searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left") -> Array:
    if side not in ("left", "right"):
        raise ArgumentError(f'side must be "left" or "right", not {side!r}.')
    a, v = _traced(a, v)
    passed = _before(a, v[..., None]) if side == "left" else ~_before(v[..., None], a)
    return np.sum(passed, -1)


@implements("interp")
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Array:
    x, xp, fp = _traced(x, xp, fp, floating=True)
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise ShapeError(f"interp needs xp and fp of one length, got {xp.shape} and {fp.shape}.")
    with tracing():
        start = np.maximum(searchsorted(xp[:-1], x, "right") - 1, 0)
        slope = (fp[start + 1] - fp[start]) / (xp[start + 1] - xp[start])
        forward, backward = (fp[end] + slope * (x - xp[end]) for end in (start, start + 1))
        # Beside an infinite value, at most one end of the segment gives the answer.
        spare = np.where(fp[start] == fp[start + 1], fp[start], backward)
        spare = np.where(x == xp[start], fp[start], np.where(np.isnan(x), x, spare))
        inside = np.where(x >= xp[-1], fp[-1], np.where(np.isnan(forward), spare, forward))
    inside = np.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return np.where(x < xp[0], fp[0] if left is None else left, inside)


@implements("argsort")
def argsort(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    """Every pair is compared, which suits short axes. The order is stable, whatever the `kind`."""
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    values = np.moveaxis(a, axis, -1)
    mine, others = values[..., None], values[..., None, :]
    places = _positions(values.shape[-1])
    ahead = np.where(places < places[:, None], ~_before(mine, others), _before(others, mine))
    ranks: Array = np.sum(ahead, -1, np.int32)
    sources = primitives.broadcast(places.node, ranks.node.shape)
    order = primitives.scatter_add(sources, ranks.node, sources.shape[-1], a.ndim - 1)
    return np.moveaxis(trace(order), -1, axis).astype(context().integer_dtype)


@implements("sort")
def sort(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    return np.take_along_axis(a, argsort(a, axis), axis)


@implements("median")
def median(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    axes = axes_of(axis, a.ndim)
    moved = np.moveaxis(a.astype(float), axes, range(len(axes)))
    size = math.prod(moved.shape[: len(axes)])
    ordered = sort(moved.reshape(size, *moved.shape[len(axes) :]), 0)
    with tracing():
        middle = (ordered[trace(node_of(size - 1)) // 2] + ordered[trace(node_of(size)) // 2]) / 2
        result = np.where(np.isnan(ordered[-1]), ordered[-1], middle)
    return np.expand_dims(result, axes) if keepdims else result


@implements("ptp")
def ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def _skipping_nan(
    reduce: Callable[..., Array], a: Array, axis: Any = None, **options: Any
) -> Array:
    return reduce(a, axis, where=a == a, **options)


@implements("trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = trace(node_of(y))
    if x is not None:
        x = trace(node_of(x))
        after = y.ndim - 1 - axes_of(axis, y.ndim)[0]
        dx = np.diff(x)[(..., *[None] * after)] if x.ndim == 1 else np.diff(x, axis=axis)
    return np.sum(dx * (cut(y, axis, 1, None) + cut(y, axis, 0, -1)) / 2.0, axis)


@implements("convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    a, v = (np.atleast_1d(each) for each in _traced(a, v))
    if a.ndim > 1 or v.ndim > 1:
        raise ShapeError(f"convolve needs arrays with one axis, got {a.shape} and {v.shape}.")
    if len(v) > len(a):
        a, v = v, a
    spare = len(v) - 1
    widths = {"full": (spare, spare), "same": (spare - spare // 2, spare // 2), "valid": (0, 0)}
    if mode not in widths:
        raise ArgumentError(f'mode must be "full", "same" or "valid", not {mode!r}.')
    windows = FUNCTIONS["lib.stride_tricks.sliding_window_view"](np.pad(a, widths[mode]), len(v))
    return windows @ v[::-1]


def _triangle(keep: Callable[[Array, Array], Array], m: Array, k: int = 0) -> Array:
    rows, columns = map(_positions, (m.shape * 2)[-2:])
    return np.where(keep(columns - rows[:, None], k), m, np.zeros_like(m))


@implements("diagonal")
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    def read(whole: Any) -> Any:
        matrices = np.moveaxis(trace(whole), (axis1, axis2), (-2, -1))
        corner = matrices[..., max(-offset, 0) :, max(offset, 0) :]
        *others, rows, columns = corner.shape
        flat = corner.reshape(*others, rows * columns)
        return flat[..., :: columns + 1][..., : min(rows, columns)].node

    return a.viewed(read)


@implements("diag")
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim != 1:
        return diagonal(v, k)
    places = _positions(v.shape[0])
    square = np.where(places == places[:, None], v, np.zeros_like(v))
    return np.pad(square, [(max(-k, 0), max(k, 0)), (max(k, 0), max(-k, 0))])


@implements("kron")
def kron(a: Any, b: Any) -> Array:
    a, b = _traced(a, b)
    rank = max(a.ndim, b.ndim)
    pairs = list(zip(*[(1,) * (rank - x.ndim) + x.shape for x in (a, b)], strict=True))
    left = a.reshape([size for first, _ in pairs for size in (first, 1)])
    right = b.reshape([size for _, second in pairs for size in (1, second)])
    return (left * right).reshape([first * second for first, second in pairs])


FUNCTIONS.update(
    allclose=lambda *arguments, **options: np.all(isclose(*arguments, **options)),
    nansum=functools.partial(_skipping_nan, np.sum),
    nanmean=functools.partial(_skipping_nan, np.mean),
    tril=functools.partial(_triangle, np.less_equal),
    triu=functools.partial(_triangle, np.greater_equal),
    trace=lambda a, offset=0, axis1=0, axis2=1: np.sum(diagonal(a, offset, axis1, axis2), -1),
    vdot=lambda a, b: np.dot(np.ravel(a), np.ravel(b)),
)
