"""Layers that standardise by the batch or by the row, and then learn a scale and an offset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit import ops
from briskfit.errors import ShapeError
from briskfit.graph.tracer import Array
from briskfit.nn import initializers
from briskfit.nn.arguments import one_of, positive, real, whole
from briskfit.nn.layers.base import Layer
from briskfit.nn.tracing.symbolic import OpenShape, open_shape

Axes = int | Sequence[int] | None

#: A default that is the last axis, or axis 1 in a model whose channels come first.
CHANNELS: Any = "channels"


class AlongAxes(Layer):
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


class Affine(AlongAxes):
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
        self._keep_recipe("gamma", gamma_initializer, gamma_regularizer, gamma_constraint)
        self._keep_recipe("beta", beta_initializer, beta_regularizer, beta_constraint)

    def build(self, input_shape: Any) -> None:
        sizes = self._resolve(tuple(input_shape))
        self.gamma = self._add_by_recipe("gamma", sizes) if self.scale else None
        self.beta = self._add_by_recipe("beta", sizes) if self.center else None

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


class GroupNormalization(Affine):
    """Standardise each row over space and over each of `groups` runs of channels.

    `groups=-1` gives each channel a group of its own, which is instance normalisation.
    """

    def __init__(
        self,
        groups: int = 32,
        axis: int = CHANNELS,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(axis, epsilon, center, scale, **options)
        self.groups = -1 if groups == -1 else whole(f"groups of {self.name}", groups)

    def build(self, input_shape: Any) -> None:
        sizes = self._resolve(tuple(input_shape))
        if len(sizes) != 1 or sizes[0] % self.groups:
            raise ShapeError(
                f"{self.name} needs one axis of channels that groups={self.groups} divides, got "
                f"sizes {sizes} in shape {input_shape}. Choose a divisor, or check axis."
            )
        super().build(input_shape)

    def _group_mean(self, values: Array) -> Array:
        """For each row and channel, the mean of its group, shaped to broadcast against `values`."""
        (channels,) = self._sizes
        groups = channels if self.groups == -1 else self.groups
        means = np.mean(values, self._others[1:], keepdims=True)
        grouped = means.reshape(means.shape[0], groups, channels // groups)
        return np.repeat(np.mean(grouped, -1), channels // groups, -1).reshape(means.shape)

    def call(self, inputs: Array) -> Array:
        self._check(inputs)
        centred = inputs - self._group_mean(inputs)
        return self._scaled(centred, self._group_mean(np.square(centred)))
