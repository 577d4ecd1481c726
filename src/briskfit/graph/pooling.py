"""Pooling of any rank, as windows that are reduced."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from briskfit.graph import integers, primitives
from briskfit.graph.nodes import BOOL, Node, Op
from briskfit.graph.tracer import Array, trace
from briskfit.graph.windows import axes_of_format, checked_padding, make_windows, on_arrays, slide


class _Pool(NamedTuple):
    cells: Array
    #: Which cells are not padding, or `None` if all are. It is the same in every row and channel.
    inside: Array
    #: The axes that count a window's cells.
    axes: tuple[int, ...]


def _pool(
    inputs: Node, pool_size: Any, strides: Any, padding: str, data_format: str | None
) -> _Pool:
    axes, padding = axes_of_format(data_format, inputs.shape), checked_padding(padding)
    windows = make_windows(axes, pool_size, pool_size if strides is None else strides)
    windows, counts = slide(inputs.shape, windows, padding)
    padded = padding == "same" and any(
        not integers.is_nonnegative(margin)
        for w, count in zip(windows, counts, strict=True)
        for margin in (w.start, inputs.shape[w.axis] - w.start - (count - 1) * w.stride - w.size)
    )
    space = tuple(size if axis in axes.spatial else 1 for axis, size in enumerate(inputs.shape))
    whole = primitives.full(space, True, BOOL)
    return _Pool(
        trace(primitives.unfold(inputs, windows, counts)),
        trace(primitives.unfold(whole, windows, counts)) if padded else None,
        tuple(range(inputs.rank, inputs.rank + len(windows))),
    )


@on_arrays(1)
def max_pool(
    inputs: Node,
    pool_size: Any,
    strides: Any = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Node:
    """The largest value in each window. Its first occurrence takes the whole gradient.

    `inputs` is (batch, *space, channels), and `strides` is by default `pool_size`.
    """
    options = (pool_size, strides, padding, data_format)
    spatial = axes_of_format(data_format, inputs.shape).spatial
    if inputs.op in (Op.MAXIMUM, Op.ADD) and inputs.inputs[0].shape == inputs.shape:
        # A bias and a ReLU keep the order within a window, so they can wait for the smaller array.
        source, other = inputs.inputs
        if all(((1,) * inputs.rank + other.shape)[axis - inputs.rank] == 1 for axis in spatial):
            return primitives.elementwise(inputs.op, max_pool(trace(source), *options).node, other)
    cells, inside, axes = _pool(inputs, *options)
    if inside is None:
        return np.max(cells, axes).node
    # In a window of nothing but -inf, padding ties and may come first; the first real cell wins.
    scores: list[Array] = [np.where(inside, cells, -math.inf), inside.astype(inputs.dtype)]
    best, first = (trace(primitives.reduce("argmax", score.node, axes)) for score in scores)
    winner = np.maximum(best, first)[(..., *[None] * len(axes))]
    window = cells.node.shape[inputs.rank :]
    places = trace(primitives.reshape(primitives.iota(integers.product(window)), window))
    return np.sum(np.where(winner == places, cells, 0), axes).node


@on_arrays(1)
def average_pool(
    inputs: Node,
    pool_size: Any,
    strides: Any = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Node:
    """The mean of each window. Padding is not counted.

    `inputs` is (batch, *space, channels), and `strides` is by default `pool_size`.
    """
    cells, inside, axes = _pool(inputs, pool_size, strides, padding, data_format)
    count = math.prod(cells.shape[inputs.rank :]) if inside is None else np.sum(inside, axes)
    return (np.sum(cells, axes) / count).node


avg_pool = average_pool
