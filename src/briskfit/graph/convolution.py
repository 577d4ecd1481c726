"""Convolution of any rank, as windows that are contracted with a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph import primitives
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import Node
from briskfit.graph.primitives import Labels, Window
from briskfit.graph.tracer import trace
from briskfit.graph.windows import (
    Axes,
    axes_of_format,
    checked_padding,
    make_windows,
    on_arrays,
    per_axis,
    slide,
    span_of,
)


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
    channels = inputs.shape[axes.channel]
    if kernel.rank != inputs.rank or 0 in (*kernel.shape, channels) or not fits(channels):
        raise ShapeError(
            f"An input of shape {inputs.shape}, with its channels on axis {axes.channel}, "
            f"needs a kernel of shape (*window, {form}); got {kernel.shape}."
        )


@on_arrays(2)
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
    axes = axes_of_format(data_format, inputs.shape)

    def fits(channels: Integer) -> bool:
        depth, filters = kernel.shape[-2:]
        return channels % depth == 0 and filters % (channels // depth) == 0

    _check_kernel(inputs, kernel, axes, fits, "channels / groups, a multiple of groups")
    groups, labels = inputs.shape[axes.channel] // kernel.shape[-2], _Labelling(axes)
    windows = make_windows(axes, kernel.shape[:-2], strides, dilation_rate)
    windows, counts = slide(inputs.shape, windows, checked_padding(padding, len(windows) == 1))
    windows = [w._replace(axis=axis) for w, axis in zip(windows, labels.spatial, strict=True)]
    cells = primitives.unfold(_split_axis(inputs, axes.channel, groups), windows, counts)
    sides = Labels(
        (*labels.image(labels.source), *labels.cells),
        (*labels.cells, labels.source, labels.group, labels.target),
        labels.image(labels.target),
    )
    grouped = primitives.contract(cells, _split_axis(kernel, kernel.rank - 1, groups), sides)
    return _merge_groups(grouped, axes.channel)


@on_arrays(2)
def depthwise_conv(
    inputs: Node,
    kernel: Node,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Node:
    """Filter each channel apart, with a kernel of shape (*window, channels, multiplier)."""
    axes = axes_of_format(data_format, inputs.shape)
    _check_kernel(inputs, kernel, axes, lambda n: n == kernel.shape[-2], "channels, multiplier")
    *window, channels, multiplier = kernel.shape
    grouped = trace(primitives.reshape(kernel, (*window, 1, channels * multiplier)))
    return conv(trace(inputs), grouped, strides, padding, data_format, dilation_rate).node


@on_arrays(3)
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


def checked_output_padding(value: Any, strides: Sequence[int]) -> tuple[int, ...] | None:
    if value is None:
        return None
    extras = per_axis(value, len(strides), "output_padding", least=0)
    if any(extra >= stride for extra, stride in zip(extras, strides, strict=True)):
        raise ArgumentError(
            f"output_padding must be less than strides, which are {tuple(strides)}; got {value!r}."
        )
    return extras


def _last_cells(window: Window, padding: str, extra: int | None) -> int:
    """A transposed convolution turns n positions into (n - 1) · stride plus this many."""
    span = span_of(window)
    if extra is None:
        return window.stride if padding == "same" else max(span, window.stride)
    return (span % 2 if padding == "same" else span) + extra


@on_arrays(2)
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
    axes = axes_of_format(data_format, inputs.shape)
    _check_kernel(inputs, kernel, axes, lambda n: n == kernel.shape[-1], "filters, channels")
    labels, padding = _Labelling(axes), checked_padding(padding)
    given = make_windows(axes, kernel.shape[:-2], strides, dilation_rate)
    extras = checked_output_padding(output_padding, [window.stride for window in given])
    windows, sizes = [], []
    for index, window in enumerate(given):
        last = _last_cells(window, padding, None if extras is None else extras[index])
        # What `conv` would pad an array of the output's size with is cut off, the odd cell last.
        cropped = max(span_of(window) - last, 0) // 2
        windows.append(window._replace(axis=labels.spatial[index], start=-cropped))
        sizes.append((inputs.shape[window.axis] - 1) * window.stride + last)
    sides = Labels(
        labels.image(labels.source),
        (*labels.cells, labels.target, labels.group, labels.source),
        (*labels.image(labels.target), *labels.cells),
    )
    operands = _split_axis(inputs, axes.channel, 1), _split_axis(kernel, kernel.rank - 1, 1)
    return _merge_groups(
        primitives.fold(primitives.contract(*operands, sides), windows, sizes), axes.channel
    )
