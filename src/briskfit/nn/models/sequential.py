"""A model whose layers form one chain."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from briskfit import limits
from briskfit.errors import ArgumentError, ArgumentTypeError, StateError
from briskfit.nn.configurable import Config
from briskfit.nn.layers.base import Layer
from briskfit.nn.layers.core import Input, InputLayer
from briskfit.nn.layers.merging import Merge
from briskfit.nn.models.model import Model
from briskfit.nn.tracing.symbolic import Symbolic, map_shapes


class Sequential(Model):
    """Layers applied in turn. It is built by an `Input` in front, by `build`, or by its first data.

    `seed` fixes the first weights, the shuffling and dropout. `dtype` is "float32" or "float64".
    `data_format` is the layout for every layer that was not given one.
    """

    def __init__(
        self, layers: Iterable[Any] | None = None, *, data_format: str | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.data_format = data_format
        self._chain: list[Layer] = []
        #: What enters the chain, and then what leaves each layer; empty until the model is built.
        self._values: list[Any] = []
        if isinstance(layers, Layer | Symbolic):
            raise ArgumentTypeError("Sequential takes a list of layers: Sequential([layer, ...]).")
        for layer in layers or ():
            self._take(layer)
        self._rewire()

    def add(self, layer: Layer | Symbolic) -> Self:
        """Append a layer, or start with an `Input`."""
        self._take(layer)
        self._rewire()
        return self

    def _take(self, layer: Layer | Symbolic) -> None:
        if isinstance(layer, Symbolic) and isinstance(layer.call.layer, InputLayer):
            layer = layer.call.layer
        if not isinstance(layer, Layer):
            hint = f" Make one: {layer.__name__}(...)." if isinstance(layer, type) else ""
            raise ArgumentTypeError(f"Sequential takes layers, got {layer!r:.80}.{hint}")
        if isinstance(layer, InputLayer):
            if self._chain or self._values:
                raise ArgumentError("An Input must come first in a Sequential, and only once.")
            self._values = [layer.output]
        else:
            self._append(layer)

    def _append(self, layer: Layer) -> None:
        if any(layer.name == other.name and layer is not other for other in self._chain):
            raise ArgumentError(f"Layers need distinct names, but {layer.name!r} is repeated.")
        limits.check_count("layers", len(self._chain) + 1, limits.LAYER_CALLS, "Use fewer.")
        for member in layer._family():
            if not member.built:
                member._data_format = member._data_format or self._data_format
                member._float_width = member._float_width or self._float_width
        if not (self._chain or self._values) and layer._declared_shape is not None:
            self._values = [Input(layer._declared_shape)]
        if self._values:
            self._values.append(layer(self._values[-1]))
        self._chain.append(layer)

    def pop(self) -> Layer:
        """Remove the last layer, and return it."""
        if not self._chain:
            raise StateError(f"{self.name} has no layers to remove.")
        layer, self._values = self._chain.pop(), self._values[:-1]
        self._rewire()
        return layer

    def _rewire(self) -> None:
        if self._values:
            self._wire(self._values[0], self._values[-1])
        self._revise()

    def _config(self) -> Config:
        config = super()._config()
        if type(self).__init__ is Sequential.__init__:
            starts = [value.call.layer for value in self._values[:1] if isinstance(value, Symbolic)]
            config["layers"] = [*starts, *self._chain]
        return config

    def _parts(self) -> list[Layer]:
        return list(dict.fromkeys(self._chain))

    def build(self, input_shape: Any = None) -> None:
        """Make the weights for inputs of this shape, such as (None, 8)."""
        if not (self._values or isinstance(input_shape, tuple | list | dict)):
            raise ArgumentError(f"build needs a shape such as (None, 8), got {input_shape!r}.")
        super().build(input_shape)

    def _specify(self, input_shape: Any) -> None:
        values = [map_shapes(lambda shape: Input(shape[1:]), input_shape)]
        for layer in self._chain:
            values.append(layer(values[-1]))
        self._values = values
        self._rewire()

    def _may_take_several(self) -> bool:
        return any(isinstance(layer, Merge | Model) for layer in self._chain[:1])
