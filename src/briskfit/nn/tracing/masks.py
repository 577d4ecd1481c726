"""Masks over padded arrays, and the last step of every pass: making it blind to padding.

A mask is not carried from layer to layer. Its real steps are moved to the front of an axis whose
size is a new symbol, after which they are sequences of different lengths like any others.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from briskfit import ops
from briskfit.errors import ShapeError
from briskfit.graph import integers, primitives, ragged, trees
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import BOOL, INT32, Node, Op, walk
from briskfit.graph.program import ROWS
from briskfit.graph.tracer import Array, Tracer, node_of, trace, tracing
from briskfit.nn.tracing.forward import Mask, Pass, active, apply, is_builtin
from briskfit.nn.tracing.symbolic import open_shape

if TYPE_CHECKING:
    from briskfit.nn.layers.base import Layer

MASKED_SHAPES = (
    " After a mask, time has no fixed size, since masked steps are left out. Reduce over time "
    "(global pooling or a recurrent layer) before any layer that needs one, or drop the mask."
)


def hide(values: Array, keep: Any, owner: str) -> Array:
    """(batch, time, ...) without the steps at which `keep`, of shape (batch, time), is false."""
    forward = active.get()
    if forward is None or forward.shapes_only:
        return values
    keep = trace(node_of(keep, BOOL))
    if keep.ndim == 2 and values.ndim > 1:
        keep = follow(forward, keep, values.node.shape[1])
    if keep.ndim != 2 or keep.shape != values.shape[:2] or values.node.shape[0] != ROWS:
        raise ShapeError(
            f"{owner} can mask only the steps of (batch, time, ...), by a mask of shape (batch, "
            f"time), outside TimeDistributed. Got {open_shape(values)} and {open_shape(keep)}."
        )
    return follow(forward, values, _mask_for(forward, keep).steps)


def before_call(layer: Layer, inputs: Any, options: dict[str, Any]) -> Any:
    """Serve Keras's `mask` argument: ours take one as a caller's, and users' may ask for one."""
    if not isinstance(inputs, Tracer) or inputs.ndim < 3:
        return inputs
    if "mask" not in layer._keywords:
        given = options.pop("mask", None)
        return inputs if given is None else hide(inputs, given, layer.name)
    if options.get("mask") is None:
        # The padding is out of the layer's sight already, so every step that it sees is real.
        options["mask"] = trace(primitives.full(inputs.node.shape[:2], True, BOOL))
    return inputs


def after_call(layer: Layer, inputs: Any, outputs: Any) -> Any:
    """Apply any mask that a user's `compute_mask` makes."""
    compute = getattr(layer, "compute_mask", None)
    keep = None if compute is None or is_builtin(compute) else apply(compute, inputs, None)
    return outputs if keep is None else hide(outputs, keep, layer.name)


def may_mask(layer: Layer, options: dict[str, Any]) -> bool:
    """Whether a call of the layer can set a mask."""
    family = layer._family()
    return "mask" in options or any(
        getattr(part, "_sets_mask", hasattr(part, "compute_mask")) for part in family
    )


def _mask_for(forward: Pass, keep: Array) -> Mask:
    for mask in forward.masks:
        if mask.keep is keep.node:
            return mask
    padded, steps = keep.node.shape[1], integers.symbol(f"unmasked{len(forward.masks) or ''}")
    with tracing():
        places: Array = np.where(keep, np.cumsum(keep, 1, INT32) - 1, -1)
        numbers: Array = np.broadcast_to(ops.arange(padded) + 1, keep.shape)
        sources = trace(primitives.scatter_add(numbers.node, places.node, padded, 1)) - 1
        lengths: Array = np.sum(keep, 1, INT32)
    front = primitives.along(Op.SLICE, sources.node, 1, 0, steps)
    forward.masks += (Mask(steps, keep.node, lengths.node, places.node, front),)
    return forward.masks[-1]


def _mask_of(forward: Pass, size: Integer) -> Mask | None:
    return next((mask for mask in forward.masks if mask.steps == size), None)


def _padded_sizes(forward: Pass) -> dict[Atom, Integer]:
    sizes: dict[Atom, Integer] = {}
    for mask in forward.masks:
        sizes[mask.symbol] = integers.substitute(mask.keep.shape[1], sizes)
    return sizes


def padded_size(forward: Pass, size: Integer) -> Integer:
    """What an extent would be if nothing were masked."""
    return integers.substitute(size, _padded_sizes(forward))


def follow(forward: Pass, values: Array, size: Integer) -> Array:
    """Leave the same steps out of axis 1 as were left out of an axis of that size, if it fits."""
    mask = _mask_of(forward, size)
    if mask is None or values.node.shape[1] == size:
        return values
    values = follow(forward, values, mask.keep.shape[1])
    if values.node.shape[1] != mask.keep.shape[1]:
        return values
    return trace(primitives.gather(values.node, mask.sources, 1))


def reveal(forward: Pass, values: Array) -> Array:
    """Put steps back in their places, with zeros at the masked ones.

    Where a layer has changed the number of steps, they stay at the front, and zeros follow.
    """
    for axis in range(1, values.ndim if forward.masks else 0):
        while (mask := _mask_of(forward, values.node.shape[axis])) and values.shape[0] == ROWS:
            steps = primitives.move_axis(values.node, axis, 1)
            values = trace(primitives.move_axis(primitives.gather(steps, mask.places, 1), 1, axis))
        size = values.node.shape[axis]
        if padded_size(forward, size) != size:
            with tracing():
                real = ops.arange(size) < trace(primitives.extent(size))
                real = real[(..., *[None] * (values.ndim - 1 - axis))]
                values = np.where(real, values, np.zeros((), values.dtype))
    return values


def aligned(arrays: Sequence[Array]) -> Sequence[Array]:
    """Arrays to be merged step by step, under one mask: a step stays if any of theirs keeps it."""
    forward = active.get()
    rank = max(array.ndim for array in arrays)
    if forward is None or not forward.masks or rank < 2:
        return arrays
    places = [i for i, array in enumerate(arrays) if array.ndim == rank and array.shape[1] != 1]
    sizes = list(dict.fromkeys(arrays[place].node.shape[1] for place in places))
    masked = [size for size in sizes if _mask_of(forward, size)]
    if not masked or len({padded_size(forward, size) for size in sizes}) > 1:
        return arrays
    arrays, size = list(arrays), masked[0]
    if len(masked) > 1:
        kept = [reveal(forward, trace(primitives.full((ROWS, n), True, BOOL))) for n in masked]
        size = _mask_for(forward, np.any(np.stack(kept), 0)).steps
    for place in places:
        array = arrays[place]
        if array.node.shape[1] != size:
            arrays[place] = follow(forward, reveal(forward, array), size)
    return arrays


def settle(forward: Pass, nest: Any, rows: Integer = ROWS) -> Any:
    """A nest of nodes, and the pass's updates, made blind to padding. `rows` replaces ROWS."""
    lengths = forward.lengths | {mask.symbol: mask.lengths for mask in forward.masks}
    if not lengths and rows == ROWS:
        return nest
    roots = [*forward.updates.values(), *trees.leaves(nest)]
    try:
        with tracing(forward.dtype):
            roots = ragged.ignore_padding(roots, lengths)
    except ragged.PaddingError as error:
        raise ShapeError(
            f"Padding would change the result of {_culprit(forward, error.node)}: {error}. Keep "
            "rows apart, reduce over time first, or pad the data yourself and use no mask."
        ) from None
    sizes = _padded_sizes(forward) | dict.fromkeys(integers.leaves(ROWS), rows)
    remaining = iter(ragged.resize(roots, sizes))
    forward.updates = {weight: next(remaining) for weight in forward.updates}
    return trees.refill(nest, remaining)


def _culprit(forward: Pass, node: Node | None) -> str:
    names = (name for name, outputs in forward.layers if node in walk(outputs))
    return next(names, "a layer, loss or metric")
