"""Primitives that move elements: slices, padding, windows, gathers and their transposes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from briskfit.formats.onnx.operators import (
    INT64,
    Translate,
    call,
    expand,
    scalar,
    shared_layout,
    vector,
)
from briskfit.graph import integers, primitives
from briskfit.graph.integers import Integer, is_nonnegative
from briskfit.graph.nodes import Node
from briskfit.graph.primitives import Window
from briskfit.graph.tracer import Array, trace, tracing
from briskfit.lowering.boundaries import pieces


def _positions(count: Integer, start: Integer, step: int) -> Array:
    return trace(primitives.iota(count)) * step + trace(primitives.extent(start))


def _cell_positions(window: Window, count: Integer) -> Node:
    """(windows, cells): where each lies."""
    with tracing():
        starts = _positions(count, window.start, window.stride)
        return (starts[:, None] + _positions(window.size, 0, window.dilation)).node


def _taken(source: Node, axis: int, index: Node, translate: Translate) -> Node:
    """The translated source, with the index's axes in place of one. Beyond its ends it is 0."""
    size = source.shape[axis]
    shape = (*source.shape[:axis], *index.shape, *source.shape[axis + 1 :])
    spare = _with_spare(source, axis)
    return call("Gather", spare, translate(_or_spare(index, size)), shape=shape, axis=axis)


def _with_spare(source: Node, axis: int) -> Node:
    """One more position, of zeros. ONNX refuses an index that is out of range, or wraps it."""
    return _padded(source, [0] * source.rank, [int(x == axis) for x in range(source.rank)])


def _or_spare(index: Node, size: Integer) -> Node:
    with tracing():
        given, end = trace(index), trace(primitives.extent(size))
        chosen: Array = np.where((given >= 0) & (given < end), given, end)
    return chosen.node


def _padded(source: Node, before: Sequence[Integer], after: Sequence[Integer]) -> Node:
    shape = [integers.total(sizes) for sizes in zip(before, source.shape, after, strict=True)]
    return call("Pad", source, vector([*before, *after]), shape=shape)


def _sliced(source: Node, axis: int, start: Integer, step: int, count: Integer) -> Node:
    """Slice, for positions that all lie on the axis."""
    size, end = source.shape[axis], start + count * step
    # An end of -1 would mean the last element, so a reversal counts from the back.
    bounds = (start, end if step > 0 else end - size, axis, step)
    shape = (*source.shape[:axis], count, *source.shape[axis + 1 :])
    return call("Slice", source, *[vector([bound]) for bound in bounds], shape=shape)


def slice_of(node: Node, translate: Translate) -> Node:
    result = translate(node.inputs[0])
    for axis, (start, step) in enumerate(node.attribute):
        size, count = result.shape[axis], node.shape[axis]
        if (start, step, count) == (0, 1, size):
            continue
        ends = (start, start + (count - 1) * step)
        if all(is_nonnegative(end) and is_nonnegative(size - 1 - end) for end in ends):
            result = _sliced(result, axis, start, step, count)
        else:
            with tracing():
                index = _positions(count, start, step).node
            result = _taken(result, axis, index, translate)
    return result


def pad(node: Node, translate: Translate) -> Node:
    result = translate(node.inputs[0])
    before = [start for start, _ in node.attribute]
    after = [n - start - m for n, start, m in zip(node.shape, before, result.shape, strict=True)]
    if all(step == 1 for _, step in node.attribute) and all(map(is_nonnegative, before + after)):
        return _padded(result, before, after)
    for axis, (start, step) in enumerate(node.attribute):
        if (start, step, node.shape[axis]) != (0, 1, result.shape[axis]):
            with tracing():
                distance = _positions(node.shape[axis], -start, 1)
                index: Array = np.where(distance % step == 0, distance // step, -1)
            result = _taken(result, axis, index.node, translate)
    return result


def concatenation(node: Node, translate: Translate) -> Node | None:
    """The Concat operator, if the node is a sum of padded arrays that lie end to end."""
    if (found := pieces(node)) is None:
        return None
    parts, order = shared_layout([translate(part) for _, part in found[1]], node.rank)
    shape = [node.shape[list(order).index(axis)] for axis in range(node.rank)]
    return primitives.transpose(call("Concat", *parts, shape=shape, axis=order[found[0]]), order)


def unfold(node: Node, translate: Translate) -> Node:
    result = translate(node.inputs[0])
    for window in node.attribute:
        index = _cell_positions(window, node.shape[window.axis])
        result = _taken(result, window.axis, index, translate)
        result = primitives.move_axis(result, window.axis + 1, result.rank - 1)
    return result


def fold(node: Node, translate: Translate) -> Node:
    (result,) = node.inputs
    for window in reversed(node.attribute):
        index = _cell_positions(window, result.shape[window.axis])
        others = [axis for axis in range(result.rank - 1) if axis != window.axis]
        cells = primitives.transpose(result, [window.axis, result.rank - 1, *others])
        sums = primitives.scatter_add(cells, index, node.shape[window.axis])
        result = primitives.move_axis(sums, 0, window.axis)
    return translate(result)


def _for_each_element(index: Node, shared: int, rest: Sequence[Integer]) -> Node:
    """The index, with its picks on one axis, repeated over the axes that follow them."""
    leading = (*index.shape[:shared], integers.product(index.shape[shared:]))
    return expand(primitives.reshape(index, (*leading, *[1] * len(rest))), (*leading, *rest))


def gather(node: Node, translate: Translate) -> Node:
    source, index, shared = translate(node.inputs[0]), node.inputs[1], node.attribute
    if not shared:
        return _taken(source, 0, index, translate)
    index = translate(_or_spare(index, source.shape[shared]))
    picks = _for_each_element(index, shared, source.shape[shared + 1 :])
    spare = _with_spare(source, shared)
    taken = call("GatherElements", spare, picks, shape=picks.shape, axis=shared)
    return primitives.reshape(taken, node.shape)


def scatter_add(node: Node, translate: Translate) -> Node:
    updates, shared = translate(node.inputs[0]), node.attribute
    size, rest = node.shape[shared], node.shape[shared + 1 :]
    picks = _for_each_element(translate(_or_spare(node.inputs[1], size)), shared, rest)
    zeros = expand(primitives.constant(0, updates.dtype), (*node.shape[:shared], size + 1, *rest))
    operands = zeros, picks, primitives.reshape(updates, picks.shape)
    sums = call("ScatterElements", *operands, shape=zeros.shape, axis=shared, reduction="add")
    return _sliced(sums, shared, 0, 1, size)


def iota(node: Node, translate: Translate) -> Node:
    first, step = (primitives.constant(value, INT64) for value in (0, 1))
    return call("Range", first, scalar(node.shape[0]), step, shape=node.shape)
