"""Layers that join several arrays into one."""

from __future__ import annotations

import functools
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from briskfit.errors import ArgumentTypeError, ShapeError
from briskfit.graph.tracer import Array
from briskfit.nn.layers.base import Layer
from briskfit.nn.tracing import masks
from briskfit.nn.tracing.symbolic import open_shape


class Merge(Layer):
    """Folds a list of arrays with an element-wise function. Axes of size 1 broadcast."""

    combine: Callable[[Array, Array], Array]

    def call(self, inputs: Sequence[Array]) -> Array:
        if not isinstance(inputs, list | tuple) or not inputs:
            raise ShapeError(f"{self.name} takes a list of arrays, as in layer([a, b]).")
        try:
            return self.merge(inputs if self._joins_steps(inputs[0]) else masks.aligned(inputs))
        except ShapeError as error:
            shapes = ", ".join(str(open_shape(array)) for array in inputs)
            raise ShapeError(f"{self.name} cannot merge shapes {shapes}. {error}") from None

    def _joins_steps(self, array: Array) -> bool:
        """Whether the arrays' steps come to follow each other, rather than to be paired."""
        return False

    def merge(self, arrays: Sequence[Array]) -> Array:
        # Missing axes go after the batch's, which must line up in all arrays.
        rank = max(array.ndim for array in arrays)
        padded = [x.reshape(x.shape[0], *[1] * (rank - x.ndim), *x.shape[1:]) for x in arrays]
        return functools.reduce(self.combine, padded)


class Add(Merge):
    combine = staticmethod(np.add)


class Multiply(Merge):
    combine = staticmethod(np.multiply)


class Maximum(Merge):
    combine = staticmethod(np.maximum)


class Minimum(Merge):
    combine = staticmethod(np.minimum)


class Subtract(Merge):
    """The first array less the second."""

    combine = staticmethod(np.subtract)

    def merge(self, arrays: Sequence[Array]) -> Array:
        if len(arrays) != 2:
            raise ShapeError("It takes exactly two arrays.")
        return super().merge(arrays)


class Average(Add):
    def merge(self, arrays: Sequence[Array]) -> Array:
        return super().merge(arrays) / len(arrays)


class Concatenate(Merge):
    """Join along `axis`, which by default is that of the channels."""

    autocast = False

    def __init__(self, axis: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axis

    def _joins_steps(self, array: Array) -> bool:
        return (self.channel_axis if self.axis is None else self.axis) in (1, 1 - array.ndim)

    def merge(self, arrays: Sequence[Array]) -> Array:
        return np.concatenate(arrays, self.channel_axis if self.axis is None else self.axis)


class Dot(Merge):
    """Row by row, the sum of two arrays' products along `axes`: one for both, or one for each.

    With `normalize`, it is the cosine of their angle.
    """

    def __init__(self, axes: int | Sequence[int], normalize: bool = False, **options: Any) -> None:
        super().__init__(**options)
        if np.shape(axes) not in ((), (2,)) or np.asarray(axes).dtype.kind not in "iu":
            raise ArgumentTypeError(f"axes must be a whole number or a pair of them, got {axes!r}.")
        self.axes, self.normalize = axes, bool(normalize)

    def merge(self, arrays: Sequence[Array]) -> Array:
        if len(arrays) != 2:
            raise ShapeError("It takes exactly two arrays.")
        first, second = map(self._operand, arrays, np.broadcast_to(self.axes, 2).tolist())
        left = string.ascii_lowercase[: first.ndim - 2]
        right = string.ascii_uppercase[: second.ndim - 2]
        if first.shape[-1] != second.shape[-1]:
            raise ShapeError(f"They must have the same size along axes={self.axes}.")
        products = np.einsum(f"y{left}z,y{right}z->y{left}{right}", first, second)
        return products if left or right else products[:, None]

    def _operand(self, array: Array, axis: int) -> Array:
        if not 0 < abs(axis) < array.ndim:
            raise ShapeError(f"axes={self.axes} must name an axis of each, other than the batch.")
        array = np.moveaxis(array, axis, -1)
        if not self.normalize:
            return array
        # The floor goes under the root, whose slope at 0 is infinite.
        return array / np.sqrt(np.maximum(np.sum(np.square(array), -1, keepdims=True), 1e-14))


# Keras's functions, each of which makes a layer and calls it.


def add(inputs: Sequence[Any], **options: Any) -> Any:
    return Add(**options)(inputs)


def subtract(inputs: Sequence[Any], **options: Any) -> Any:
    return Subtract(**options)(inputs)


def dot(inputs: Sequence[Any], axes: int | Sequence[int] = -1, **options: Any) -> Any:
    return Dot(axes, **options)(inputs)


def multiply(inputs: Sequence[Any], **options: Any) -> Any:
    return Multiply(**options)(inputs)


def average(inputs: Sequence[Any], **options: Any) -> Any:
    return Average(**options)(inputs)


def maximum(inputs: Sequence[Any], **options: Any) -> Any:
    return Maximum(**options)(inputs)


def minimum(inputs: Sequence[Any], **options: Any) -> Any:
    return Minimum(**options)(inputs)


def concatenate(inputs: Sequence[Any], axis: int | None = None, **options: Any) -> Any:
    return Concatenate(axis, **options)(inputs)
