"""Layers that pad, crop or enlarge the spatial axes, and have no weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit import ops
from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph.numpy_api.joining import cut
from briskfit.graph.tracer import Array
from briskfit.graph.windows import per_axis
from briskfit.nn.arguments import one_of
from briskfit.nn.layers.spatial import Spatial
from briskfit.nn.tracing.symbolic import open_shape


def _margins(value: Any, rank: int, name: str) -> tuple[tuple[int, ...], ...]:
    """(before, after) for each axis, from one number, or a number or a pair for each axis."""
    entries = list(value) if np.iterable(value) else [value] * rank
    if rank == 1 and len(entries) == 2:
        entries = [value]
    if len(entries) != rank:
        raise ArgumentError(
            f"{name} must be an integer, or an integer or a pair (before, after) for each of "
            f"{rank} axes; got {value!r}."
        )
    return tuple(per_axis(entry, 2, name, least=0) for entry in entries)


class ZeroPadding(Spatial):
    """Add zeros at both ends of each spatial axis.

    `padding` is one number, or a number or a pair (before, after) for each axis.
    """

    def __init__(self, padding: Any = 1, data_format: str | None = None, **options: Any) -> None:
        super().__init__(data_format, **options)
        with self._naming_errors():
            self.padding = _margins(padding, self.rank, "padding")

    def call(self, inputs: Array) -> Array:
        widths = dict(zip(self._axes_of(inputs).spatial, self.padding, strict=True))
        return np.pad(inputs, [widths.get(axis, (0, 0)) for axis in range(inputs.ndim)])


class Cropping(Spatial):
    """Remove positions at both ends of each spatial axis.

    `cropping` is one number, or a number or a pair (before, after) for each axis.
    """

    def __init__(self, cropping: Any = 1, data_format: str | None = None, **options: Any) -> None:
        super().__init__(data_format, **options)
        with self._naming_errors():
            self.cropping = _margins(cropping, self.rank, "cropping")

    def call(self, inputs: Array) -> Array:
        spatial, shape = self._axes_of(inputs).spatial, open_shape(inputs)
        for axis, (before, after) in zip(spatial, self.cropping, strict=True):
            size = shape[axis]
            if size is not None and before + after >= size:
                raise ShapeError(
                    f"{self.name} would leave nothing of axis {axis} in shape {shape}, as it crops "
                    f"{before} and {after}. Crop fewer than {size} in all."
                )
            inputs = cut(inputs, axis, before, -after or None)
        return inputs


class UpSampling(Spatial):
    """Repeat each position `size` times along each spatial axis."""

    def __init__(self, size: Any = 2, data_format: str | None = None, **options: Any) -> None:
        super().__init__(data_format, **options)
        with self._naming_errors():
            self.size = per_axis(size, self.rank, "size")

    def _enlarge(self, inputs: Array, factor: int, axis: int) -> Array:
        return np.repeat(inputs, factor, axis)

    def call(self, inputs: Array) -> Array:
        for axis, factor in zip(self._axes_of(inputs).spatial, self.size, strict=True):
            inputs = self._enlarge(inputs, factor, axis)
        return inputs


def _interpolate(inputs: Array, factor: int, axis: int) -> Array:
    """Split each cell of an axis into `factor`, with values on the lines between cells' centres."""
    shape, spread = inputs.shape, (..., *[None] * (inputs.ndim - 1 - axis))
    places = ops.arange(shape[axis])[spread]
    # A cell at an end is its own neighbour.
    previous = np.where(places == 0, inputs, np.roll(inputs, 1, axis))
    following = np.where(places == shape[axis] - 1, inputs, np.roll(inputs, -1, axis))
    offsets = ((np.arange(factor) + 0.5) / factor - 0.5)[spread]
    shares = (np.maximum(-offsets, 0), 1 - np.abs(offsets), np.maximum(offsets, 0))
    before, own, after = (
        np.expand_dims(cells, axis + 1) * share
        for cells, share in zip((previous, inputs, following), shares, strict=True)
    )
    return (before + own + after).reshape(*shape[:axis], shape[axis] * factor, *shape[axis + 1 :])


class UpSampling1D(UpSampling):
    rank = 1


class UpSampling2D(UpSampling):
    """Enlarge images by whole factors. `interpolation` is "nearest" or "bilinear"."""

    rank = 2

    def __init__(
        self,
        size: Any = 2,
        data_format: str | None = None,
        interpolation: str = "nearest",
        **options: Any,
    ) -> None:
        super().__init__(size, data_format, **options)
        with self._naming_errors():
            self.interpolation = one_of("interpolation", interpolation, "nearest", "bilinear")

    def _enlarge(self, inputs: Array, factor: int, axis: int) -> Array:
        if self.interpolation == "bilinear":
            return _interpolate(inputs, factor, axis)
        return super()._enlarge(inputs, factor, axis)


class UpSampling3D(UpSampling):
    rank = 3


class ZeroPadding1D(ZeroPadding):
    rank = 1


class ZeroPadding2D(ZeroPadding):
    rank = 2


class ZeroPadding3D(ZeroPadding):
    rank = 3


class Cropping1D(Cropping):
    rank = 1


class Cropping2D(Cropping):
    rank = 2

    # Keras's default is 0 in this one class.
    def __init__(self, cropping: Any = 0, data_format: str | None = None, **options: Any) -> None:
        super().__init__(cropping, data_format, **options)


class Cropping3D(Cropping):
    rank = 3
