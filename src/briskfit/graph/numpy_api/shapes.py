"""NumPy's functions that make arrays and views of them, in terms of the primitives."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from briskfit.errors import ShapeError
from briskfit.graph import integers, primitives
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import Node, Op
from briskfit.graph.refusals import refuse
from briskfit.graph.tracer import (
    FUNCTIONS,
    Array,
    Tracer,
    as_extent,
    implements,
    node_of,
    trace,
)


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    """An axis, several or `None` for all, counted from 0."""
    axes = range(rank) if axis is None else [axis] if np.ndim(axis) == 0 else axis
    result = tuple(operator.index(each) % rank for each in axes if -rank <= each < rank)
    if len(set(result)) != len(axes):
        raise ShapeError(f"axis={axis} does not name distinct axes of an array that has {rank}.")
    return result


def shape_of(shape: Any, least: int = 0) -> list[Integer]:
    sizes = [as_extent(size) for size in (shape if np.iterable(shape) else [shape])]
    if any(isinstance(size, int) and size < least for size in sizes):
        raise ShapeError(f"Sizes and counts cannot be negative, but got {shape}.")
    return sizes


FUNCTIONS.update(
    shape=lambda a: a.shape,
    ndim=lambda a: a.ndim,
    size=lambda a, axis=None: a.size if axis is None else a.shape[axis],
    copy=lambda a: trace(a.node),
    real=lambda val: val,
    result_type=lambda *values: np.result_type(*[getattr(v, "dtype", v) for v in values]),
)


@implements("full_like")
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    a = trace(node_of(a))
    kind = a.dtype if dtype is None else a.astype(dtype).dtype
    sizes = a.node.shape if shape is None else shape_of(shape)
    result = trace(primitives.broadcast(node_of(fill_value, kind), sizes))
    # With no axes it is still an array, which `+=` changes in place, and not a scalar.
    return result if sizes else result[...]


def _filled(value: int, a: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    return full_like(a, trace(primitives.extent(value)), dtype, shape=shape)


implements("zeros_like", "empty_like")(functools.partial(_filled, 0))
implements("ones_like")(functools.partial(_filled, 1))


def _in_memory(view: Node) -> Any:
    """A NumPy array with the strides that a view would have; it has no data, and is never read.

    NumPy then decides whether reshaping the view copies it, which later assignments can tell.
    """
    shape = [integers.resolve(size, {}, default=101) for size in view.shape]
    if view.op is Op.TRANSPOSE:
        return _in_memory(view.inputs[0]).transpose(view.attribute)
    if view.op is Op.SLICE:
        steps = zip(_in_memory(view.inputs[0]).strides, view.attribute, strict=True)
        strides = [stride * step for stride, (_, step) in steps]
    elif view.op in (Op.BROADCAST, Op.UNFOLD):
        strides = [0] * len(shape)
    elif view.op is Op.RESHAPE:
        return _in_memory(view.inputs[0]).reshape(shape, copy=False)
    else:
        strides = [*itertools.accumulate([1, *shape[:0:-1]], operator.mul)][::-1][: len(shape)]
    return as_strided(np.empty(1, np.int8), shape, strides)


def _needs_no_copy(view: Node) -> bool:
    try:
        _in_memory(view)
    except ValueError:
        return False
    return True


def _inferred(sizes: Sequence[Integer], old: Sequence[Integer]) -> Integer:
    """The size that -1 stands for. Equal run-time extents cancel before any division."""
    known, left = [], list(old)
    for size in sizes:
        if size in left and size != 0:
            left.remove(size)
        elif size != -1:
            known.append(size)
    if 0 in known:
        raise ShapeError(f"-1 is ambiguous in the shape {tuple(sizes)}, which has no elements.")
    return integers.product(left) // integers.product(known)


@implements("reshape")
def reshape(a: Tracer, shape: Any, order: str = "C") -> Array:
    if order != "C":
        refuse("Only C order can be traced.", "Transpose before and after.")
    sizes, old = shape_of(shape, least=-1), a.node.shape
    if -1 in sizes:
        sizes[sizes.index(-1)] = _inferred(sizes, old)
    sizes = shape_of(sizes)
    if a.is_view and not _needs_no_copy(primitives.reshape(a.layout(), sizes)):
        return trace(primitives.reshape(a.node, sizes))
    return a.viewed(
        lambda whole: primitives.reshape(whole, sizes),
        lambda _, part: primitives.reshape(part, old),
    )


@implements("ravel")
def ravel(a: Tracer, order: str = "C") -> Array:
    layout = a.layout()
    dense = not a.is_view or (_needs_no_copy(layout) and _in_memory(layout).flags.c_contiguous)
    return reshape(a if dense else a.copy(), -1, order)


@implements("transpose")
def transpose(a: Tracer, axes: Any = None) -> Array:
    order = tuple(reversed(range(a.ndim))) if axes is None else axes_of(axes, a.ndim)
    if len(order) != a.ndim:
        raise ShapeError(f"axes={axes} must list every axis of an array of shape {a.shape}.")
    return a.viewed(
        lambda whole: primitives.transpose(whole, order),
        lambda _, part: primitives.transpose(part, np.argsort(order).tolist()),
    )


@implements("swapaxes")
def swapaxes(a: Tracer, axis1: int, axis2: int) -> Array:
    order = list(range(a.ndim))
    (first,), (second,) = axes_of(axis1, a.ndim), axes_of(axis2, a.ndim)
    order[first], order[second] = second, first
    return transpose(a, order)


@implements("moveaxis")
def moveaxis(a: Tracer, source: Any, destination: Any) -> Array:
    moved = axes_of(source, a.ndim)
    order = [axis for axis in range(a.ndim) if axis not in moved]
    for place, axis in sorted(zip(axes_of(destination, a.ndim), moved, strict=True)):
        order.insert(place, axis)
    return transpose(a, order)


@implements("expand_dims")
def expand_dims(a: Tracer, axis: Any) -> Array:
    sizes = list(a.shape)
    for place in sorted(axes_of(axis, a.ndim + np.size(axis))):
        sizes.insert(place, 1)
    return reshape(a, sizes)


@implements("squeeze")
def squeeze(a: Tracer, axis: Any = None) -> Array:
    ones = [i for i, size in enumerate(a.shape) if size == 1]
    dropped = ones if axis is None else axes_of(axis, a.ndim)
    return reshape(a, [size for i, size in enumerate(a.shape) if i not in dropped])


@implements("atleast_1d")
def atleast_1d(a: Tracer) -> Array:
    return a if a.ndim else a[None]


@implements("atleast_2d")
def atleast_2d(a: Tracer) -> Array:
    return a[(None,) * max(0, 2 - a.ndim) + (...,)]


@implements("broadcast_to")
def broadcast_to(array: Tracer, shape: Any) -> Array:
    sizes = shape_of(shape)
    return array.viewed(lambda whole: primitives.broadcast(whole, sizes))


@implements("broadcast_arrays")
def broadcast_arrays(*arrays: Any) -> tuple[Array, ...]:
    traced = [a if isinstance(a, Tracer) else trace(node_of(a)) for a in arrays]
    shape = primitives.broadcast_shapes(*[a.node.shape for a in traced])
    return tuple(a if a.node.shape == shape else broadcast_to(a, shape) for a in traced)


@implements("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Tracer, window_shape: Any, axis: Any = None) -> Array:
    pairs = zip(axes_of(axis, x.ndim), integers.static(shape_of(window_shape)), strict=True)
    windows = [primitives.Window(*pair) for pair in pairs]
    counts = [x.node.shape[window.axis] - window.size + 1 for window in windows]
    if any(isinstance(count, int) and count < 1 for count in counts):
        raise ShapeError(f"A window of shape {window_shape} does not fit in shape {x.shape}.")
    counts = [integers.maximum(count, 0) for count in counts]
    return x.viewed(lambda whole: primitives.unfold(whole, windows, counts))


@implements("flip")
def flip(m: Tracer, axis: Any = None) -> Array:
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


FUNCTIONS.update(
    matrix_transpose=lambda x: swapaxes(x, -1, -2),
    flipud=lambda m: flip(m, 0),
    fliplr=lambda m: flip(m, 1),
    unstack=lambda x, axis=0: tuple(moveaxis(x, axis, 0)),
)
