"""Weights: arrays that stay on the device, and that stand for themselves in traced code."""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit.backends.protocol import Backend, Tensor, Values
from briskfit.errors import DataError, ShapeError
from briskfit.graph import primitives, trees
from briskfit.graph.nodes import DType, Node
from briskfit.graph.refusals import refuse
from briskfit.graph.tracer import (
    Array,
    ArrayTracer,
    Tracer,
    context,
    current,
    node_of,
    trace,
)
from briskfit.nn import initializers
from briskfit.nn.arrays import as_array
from briskfit.nn.revisions import Revised
from briskfit.nn.rules import is_moderate
from briskfit.nn.seeds import fresh_seed
from briskfit.nn.tracing.forward import active, apply


class Weight(Revised, ArrayTracer):
    """A variable of a layer or an optimizer. Use it as an array; change it with `assign`.

    Its first values are drawn only when they are needed. By then the model that holds it has
    given it a seed and a float width, although a functional model is made after its layers.
    """

    __hash__ = object.__hash__

    def __init__(
        self,
        shape: tuple[int, ...],
        initializer: Any,
        dtype: DType,
        name: str = "weight",
        trainable: bool = True,
        regularizer: Any = None,
        constraint: Any = None,
    ) -> None:
        super().__init__(primitives.placeholder(shape, dtype))
        self.name, self.trainable, self.regularizer = name, trainable, regularizer
        self.constraint = constraint
        self._initializer = initializers.get(initializer)
        self._seed: tuple[int, ...] = (fresh_seed(),)
        self._values: Values | None = None
        self._home: tuple[Backend, Tensor] | None = None
        #: Whether `assign` has been given plain values.
        self._assigned = False
        if not isinstance(self._initializer, initializers.Seeded):
            self._values = self.checked(self._initializer(shape, dtype=dtype.name))

    # A tracer's copy is another handle on its node, but a weight's is a weight.
    __deepcopy__ = None  # type: ignore[assignment]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # Values that are not yet drawn stay so, as a model may still give them its seed.
        values = self._values if self._home is None else self.numpy()
        attributes = self.__getstate__() | {"_values": values, "_home": None}
        return Weight, (self.shape, "zeros", self.dtype), attributes

    def __repr__(self) -> str:
        return f"<Weight {self.name} {self.dtype}{list(self.shape)}>"

    @property
    def placeholder(self) -> Node:
        return self._node

    @property
    def node(self) -> Node:
        forward = active.get()
        if forward is None:
            return context().lift(self.numpy())
        forward.weights[self._node] = self
        return forward.updates.get(self._node, self._node)

    @node.setter
    def node(self, node: Node) -> None:
        refuse(f"The weight {self.name} cannot be changed in place.", "Use weight.assign(value).")

    @property
    def value(self) -> Array:
        """A tracer while code is being traced, and otherwise a copy of the values."""
        return self.numpy() if current.get() is None else trace(self.node)

    def numpy(self) -> Values:
        """A copy of the values."""
        if self._home is not None:
            return self._home[1].read()
        if self._values is None:
            drawn = self._initializer.draw(self.shape, self._seed)
            self._values = np.array(drawn, self.dtype, order="C")
        return self._values.copy()

    def checked(self, values: Any, copy: bool = True) -> Values:
        """`values` in this weight's type, if they have its shape and are finite."""
        with np.errstate(over="ignore"):
            array = np.array(as_array(values, self.name), self.dtype, order="C", copy=copy or None)
        if array.shape != self.shape:
            raise ShapeError(f"{self.name} has shape {self.shape}, got values of {array.shape}.")
        if self.dtype.kind == "f" and not (is_moderate(array) or np.isfinite(array).all()):
            raise DataError(f"The values for {self.name} must be finite in {self.dtype}.")
        return array

    def assign(self, values: Any) -> None:
        """Overwrite the values. Inside `call`, this happens at every training step."""
        forward = active.get()
        if forward is not None:
            forward.weights[self._node] = self
            new = primitives.broadcast(node_of(values, self.dtype), self._node.shape)
            forward.updates[self._node] = new
        else:
            self.adopt(self.checked(values))

    def adopt(self, array: Values) -> None:
        """Take what `checked` gave, which the caller will not change afterwards."""
        if self._home is None:
            self._values = array
            self._revise()  # A layer may have compiled in values that are not on the device.
        else:
            self._home[1].write(array)
        self._assigned = True

    def constrained(self, values: Array) -> Array:
        """An optimizer's new values for this weight, after its constraint."""
        if self.constraint is None:
            return values
        result = apply(self.constraint, values)
        if np.shape(result) != self.shape:
            raise ShapeError(
                f"The constraint on {self.name} must return an array of shape {self.shape}, "
                f"got {np.shape(result)}."
            )
        return result

    def assign_add(self, change: Any) -> None:
        self.assign(self.value + change)

    def assign_sub(self, change: Any) -> None:
        self.assign(self.value - change)

    def tensor(self, backend: Backend) -> Tensor:
        """The values on that back end, which is their only home from then on."""
        if self._home is None or self._home[0] is not backend:
            moved = self._home is not None
            self._home, self._values = (backend, backend.tensor(self.numpy())), None
            if moved:
                self._revise()
        return self._home[1]

    def seed(self, seed: int, position: int) -> None:
        """Take a model's seed, unless an inner model has given one."""
        if len(self._seed) == 1:
            self._seed = (seed, 0, position)

    def convert(self, dtype: DType) -> None:
        if dtype != self.dtype:
            drawn = self._home is not None or self._values is not None
            self._values, self._home = self.numpy().astype(dtype) if drawn else None, None
            self._node = primitives.placeholder(self._node.shape, dtype)
            self._revise()

    # Everything that an array can do is passed on to `value`.

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if active.get() is not None:
            super().__array__()  # It refuses: a copy would have no gradient.
        return np.asarray(self.numpy(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if any(isinstance(target, Weight) for target in options.get("out", ())):
            self.node = self._node
        return getattr(ufunc, method)(*_values(operands), **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return function(*_values(arguments), **_values(options))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.value, name)

    def __getitem__(self, key: Any) -> Array:
        return self.value[key]

    def __float__(self) -> Any:
        return float(self.value)

    def item(self, *position: int) -> Any:
        return self.value.item(*position)

    def tolist(self) -> Any:
        return self.value.tolist()

    @property
    def T(self) -> Array:
        return self.value.T

    def reshape(self, *shape: Any) -> Array:
        return self.value.reshape(*shape)

    def transpose(self, *axes: Any) -> Array:
        return self.value.transpose(*axes)

    def flatten(self) -> Array:
        return self.value.flatten()


def _values(nest: Any) -> Any:
    return trees.map_leaves(lambda leaf: leaf.value if isinstance(leaf, Weight) else leaf, nest)


def holds_tracer(values: list[Any]) -> bool:
    """Whether any of these is traced. A weight alone is as good as a plain array."""
    return any(isinstance(value, Tracer) and not isinstance(value, Weight) for value in values)
