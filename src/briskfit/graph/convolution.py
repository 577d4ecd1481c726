"""Convolution and pooling of any rank, as windows that are contracted or reduced."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph import integers, primitives
from briskfit.graph.evaluator import evaluate
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import BOOL, FLOAT32, FLOAT64, Node, Op, Shape
from briskfit.graph.primitives import Labels, Window
from briskfit.graph.tracer import Array, is_traced, promote, trace, tracing


def per_axis(value: Any, rank: int, name: str, least: int = 1) -> tuple[int, ...]:
    """One whole number for each spatial axis, from one for all or from a sequence."""
    values = tuple(value) if np.iterable(value) else (value,) * rank
    if len(values) != rank or not all(
        isinstance(x, int | np.integer) and x >= least for x in values
    ):
        raise ArgumentError(
            f"{name} must be a whole number of at least {least}, or {rank} of them; got {value!r}."
        )
    return tuple(map(int, values))


class Axes(NamedTuple):
    """Where the channels and the spatial axes are. The batch is always axis 0."""

    channel: int
    spatial: tuple[int, ...]


def axes_of_format(data_format: str | None, rank: int) -> Axes:
    if data_format not in (None, "channels_last", "channels_first"):
        raise ArgumentError(
            f'data_format must be "channels_last" or "channels_first", not {data_format!r}.'
        )
    if rank < 3:
        raise ShapeError(f"Expected a batch axis, spatial axes and channels, but got {rank} axes.")
    if data_format == "channels_first":
        return Axes(1, tuple(range(2, rank)))
    return Axes(rank - 1, tuple(range(1, rank - 1)))


def _span(window: Window) -> int:
    return window.dilation * (window.size - 1) + 1


def _windows(axes: tuple[int, ...], sizes: Any, strides: Any, dilations: Any) -> list[Window]:
    named = {"The window's size": sizes, "strides": strides, "dilation_rate": dilations}
    columns = [per_axis(value, len(axes), name) for name, value in named.items()]
    return [Window(*row) for row in zip(axes, *columns, strict=True)]


def _slide(shape: Shape, windows: list[Window], padding: str) -> tuple[list[Window], list[Integer]]:
    """The windows with their starts, and how many of each fit."""
    if padding not in ("valid", "same", "causal") or (padding == "causal" and len(windows) > 1):
        raise ArgumentError(
            f'padding must be "valid", "same" or, in one dimension, "causal"; got {padding!r}.'
        )
    placed, counts = [], []
    for window in windows:
        size, span = shape[window.axis], _span(window)
        count = integers.ceil_divide(size, window.stride)
        before: Integer = span - 1
        if padding == "same":  # The odd cell of padding goes last.
            before = integers.maximum((count - 1) * window.stride + span - size, 0) // 2
        elif padding == "valid":
            if isinstance(size, int) and size < span:
                raise ShapeError(
                    f"A window that spans {span} does not fit axis {window.axis} of an input of "
                    f'shape {shape}. Use a smaller window, or padding="same".'
                )
            before, count = 0, integers.maximum((size - span) // window.stride + 1, 0)
        placed.append(window._replace(start=-before))
        counts.append(count)
    return placed, counts


def _on_arrays(count: int) -> Callable[[Callable[..., Node]], Callable[..., Array]]:
    """Let a function whose first `count` arguments are nodes take tracers, or plain arrays."""

    def decorate(function: Callable[..., Node]) -> Callable[..., Array]:
        names = function.__code__.co_varnames[:count]

        @functools.wraps(function)
        def apply(*arguments: Any, **options: Any) -> Array:
            arrays = [*arguments[:count], *[options.pop(name) for name in names[len(arguments) :]]]
            if is_traced(*arrays):
                nodes = promote(arrays, floating=True)
                with tracing():
                    return trace(function(*nodes, *arguments[count:], **options))
            arrays = [np.asarray(array) for array in arrays]
            dtype = FLOAT32 if np.result_type(*arrays, FLOAT32) == FLOAT32 else FLOAT64
            values = {primitives.placeholder(a.shape, dtype): a.astype(dtype) for a in arrays}
            with tracing(dtype):
                return evaluate([function(*values, *arguments[count:], **options)], values)[0]

        return apply

    return decorate


def _split_axis(node: Node, axis: int, groups: Integer) -> Node:
    shape = node.shape
    return primitives.reshape(
        node, (*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])
    )


class _Labelling:
    """Labels for a grouped convolution. Sums run in their order: over cells, and then channels."""

    def __init__(self, axes: Axes) -> None:
        rank = len(axes.spatial)
        self.first = axes.channel == 1
        self.positions = tuple(range(1, rank + 1))
        self.cells = tuple(range(rank + 1, 2 * rank + 1))
        self.group, self.source, self.target = range(2 * rank + 1, 2 * rank + 4)
        #: The spatial axes, once the channels are split into groups.
        self.spatial = tuple(axis + self.first for axis in axes.spatial)

    def image(self, channel: int) -> tuple[int, ...]:
        channels = (self.group, channel)
        return (0, *channels, *self.positions) if self.first else (0, *self.positions, *channels)


def _merge_groups(node: Node, axis: int) -> Node:
    shape = node.shape
    return primitives.reshape(
        node, (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])
    )


def _check_kernel(
    inputs: Node, kernel: Node, axes: Axes, fits: Callable[[Any], bool], form: str
) -> None:
    if kernel.rank != inputs.rank or 0 in kernel.shape or not fits(inputs.shape[axes.channel]):
        raise ShapeError(
            f"An input of shape {inputs.shape}, with its channels on axis {axes.channel}, "
            f"needs a kernel of shape (*window, {form}); got {kernel.shape}."
        )


@_on_arrays(2)
def conv(
    inputs: Node,
    kernel: Node,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Node:
    """Cross-correlate (batch, *space, channels) with (*window, channels / groups, filters).

    The number of groups follows from the kernel's shape.
    """
    axes = axes_of_format(data_format, inputs.rank)
    *window, depth, filters = (1, 1, *kernel.shape)[-max(2, kernel.rank) :]

    def fits(channels: Integer) -> bool:
        return channels % depth == 0 and filters % (channels // depth) == 0

    _check_kernel(inputs, kernel, axes, fits, "channels / groups, a multiple of groups")
    groups, labels = inputs.shape[axes.channel] // depth, _Labelling(axes)
    windows, counts = _slide(
        inputs.shape, _windows(axes.spatial, window, strides, dilation_rate), padding
    )
    windows = [w._replace(axis=axis) for w, axis in zip(windows, labels.spatial, strict=True)]
    cells = primitives.unfold(_split_axis(inputs, axes.channel, groups), windows, counts)
    sides = Labels(
        (*labels.image(labels.source), *labels.cells),
        (*labels.cells, labels.source, labels.group, labels.target),
        labels.image(labels.target),
    )
    grouped = primitives.contract(cells, _split_axis(kernel, kernel.rank - 1, groups), sides)
    return _merge_groups(grouped, axes.channel)


@_on_arrays(2)
def depthwise_conv(
    inputs: Node,
    kernel: Node,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Node:
    """Filter each channel apart, with a kernel of shape (*window, channels, multiplier)."""
    axes = axes_of_format(data_format, inputs.rank)
    _check_kernel(inputs, kernel, axes, lambda n: n == kernel.shape[-2], "channels, multiplier")
    *window, channels, multiplier = kernel.shape
    grouped = trace(primitives.reshape(kernel, (*window, 1, channels * multiplier)))
    return conv(trace(inputs), grouped, strides, padding, data_format, dilation_rate).node


@_on_arrays(3)
def separable_conv(
    inputs: Node,
    depthwise_kernel: Node,
    pointwise_kernel: Node,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Node:
    """A depthwise convolution, and then one with a window of 1 that mixes the channels."""
    options = (strides, padding, data_format, dilation_rate)
    filtered = depthwise_conv(trace(inputs), trace(depthwise_kernel), *options)
    return conv(filtered, trace(pointwise_kernel), data_format=data_format).node


@_on_arrays(2)
def conv_transpose(
    inputs: Node,
    kernel: Node,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Node:
    """The transpose of `conv`, with a kernel of shape (*window, filters, channels)."""
    axes = axes_of_format(data_format, inputs.rank)
    _check_kernel(inputs, kernel, axes, lambda n: n == kernel.shape[-1], "filters, channels")
    if padding not in ("valid", "same"):
        raise ArgumentError(f'padding must be "valid" or "same", not {padding!r}.')
    labels, rank = _Labelling(axes), len(axes.spatial)
    extras = (
        [None] * rank
        if output_padding is None
        else per_axis(output_padding, rank, "output_padding", 0)
    )
    windows, sizes = [], []
    for window, extra in zip(
        _windows(axes.spatial, kernel.shape[:-2], strides, dilation_rate), extras, strict=True
    ):
        span, stride = _span(window), window.stride
        if extra is None:
            cropped = max(span - stride, 0) // 2 if padding == "same" else 0
            last = stride if padding == "same" else max(span, stride)
        else:
            cropped = span // 2 if padding == "same" else 0
            last = span - 2 * cropped + extra
        windows.append(window._replace(axis=window.axis + labels.first, start=-cropped))
        sizes.append((inputs.shape[window.axis] - 1) * stride + last)
    sides = Labels(
        labels.image(labels.source),
        (*labels.cells, labels.target, labels.group, labels.source),
        (*labels.image(labels.target), *labels.cells),
    )
    operands = _split_axis(inputs, axes.channel, 1), _split_axis(kernel, kernel.rank - 1, 1)
    return _merge_groups(
        primitives.fold(primitives.contract(*operands, sides), windows, sizes), axes.channel
    )


class _Pool(NamedTuple):
    cells: Array
    #: Which cells are not padding, or `None` if all are. It is the same in every row and channel.
    inside: Array
    axes: tuple[int, ...]


def _pool(
    inputs: Node, pool_size: Any, strides: Any, padding: str, data_format: str | None
) -> _Pool:
    spatial = axes_of_format(data_format, inputs.rank).spatial
    strides = pool_size if strides is None else strides
    windows, counts = _slide(inputs.shape, _windows(spatial, pool_size, strides, 1), padding)
    padded = any(
        not integers.is_nonnegative(claim)
        for w, count in zip(windows, counts, strict=True)
        for claim in (w.start, inputs.shape[w.axis] - w.start - (count - 1) * w.stride - w.size)
    )
    whole = primitives.full(
        tuple(n if i in spatial else 1 for i, n in enumerate(inputs.shape)), True, BOOL
    )
    return _Pool(
        trace(primitives.unfold(inputs, windows, counts)),
        trace(primitives.unfold(whole, windows, counts)) if padded and padding != "valid" else None,
        tuple(range(inputs.rank, inputs.rank + len(spatial))),
    )


@_on_arrays(1)
def max_pool(
    inputs: Node,
    pool_size: Any,
    strides: Any = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Node:
    """The largest value in each window. Its first occurrence takes the whole gradient."""
    options = (pool_size, strides, padding, data_format)
    spatial = axes_of_format(data_format, inputs.rank).spatial
    if inputs.op in (Op.MAXIMUM, Op.ADD) and inputs.inputs[0].shape == inputs.shape:
        # A bias and a ReLU keep the order within a window, so they can wait for the smaller array.
        source, other = inputs.inputs
        if all(((1,) * inputs.rank + other.shape)[axis - inputs.rank] == 1 for axis in spatial):
            return primitives.elementwise(inputs.op, max_pool(trace(source), *options).node, other)
    cells, inside, axes = _pool(inputs, *options)
    if inside is None:
        return np.max(cells, axes).node
    # Padding must lose even against -inf, so the cells are ranked by a score that stays above it.
    score = np.where(inside, np.maximum(cells, np.finfo(inputs.dtype).min), -math.inf)
    winner = trace(primitives.reduce("argmax", score.node, axes))
    window = cells.node.shape[inputs.rank :]
    places = trace(primitives.reshape(primitives.iota(integers.product(window)), window))
    return np.sum(np.where(winner[(..., *[None] * len(axes))] == places, cells, 0), axes).node


@_on_arrays(1)
def avg_pool(
    inputs: Node,
    pool_size: Any,
    strides: Any = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Node:
    """The mean of each window. Padding is not counted."""
    cells, inside, axes = _pool(inputs, pool_size, strides, padding, data_format)
    count = math.prod(cells.shape[inputs.rank :]) if inside is None else np.sum(inside, axes)
    return (np.sum(cells, axes) / count).node
