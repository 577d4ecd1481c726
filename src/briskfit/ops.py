"""What NumPy lacks. Each function works on traced arrays and on ordinary ones."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph import primitives, trees
from briskfit.graph import scan as loops
from briskfit.graph.convolution import conv, conv_transpose, depthwise_conv, separable_conv
from briskfit.graph.functions import normal, sigmoids
from briskfit.graph.nodes import UINT32, Op
from briskfit.graph.numpy_api.indexing import take as _take
from briskfit.graph.pooling import average_pool, avg_pool, max_pool
from briskfit.graph.refusals import scope
from briskfit.graph.tracer import (
    Array,
    Length,
    as_extent,
    current,
    elementwise,
    is_traced,
    node_of,
    trace,
    tracing,
)

__all__ = [
    "arange",
    "average_pool",
    "avg_pool",
    "conv",
    "conv_transpose",
    "depthwise_conv",
    "erf",
    "erfc",
    "max_pool",
    "random_bits",
    "scan",
    "separable_conv",
    "sigmoid",
    "stop_gradient",
    "take",
]


def erf(x: Array) -> Array:
    """The error function."""
    return normal.erf(x)


def erfc(x: Array) -> Array:
    """1 - erf(x), accurate for large x."""
    return normal.erfc(x)


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), with a value and a slope that never overflow."""
    return sigmoids.sigmoid(x)


def stop_gradient(x: Array) -> Array:
    """`x`, an array or a nest of them, as a constant for differentiation."""
    return trees.map_leaves(
        lambda leaf: elementwise(Op.STOP_GRADIENT, leaf) if is_traced(leaf) else leaf, x
    )


def arange(size: Any) -> Array:
    """0, 1, ..., size - 1 as int32, also for a size that is known only at run time."""
    if current.get() is None and not isinstance(size, Length):
        return np.arange(size, dtype=np.int32)
    return trace(primitives.iota(as_extent(size)))


def take(array: Array, indices: Array, axis: int = 0) -> Array:
    """`np.take`, also from a plain array by traced indices."""
    return (_take if is_traced(array, indices) else np.take)(array, indices, axis)


def random_bits(key: Array, shape: tuple[Any, ...]) -> Array:
    """Uniform uint32 values that depend only on a uint32 `key` and on each element's position.

    A result serves as a new key, so `random_bits(key + step, ())` gives each step its own stream.
    The first axis is hashed apart from the others: a row's bits do not depend on the batch's size.
    """
    if (
        current.get() is None
        and not is_traced(key)
        and not any(isinstance(n, Length) for n in shape)
    ):
        with np.errstate(over="ignore"):
            return _hash_positions(np.asarray(key).astype(UINT32), shape)
    key = trace(node_of(key, UINT32))
    with tracing():
        return _hash_positions(key, shape)


def _hash_positions(key: Array, shape: tuple[Any, ...]) -> Array:
    bits = _scramble(key ^ 0x9E3779B9)
    for sizes, after in ((shape[:1], len(shape) - 1), (shape[1:], 0)):
        if sizes:
            counter = arange(math.prod(sizes)).astype(UINT32).reshape(*sizes, *[1] * after)
            bits = _scramble(bits + counter * 0x9E3779B9)
    return bits


def _scramble(bits: Array) -> Array:
    """A bijection in which each input bit flips about half of the output bits (MurmurHash3's)."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    initial: Any,
    sequences: Any = None,
    *,
    length: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, output = step(carry, item)` along axis 0, as one loop in the compiled code.

    The carry, the sequences and the outputs may each be an array, a nest of arrays or `None`.
    Returns the last carry and the stacked outputs, which keep the sequences' order when `reverse`.
    """
    arrays = trees.leaves(sequences)
    if any(np.ndim(array) == 0 for array in arrays):
        raise ShapeError("scan runs along axis 0, but got a scalar as a sequence. Pass an array.")
    lengths = {as_extent(np.shape(array)[0]) for array in arrays}
    lengths |= set() if length is None else {as_extent(length)}
    if len(lengths) != 1:
        problem = ShapeError if lengths else ArgumentError
        raise problem(f"scan needs one length, from its sequences or `length`; got {lengths}.")
    (count,) = lengths
    if isinstance(count, int) and count < 0:
        raise ArgumentError(f"scan needs a length of 0 or more, got {count}.")
    if current.get() is None and not is_traced(*arrays, *trees.leaves(initial)):
        return _scan_eagerly(step, initial, sequences, count, reverse)

    firsts = [node_of(value) for value in trees.leaves(initial)]
    carries = [primitives.placeholder(node.shape, node.dtype) for node in firsts]
    pairs = [(loops.step_of(node), node) for node in map(node_of, arrays)]
    with scope("scan"):
        carry, output = _pair(
            step(
                trees.refill(initial, map(trace, carries)),
                trees.refill(sequences, (trace(item) for item, _ in pairs)),
            )
        )
        following = [node_of(value) for value in trees.leaves_like(initial, carry)]
        outputs = [node_of(value) for value in trees.leaves(output)]
    triples = list(zip(carries, firsts, following, strict=True))
    last, stacks = loops.scan(triples, pairs, outputs, count, reverse)
    return trees.refill(initial, map(trace, last)), trees.refill(output, map(trace, stacks))


def _pair(returned: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ArgumentError(
            f"A scan's step must return (carry, output), got {returned!r}. "
            "Return None for the one that you do not need."
        )
    return returned[0], returned[1]


def _scan_eagerly(step: Any, carry: Any, sequences: Any, count: Any, reverse: bool) -> Any:
    direction = -1 if reverse else 1
    arrays, outputs = trees.leaves(sequences), []
    for position in range(count)[::direction]:
        # Copies keep a step that works in place from changing its caller's or earlier values.
        given = (carry, trees.refill(sequences, [a[position] for a in arrays]))
        carry, output = _pair(step(*trees.map_leaves(copy.copy, given)))
        outputs.append(output)
    if not outputs:
        # One trial step shows what shape the outputs would have had.
        blank = trees.map_leaves(lambda a: np.zeros(a.shape[1:], a.dtype), sequences)
        with np.errstate(all="ignore"):
            _, output = _pair(step(trees.map_leaves(copy.copy, carry), blank))
        return carry, trees.map_leaves(lambda y: np.asarray(y)[None][:0], output)
    columns = zip(*map(trees.leaves, outputs[::direction]), strict=True)
    return carry, trees.refill(outputs[0], map(np.stack, columns))


if not TYPE_CHECKING:  # A checker would take every name as present.

    def __getattr__(name: str) -> Any:
        """Keras's `ops` has NumPy's functions and the activations too, so say where those are."""
        remedy = f"np.{name}" if name in np.__all__ else "NumPy or briskfit.activations"
        raise AttributeError(f"briskfit.ops has only what NumPy lacks, not {name!r}. Use {remedy}.")
