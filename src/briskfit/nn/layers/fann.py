"""A layer of neurons as the FANN library has them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentError
from briskfit.graph.tracer import Array
from briskfit.nn import activations
from briskfit.nn.arguments import real
from briskfit.nn.layers.base import Layer

#: The corners of the piecewise linear sigmoid, which jumps to 0 and to 1 beyond them.
_KNOTS = (-2.646653, -1.472219, -0.549306, 0.549306, 1.472219, 2.646653)
_HEIGHTS = (0.005, 0.05, 0.25, 0.75, 0.95, 0.995)
#: FANN clips steepness · sum to this over the steepness.
_LIMIT = 150


def _threshold(u: Array) -> Array:
    return (u >= 0).astype(u.dtype)


def _stepwise(u: Array) -> Array:
    value: Array = _HEIGHTS[0]
    for (left, low), (right, high) in itertools.pairwise(zip(_KNOTS, _HEIGHTS, strict=True)):
        value = np.where(u < left, value, low + (u - left) * ((high - low) / (right - left)))
    return np.where(u < _KNOTS[0], 0, np.where(u >= _KNOTS[-1], 1, value))


#: By FANN's numbers. It has a 9 too, but never computes it.
FUNCTIONS: dict[int, activations.Activation] = {
    0: activations.linear,
    1: _threshold,
    2: lambda u: 2 * _threshold(u) - 1,
    3: lambda u: activations.sigmoid(2 * u),
    4: _stepwise,
    5: activations.tanh,
    6: lambda u: 2 * _stepwise(u) - 1,
    7: activations.gaussian,
    8: activations.gaussian_symmetric,
    10: activations.elliott,
    11: activations.elliott_symmetric,
    12: activations.linear_piece,
    13: activations.linear_piece_symmetric,
    14: activations.sin,
    15: activations.cos,
    16: lambda u: (activations.sin(u) + 1) / 2,
    17: lambda u: (activations.cos(u) + 1) / 2,
    18: activations.relu,
    19: lambda u: activations.leaky_relu(u, 0.01),
}


def _per_neuron(values: Values, dtype: Any) -> Array:
    """One number where all agree, which costs nothing at run time."""
    return float(values[0]) if (values == values[0]).all() else values.astype(dtype)


class FannNeurons(Layer):
    """A dense layer in which each neuron has its own activation, by FANN's number, and steepness.

    With `sparse`, a third weight, `connected`, has a row for each input and a last one for the
    bias. Where it is 0 there is no connection, and training makes none.
    """

    def __init__(
        self,
        functions: Sequence[int],
        steepnesses: Sequence[float],
        sparse: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if unknown := sorted(set(functions) - set(FUNCTIONS)):
            raise ArgumentError(
                f"FANN's activation functions are numbered 0 to 8 and 10 to 19, got {unknown}."
            )
        if not 0 < len(functions) == len(steepnesses):
            raise ArgumentError(
                f"{self.name} needs a function and a steepness for each neuron, got "
                f"{len(functions)} and {len(steepnesses)}."
            )
        self.functions = tuple(map(int, functions))
        self.steepnesses = tuple(real("Each steepness", value) for value in steepnesses)
        self.sparse, self.units = bool(sparse), len(functions)

    def build(self, input_shape: Any) -> None:
        self._one_array(input_shape, 2)
        self.kernel = self.add_weight((input_shape[-1], self.units), name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias")
        if self.sparse:
            shape = (input_shape[-1] + 1, self.units)
            self.connected = self.add_weight(shape, "ones", trainable=False, name="connected")

    def call(self, inputs: Array) -> Array:
        """Map (..., features) to (..., units)."""
        kernel, bias = self.kernel.value, self.bias.value
        if self.sparse:
            kernel, bias = kernel * self.connected[:-1], bias * self.connected[-1]
        steepnesses = np.array(self.steepnesses)
        with np.errstate(divide="ignore"):
            limit = _per_neuron(_LIMIT / steepnesses, inputs.dtype)
        u = (inputs @ kernel + bias) * _per_neuron(steepnesses, inputs.dtype)
        u = np.where(u > limit, limit, np.maximum(u, -limit))
        first, *others = sorted(set(self.functions))
        outputs = FUNCTIONS[first](u)
        for number in others:
            outputs = np.where(np.equal(self.functions, number), FUNCTIONS[number](u), outputs)
        return outputs
