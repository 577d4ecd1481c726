"""What a layer holds: its weights, and other layers."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit import limits
from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentError, ShapeError, StateError
from briskfit.graph import trees
from briskfit.graph.nodes import DType
from briskfit.nn import constraints, initializers, regularizers
from briskfit.nn.arguments import float_width, reject, snake_case, whole
from briskfit.nn.configurable import Configurable
from briskfit.nn.revisions import Revised
from briskfit.nn.weights import Weight

#: For each stem, such as "dense", the number that its next default name will end in.
_names_given: collections.Counter[str] = collections.Counter()


def reserve_name(name: str) -> str:
    """Keep a loaded layer's name from being given to a new one, which may join the same model."""
    stem, _, number = name.rpartition("_")
    if number.isdecimal():
        _names_given[stem] = max(_names_given[stem], int(number) + 1)
    _names_given[name] = max(_names_given[name], 1)
    return name


class Holder(Revised, Configurable):
    """The part of `Layer` that keeps weights. Holders in its attributes are its parts."""

    def __init__(self, name: str | None, trainable: bool, dtype: Any) -> None:
        if name is None:
            stem = snake_case(type(self).__name__)
            name = f"{stem}_{_names_given[stem]}" if _names_given[stem] else stem
            _names_given[stem] += 1
        self.name, self.built = name, False
        self._trainable = bool(trainable)
        #: `None` until this layer, or a model that holds it, asks for a float width.
        self._float_width: DType | None = None if dtype is None else float_width(dtype)
        self._parameters: list[Weight] = []
        #: Weights that are never trained, such as a moving mean.
        self._statistics: list[Weight] = []
        #: Weights that were given a `dtype`, and so keep it.
        self._own_width: set[Weight] = set()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def add_weight(
        self,
        shape: Sequence[int] = (),
        initializer: Any = "glorot_uniform",
        dtype: Any = None,
        trainable: bool = True,
        regularizer: Any = None,
        name: str | None = None,
        constraint: Any = None,
        **options: Any,
    ) -> Weight:
        """Make a weight. Without a `dtype` it has the model's float width."""
        reject("add_weight", options)
        name = f"{self.name}/{name or 'weight'}"
        if None in shape:
            raise ShapeError(f"{name} would have shape {shape}. Give that axis a size in Input.")
        sizes = tuple(whole(f"Each size of {name}", size, 0) for size in shape)
        kind = np.dtype(self.dtype if dtype is None else dtype)
        limits.check_memory(f"{name}, of shape {sizes},", math.prod(sizes) * kind.itemsize)
        trainable = trainable and kind.kind == "f"
        rules = (regularizers.get(regularizer), constraints.get(constraint))
        weight = Weight(sizes, initializer, kind, name, trainable and self.trainable, *rules)
        (self._parameters if trainable else self._statistics).append(weight)
        if dtype is not None:
            self._own_width.add(weight)
        self._revise()
        return weight

    def _keep_recipe(self, role: str, initializer: Any, regularizer: Any, constraint: Any) -> None:
        """Keep how a weight is to be made, under Keras's names, such as `kernel_initializer`."""
        setattr(self, f"{role}_initializer", initializers.get(initializer))
        setattr(self, f"{role}_regularizer", regularizers.get(regularizer))
        setattr(self, f"{role}_constraint", constraints.get(constraint))

    def _add_by_recipe(
        self, role: str, shape: Sequence[int], name: str | None = None, initializer: Any = None
    ) -> Weight:
        """Make the weight that `_keep_recipe` described. By default its role is its name."""
        return self.add_weight(
            shape,
            getattr(self, f"{role}_initializer") if initializer is None else initializer,
            regularizer=getattr(self, f"{role}_regularizer"),
            constraint=getattr(self, f"{role}_constraint"),
            name=name or role,
        )

    def _parts(self) -> list[Any]:
        """The layers that this one holds directly."""
        # Most attributes are settings, and this is asked whenever a model lists its weights.
        held = trees.leaves([value for value in vars(self).values() if isinstance(value, _NESTS)])
        return list(dict.fromkeys(value for value in held if isinstance(value, Holder)))

    def _family(self) -> list[Any]:
        """This layer and all those inside it, each once, depth first."""
        found: dict[Holder, None] = {}
        stack = [self]
        while stack:
            layer = stack.pop()
            if layer not in found:
                found[layer] = None
                stack.extend(reversed(layer._parts()))
        return list(found)

    def _share_settings(self) -> None:
        """Give the whole family the float width that any of its members asked for."""
        family = self._family()
        asked = {
            layer._float_width: layer.name for layer in family if layer._float_width is not None
        }
        if len(asked) > 1:
            listed = " and ".join(f"{name} is {width}" for width, name in asked.items())
            raise ArgumentError(f"A model has one float width, but {listed}. Set dtype only once.")
        for width in asked:
            for layer in family:
                layer._float_width = width
                for weight in layer._parameters + layer._statistics:
                    if weight not in layer._own_width:
                        weight.convert(width)

    @property
    def dtype(self) -> str:
        """The float width in which the layer computes."""
        # `dtype.name` would take microseconds, at every call of a model.
        width = self._float_width
        return "float32" if width is None else f"float{8 * width.itemsize}"

    @property
    def trainable(self) -> bool:
        """Whether training changes the weights. Setting it takes effect at once, on all parts."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self._family():
            layer._trainable = bool(value)
            layer._revise()
            for weight in layer._parameters:
                weight.trainable = bool(value)

    @property
    def weights(self) -> list[Weight]:
        """Every weight, in Keras's order."""
        return [w for layer in self._family() for w in layer._parameters + layer._statistics]

    @property
    def trainable_weights(self) -> list[Weight]:
        return [weight for weight in self.weights if weight.trainable]

    @property
    def non_trainable_weights(self) -> list[Weight]:
        return [weight for weight in self.weights if not weight.trainable]

    variables = weights
    trainable_variables = trainable_weights

    def get_weights(self) -> list[Values]:
        """Copies of the weights' values."""
        return [weight.numpy() for weight in self.weights]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Overwrite every weight, or none if any of the arrays does not fit."""
        own = self.weights
        if len(weights) != len(own):
            hint = "" if self.built else " It is not built: give it an Input, or call build first."
            raise ShapeError(f"{self.name} has {len(own)} weights, got {len(weights)}.{hint}")
        arrays = [weight.checked(values) for weight, values in zip(own, weights, strict=True)]
        for weight, array in zip(own, arrays, strict=True):
            weight.adopt(array)

    def count_params(self) -> int:
        """How many numbers the weights hold."""
        if not self.built:
            raise StateError(f"{self.name} is not built. Give it an Input, or call build first.")
        return sum(math.prod(weight.shape) for weight in self.weights)


#: The attributes that may be parts of a layer, or hold some.
_NESTS = (Holder, list, tuple, dict)
