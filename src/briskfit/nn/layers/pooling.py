"""Layers that take the maximum or the mean of each window, or of all space."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from briskfit import ops
from briskfit.graph.tracer import Array
from briskfit.graph.windows import checked_padding, per_axis
from briskfit.nn.layers.spatial import Spatial


class Pooling(Spatial):
    """Reduce each window of `pool_size`, channel by channel. `strides` is by default that size."""

    _pool: Callable[..., Array]

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(data_format, **options)
        with self._naming_errors():
            self.pool_size = per_axis(pool_size, self.rank, "pool_size")
            self.strides = per_axis(pool_size if strides is None else strides, self.rank, "strides")
            self.padding = checked_padding(padding)

    def call(self, inputs: Array) -> Array:
        self._axes_of(inputs)
        with self._naming_errors():
            return self._pool(inputs, self.pool_size, self.strides, self.padding, self.data_format)


class MaxPooling(Pooling):
    """The largest value in each window. Its first occurrence takes the whole gradient."""

    _pool = staticmethod(ops.max_pool)


class AveragePooling(Pooling):
    """The mean of each window. Padding is not counted."""

    _pool = staticmethod(ops.average_pool)


class GlobalPooling(Spatial):
    """Reduce (batch, *space, channels) to (batch, channels), or with `keepdims`, space to ones."""

    _reduce: Callable[..., Array]

    def __init__(
        self, data_format: str | None = None, keepdims: bool = False, **options: Any
    ) -> None:
        super().__init__(data_format, **options)
        self.keepdims = bool(keepdims)

    def call(self, inputs: Array) -> Array:
        return self._reduce(inputs, self._axes_of(inputs).spatial, keepdims=self.keepdims)


class GlobalMaxPooling(GlobalPooling):
    """The largest value of each channel. Its first occurrence takes the whole gradient."""

    _reduce = staticmethod(np.max)


class GlobalAveragePooling(GlobalPooling):
    """The mean of each channel."""

    _reduce = staticmethod(np.mean)


class MaxPooling1D(MaxPooling):
    rank = 1


class MaxPooling2D(MaxPooling):
    rank = 2


class MaxPooling3D(MaxPooling):
    rank = 3


class AveragePooling1D(AveragePooling):
    rank = 1


class AveragePooling2D(AveragePooling):
    rank = 2


class AveragePooling3D(AveragePooling):
    rank = 3


class GlobalMaxPooling1D(GlobalMaxPooling):
    rank = 1


class GlobalMaxPooling2D(GlobalMaxPooling):
    rank = 2


class GlobalMaxPooling3D(GlobalMaxPooling):
    rank = 3


class GlobalAveragePooling1D(GlobalAveragePooling):
    rank = 1


class GlobalAveragePooling2D(GlobalAveragePooling):
    rank = 2


class GlobalAveragePooling3D(GlobalAveragePooling):
    rank = 3
