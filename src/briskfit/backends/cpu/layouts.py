"""Where the elements of a buffer lie in memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from briskfit.graph import integers
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import Shape

#: Bytes after every allocation of ours, so that a last, partial vector may be loaded whole.
SLACK = 256
#: Allocations start on a pair of cache lines, which processors fetch together.
ALIGNMENT = 128


class Layout(NamedTuple):
    """Strides in elements. One axis may be cut into panels, of `width` elements side by side.

    That axis is padded to whole panels, and its stride is the distance between them.
    """

    strides: tuple[Integer, ...]
    size: Integer
    axis: int | None = None
    width: int = 1
    #: The index of the first element, for a buffer that holds only one chunk of rows.
    origin: tuple[Integer, ...] = ()

    @functools.lru_cache(maxsize=4096)  # noqa: B019
    def offset(self, indices: tuple[Integer, ...]) -> Integer:
        if self.origin:
            indices = tuple(i - start for i, start in zip(indices, self.origin, strict=True))
        return integers.total(
            index // self.width * stride + index % self.width
            if axis == self.axis
            else index * stride
            for axis, (index, stride) in enumerate(zip(indices, self.strides, strict=True))
        )


def arrange(shape: Shape, order: Sequence[int], axis: int | None = None, width: int = 1) -> Layout:
    """Axes from the outermost to the innermost. `axis` counts panels, whose lanes come last."""
    strides: list[Integer] = [0] * len(shape)
    size: Integer = width
    for each in reversed(order):
        strides[each] = size if shape[each] != 1 or each == axis else 0
        size = size * (integers.ceil_divide(shape[each], width) if each == axis else shape[each])
    return Layout(tuple(strides), size, axis, width)


def dense(shape: Shape) -> Layout:
    """NumPy's C order."""
    return arrange(shape, range(len(shape)))


def fitted_lanes(extent: Integer, lanes: int) -> int:
    """The narrowest vector that serves an axis as well as the widest would."""
    return min(lanes, 1 << max(0, extent - 1).bit_length()) if isinstance(extent, int) else lanes


def last_long_axis(shape: Shape) -> int | None:
    return max((axis for axis, size in enumerate(shape) if size != 1), default=None)


def padded(shape: Shape, lanes: int, rows: int | None = None, rows_first: bool = True) -> Layout:
    """C order, with the last axis other than that of the `rows` padded to whole vectors."""
    order = sorted(range(len(shape)), key=lambda axis: rows_first and axis != rows)
    axis = last_long_axis(tuple(1 if i == rows else size for i, size in enumerate(shape)))
    # Unpadded, the three colours of an image run on into the next pixel's, as one longer loop.
    if axis is None or (shape[axis] == 3 and len(shape) > 2):
        return arrange(shape, order)
    return arrange(shape, order, axis, fitted_lanes(shape[axis], lanes))


def panels(shape: Shape, axis: int | None, lanes: int, inner: int | None = None) -> Layout:
    """[panel][the other axes, with `inner` last][lane]: one vector's whole column is contiguous.

    Along the rows, this makes samples the SIMD lanes. Along the last axis of a weight, it is the
    packed panel of a fast matrix product, and gives each thread whole cache lines of its own.
    """
    if axis is None:
        return dense(shape)
    others = sorted(set(range(len(shape))) - {axis}, key=lambda each: (each == inner, each))
    return arrange(shape, [axis, *others], axis, fitted_lanes(shape[axis], lanes))


def staggered(layout: Layout, itemsize: int) -> Layout:
    """Move apart panels whose distance is so round that they would share cache sets."""
    stride = None if layout.axis is None else layout.strides[layout.axis]
    if not isinstance(stride, int) or stride * itemsize % 4096 or not stride:
        return layout
    wider = stride + (4160 if stride * itemsize >= 32768 else 64) // itemsize
    strides = tuple(wider if axis == layout.axis else x for axis, x in enumerate(layout.strides))
    return layout._replace(strides=strides, size=layout.size // stride * wider)


def of_state(shape: Shape, lanes: int) -> Layout:
    """It depends on the shape alone, so that every program can share a tensor as it lies."""
    return panels(shape, last_long_axis(shape), lanes)
