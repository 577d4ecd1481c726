"""Layers that are random in training, and do nothing otherwise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit.errors import ShapeError, StateError
from briskfit.graph.tracer import Array
from briskfit.nn.arguments import real
from briskfit.nn.layers.base import Layer
from briskfit.nn.layers.spatial import Spatial
from briskfit.nn.seeds import optional_seed
from briskfit.nn.tracing.forward import active
from briskfit.nn.tracing.symbolic import open_shape


class Random(Layer):
    """Draws from its own `seed` if it has one, and else from the model's."""

    def __init__(self, seed: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.seed = optional_seed(seed)

    def _bits(self, shape: tuple[Any, ...]) -> Array:
        forward = active.get()
        if forward is None:
            raise StateError(f"Call {self.name} itself, as in layer(x), rather than its call().")
        return forward.random_bits(shape, self.seed)

    def _dropped(self, values: Array, rate: float, shape: tuple[Any, ...]) -> Array:
        """`values` after dropout, by a mask of that shape."""
        if not rate:
            return values
        return np.where(self._bits(shape) >= int(rate * 2**32), values * (1 / (1 - rate)), 0)


class Dropout(Random):
    """Zero a share `rate` of the values, and scale up the rest to keep the mean.

    The mask has `noise_shape`, where 1 shares it along an axis and `None` is the input's size.
    """

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(seed, **options)
        self.rate, self.noise_shape = real("rate", rate, 0, 1), noise_shape

    def _mask_shape(self, inputs: Array) -> tuple[Any, ...]:
        if self.noise_shape is None:
            return inputs.shape
        pairs = list(zip(self.noise_shape[::-1], inputs.shape[::-1], strict=False))[::-1]
        if len(pairs) < len(self.noise_shape) or any(a not in (None, 1, b) for a, b in pairs):
            raise ShapeError(
                f"noise_shape {self.noise_shape} of {self.name} does not fit inputs of shape "
                f"{open_shape(inputs)}. Each size must be 1 or None."
            )
        return tuple(size if given is None else given for given, size in pairs)

    def call(self, inputs: Array, training: bool = False) -> Array:
        self._one_array(inputs)
        shape = self._mask_shape(inputs)
        return self._dropped(inputs, self.rate, shape) if training else inputs


class GaussianNoise(Random):
    """Add noise of mean 0 and deviation `stddev`."""

    def __init__(self, stddev: float, seed: int | None = None, **options: Any) -> None:
        super().__init__(seed, **options)
        self.stddev = real("stddev", stddev, 0)

    def _uniform(self, like: Array) -> Array:
        """Strictly between 0 and 1: 23 bits and a half are exact in float32."""
        return ((self._bits(like.shape) >> 9).astype(np.int32).astype(like.dtype) + 0.5) * 2.0**-23

    def call(self, inputs: Array, training: bool = False) -> Array:
        self._one_array(inputs)
        if not (training and self.stddev):
            return inputs
        # Box and Muller's transform.
        radius = np.sqrt(-2 * np.log(self._uniform(inputs)))
        return inputs + self.stddev * radius * np.cos(2 * math.pi * self._uniform(inputs))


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
