"""Inputs, the dense layer, and the layer that applies a user's function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from briskfit.errors import ArgumentError, ArgumentTypeError, ShapeError
from briskfit.graph import trees
from briskfit.graph.tracer import Array
from briskfit.nn.arguments import real_type, whole
from briskfit.nn.layers.activation import Activation
from briskfit.nn.layers.base import Layer
from briskfit.nn.tracing.forward import apply
from briskfit.nn.tracing.symbolic import Call, Symbolic, open_shape


class InputLayer(Layer):
    """Where data enters a model. `shape` leaves out the batch axis; `None` is any size."""

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        *,
        dtype: Any = None,
        batch_shape: Sequence[int | None] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if batch_shape is not None and (len(batch_shape) == 0 or batch_shape[0] is not None):
            raise ArgumentError(f"batch_shape must start with None, got {batch_shape}.")
        if shape is None:
            shape = self._declared_shape if batch_shape is None else batch_shape[1:]
        if not isinstance(shape, tuple | list):
            raise ArgumentError(f"Input needs the shape of one row, such as (8,); got {shape!r}.")
        sizes = [None if size is None else whole("Each size in Input", size) for size in shape]
        self._first_call = call = Call(self, (), {})
        call.outputs = Symbolic((None, *sizes), real_type(dtype or "float32"), call)
        self.built = True

    def _wiring(self) -> tuple[Any, Any]:
        assert self._first_call is not None
        return self._first_call.outputs, self._first_call.outputs


def Input(shape: Sequence[int | None] | None = None, **options: Any) -> Symbolic:
    """A symbolic batch of rows of this shape, for layers to be called on.

    `name` is its key when inputs come as a dict. With an integer `dtype`, training data must be
    whole numbers.
    """
    return InputLayer(shape, **options).output


class Dense(Activation):
    """activation(steepness · (inputs @ kernel + bias)), over the last axis."""

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        *,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(activation, **options)
        self.units, self.use_bias = whole("units", units), bool(use_bias)
        self._keep_recipe("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._keep_recipe("bias", bias_initializer, bias_regularizer, bias_constraint)

    def build(self, input_shape: Any) -> None:
        self._one_array(input_shape, 2)
        self.kernel = self._add_by_recipe("kernel", (input_shape[-1], self.units))
        self.bias = self._add_by_recipe("bias", (self.units,)) if self.use_bias else None

    def call(self, inputs: Array) -> Array:
        """Map (..., features) to (..., units)."""
        self._check_features(inputs, self.kernel.shape[0])
        sums = inputs @ self.kernel
        return super().call(sums if self.bias is None else sums + self.bias)


class Lambda(Layer):
    """`function(inputs, **arguments)`, written in NumPy. `output_shape` is only checked."""

    def __init__(
        self,
        function: Callable[..., Array],
        output_shape: Any = None,
        *,
        arguments: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not callable(function):
            raise ArgumentTypeError(f"Lambda needs a function, got {function!r}.")
        if not (callable(output_shape) or isinstance(output_shape, tuple | list | None)):
            raise ArgumentTypeError(
                f"output_shape must be the shape of one row, or a function; got {output_shape!r}."
            )
        self.function, self.arguments = function, arguments or {}
        self._expected_shape = output_shape

    def call(self, inputs: Any, training: bool = False) -> Any:
        takes_training = inspect.isfunction(self.function) and (
            "training" in inspect.signature(self.function).parameters
        )
        mode = {"training": training} if takes_training else {}
        outputs = apply(self.function, inputs, **self.arguments, **mode)
        if self._expected_shape is not None:
            self._check_shape(inputs, outputs)
        return outputs

    def _check_shape(self, inputs: Any, outputs: Any) -> None:
        expected = self._expected_shape
        if callable(expected):
            # As in Keras, the shapes that a function takes and gives include the batch.
            expected = expected(trees.map_leaves(open_shape, inputs))[1:]
        if len(trees.leaves(outputs)) != 1:
            raise ShapeError(f"{self.name} gives several arrays, so leave out its output_shape.")
        got = open_shape(trees.leaves(outputs)[0])[1:]
        pairs = zip(expected, got, strict=False)
        if len(expected) != len(got) or any(a != b and None not in (a, b) for a, b in pairs):
            raise ShapeError(
                f"{self.name} has output_shape={expected}, "
                f"but its function gives rows of shape {got}."
            )
