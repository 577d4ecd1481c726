"""Layers that scale the data by numbers that training does not change."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from briskfit.errors import ArgumentError, DataError, StateError
from briskfit.graph.nodes import FLOAT64
from briskfit.graph.tracer import Array
from briskfit.nn import initializers
from briskfit.nn.arguments import reject
from briskfit.nn.arrays import chunks
from briskfit.nn.data.sequences import Sequences, as_column
from briskfit.nn.layers.base import Layer
from briskfit.nn.layers.normalization import CHANNELS, AlongAxes, Axes
from briskfit.nn.rules import check_numbers
from briskfit.nn.tracing.forward import active
from briskfit.nn.tracing.symbolic import open_shape


class Normalization(AlongAxes):
    """(x - mean) / √variance, with statistics that are given or come from `adapt`.

    They are kept in float64, and wide data is centred before it is rounded to the model's width.
    """

    autocast = False

    def __init__(
        self,
        axis: Axes = CHANNELS,
        mean: Any = None,
        variance: Any = None,
        invert: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(axis, **options)
        if (mean is None) != (variance is None):
            raise ArgumentError("Normalization takes both mean and variance, or neither.")
        self._given = None if mean is None else [np.array(x, FLOAT64) for x in (mean, variance)]
        if self._given and not (np.isfinite(mean).all() and (self._given[1] >= 0).all()):
            raise ArgumentError("mean must be finite, and variance must not be negative.")
        self.invert = bool(invert)

    def build(self, input_shape: Any) -> None:
        sizes = self._resolve(tuple(input_shape))
        self.mean: Array
        self.variance: Array
        if self._given:
            self.mean, self.variance = (
                initializers.Constant(x).draw(sizes, ()) for x in self._given
            )
            return
        self.mean = self.add_weight(sizes, "zeros", FLOAT64, False, name="mean")
        self.variance = self.add_weight(sizes, "ones", FLOAT64, False, name="variance")
        self.count = self.add_weight((), "zeros", np.int64, False, name="count")

    def adapt(self, data: Any, **options: Any) -> None:
        """Take the mean and variance of `data`, a chunk at a time."""
        reject("adapt", options)
        if self._given:
            raise StateError(f"{self.name} was given its mean and variance, so it cannot adapt.")
        array = as_column(data, "data", None, -1 if self.channel_axis == 1 else 1)
        if isinstance(array, Sequences):  # Each step is taken as a row of length 1.
            array = np.expand_dims(array.values, array.axis)
        if not array.ndim or not array.size:
            raise DataError("data has no rows to adapt to.")
        if array.ndim == 1 and (self._rank == 2 if self.built else self.axis is not None):
            array = array[:, None]
        check_numbers(array, "data", FLOAT64)
        if not self.built:
            self.build(open_shape(array))
        self._check(array)
        count = array.size // math.prod(self._sizes)
        # About the first row, a constant column sums to exactly 0 and an offset costs no bits.
        origin = np.mean(array[:1], self._others, FLOAT64, keepdims=True)
        shift = sum(np.sum(x - origin, self._others, keepdims=True) for _, x in chunks(array))
        mean = origin + shift / count
        squares = sum(np.sum(np.square(x - mean), self._others) for _, x in chunks(array))
        self.set_weights([mean.reshape(self._sizes), squares / count, count])

    def call(self, inputs: Array) -> Array:
        if self._axes:  # With one mean for everything, any shape will do.
            self._check(inputs)
        forward = active.get()
        if forward and forward.shapes_only:  # A file's shapes are not yet known to be sane.
            return inputs.astype(forward.dtype)
        if not (self._given or self.mean._assigned):
            raise StateError(
                f"{self.name} has no statistics yet. Call its adapt(x_train) first, "
                "or give it mean and variance."
            )
        width = np.dtype(self.dtype) if forward is None else forward.dtype
        wide = np.promote_types(inputs.dtype, width)
        # As constants, the statistics bring no float64 into a program whose data is float32.
        mean, variance = (
            np.atleast_1d(self._spread(x if self._given else x.numpy()))
            for x in (self.mean, self.variance)
        )
        deviation = np.maximum(np.sqrt(variance), 1e-7)
        if self.invert:
            return (inputs.astype(wide) * deviation + mean).astype(width)
        return (inputs.astype(wide) - mean).astype(width) * (1 / deviation)


class Rescaling(Layer):
    """inputs · scale + offset. Each is a number, or an array with one for each channel."""

    def __init__(self, scale: Any, offset: Any = 0.0, **options: Any) -> None:
        super().__init__(**options)
        for name, value in (("scale", scale), ("offset", offset)):
            if np.asarray(value).dtype.kind not in "iuf" or not np.isfinite(value).all():
                raise ArgumentError(f"{name} must be finite numbers, got {value!r}.")
        self.scale, self.offset = scale, offset

    def call(self, inputs: Array) -> Array:
        scale, offset = np.asarray(self.scale, inputs.dtype), np.asarray(self.offset, inputs.dtype)
        if self.data_format == "channels_first":
            spread = (-1, *[1] * (inputs.ndim - 2))
            scale, offset = (x.reshape(spread) if x.ndim == 1 else x for x in (scale, offset))
        return inputs * scale + offset
