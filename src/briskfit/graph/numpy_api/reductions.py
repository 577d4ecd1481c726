"""NumPy's reductions and running totals, in terms of the primitives."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph import integers, primitives, scan
from briskfit.graph.nodes import BOOL, INT32, Op
from briskfit.graph.numpy_api.shapes import axes_of
from briskfit.graph.primitives import Reduction
from briskfit.graph.refusals import refuse
from briskfit.graph.tracer import (
    Array,
    Tracer,
    context,
    implements,
    node_of,
    promote,
    trace,
    tracing,
)


def _reduce(kind: Reduction, a: Tracer, axis: Any, keepdims: bool, where: Any = None) -> Array:
    axes, node = axes_of(axis, a.ndim), a.node
    if where is not None:
        start = primitives.constant(primitives.identity(kind, a.dtype), a.dtype)
        mask = primitives.broadcast(node_of(where, BOOL), node.shape)
        node = primitives.elementwise(Op.SELECT, mask, node, start)
    result = primitives.reduce(kind, node, axes)
    if keepdims:
        kept = [1 if i in axes else size for i, size in enumerate(node.shape)]
        result = primitives.reshape(result, kept)
    return trace(result)


def _check_not_empty(name: str, a: Tracer, axis: Any) -> None:
    if any(a.shape[each] == 0 for each in axes_of(axis, a.ndim)):
        raise ShapeError(f"An empty axis has no {name}; the array has shape {a.shape}.")


def _widened(a: Tracer, dtype: Any) -> Array:
    """Sums of booleans and of narrow integers need room."""
    if dtype is None and a.dtype.kind != "f":
        size = max(a.dtype.itemsize, context().integer_dtype.itemsize)
        dtype = f"{'u' if a.dtype.kind == 'u' else 'i'}{size}"
    if dtype is not None and np.dtype(dtype) == BOOL:
        refuse("A sum or product cannot be traced with dtype=bool.", "Use np.any or np.all.")
    return a if dtype is None else a.astype(dtype)


def _extreme(
    kind: Reduction,
    a: Tracer,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Array:
    if initial is None:
        _check_not_empty(kind, a, axis)
        if where is not None:
            raise ArgumentError(f"np.{kind} needs `initial` when it is given `where`.")
    result = _reduce(kind, a, axis, keepdims, where)
    combine = np.maximum if kind == "max" else np.minimum
    return result if initial is None else combine(result, trace(node_of(initial, a.dtype)))


implements("max", "amax")(functools.partial(_extreme, "max"))
implements("min", "amin")(functools.partial(_extreme, "min"))


@implements("argmax")
def argmax(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    _check_not_empty("extreme element", a, axis)
    return _reduce("argmax", a, axis, keepdims).astype(int)


@implements("argmin")
def argmin(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return argmax(-a if a.dtype.kind == "f" else ~a, axis, keepdims=keepdims)


@implements("sum")
def sum_(
    a: Tracer, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Array:
    return _reduce("sum", _widened(a, dtype), axis, keepdims, where)


@implements("prod")
def prod(
    a: Tracer, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Array:
    return _reduce("product", _widened(a, dtype), axis, keepdims, where)


@implements("any")
def any_(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum_(a.astype(BOOL), axis, INT32, keepdims=keepdims).astype(BOOL)


@implements("all")
def all_(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Array:
    return ~any_(~a.astype(BOOL), axis, keepdims=keepdims)


@implements("count_nonzero")
def count_nonzero(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum_(a.astype(BOOL), axis, keepdims=keepdims)


def _count(a: Tracer, axis: Any) -> Array:
    sizes = [a.node.shape[each] for each in axes_of(axis, a.ndim)]
    return trace(primitives.cast(primitives.extent(integers.product(sizes)), a.dtype))


@implements("mean")
def mean(
    a: Tracer, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Array:
    a = a.astype(dtype or float)
    count = _count(a, axis)
    if where is not None:
        count = _reduce("sum", np.ones_like(a), axis, keepdims, where)
    return (_reduce("sum", a, axis, keepdims, where) / count).astype(a.dtype)


@implements("average")
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Array:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = map(trace, promote([a, weights], floating=True))
    if weights.shape != a.shape:
        axes = axes_of(axis, a.ndim)
        if weights.shape != tuple(a.shape[each] for each in axes):
            raise ShapeError(
                f"Weights of shape {weights.shape} do not fit axis={axis} of shape {a.shape}."
            )
        weights = weights[(..., *[None] * (a.ndim - len(axes)))]
        weights = np.moveaxis(weights, range(len(axes)), axes)
    return sum_(a * weights, axis, keepdims=keepdims) / sum_(weights, axis, keepdims=keepdims)


@implements("var")
def var(a: Tracer, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    centred = a - mean(a, axis, keepdims=True)
    with tracing():
        count = _count(centred, axis)
        freedom = np.maximum(count - ddof, 0) if ddof else count
        return sum_(centred * centred, axis, keepdims=keepdims) / freedom


@implements("std")
def std(a: Tracer, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


@implements("linalg.norm")
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    if ord not in (None, "fro") and len(axes_of(axis, x.ndim)) != 1:
        refuse("Only the Frobenius norm of a matrix can be traced.", "Pass one axis, or no ord.")
    x = x.astype(float)
    if ord in (None, "fro", 2):
        return np.sqrt(sum_(x * x, axis, keepdims=keepdims))
    if ord in (math.inf, -math.inf):
        return _extreme("max" if ord > 0 else "min", np.abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return count_nonzero(x, axis, keepdims=keepdims).astype(x.dtype)
    return sum_(np.abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


def _accumulate(op: Op, start: int, a: Tracer, axis: int | None = None, dtype: Any = None) -> Array:
    a, axis = (a.ravel(), 0) if axis is None else (a, axes_of(axis, a.ndim)[0])
    sequence = primitives.move_axis(_widened(a, dtype).node, axis, 0)
    carry, step = scan.step_of(sequence), scan.step_of(sequence)
    total = primitives.elementwise(op, carry, step)
    first = primitives.full(carry.shape, start, carry.dtype)
    _, (totals,) = scan.scan(
        [(carry, first, total)], [(step, sequence)], [total], sequence.shape[0], reverse=False
    )
    return trace(primitives.move_axis(totals, 0, axis))


implements("cumsum")(functools.partial(_accumulate, Op.ADD, 0))
implements("cumprod")(functools.partial(_accumulate, Op.MULTIPLY, 1))
