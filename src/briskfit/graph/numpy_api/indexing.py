"""Reading and assigning through NumPy's indices, in terms of the primitives."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from briskfit.errors import IndexingError, ShapeError
from briskfit.graph import integers, primitives
from briskfit.graph.integers import Expression, Integer
from briskfit.graph.nodes import BOOL, INT32, Node, Op, Shape
from briskfit.graph.numpy_api.masks import Selection, is_mask
from briskfit.graph.numpy_api.shapes import axes_of
from briskfit.graph.primitives import Stride
from briskfit.graph.refusals import refuse
from briskfit.graph.tracer import (
    Array,
    Tracer,
    as_extent,
    implements,
    is_traced,
    node_of,
    trace,
    tracing,
)


class _Index:
    """An index resolved against a shape: a strided region, then arrays that pick from it."""

    def __init__(self, shape: Shape, key: Any) -> None:
        self.shape = shape
        self.strides: list[Stride] = []
        self.region: list[Integer] = []
        #: The region's shape once single positions are dropped and new axes are added.
        self.view: list[Integer] = []
        self.arrays: dict[int, Array] = {}
        #: The same arrays as they were given, traced or not.
        self.given: list[Any] = []
        items = _expand(key, shape)
        picking = any(isinstance(item, Tracer | np.ndarray) for item in items)
        places = []
        for place, item in enumerate(items):
            if item is None:
                self.view.append(1)
            elif item is not ...:
                size = shape[len(self.region)]
                if not isinstance(item, slice):
                    places.append(place)
                    if picking:
                        self.arrays[len(self.view)] = _checked(item, size)
                        self.given.append(item)
                        item = slice(None)
                self._add_axis(item, size)
        # NumPy leaves the picked axes in place if they stand together, and else puts them first.
        together = picking and places[-1] - places[0] == len(places) - 1
        self.place = min(self.arrays) if together else 0

    def _add_axis(self, item: Any, size: Integer) -> None:
        if isinstance(item, slice):
            stride, count = _resolve_slice(item, size)
            self.view.append(count)
        else:
            _check_range(item, item, size)
            stride, count = Stride(_from_end(item, size), 1), 1
        self.strides.append(stride)
        self.region.append(count)

    def read(self, whole: Node) -> Node:
        region = primitives.strided(Op.SLICE, whole, self.strides, self.region)
        view = primitives.reshape(region, self.view)
        if not self.arrays:
            return view
        positions = self._positions()
        picked = primitives.gather(self._to_table(view), positions)
        return primitives.transpose(picked, self._result_order(positions.rank, picked.rank))

    def write(self, whole: Node, value: Node) -> Node:
        shape = self.read(whole).shape
        while value.rank > len(shape) and value.shape[0] == 1:
            value = primitives.reshape(value, value.shape[1:])
        value = primitives.broadcast(value, shape)
        written = primitives.full(tuple(self.view), True, BOOL)
        if self.arrays:
            value, written = self._spread(value)
        if tuple(self.region) == self.shape and not self.arrays:
            return self._pad(value)
        return primitives.elementwise(Op.SELECT, self._pad(written), self._pad(value), whole)

    def _pad(self, view: Node) -> Node:
        region = primitives.reshape(view, self.region)
        return primitives.strided(Op.PAD, region, self.strides, self.shape)

    def _order(self) -> list[int]:
        return [*self.arrays, *[axis for axis in range(len(self.view)) if axis not in self.arrays]]

    def _to_table(self, view: Node) -> Node:
        """Merge the picked axes into one, in front."""
        moved = primitives.transpose(view, self._order())
        count = len(self.arrays)
        return primitives.reshape(moved, (self._table_size(), *moved.shape[count:]))

    def _table_size(self) -> Integer:
        return integers.product(self.view[axis] for axis in self.arrays)

    def _positions(self) -> Node:
        with tracing():
            if len(self.arrays) == 1:
                return next(iter(self.arrays.values())).node
            merged: Array = 0
            for axis, array in self.arrays.items():
                size = trace(primitives.extent(self.view[axis]))
                valid = (merged >= 0) & (array >= 0) & (array < size)
                merged = np.where(valid, merged * size + array, -1)
            return merged.node

    def _result_order(self, picks: int, rank: int) -> list[int]:
        rest = list(range(picks, rank))
        return [*rest[: self.place], *range(picks), *rest[self.place :]]

    def _last_picks(self, picks: Node) -> Array:
        """For each place, the last pick that names it, which is the one that wins, or else -1."""
        sizes: list[Any] = [self.view[axis] for axis in self.arrays]
        if not is_traced(*self.given) and not integers.leaves(*sizes, *self.given):
            last = np.full(sizes, -1, INT32)
            given = np.broadcast_arrays(*[np.asarray(each, np.intp) for each in self.given])
            last[tuple(given)] = np.arange(given[0].size).reshape(given[0].shape)
            return trace(node_of(last.ravel()))
        with tracing():
            hits = trace(primitives.iota(self._table_size()))[:, None] == trace(picks)
            winners = np.where(hits, trace(primitives.iota(picks.shape[0])), -1)
            return np.max(winners, 1, initial=-1)

    def _spread(self, value: Node) -> tuple[Node, Node]:
        """The assigned values at their places in the view, and a mask of those places."""
        positions = self._positions()
        order = self._result_order(positions.rank, value.rank)
        value = primitives.transpose(value, np.argsort(order).tolist())
        count = integers.product(positions.shape)
        value = primitives.reshape(value, (count, *value.shape[positions.rank :]))
        last = self._last_picks(primitives.reshape(positions, (count,)))
        with tracing():
            written = (last >= 0)[(..., *[None] * (value.rank - 1))].node
        spread = primitives.gather(value, last.node)
        moved, back = [self.view[axis] for axis in self._order()], np.argsort(self._order())
        value, written = (
            primitives.transpose(primitives.reshape(node, moved), back.tolist())
            for node in (spread, primitives.broadcast(written, spread.shape))
        )
        return value, written


def _expand(key: Any, shape: Shape) -> list[Any]:
    """One item for each axis, with `None` and the ellipsis left among them."""
    items: list[Any] = []
    masks = []
    for item in key if isinstance(key, tuple) else (key,):
        if item is None or item is ... or isinstance(item, slice | Expression):
            items.append(as_extent(item) if isinstance(item, Expression) else item)
            continue
        item = trace(node_of(item)) if is_traced(item) else np.asarray(item)
        if is_mask(item):
            refuse(
                "A traced mask must be the whole index, as in x[mask].",
                "Use np.where(mask, x, 0) instead.",
            )
        if item.dtype == BOOL and item.ndim:
            masks.append((len(items), item.shape))
            items.extend(np.nonzero(item))
        elif item.dtype.kind in "iu" or item.size == 0:
            items.append(item if isinstance(item, Tracer) or item.ndim else int(item))
        else:
            raise IndexingError(f"Indices must be integers, slices or masks, not {item.dtype}.")
    missing = len(shape) - sum(item is not None and item is not ... for item in items)
    dots = [place for place, item in enumerate(items) if item is ...] or [len(items)]
    if missing < 0 or len(dots) > 1:
        raise IndexingError(f"Too many indices for an array of shape {shape}.")
    for place, size in masks:
        axis = sum(x is not None and x is not ... for x in items[:place])
        axis += missing * (dots[0] < place)
        if shape[axis : axis + len(size)] != size:
            raise IndexingError(f"A mask of shape {size} does not fit an array of shape {shape}.")
    items[dots[0] : dots[0]] = [slice(None)] * missing
    return items


def _from_end(position: Integer, size: Integer) -> Integer:
    negative = position != 0 and integers.is_nonnegative(-position)
    return size + position if negative else position


def _check_range(lowest: Any, highest: Any, size: Integer) -> None:
    for position in (lowest, highest):
        if isinstance(size, int) and isinstance(position, int) and not -size <= position < size:
            raise IndexingError(f"Index {position} is out of range for an axis of size {size}.")


def _checked(index: Any, size: Integer) -> Array:
    """An array of indices, counted from 0. Plain ones are checked now; traced ones cannot be."""
    if not isinstance(index, Tracer | Expression) and np.size(index):
        _check_range(int(np.min(index)), int(np.max(index)), size)
    wide = isinstance(index, Tracer) and not np.can_cast(index.dtype, INT32)
    index = trace(node_of(index, np.dtype(np.int64) if wide else INT32))
    with tracing():
        return np.where(index < 0, index + trace(primitives.extent(size)), index)


def _resolve_slice(item: slice, size: Integer) -> tuple[Stride, Integer]:
    if is_traced(item.start, item.stop, item.step):
        refuse(
            "A slice cannot have traced bounds, since its length must be known.",
            "Index with an array instead, as in x[start + np.arange(length)].",
        )
    step = 1 if item.step is None else operator.index(item.step)
    first, last = (None if end is None else as_extent(end) for end in (item.start, item.stop))
    if step == 0:
        raise IndexingError("A slice cannot have a step of 0.")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: Any, default: Integer) -> Integer:
        if given is None:
            return default
        return integers.minimum(integers.maximum(_from_end(given, size), low), high)

    start = bound(first, low if step > 0 else high)
    stop = bound(last, high if step > 0 else low)
    span = stop - start if step > 0 else start - stop
    if isinstance(size, Expression) and step > 0 and isinstance(first := first or 0, int):
        # One form for all slices that trim the ends, so that x[1:] and x[:-1] have equal shapes.
        trims = last is None or (isinstance(last, int) and last < 0)
        if first >= 0:
            start, span = first, (size + (last or 0) if trims else stop) - first
    return Stride(start, step), integers.ceil_divide(integers.maximum(span, 0), abs(step))


#: A model reads its parameters as `p[0]`, `p[1]` and so on, at every retrace.
_element = functools.lru_cache(maxsize=1024)(_Index)


@implements("indexing")
def read(array: Tracer, key: Any) -> Array:
    if type(key) is int and array.ndim == 1:
        return trace(_element(array.node.shape, key).read(array.node))
    if is_mask(key):
        return Selection(array.node, key.node)
    index = _Index(array.node.shape, key)
    # NumPy copies for an index that has arrays, and for one element, unless an ellipsis is given.
    items = key if isinstance(key, tuple) else (key,)
    if any(x.ndim for x in index.arrays.values()) or any(isinstance(x, np.ndarray) for x in items):
        return trace(index.read(array.node))
    view = array.viewed(index.read, index.write)
    return view if view.ndim or any(item is ... for item in items) else view.copy()


@implements("assignment")
def assign(array: Tracer, key: Any, value: Any) -> None:
    if is_mask(key):
        array.node = Selection(array.node, key.node).replaced_by(value)
    else:
        array.node = _Index(array.node.shape, key).write(array.node, node_of(value, array.dtype))


@implements("take")
def take(a: Any, indices: Any, axis: int | None = None) -> Array:
    a = trace(node_of(a))
    a, axis = (a.ravel(), 0) if axis is None else (a, axes_of(axis, a.ndim)[0])
    indices = indices if is_traced(indices) else np.asarray(indices)
    if getattr(indices, "dtype", None) == BOOL:
        indices = indices.astype(INT32)
    return a[(slice(None),) * axis + (indices,)].copy()


@implements("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Array:
    source = node_of(arr)
    if axis is None:
        source, axis = trace(source).ravel().node, 0
    indices = indices if isinstance(indices, Tracer) else np.asarray(indices)
    if indices.dtype.kind not in "iu":
        raise IndexingError(f"Indices must be integers, not {indices.dtype}.")
    (axis,) = axes_of(axis, source.rank)
    picks = _checked(indices, source.shape[axis]).node
    if picks.rank != source.rank:
        raise ShapeError(f"Indices of shape {picks.shape} do not fit shape {source.shape}.")
    source, picks = (primitives.move_axis(node, axis, node.rank - 1) for node in (source, picks))
    shared = primitives.broadcast_shapes(source.shape[:-1], picks.shape[:-1])
    source, picks = (primitives.broadcast(x, (*shared, x.shape[-1])) for x in (source, picks))
    return trace(
        primitives.move_axis(primitives.gather(source, picks, len(shared)), len(shared), axis)
    )
