"""NumPy's functions that make, rearrange and join arrays, in terms of the primitives."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from briskfit import limits
from briskfit.errors import ShapeError
from briskfit.graph import integers, primitives
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import BOOL, Node, Op
from briskfit.graph.refusals import refuse
from briskfit.graph.tracer import (
    FUNCTIONS,
    Array,
    Tracer,
    as_extent,
    implements,
    node_of,
    promote,
    trace,
)


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    """An axis, several or `None` for all, counted from 0."""
    axes = range(rank) if axis is None else [axis] if np.ndim(axis) == 0 else axis
    result = tuple(operator.index(each) % rank for each in axes if -rank <= each < rank)
    if len(set(result)) != len(axes):
        raise ShapeError(f"axis={axis} does not name distinct axes of an array that has {rank}.")
    return result


def _shape_of(shape: Any, least: int = 0) -> list[Integer]:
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
    sizes = a.node.shape if shape is None else _shape_of(shape)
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
    sizes, old = _shape_of(shape, least=-1), a.node.shape
    if -1 in sizes:
        sizes[sizes.index(-1)] = _inferred(sizes, old)
    sizes = _shape_of(sizes)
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
    sizes = _shape_of(shape)
    return array.viewed(lambda whole: primitives.broadcast(whole, sizes))


@implements("broadcast_arrays")
def broadcast_arrays(*arrays: Any) -> tuple[Array, ...]:
    traced = [a if isinstance(a, Tracer) else trace(node_of(a)) for a in arrays]
    shape = primitives.broadcast_shapes(*[a.node.shape for a in traced])
    return tuple(a if a.node.shape == shape else broadcast_to(a, shape) for a in traced)


@implements("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Tracer, window_shape: Any, axis: Any = None) -> Array:
    pairs = zip(axes_of(axis, x.ndim), integers.static(_shape_of(window_shape)), strict=True)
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


def merge(pieces: Sequence[Node]) -> Node:
    """Overlay padded arrays, of which at most one is not zero at any place."""
    op = Op.OR if pieces[0].dtype == BOOL else Op.ADD
    return functools.reduce(functools.partial(primitives.elementwise, op), pieces)


@implements("concatenate")
def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Array:
    nodes = promote(list(arrays))
    if axis is None:
        return concatenate([ravel(trace(node)) for node in nodes])
    (axis,) = axes_of(axis, nodes[0].rank)
    if len({(node.rank, node.shape[:axis], node.shape[axis + 1 :]) for node in nodes}) > 1:
        shapes = ", ".join(str(node.shape) for node in nodes)
        raise ShapeError(f"Shapes {shapes} cannot be joined: they may differ only on axis {axis}.")
    sizes = [node.shape[axis] for node in nodes]
    pieces = [
        primitives.along(Op.PAD, node, axis, integers.total(sizes[:i]), integers.total(sizes))
        for i, node in enumerate(nodes)
    ]
    return trace(merge(pieces))


@implements("stack")
def stack(arrays: Sequence[Any], axis: int = 0) -> Array:
    return concatenate([expand_dims(trace(node), axis) for node in promote(list(arrays))], axis)


@implements("hstack")
def hstack(tup: Sequence[Any]) -> Array:
    arrays = [atleast_1d(trace(node)) for node in promote(tup)]
    return concatenate(arrays, min(1, arrays[0].ndim - 1))


@implements("vstack")
def vstack(tup: Sequence[Any]) -> Array:
    return concatenate([atleast_2d(trace(node)) for node in promote(tup)])


@implements("column_stack")
def column_stack(tup: Sequence[Any]) -> Array:
    arrays = map(trace, promote(tup))
    return concatenate([a if a.ndim > 1 else reshape(a, (-1, 1)) for a in arrays], 1)


def cut(a: Tracer, axis: int, start: Any, stop: Any) -> Array:
    """`a[start:stop]` along an axis."""
    return a[(slice(None),) * axes_of(axis, a.ndim)[0] + (slice(start, stop),)]


@implements("array_split")
def array_split(ary: Tracer, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    edges = indices_or_sections
    if np.ndim(edges) == 0:
        size, longer = divmod(operator.index(ary.shape[axis]), edges)
        edges = [size * part + min(part, longer) for part in range(1, edges)]
    return [cut(ary, axis, *ends) for ends in zip([0, *edges], [*edges, None], strict=True)]


@implements("split")
def split(ary: Tracer, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    parts = indices_or_sections
    if np.ndim(parts) == 0 and operator.index(ary.shape[axis]) % parts:
        raise ShapeError(f"An axis of size {ary.shape[axis]} has no {parts} equal parts.")
    return array_split(ary, parts, axis)


@implements("pad")
def pad(
    array: Tracer, pad_width: Any, mode: Any = "constant", constant_values: Any = None
) -> Array:
    widths = [_shape_of(pair) for pair in np.broadcast_to(pad_width, (array.ndim, 2))]
    if mode in ("edge", "reflect", "symmetric", "wrap") and constant_values is None:
        result: Array = array.copy()
        for axis, width in enumerate(map(integers.static, widths)):
            if any(width):
                places = np.arange(operator.index(array.shape[axis]))
                result = np.take(result, np.pad(places, width, mode), axis)
        return result
    if mode != "constant" or np.ndim(constant_values):
        refuse(
            "np.pad can be traced only with one constant, or in a mode that repeats elements.",
            "Use np.concatenate on slices.",
        )
    strides = [primitives.Stride(before, 1) for before, _ in widths]
    shape = [size + sum(width) for size, width in zip(array.node.shape, widths, strict=True)]
    padded = trace(primitives.strided(Op.PAD, array.node, strides, shape))
    if constant_values is None:
        return padded
    inside = primitives.strided(Op.PAD, _filled(1, array, bool).node, strides, shape)
    return np.where(trace(inside), padded, trace(node_of(constant_values, array.dtype)))


@implements("repeat")
def repeat(a: Tracer, repeats: Any, axis: int | None = None) -> Array:
    a, axis = (ravel(a), 0) if axis is None else (a, axes_of(axis, a.ndim)[0])
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if np.ndim(repeats):
        return a.take(np.repeat(np.arange(operator.index(size)), np.asarray(repeats)), axis)
    copies = broadcast_to(expand_dims(a, axis + 1), (*before, size, repeats, *after))
    return reshape(copies.copy(), (*before, size * as_extent(repeats), *after))


@implements("tile")
def tile(A: Tracer, reps: Any) -> Array:
    counts = _shape_of(reps)
    rank = max(A.ndim, len(counts))
    counts = [1] * (rank - len(counts)) + counts
    pairs = list(zip(counts, (1,) * (rank - A.ndim) + A.node.shape, strict=True))
    spread = reshape(A, [each for _, size in pairs for each in (1, size)])
    copies = broadcast_to(spread, [each for pair in pairs for each in pair])
    return reshape(copies.copy(), [count * size for count, size in pairs])


@implements("roll")
def roll(a: Tracer, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), a.shape)
    result: Array = a.copy()
    for distance, given in np.broadcast(shift, axis):
        (each,) = axes_of(given, a.ndim)
        size = a.node.shape[each]
        # The two parts are one array, moved either way; what falls outside is dropped.
        start = operator.index(distance) % integers.maximum(size, 1)
        parts = [
            primitives.along(Op.PAD, result.node, each, at, size) for at in (start, start - size)
        ]
        result = trace(merge(parts))
    return result


@implements("diff")
def diff(a: Tracer, n: int = 1, axis: int = -1) -> Array:
    subtract = np.not_equal if a.dtype == BOOL else np.subtract
    limits.check_count("the order of np.diff", n, limits.DIFFERENCES, "Use a lower one.")
    for _ in range(n):
        a = subtract(cut(a, axis, 1, None), cut(a, axis, 0, -1))
    return a


FUNCTIONS.update(
    matrix_transpose=lambda x: swapaxes(x, -1, -2),
    flipud=lambda m: flip(m, 0),
    fliplr=lambda m: flip(m, 1),
    unstack=lambda x, axis=0: tuple(moveaxis(x, axis, 0)),
    append=lambda arr, values, axis=None: concatenate([arr, values], axis),
)
