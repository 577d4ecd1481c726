"""Layers that give the same numbers another shape or order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph.tracer import Array
from briskfit.nn.arguments import whole
from briskfit.nn.layers.base import Layer
from briskfit.nn.tracing.symbolic import open_shape


class Flatten(Layer):
    """Merge all axes but the batch. Channels end up innermost, whichever the layout."""

    autocast = False

    def __init__(self, data_format: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.data_format = data_format

    def call(self, inputs: Array) -> Array:
        self._one_array(inputs, 1)
        if self.data_format == "channels_first" and inputs.ndim > 2:
            inputs = np.moveaxis(inputs, 1, -1)
        return inputs.reshape(inputs.shape[0], math.prod(inputs.shape[1:]))


class Reshape(Layer):
    """Give each row a new shape, in which one size may be -1."""

    autocast = False

    def __init__(self, target_shape: Sequence[int], **options: Any) -> None:
        super().__init__(**options)
        if not isinstance(target_shape, tuple | list) or list(target_shape).count(-1) > 1:
            raise ArgumentError(
                f"target_shape must be a tuple with at most one -1, got {target_shape!r}."
            )
        self.target_shape = tuple(
            size if size == -1 else whole("Each size in target_shape", size)
            for size in target_shape
        )

    def call(self, inputs: Array) -> Array:
        self._one_array(inputs, 1)
        try:
            return inputs.reshape((inputs.shape[0], *self.target_shape))
        except ValueError:
            raise ShapeError(
                f"{self.name} cannot reshape rows of shape {open_shape(inputs)[1:]} "
                f"to {self.target_shape}: they must hold as many numbers."
            ) from None


class Permute(Layer):
    """Reorder the axes after the batch, which count from 1: (2, 1) swaps two."""

    autocast = False

    def __init__(self, dims: Sequence[int], **options: Any) -> None:
        super().__init__(**options)
        given = list(dims) if np.iterable(dims) else []
        if not given or set(given) != set(range(1, len(given) + 1)):
            raise ArgumentError(
                f"dims of {self.name} must list each axis from 1 on once, such as (2, 1); "
                f"got {dims!r}."
            )
        self.dims = tuple(map(int, given))

    def call(self, inputs: Array) -> Array:
        self._one_array(inputs)
        if inputs.ndim != len(self.dims) + 1:
            raise ShapeError(
                f"{self.name} has dims={self.dims}, so it needs {len(self.dims)} axes after the "
                f"batch; got shape {open_shape(inputs)}."
            )
        return np.transpose(inputs, (0, *self.dims))


class RepeatVector(Layer):
    """Repeat (batch, features) `n` times, as (batch, n, features)."""

    def __init__(self, n: int, **options: Any) -> None:
        super().__init__(**options)
        self.n = whole("n", n)

    def call(self, inputs: Array) -> Array:
        self._one_array(inputs)
        if inputs.ndim != 2:
            raise ShapeError(f"{self.name} needs (batch, features), got {open_shape(inputs)}.")
        return np.broadcast_to(inputs[:, None], (inputs.shape[0], self.n, inputs.shape[1]))
