"""Layers that centre and scale: by the data set, by the batch, or by the row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit import ops
from briskfit.errors import ArgumentError, DataError, ShapeError, StateError
from briskfit.graph.nodes import FLOAT64
from briskfit.graph.tracer import Array
from briskfit.nn import constraints, initializers, regularizers
from briskfit.nn.arguments import one_of, positive, real, reject
from briskfit.nn.arrays import check_numbers, chunks
from briskfit.nn.data.sequences import Sequences, as_column
from briskfit.nn.layers.base import Layer
from briskfit.nn.tracing.forward import active
from briskfit.nn.tracing.symbolic import OpenShape, open_shape

Axes = int | Sequence[int] | None

#: A default that is the last axis, or axis 1 in a model whose channels come first.
CHANNELS: Any = "channels"


class _AlongAxes(Layer):
    """A layer whose weights span some axes of its input."""

    def __init__(self, axis: Axes, **options: Any) -> None:
        super().__init__(**options)
        self.axis = one_of("axis", axis, CHANNELS) if isinstance(axis, str) else axis

    def _resolve(self, shape: OpenShape) -> tuple[int, ...]:
        """Note the axes, counted from 0, and return their sizes."""
        self._one_array(shape, 1)
        given = self.channel_axis if isinstance(self.axis, str) else self.axis
        listed = [] if given is None else np.atleast_1d(given).tolist()
        self._rank = rank = len(shape)
        self._axes = tuple(sorted({axis % rank for axis in listed if -rank <= axis < rank}))
        if len(self._axes) != len(listed) or any(shape[axis] is None for axis in self._axes):
            raise ShapeError(
                f"axis={given} of {self.name} must name axes of fixed size in shape {shape}."
            )
        self._others = tuple(axis for axis in range(rank) if axis not in self._axes)
        self._sizes = tuple(shape[axis] or 0 for axis in self._axes)
        return self._sizes

    def _check(self, inputs: Array) -> None:
        self._one_array(inputs)
        if inputs.ndim != self._rank or tuple(inputs.shape[a] for a in self._axes) != self._sizes:
            sizes = dict(zip(self._axes, self._sizes, strict=True))
            built = tuple(map(sizes.get, range(self._rank)))
            raise ShapeError(f"{self.name} was built for shape {built}, got {open_shape(inputs)}.")

    def _spread(self, values: Array) -> Array:
        """Values for the axes, shaped to broadcast against the input."""
        sizes = dict(zip(self._axes, self._sizes, strict=True))
        first = min(self._axes, default=self._rank)
        return values.reshape([sizes.get(axis, 1) for axis in range(first, self._rank)])


class Normalization(_AlongAxes):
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


class Affine(_AlongAxes):
    """Standardises, then multiplies by a learnt `gamma` and adds a learnt `beta`."""

    def __init__(
        self,
        axis: Axes,
        epsilon: float,
        center: bool,
        scale: bool,
        *,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(axis, **options)
        self.epsilon, self.center, self.scale = positive("epsilon", epsilon), center, scale
        self._gamma = (
            initializers.get(gamma_initializer),
            regularizers.get(gamma_regularizer),
            constraints.get(gamma_constraint),
        )
        self._beta = (
            initializers.get(beta_initializer),
            regularizers.get(beta_regularizer),
            constraints.get(beta_constraint),
        )

    def build(self, input_shape: Any) -> None:
        sizes = self._resolve(tuple(input_shape))
        self.gamma, self.beta = (
            self.add_weight(sizes, initializer, regularizer=penalty, constraint=limit, name=name)
            if wanted
            else None
            for name, wanted, (initializer, penalty, limit) in (
                ("gamma", self.scale, self._gamma),
                ("beta", self.center, self._beta),
            )
        )

    def _scaled(self, centred: Array, variance: Array, drift: Array = None) -> Array:
        """Standardise `centred - drift`, and apply gamma and beta."""
        factor = 1 / np.sqrt(variance + self.epsilon)
        if self.gamma is not None:
            factor = factor * self._spread(self.gamma)
        offset = 0 if self.beta is None else self._spread(self.beta)
        return centred * factor + (offset if drift is None else offset - drift * factor)


class LayerNormalization(Affine):
    """Standardise each row over `axis`."""

    def __init__(
        self,
        axis: Axes = CHANNELS,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(axis, epsilon, center, scale, **options)

    def call(self, inputs: Array) -> Array:
        self._check(inputs)
        centred = inputs - np.mean(inputs, self._axes, keepdims=True)
        return self._scaled(centred, np.mean(np.square(centred), self._axes, keepdims=True))


class BatchNormalization(Affine):
    """Standardise each channel: over the batch in training, and else by moving averages.

    A frozen layer always uses the averages, and leaves them as they are.
    """

    def __init__(
        self,
        axis: int = CHANNELS,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        *,
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        **options: Any,
    ) -> None:
        super().__init__(axis, epsilon, center, scale, **options)
        self.momentum = 1.0 if momentum == 1 else real("momentum", momentum, 0, 1)
        self._first_mean = initializers.get(moving_mean_initializer)
        self._first_variance = initializers.get(moving_variance_initializer)

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.moving_mean, self.moving_variance = (
            self.add_weight(self._sizes, first, trainable=False, name=f"moving_{name}")
            for name, first in (("mean", self._first_mean), ("variance", self._first_variance))
        )

    def call(self, inputs: Array, training: bool = False) -> Array:
        self._check(inputs)
        if not (training and self.trainable):
            centred = inputs - self._spread(self.moving_mean)
            return self._scaled(centred, self._spread(self.moving_variance))
        mean = np.mean(inputs, self._others)
        # The mean's slope goes by a drift of 0 in each channel, and not by every element, which
        # spares the backward pass two trips through the array.
        pivot = ops.stop_gradient(mean)
        centred, drift = inputs - self._spread(pivot), mean - pivot
        variance = np.mean(np.square(centred), self._others) - np.square(drift)
        for moving, latest in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving + (1 - self.momentum) * (latest - moving))
        return self._scaled(centred, self._spread(variance), self._spread(drift))
