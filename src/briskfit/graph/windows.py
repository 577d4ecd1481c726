"""What convolution and pooling share: layouts, arguments, and where the windows fall."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from briskfit.errors import ArgumentError, ArgumentTypeError, ShapeError
from briskfit.graph import integers, primitives
from briskfit.graph.evaluator import evaluate
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import FLOAT32, FLOAT64, Node, Shape
from briskfit.graph.primitives import Window
from briskfit.graph.tracer import Array, Tracer, is_traced, promote, trace, tracing


def per_axis(value: Any, rank: int, name: str, least: int = 1) -> tuple[int, ...]:
    """One whole number for each spatial axis, from one for all or from a sequence."""
    values = tuple(value) if np.iterable(value) else (value,) * rank
    whole = all(type(x) is int or isinstance(x, np.integer) for x in values)
    if len(values) != rank or not whole or min(values) < least:
        raise ArgumentError(
            f"{name} must be an integer of at least {least}, or a tuple of {rank}; got {value!r}."
        )
    return tuple(map(int, values))


def checked_padding(padding: Any, causal: bool = False) -> str:
    """The name of a padding in lower case. Keras takes it in either."""
    choices = ("valid", "same", "causal") if causal else ("valid", "same")
    if not isinstance(padding, str) or padding.lower() not in choices:
        hint = "For a number of cells, pad first, with a ZeroPadding layer or np.pad."
        if padding == "causal":
            hint = "That is only for convolutions of one dimension that are not transposed."
        listed = " or ".join(map(repr, choices))
        raise ArgumentError(f"padding must be {listed}, got {padding!r}. {hint}")
    return padding.lower()


class Axes(NamedTuple):
    """Where the channels and the spatial axes are. The batch is always axis 0."""

    channel: int
    spatial: tuple[int, ...]


def axes_of_format(data_format: str | None, shape: Sequence[Any]) -> Axes:
    if data_format not in (None, "channels_last", "channels_first"):
        raise ArgumentError(
            f"data_format must be 'channels_last' or 'channels_first', got {data_format!r}."
        )
    rank = len(shape)
    if rank < 3:
        raise ShapeError(
            f"inputs needs axes for the batch, space and channels, got shape {shape}. "
            "Add those that are missing, as in x[None, ..., None]."
        )
    if data_format == "channels_first":
        return Axes(1, tuple(range(2, rank)))
    return Axes(rank - 1, tuple(range(1, rank - 1)))


def span_of(window: Window) -> int:
    """How many positions lie from a window's first cell to its last, both included."""
    return window.dilation * (window.size - 1) + 1


def make_windows(axes: Axes, sizes: Any, strides: Any, dilation_rate: Any = 1) -> list[Window]:
    """A window on each spatial axis, from arguments as users give them."""
    named = {"The window's size": sizes, "strides": strides, "dilation_rate": dilation_rate}
    columns = [per_axis(value, len(axes.spatial), name) for name, value in named.items()]
    return [Window(*row) for row in zip(axes.spatial, *columns, strict=True)]


def slide(shape: Shape, windows: list[Window], padding: str) -> tuple[list[Window], list[Integer]]:
    """The windows with their starts, and how many of each fit."""
    placed, counts = [], []
    for window in windows:
        size, span = shape[window.axis], span_of(window)
        count = integers.ceil_divide(size, window.stride)
        before: Integer = span - 1  # Causal: each window ends at its own position.
        if padding == "same":  # The odd cell of padding goes last.
            before = integers.maximum((count - 1) * window.stride + span - size, 0) // 2
        elif padding == "valid":
            if isinstance(size, int) and size < span:
                raise ShapeError(
                    f"A window that spans {span} does not fit axis {window.axis} of an input of "
                    f"shape {shape}. Use a smaller window or padding='same', or check data_format."
                )
            before, count = 0, integers.maximum((size - span) // window.stride + 1, 0)
        placed.append(window._replace(start=-before))
        counts.append(count)
    return placed, counts


def on_arrays(count: int) -> Callable[[Callable[..., Node]], Callable[..., Array]]:
    """Let a function whose first `count` arguments are nodes take tracers, or plain arrays."""

    def decorate(function: Callable[..., Node]) -> Callable[..., Array]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def apply(*arguments: Any, **options: Any) -> Array:
            try:
                given = signature.bind(*arguments, **options)
            except TypeError as error:
                names = ", ".join(signature.parameters)
                raise ArgumentTypeError(f"{function.__name__}({names}): {error}.") from None
            given.apply_defaults()
            return _apply(lambda *nodes: function(*nodes, *given.args[count:]), given.args[:count])

        return apply

    return decorate


def _apply(function: Callable[..., Node], arrays: Sequence[Array]) -> Array:
    # Outside a trace, the copy of a layer's weight is a plain array.
    arrays = [np.copy(array) if isinstance(array, Tracer) else array for array in arrays]
    if is_traced(*arrays):
        nodes = promote(arrays, floating=True)
        with tracing():
            return trace(function(*nodes))
    arrays = [np.asarray(array) for array in arrays]
    for array in arrays:
        if array.dtype.kind not in "biuf":
            raise ArgumentTypeError(f"Expected arrays of real numbers, got one of {array.dtype}.")
    dtype = FLOAT32 if np.result_type(*arrays, FLOAT32) == FLOAT32 else FLOAT64
    values = {primitives.placeholder(array.shape, dtype): array.astype(dtype) for array in arrays}
    with tracing(dtype):
        return evaluate([function(*values)], values)[0]
