"""Layers that treat each channel as a whole: dropping it, or normalising groups of channels."""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit.errors import ShapeError
from briskfit.graph.tracer import Array
from briskfit.nn.arguments import whole
from briskfit.nn.layers.noise import Dropout
from briskfit.nn.layers.normalization import CHANNELS, Affine
from briskfit.nn.layers.spatial import Spatial


class SpatialDropout(Spatial, Dropout):
    """Zero a share `rate` of each row's channels, and scale up the rest to keep the mean."""

    def __init__(
        self, rate: float, data_format: str | None = None, seed: int | None = None, **options: Any
    ) -> None:
        super().__init__(data_format, rate=rate, noise_shape=None, seed=seed, **options)

    def _mask_shape(self, inputs: Array) -> tuple[Any, ...]:
        spatial = self._axes_of(inputs).spatial
        return tuple(1 if axis in spatial else size for axis, size in enumerate(inputs.shape))


class SpatialDropout1D(SpatialDropout):
    rank = 1

    # Keras has the seed second in this one class.
    def __init__(self, rate: float, seed: int | None = None, **options: Any) -> None:
        super().__init__(rate, seed=seed, **options)


class SpatialDropout2D(SpatialDropout):
    rank = 2


class SpatialDropout3D(SpatialDropout):
    rank = 3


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
