"""Finds convolutions and pooling among the primitives, and gives them ONNX's own operators.

Each function returns `None` for a node that is no such thing, which then gathers its windows. So
does float64, for which ONNX Runtime lacks these operators.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from briskfit.formats.onnx.operators import Translate, call
from briskfit.graph import integers, pooling, primitives
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import FLOAT32, Node, Op, Shape
from briskfit.graph.primitives import Window
from briskfit.graph.tracer import trace, tracing
from briskfit.graph.windows import slide, span_of


def _geometry(windows: Sequence[Window]) -> dict[str, Any]:
    geometry = {
        "kernel_shape": tuple(window.size for window in windows),
        "strides": tuple(window.stride for window in windows),
    }
    dilations = tuple(window.dilation for window in windows)
    return geometry if set(dilations) == {1} else geometry | {"dilations": dilations}


def _margin_after(window: Window, size: Integer, count: Integer) -> Integer:
    """The padding that the last window needs."""
    fitting = (size - window.start - span_of(window)) // window.stride + 1
    if count in (fitting, integers.maximum(fitting, 0)):
        return 0
    return (count - 1) * window.stride + span_of(window) + window.start - size


def _sliding(cells: Node) -> dict[str, Any] | None:
    """The attributes that place the windows of an UNFOLD, if any can."""
    windows, shape = cells.attribute, cells.inputs[0].shape
    pads = [-window.start for window in windows]
    pads += [_margin_after(w, shape[w.axis], cells.shape[w.axis]) for w in windows]
    if all(isinstance(pad, int) and pad >= 0 for pad in pads):
        return _geometry(windows) | {"pads": tuple(pads)}
    same = slide(shape, list(windows), "same") == (
        list(windows),
        [cells.shape[window.axis] for window in windows],
    )
    # ONNX Runtime works out this padding only for windows that leave no gaps.
    if same and all(window.dilation == 1 and window.size >= window.stride for window in windows):
        return _geometry(windows) | {"auto_pad": "SAME_UPPER"}
    return None


def _group_axis(windows: Sequence[Window], rank: int) -> int | None:
    """Where the channels' groups are, in images of that rank whose other axes are as usual."""
    spatial = [window.axis for window in windows]
    if rank != len(windows) + 3:
        return None
    if spatial == list(range(3, rank)):
        return 1
    return rank - 2 if spatial == list(range(1, rank - 2)) else None


def _merged(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])


def _convolved(
    name: str, image: Node, kernel: Node, axis: int, shape: Shape, **attributes: Any
) -> Node:
    """Apply the operator to an image whose channels, like the result's, are grouped at `axis`."""
    image = primitives.move_axis(primitives.reshape(image, _merged(image.shape, axis)), axis, 1)
    # ONNX has the kernel's last axis first, in either direction.
    rank = kernel.rank - 3
    kernel = primitives.reshape(kernel, _merged(kernel.shape, rank + 1))
    kernel = primitives.transpose(kernel, [rank + 1, rank, *range(rank)])
    rows, *sizes = _merged(shape, axis)
    channels = sizes.pop(axis - 1)
    result = call(name, image, kernel, shape=(rows, channels, *sizes), **attributes)
    return primitives.reshape(primitives.move_axis(result, 1, axis), shape)


def _differ_in_channels(source: Sequence[int], target: Sequence[int], axis: int) -> bool:
    """Whether two images' labels differ in the channel within a group, and only there."""
    pairs = enumerate(zip(source, target, strict=False))
    return len(source) == len(target) and [i for i, (a, b) in pairs if a != b] == [axis + 1]


def convolution(node: Node, translate: Translate) -> Node | None:
    cells, kernel = node.inputs
    if cells.op is not Op.UNFOLD or node.dtype != FLOAT32:
        return None
    (image,), (left, right, result), rank = cells.inputs, node.attribute, len(cells.attribute)
    axis, attributes = _group_axis(cells.attribute, image.rank), _sliding(cells)
    if axis is None or attributes is None or not _differ_in_channels(left[:-rank], result, axis):
        return None
    if right != (*left[-rank:], left[axis + 1], left[axis], result[axis + 1]):
        return None
    attributes["group"] = image.shape[axis]
    return _convolved("Conv", translate(image), translate(kernel), axis, node.shape, **attributes)


def transposed_convolution(node: Node, translate: Translate) -> Node | None:
    (cells,), windows, rank = node.inputs, node.attribute, len(node.attribute)
    axis = _group_axis(windows, node.rank)
    if cells.op is not Op.CONTRACT or node.dtype != FLOAT32 or axis is None:
        return None
    (image, kernel), (left, right, result) = cells.inputs, cells.attribute
    if not _differ_in_channels(left, result[:-rank], axis) or image.shape[axis] != 1:
        return None
    if right != (*result[-rank:], result[axis + 1], left[axis], left[axis + 1]):
        return None
    # How far the windows reach beyond the result's end; if they fall short, it is negative.
    beyond = [
        (image.shape[w.axis] - 1) * w.stride + span_of(w) + w.start - node.shape[w.axis]
        for w in windows
    ]
    before = [-window.start for window in windows]
    if not all(isinstance(pad, int) for pad in before + beyond):
        return None
    attributes = _geometry(windows) | {
        "pads": (*before, *[max(pad, 0) for pad in beyond]),
        "output_padding": tuple(max(-pad, 0) for pad in beyond),
    }
    return _convolved(
        "ConvTranspose", translate(image), translate(kernel), axis, node.shape, **attributes
    )


def _cells_under(node: Node) -> Node | None:
    """The windows that the node reduces, if it has the outline of a pool."""
    if node.op is Op.DIVIDE:
        node = node.inputs[0]
    if node.op is not Op.REDUCE:
        return None
    (cells,) = node.inputs
    cells = cells.inputs[1] if cells.op is Op.SELECT else cells
    return cells if cells.op is Op.UNFOLD else None


def pool(node: Node, translate: Translate) -> Node | None:
    cells = _cells_under(node)
    if cells is None or node.dtype != FLOAT32 or (attributes := _sliding(cells)) is None:
        return None
    (image,), windows = cells.inputs, cells.attribute
    if not len(windows) == image.rank - 2 <= 3:
        return None
    name, function = (
        ("AveragePool", pooling.average_pool)
        if node.op is Op.DIVIDE
        else ("MaxPool", pooling.max_pool)
    )
    padding = "same" if any(attributes.get("pads", [1])) else "valid"
    channel = 1 if windows[0].axis == 2 else image.rank - 1
    layout = "channels_first" if windows[0].axis == 2 else "channels_last"
    options = (attributes["kernel_shape"], attributes["strides"], padding, layout)
    # Equal graphs are one object, so pooling again tells whether this was a pool.
    with tracing(FLOAT32):
        if function(trace(image), *options).node is not node:
            return None
    shape = primitives.move_axis(node, channel, 1).shape
    moved = primitives.move_axis(translate(image), channel, 1)
    return primitives.move_axis(call(name, moved, shape=shape, **attributes), 1, channel)
