"""The three recurrences, with their gates in Keras's order."""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.graph.tracer import Array
from briskfit.nn import activations, initializers
from briskfit.nn.arguments import one_of
from briskfit.nn.layers.recurrent import Recurrent
from briskfit.nn.tracing.forward import apply


class SimpleRNN(Recurrent):
    """h = activation(x @ kernel + bias + h @ recurrent_kernel)."""

    def step(self, projected: Array, fed_back: Array, *states: Array) -> tuple[Array, ...]:
        return (apply(self.activation, projected + fed_back @ self.recurrent_kernel),)


class _Gated(Recurrent):
    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        *arguments: Any,
        use_cudnn: Any = "auto",
        **options: Any,
    ) -> None:
        super().__init__(units, activation, *arguments, **options)
        one_of("use_cudnn", use_cudnn, "auto", False)
        self.recurrent_activation = activations.get(recurrent_activation)

    def _gate(self, sums: Array) -> Array:
        return apply(self.recurrent_activation, sums)


class GRU(_Gated):
    """A gated recurrent unit. Its gates are update, reset and candidate.

    With `reset_after`, the reset gate scales the recurrent product, which has a bias of its own in
    row 1 of `bias`. Without, it scales the state before that product.
    """

    _gates = 3

    def __init__(self, *arguments: Any, reset_after: bool = True, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.reset_after = bool(reset_after)

    def _bias_form(self, width: int) -> tuple[tuple[int, ...], Any]:
        return (2, width) if self.reset_after else (width,), self.bias_initializer

    def project(self, inputs: Array) -> Array:
        if self.reset_after and self.bias is not None:
            return inputs @ self.kernel + self.bias[0]
        return super().project(inputs)

    def step(self, projected: Array, fed_back: Array, *states: Array) -> tuple[Array, ...]:
        units, kernel = self.units, self.recurrent_kernel
        if self.reset_after:
            echo = fed_back @ kernel if self.bias is None else fed_back @ kernel + self.bias[1]
        else:
            echo = fed_back @ kernel[:, : 2 * units]
        x_update, x_reset, x_candidate = np.split(projected, 3, -1)
        update = self._gate(x_update + echo[:, :units])
        reset = self._gate(x_reset + echo[:, units : 2 * units])
        if self.reset_after:
            recalled = reset * echo[:, 2 * units :]
        else:
            recalled = (reset * fed_back) @ kernel[:, 2 * units :]
        candidate = apply(self.activation, x_candidate + recalled)
        return (candidate + update * (states[0] - candidate),)


class LSTM(_Gated):
    """Long short-term memory. Its gates are input, forget, candidate and output.

    Its states are the output and the cell. `unit_forget_bias` starts the forget gate's bias at 1.
    """

    _gates, _states = 4, 2

    def __init__(self, *arguments: Any, unit_forget_bias: bool = True, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.unit_forget_bias = bool(unit_forget_bias)

    def _bias_form(self, width: int) -> tuple[tuple[int, ...], Any]:
        first = self.bias_initializer
        return (width,), _UnitForgetBias(first) if self.unit_forget_bias else first

    def step(self, projected: Array, fed_back: Array, *states: Array) -> tuple[Array, ...]:
        sums = projected + fed_back @ self.recurrent_kernel
        admit, retain, candidate, emit = np.split(sums, 4, -1)
        cell = self._gate(retain) * states[1] + self._gate(admit) * apply(
            self.activation, candidate
        )
        return self._gate(emit) * apply(self.activation, cell), cell


class _UnitForgetBias(initializers.Seeded):
    """Another initializer's values, with ones in the second quarter."""

    def __init__(self, others: Any) -> None:
        super().__init__()
        self.others = others

    def draw(self, shape: tuple[int, ...], seed: tuple[int, ...]) -> Values:
        seeded = isinstance(self.others, initializers.Seeded)
        values = np.array(self.others.draw(shape, seed) if seeded else self.others(shape), float)
        values.reshape(4, -1)[1] = 1
        return values
