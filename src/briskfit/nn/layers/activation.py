"""Activations as layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit.errors import ShapeError
from briskfit.graph.tracer import Array
from briskfit.nn import activations
from briskfit.nn.arguments import real, whole
from briskfit.nn.configurable import Config
from briskfit.nn.layers.base import Layer
from briskfit.nn.tracing.forward import apply


class Activation(Layer):
    """activation(steepness · inputs). Layers that end in an activation derive from this one."""

    def __init__(self, activation: Any, *, steepness: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.activation = activations.get(activation)
        self.steepness = real("steepness", steepness)

    def call(self, inputs: Array) -> Array:
        self._one_array(inputs)
        try:
            return apply(self.activation, inputs * self.steepness)
        except ShapeError as error:
            error.args = (f"In {self.name}: {error}",)
            raise


class ReLU(Layer):
    """x above `threshold`, negative_slope · (x - threshold) below, and at most `max_value`."""

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.max_value = None if max_value is None else real("max_value", max_value, 0)
        self.negative_slope = real("negative_slope", negative_slope, 0)
        self.threshold = real("threshold", threshold, 0)

    def call(self, inputs: Array) -> Array:
        return activations.relu(inputs, self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(ReLU):
    """x above 0, and negative_slope · x below. `alpha` is the slope's older name."""

    def __init__(
        self, negative_slope: float = 0.3, *, alpha: float | None = None, **options: Any
    ) -> None:
        super().__init__(negative_slope=negative_slope if alpha is None else alpha, **options)

    def _config(self) -> Config:
        # Under one name only, or a file's `alpha` would overrule a slope that was set later.
        config = super()._config() | {"negative_slope": self.negative_slope}
        return {key: value for key, value in config.items() if key != "alpha"}


class PReLU(Layer):
    """x above 0, and alpha · x below, with a learnt alpha for each element of a row.

    Along `shared_axes`, counted from 1, there is one alpha for all.
    """

    def __init__(
        self,
        alpha_initializer: Any = "zeros",
        alpha_regularizer: Any = None,
        alpha_constraint: Any = None,
        shared_axes: int | Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._keep_recipe("alpha", alpha_initializer, alpha_regularizer, alpha_constraint)
        axes = [] if shared_axes is None else np.ravel(shared_axes).tolist()
        self.shared_axes = [whole("Each of shared_axes", axis) for axis in axes]

    def build(self, input_shape: Any) -> None:
        self._one_array(input_shape, 1 + max(self.shared_axes, default=0))
        sizes = [1 if axis in self.shared_axes else n for axis, n in enumerate(input_shape)]
        self.alpha = self._add_by_recipe("alpha", sizes[1:])

    def call(self, inputs: Array) -> Array:
        return np.maximum(inputs, 0) + self.alpha * np.minimum(inputs, 0)


class ELU(Layer):
    """x above 0, and alpha · (eˣ - 1) below."""

    def __init__(self, alpha: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.alpha = real("alpha", alpha)

    def call(self, inputs: Array) -> Array:
        return activations.elu(inputs, self.alpha)


class Softmax(Layer):
    """Probabilities along `axis`."""

    def __init__(self, axis: int | tuple[int, ...] = -1, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axis

    def call(self, inputs: Array) -> Array:
        return activations.softmax(inputs, self.axis)
