"""What all recurrent layers share: their weights, their states and the loop over time."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from briskfit import ops
from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph import primitives, trees
from briskfit.graph.tracer import Array, as_extent, node_of, trace
from briskfit.nn import activations
from briskfit.nn.arguments import real, whole
from briskfit.nn.layers.noise import Random
from briskfit.nn.tracing.symbolic import open_shape


class Recurrent(Random):
    """Run `step` over (batch, time, features), and return its last output or all of them.

    With `return_state`, the last states follow the output in a list. `dropout` acts on the inputs
    and `recurrent_dropout` on the output that is fed back, each with one mask for all steps.
    """

    #: How many blocks of `units` columns the kernels have, and how many arrays the state has.
    _gates: ClassVar[int] = 1
    _states: ClassVar[int] = 1
    bias_initializer: Any

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        *,
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if stateful:
            raise ArgumentError(
                "stateful=True is not supported. Use return_state=True, and pass the states to "
                "the next call as initial_state."
            )
        self.units, self.use_bias = whole("units", units), bool(use_bias)
        self.activation = activations.get(activation)
        self._keep_recipe("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._keep_recipe(
            "recurrent", recurrent_initializer, recurrent_regularizer, recurrent_constraint
        )
        self._keep_recipe("bias", bias_initializer, bias_regularizer, bias_constraint)
        self.dropout = real("dropout", dropout, 0, 1)
        self.recurrent_dropout = real("recurrent_dropout", recurrent_dropout, 0, 1)
        self.return_sequences, self.return_state = bool(return_sequences), bool(return_state)
        self.go_backwards = bool(go_backwards)
        #: It changes no result in Keras either; here the loop is always compiled.
        self.unroll = bool(unroll)

    def build(self, input_shape: Any) -> None:
        self._check_rank(input_shape)
        width = self._gates * self.units
        self.kernel = self._add_by_recipe("kernel", (input_shape[-1], width))
        shape = (self.units, width)
        self.recurrent_kernel = self._add_by_recipe("recurrent", shape, "recurrent_kernel")
        self.bias: Array = None
        if self.use_bias:
            sizes, first = self._bias_form(width)
            self.bias = self._add_by_recipe("bias", sizes, initializer=first)

    def _bias_form(self, width: int) -> tuple[tuple[int, ...], Any]:
        """The shape and the initializer of the bias."""
        return (width,), self.bias_initializer

    def _check_rank(self, shape: Any) -> None:
        self._one_array(shape)
        if len(shape) != 3:
            raise ShapeError(
                f"{self.name} needs (batch, time, features), got {shape}. For one feature, pass "
                "x[..., None]; after another recurrent layer, give that return_sequences=True."
            )

    def project(self, inputs: Array) -> Array:
        """The inputs' part of every gate."""
        sums = inputs @ self.kernel
        return sums if self.bias is None else sums + self.bias

    def step(self, projected: Array, fed_back: Array, *states: Array) -> tuple[Array, ...]:
        """The next states, of which the first is the output. `fed_back` is that after dropout."""
        raise NotImplementedError

    def _first_states(self, rows: Any, dtype: Any, given: Any) -> tuple[Array, ...]:
        shape = (as_extent(rows), self.units)
        if given is None:
            return (trace(primitives.full(shape, 0, dtype)),) * self._states
        states = tuple(trace(node_of(state, dtype)) for state in trees.leaves(given))
        if [state.node.shape for state in states] != [shape] * self._states:
            raise ShapeError(
                f"initial_state of {self.name} must be {self._states} array(s) of shape "
                f"(batch, {self.units}), got shapes {[open_shape(state) for state in states]}."
            )
        return states

    def call(
        self,
        inputs: Array,
        initial_state: Any = None,
        training: bool = False,
        in_time_order: bool = False,
    ) -> Any:
        """With `go_backwards`, outputs come in the order computed, unless `in_time_order`."""
        self._one_array(inputs)
        self._check_rank(open_shape(inputs))
        self._check_features(inputs, self.kernel.shape[0])
        rows, _, features = inputs.shape
        scale = np.ones((), inputs.dtype)
        if training:
            inputs = self._dropped(inputs, self.dropout, (rows, 1, features))
            scale = self._dropped(scale, self.recurrent_dropout, (rows, self.units))

        def advance(states: tuple[Array, ...], projected: Array) -> tuple[Any, Any]:
            states = self.step(projected, states[0] * scale, *states)
            return states, states[0] if self.return_sequences else None

        # One product for all steps is faster than one in each.
        projected = self.project(np.swapaxes(inputs, 0, 1))
        first = self._first_states(rows, projected.dtype, initial_state)
        last, outputs = ops.scan(advance, first, projected, reverse=self.go_backwards)
        if outputs is None:
            outputs = last[0]
        else:
            outputs = np.swapaxes(outputs, 0, 1)
            outputs = outputs[:, ::-1] if self.go_backwards and not in_time_order else outputs
        return [outputs, *last] if self.return_state else outputs
