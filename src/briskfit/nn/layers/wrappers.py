"""Layers that run other layers: each way in time, at each step, or beside a shortcut."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from briskfit.errors import ArgumentError, ArgumentTypeError, ShapeError
from briskfit.graph import trees
from briskfit.graph.tracer import Array
from briskfit.nn.arguments import one_of
from briskfit.nn.layers.base import Layer
from briskfit.nn.layers.holder import Holder
from briskfit.nn.layers.recurrent import Recurrent
from briskfit.nn.tracing.symbolic import open_shape

_MERGES: dict[str | None, Callable[[Array, Array], list[Array]]] = {
    "concat": lambda forward, backward: [np.concatenate([forward, backward], -1)],
    "sum": lambda forward, backward: [forward + backward],
    "mul": lambda forward, backward: [forward * backward],
    "ave": lambda forward, backward: [(forward + backward) / 2],
    None: lambda forward, backward: [forward, backward],
}


class Bidirectional(Layer):
    """Run copies of a recurrent layer each way in time, and merge their outputs step by step.

    Weights, `initial_state` and returned states have the forward layer's first.
    """

    def __init__(
        self,
        layer: Recurrent,
        merge_mode: str | None = "concat",
        *,
        backward_layer: Recurrent | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        for given in (layer, backward_layer or layer):
            if not isinstance(given, Recurrent):
                raise ArgumentTypeError(
                    f"Bidirectional takes a SimpleRNN, GRU or LSTM layer, got {given!r:.60}."
                )
        self.merge_mode = one_of("merge_mode", merge_mode, *_MERGES)
        self.forward_layer = _unbuilt_copy(layer, "forward", layer.go_backwards)
        self.backward_layer = backward_layer or _unbuilt_copy(
            layer, "backward", not layer.go_backwards
        )
        other = self.backward_layer
        returns = [(each.return_sequences, each.return_state) for each in (layer, other)]
        if other.go_backwards == layer.go_backwards or returns[0] != returns[1]:
            raise ArgumentError(
                "backward_layer must have the opposite go_backwards to layer, and the same "
                "return_sequences and return_state."
            )
        self._declared_shape = self._declared_shape or layer._declared_shape

    def call(self, inputs: Array, initial_state: Any = None) -> Any:
        states, half = trees.leaves(initial_state), self.forward_layer._states
        if states and len(states) != half + self.backward_layer._states:
            raise ShapeError(
                f"initial_state of {self.name} needs {half + self.backward_layer._states} arrays, "
                f"the forward layer's and then the backward layer's; got {len(states)}."
            )
        # As in Keras, it is the second layer's outputs that are reversed, whichever way it ran.
        flipped = self.forward_layer.go_backwards and self.forward_layer.return_sequences
        forward = trees.leaves(self.forward_layer(inputs, states[:half] or None))
        backward = trees.leaves(
            self.backward_layer(inputs, states[half:] or None, in_time_order=True)
        )
        merged = _MERGES[self.merge_mode](
            forward[0], backward[0][:, ::-1] if flipped else backward[0]
        )
        outputs = [*merged, *forward[1:], *backward[1:]]
        return outputs if len(outputs) > 1 else outputs[0]


def _unbuilt_copy(layer: Recurrent, side: str, go_backwards: bool) -> Recurrent:
    """A layer with the same settings, a name of its own, and no weights yet."""
    twin = copy.copy(layer)
    Holder.__init__(twin, f"{side}_{layer.name}", layer.trainable, layer._float_width)
    twin.go_backwards = go_backwards
    return twin


class TimeDistributed(Layer):
    """Apply a layer to each step of (batch, time, ...), with the steps as further rows."""

    autocast = False

    def __init__(self, layer: Layer, **options: Any) -> None:
        super().__init__(**options)
        if not isinstance(layer, Layer):
            raise ArgumentTypeError(f"TimeDistributed takes a layer, got {layer!r:.60}.")
        self.layer = layer

    def call(self, inputs: Array) -> Any:
        self._one_array(inputs, 3)
        rows, steps, *rest = inputs.shape
        outputs = self.layer(inputs.reshape(rows * steps, *rest))
        return trees.map_leaves(lambda y: y.reshape(rows, steps, *y.shape[1:]), outputs)


class Residual(Layer):
    """The inputs plus what `layers`, applied in turn, make of them."""

    def __init__(self, layers: Iterable[Layer], **options: Any) -> None:
        super().__init__(**options)
        self.layers = list(layers) if isinstance(layers, Iterable) else [layers]
        if not self.layers or not all(isinstance(layer, Layer) for layer in self.layers):
            raise ArgumentTypeError(f"Residual takes a list of layers, got {layers!r:.80}.")

    def call(self, inputs: Array) -> Array:
        outputs = functools.reduce(lambda value, layer: layer(value), self.layers, inputs)
        if outputs.shape != inputs.shape:
            raise ShapeError(
                f"The layers in {self.name} must keep the shape {open_shape(inputs)}, but give "
                f"{open_shape(outputs)}. To change it, add a projection of the inputs with Add."
            )
        return inputs + outputs
