"""Activations as layers."""

from __future__ import annotations

from typing import Any

from briskfit.errors import ShapeError
from briskfit.graph.tracer import Array
from briskfit.nn import activations
from briskfit.nn.arguments import real
from briskfit.nn.forward import apply
from briskfit.nn.layers.base import Layer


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
