"""Layers wired into a graph: the part of a model that knows nothing of data or training."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from briskfit.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError
from briskfit.graph import trees
from briskfit.graph.tracer import Array
from briskfit.nn.arguments import by_name, one_of, reject, unique
from briskfit.nn.layers.base import Layer
from briskfit.nn.layers.core import Input, InputLayer
from briskfit.nn.models.summary import summarise
from briskfit.nn.seeds import optional_seed
from briskfit.nn.tracing import masks
from briskfit.nn.tracing.forward import active
from briskfit.nn.tracing.symbolic import (
    Call,
    Symbolic,
    layer_order,
    map_shapes,
    open_shape,
    trace_back,
)


class Network(Layer):
    """The layers that lead from symbolic `inputs` to `outputs`, or a subclass's own `call`."""

    autocast = False

    def __init__(
        self,
        inputs: Any = None,
        outputs: Any = None,
        *,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._given_seed = optional_seed(seed)
        self._random_seed = self._random_seed if self._given_seed is None else self._given_seed
        self._inputs: Any = None
        self._outputs: Any = None
        self._layers: list[Layer] = []
        #: `None` in a subclass, whose `call` is Python code.
        self._calls: list[Call] | None = None
        if inputs is not None or outputs is not None:
            self._wire(inputs, outputs)

    def _wire(self, inputs: Any, outputs: Any) -> None:
        for name, nest in (("inputs", inputs), ("outputs", outputs)):
            values = trees.leaves(nest)
            if not values or not all(isinstance(value, Symbolic) for value in values):
                raise ArgumentTypeError(
                    f"{name} must come from bf.Input or from layers called on it, got {nest!r:.80}."
                )
        starts, ends = trees.leaves(inputs), trees.leaves(outputs)
        if len(set(starts)) != len(starts):
            raise ArgumentError("inputs lists the same Input twice.")
        entries = {start.call for start in starts}
        calls = [call for call in trace_back(ends, starts) if call not in entries]
        for call in calls:
            if isinstance(call.layer, InputLayer):
                raise ArgumentError(f"The outputs need {call.layer.name}. Add it to inputs.")
        # A model may start in the middle of another; the layer before that point is no part of it.
        used = {call.layer for call in calls}
        layers = [x for x in layer_order(ends, starts) if x in used or isinstance(x, InputLayer)]
        names = [layer.name for layer in layers]
        if repeated := {name for name, count in Counter(names).items() if count > 1}:
            raise ArgumentError(f"Layers need distinct names, but {sorted(repeated)} are repeated.")
        if isinstance(outputs, list | tuple) and len(outputs) == 1:
            (outputs,) = outputs
        self._inputs, self._outputs = trees.map_leaves(lambda value: value, (inputs, outputs))
        self._calls, self._layers, self.built = calls, layers, True
        if not self.trainable:
            self.trainable = False
        self._share_settings()

    def _share_settings(self) -> None:
        super()._share_settings()
        if self._given_seed is not None:
            for position, weight in enumerate(self.weights):
                weight.seed(self._given_seed, position)

    def build(self, input_shape: Any) -> None:
        """Make the weights for inputs of this shape, such as (None, 8)."""
        if self._inputs is None:
            self._specify(input_shape)
        elif isinstance(self._inputs, Symbolic) and isinstance(input_shape, tuple):
            pairs = zip(input_shape[1:], (own := self._inputs.shape)[1:], strict=False)
            if len(input_shape) != len(own) or any(a and b and a != b for a, b in pairs):
                raise ShapeError(
                    f"{self.name} is already built for inputs of shape {own}, got {input_shape}. "
                    "Make a new model."
                )

    def _build_for_call(self, input_shape: Any) -> None:
        # The call that is under way will build a subclass's layers.
        if type(self).build is not Network.build:
            self.build(input_shape)
        self.built = True

    def _specify(self, input_shape: Any) -> None:
        """Find the inputs and outputs of a model that was not given them."""
        inputs = map_shapes(lambda shape: Input(shape[1:]), input_shape)
        self._inputs, self._outputs = inputs, self(inputs)
        self._revise()

    def call(self, inputs: Any) -> Any:
        if self._calls is None:
            raise StateError("Give Model its inputs and outputs, or subclass it and define call.")
        return trees.map_leaves(self._run(inputs).get, self._outputs)

    def _run(self, inputs: Any) -> dict[Symbolic, Array]:
        """The traced value of every symbolic array in the graph."""
        arrays = trees.leaves(by_name(inputs, self.input_names, f"The input of {self.name}"))
        if len(arrays) != len(self.inputs):
            raise ArgumentError(f"{self.name} needs an array for each of {self.input_names}.")
        values = dict(zip(self.inputs, arrays, strict=True))
        forward = active.get()
        for wanted, array in values.items():
            # Masked steps count here, as they did when the model was wired.
            sizes = [masks.padded_size(forward, n) if forward else n for n in array.node.shape]
            pairs = zip(wanted.shape, sizes, strict=False)
            if wanted.ndim != array.ndim or any(a not in (None, b) for a, b in pairs):
                got = open_shape(array)
                raise ShapeError(f"{self.name} takes inputs of shape {wanted.shape}, got {got}.")
        for call in self._calls or ():
            arguments, options = trees.map_leaves(
                lambda x: values[x] if isinstance(x, Symbolic) else x,
                (call.arguments, call.options),
            )
            results = trees.leaves(call.layer(*arguments, **options))
            values.update(zip(trees.leaves(call.outputs), results, strict=True))
            if forward is not None:
                forward.layers.append((call.layer.name, [result.node for result in results]))
        return values

    def _uses(self) -> dict[Layer, list[Call]]:
        """The calls that each layer has in this graph."""
        uses: dict[Layer, list[Call]] = {layer: [] for layer in self.layers}
        for call in self._calls or ():
            uses[call.layer].append(call)
        return uses

    def _outputs_for(self, inputs: Sequence[Array]) -> Any:
        """The traced outputs, given an array for each input."""
        try:
            return self(trees.refill(self.input, inputs))
        except ShapeError as error:
            if (forward := active.get()) is not None and forward.masks:
                error.args = (f"{error}{masks.MASKED_SHAPES}",)
            raise

    def _layer_outputs(self, inputs: Sequence[Array]) -> list[Any]:
        if self._calls is None:
            raise StateError("activations needs a Sequential or functional model, not a subclass.")
        values = self._run(list(inputs))
        outputs = [[call.outputs for call in calls] for calls in self._uses().values() if calls]
        return trees.map_leaves(values.get, [x[0] if len(x) == 1 else x for x in outputs])

    @property
    def layers(self) -> list[Layer]:
        return self._parts()

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """The layer of that name, or at that place in `layers`."""
        layers = self.layers
        if (name is None) == (index is None):
            raise ArgumentError("get_layer takes either a name or an index.")
        if index is None:
            names = [layer.name for layer in layers]
            return layers[names.index(one_of("name", str(name), *names))]
        if not -len(layers) <= index < len(layers):
            raise ArgumentError(f"index is {index}, but {self.name} has {len(layers)} layers.")
        return layers[index]

    def _wiring(self) -> tuple[Any, Any]:
        if self._inputs is None:
            raise StateError(f"{self.name} is not built. Give it an Input, or call build first.")
        return self._inputs, self._outputs

    @property
    def inputs(self) -> list[Symbolic]:
        return trees.leaves(self.input)

    @property
    def outputs(self) -> list[Symbolic]:
        return trees.leaves(self.output)

    @property
    def input_names(self) -> list[str]:
        return _names(self.input)

    @property
    def output_names(self) -> list[str]:
        return _names(self.output)

    @property
    def input_shape(self) -> Any:
        return trees.map_leaves(lambda value: value.shape, self.input)

    @property
    def output_shape(self) -> Any:
        return trees.map_leaves(lambda value: value.shape, self.output)

    def summary(self, *, print_fn: Callable[[str], Any] | None = None, **options: Any) -> None:
        """Print each layer's output shape and number of weights."""
        reject("summary", options)
        (print_fn or print)(summarise(self, self._uses()))


def _names(nest: Any) -> list[str]:
    if isinstance(nest, dict):
        return list(nest)
    names: list[str] = []
    for value in trees.leaves(nest):
        names.append(unique(value.name, names))
    return names
