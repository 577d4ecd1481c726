"""Describes objects as plain values. Its markers are those of `decoding`, and of docs/files.md."""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit.errors import ArgumentTypeError
from briskfit.formats.plain import is_leaf
from briskfit.graph import trees
from briskfit.nn import losses
from briskfit.nn.arguments import unique
from briskfit.nn.configurable import Config, Configurable
from briskfit.nn.layers.base import Layer
from briskfit.nn.layers.core import InputLayer
from briskfit.nn.models.network import Network
from briskfit.nn.saving import catalogue
from briskfit.nn.saving.decoding import MARKERS
from briskfit.nn.tracing.forward import is_builtin
from briskfit.nn.tracing.symbolic import Symbolic
from briskfit.nn.weights import Weight


def has_own_config(value: Any) -> bool:
    return getattr(type(value), "get_config", None) not in (None, Configurable.get_config)


class Encoder:
    """Encodes any number of values. An object that several of them hold is described once."""

    def __init__(self) -> None:
        # Both keep their objects alive, so that no other can come to have the same `id`.
        self._objects: dict[int, tuple[int, Any]] = {}
        self._custom: dict[int, tuple[str, Any]] = {}
        self._values: dict[Symbolic, int] = {}

    def encode(self, value: Any) -> Any:
        if is_leaf(value) or isinstance(value, slice):
            return value
        if isinstance(value, dict):
            if not MARKERS.isdisjoint(value):  # A user's config holds another config.
                return {"$verbatim": value}
            return {key: self.encode(item) for key, item in value.items()}
        if isinstance(value, list | range):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple) and not hasattr(value, "_fields"):
            return tuple(self.encode(item) for item in value)
        if isinstance(value, np.dtype):
            return value.name
        if isinstance(value, Symbolic) and value in self._values:
            return {"$value": self._values[value]}
        if isinstance(value, Symbolic | Weight):
            raise ArgumentTypeError(
                f"Cannot save a layer that was given {value!r} as an argument. "
                "Give it the layer that this comes from."
            )
        if type(value) is losses.FunctionLoss:
            return self.encode(value.function)
        if isinstance(value, type) or hasattr(value, "__qualname__") or catalogue.name_of(value):
            return {"$name": self._name(value)}
        if isinstance(value, Configurable) or has_own_config(value):
            return self._object(value)
        if hasattr(value, "__array__") and not callable(value) and is_leaf(np.asarray(value)):
            return np.asarray(value)
        return {"$instance": self._name(value)}

    def _name(self, value: Any) -> str:
        """Our public name for it, or else a name that `custom_objects` will have to supply."""
        if name := catalogue.name_of(value):
            return name
        if id(value) not in self._custom:
            name = str(getattr(value, "__name__", type(value).__name__)).replace(".", "_")
            taken = [name for name, _ in self._custom.values()]
            self._custom[id(value)] = (unique(name, taken), value)
        return self._custom[id(value)][0]

    def _object(self, value: Any) -> Config:
        if id(value) in self._objects:
            return {"$same": self._objects[id(value)][0]}
        number = len(self._objects)
        self._objects[id(value)] = (number, value)
        if is_builtin(type(value)) and not catalogue.name_of(type(value)):
            raise ArgumentTypeError(f"Cannot save {value!r:.60}: its class is not a public one.")
        entry = {"$class": self._name(type(value)), "id": number, "config": self.config(value)}
        return entry | _setting_of(value) if isinstance(value, Layer) else entry

    def config(self, value: Any) -> Config:
        """The constructor's arguments, after the graph that any symbolic ones belong to."""
        config = value.get_config() if has_own_config(value) else value._config()
        if not isinstance(config, dict):
            kind = type(value).__name__
            raise ArgumentTypeError(f"{kind}.get_config must return a dict, got {config!r:.60}.")
        wired = any(isinstance(leaf, Symbolic) for leaf in trees.leaves(config))
        if not (wired and isinstance(value, Network)):
            return self.encode(config)
        outer, self._values = self._values, {}
        config = {"$graph": self._graph(value)} | self.encode(config)
        self._values = outer
        return config

    def _graph(self, network: Network) -> Config:
        """The inputs and the calls. Values are numbered: the inputs, then each call's outputs."""
        inputs, calls = [], []
        for value in network.inputs:
            # A model may start in the middle of another, where there is no input layer.
            layer = InputLayer(value.shape[1:], dtype=value.dtype.name, name=value.name)
            inputs.append(self.encode(layer))
            self._values[value] = len(self._values)
        for call in network._calls or ():
            parts = {"layer": call.layer, "arguments": [*call.arguments], "options": call.options}
            calls.append(self.encode(parts))
            for value in trees.leaves(call.outputs):
                self._values[value] = len(self._values)
        return {"inputs": inputs, "calls": calls}


def _setting_of(layer: Layer) -> Config:
    """What a layer may have taken from its surroundings, which its arguments would not tell."""
    setting: Config = {"name": layer.name}
    if layer._float_width is not None:
        setting["dtype"] = layer.dtype
    if layer.built or layer._data_format is not None:
        setting["data_format"] = layer.data_format
    if isinstance(layer, Network) and layer._inputs is not None:
        setting["input_shape"] = layer.input_shape
    return setting
