"""NumPy's functions that join, cut, pad and repeat arrays, in terms of the primitives."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit import limits
from briskfit.errors import ShapeError
from briskfit.graph import integers, primitives
from briskfit.graph.nodes import BOOL, Node, Op
from briskfit.graph.numpy_api.shapes import (
    atleast_1d,
    atleast_2d,
    axes_of,
    broadcast_to,
    expand_dims,
    ravel,
    reshape,
    shape_of,
)
from briskfit.graph.refusals import refuse
from briskfit.graph.tracer import Array, Tracer, as_extent, implements, node_of, promote, trace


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
    *starts, end = itertools.accumulate([0, *[node.shape[axis] for node in nodes]])
    pairs = zip(nodes, starts, strict=True)
    return trace(merge([primitives.along(Op.PAD, node, axis, at, end) for node, at in pairs]))


@implements("append")
def append(arr: Any, values: Any, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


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
    widths = [shape_of(pair) for pair in np.broadcast_to(pad_width, (array.ndim, 2))]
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
    inside = primitives.strided(
        Op.PAD, primitives.full(array.node.shape, True, BOOL), strides, shape
    )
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
    counts = shape_of(reps)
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
