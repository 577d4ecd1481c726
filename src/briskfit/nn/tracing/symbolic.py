"""The values that pass between layers while a functional model is being wired up."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from briskfit.checks import one_of
from briskfit.errors import TraceError
from briskfit.graph import integers, primitives, trees
from briskfit.graph.nodes import DType
from briskfit.graph.program import ROWS
from briskfit.graph.tracer import Array, trace
from briskfit.nn.configurable import Configurable

if TYPE_CHECKING:
    from briskfit.nn.layers.base import Layer

#: A shape as Keras writes it, with `None` for the batch axis and any other that may vary.
OpenShape = tuple[int | None, ...]


class Call:
    """One use of a layer, on symbolic arrays."""

    def __init__(self, layer: Layer, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.layer, self.arguments, self.options = layer, arguments, options
        self.outputs: Any = None

    @property
    def sources(self) -> list[Symbolic]:
        given = trees.leaves((self.arguments, self.options))
        return [value for value in given if isinstance(value, Symbolic)]


class Symbolic(NDArrayOperatorsMixin):
    """An array of which only the shape is known. NumPy's operations on it become layers."""

    __hash__ = object.__hash__

    def __init__(self, shape: OpenShape, dtype: DType, call: Call) -> None:
        self.shape, self.dtype, self.call = shape, dtype, call

    @property
    def name(self) -> str:
        return self.call.layer.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"<output of {self.name}, shape {self.shape}>"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        options.pop("out", None)  # `x += y` makes a new value, as it does for a Python number.
        return _as_layer(ufunc, operands, options, method)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _as_layer(function, arguments, options)

    def __getitem__(self, key: Any) -> Any:
        return _as_layer(operator.getitem, (self, key), {})

    def __bool__(self) -> NoReturn:
        raise TraceError(
            f"The output of {self.name} has no values yet. Pass it to a layer, or wrap the code "
            "that needs values in layers.Lambda."
        )

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self.__bool__()

    __iter__ = __bool__


class Operation(Configurable):
    """A NumPy call between layers. Its inputs go in at `places` among the arguments' leaves."""

    def __init__(
        self, function: Any, method: str, arguments: Any, options: Any, places: Sequence[int]
    ) -> None:
        methods = ("reduce", "accumulate", "outer") if isinstance(function, np.ufunc) else ()
        self._function, self._method = function, one_of("method", method, "__call__", *methods)
        self._form, self._places = (arguments, options), places

    def __call__(self, inputs: list[Array]) -> Array:
        values = dict(enumerate(trees.leaves(self._form)))
        values.update(zip(self._places, inputs, strict=True))
        arguments, options = trees.refill(self._form, values.values())
        return getattr(self._function, self._method)(*arguments, **options)


def _as_layer(function: Any, arguments: Any, options: Any, method: str = "__call__") -> Any:
    from briskfit.nn.layers.core import Lambda

    given = trees.leaves((arguments, options))
    places = [i for i, value in enumerate(given) if isinstance(value, Symbolic)]
    # The layer keeps only the constants, and takes the other operands as its inputs.
    constants = [0 if isinstance(value, Symbolic) else value for value in given]
    arguments, options = trees.refill((arguments, options), constants)
    operation = Operation(function, method, arguments, options, places)
    return Lambda(operation)([given[i] for i in places])


def open_shape(array: Any) -> OpenShape:
    """The shape that `build` is given for an array."""
    sizes = [size if isinstance(size, int) else None for size in array.shape]
    return (None, *sizes[1:]) if sizes else ()


def stand_in(shape: OpenShape, dtype: DType) -> Array:
    """A tracer of that shape, to find the shapes that come of it."""
    symbols = [ROWS, *[integers.symbol(f"axis{axis}") for axis in range(1, len(shape))]]
    sizes = [symbols[axis] if size is None else size for axis, size in enumerate(shape)]
    return trace(primitives.placeholder(tuple(sizes), dtype))


def map_shapes(function: Callable[[OpenShape], Any], nest: Any) -> Any:
    """Apply a function to a shape, or to each of a list or dict of shapes."""
    if isinstance(nest, dict):
        return {key: map_shapes(function, value) for key, value in nest.items()}
    if any(isinstance(item, list | tuple | dict) for item in nest):
        return [map_shapes(function, item) for item in nest]
    return function(tuple(nest))


def trace_back(outputs: Sequence[Symbolic], inputs: Sequence[Symbolic]) -> list[Call]:
    """The calls that lead from the inputs to the outputs, each after those that it reads."""
    return _search(outputs, inputs)[1]


def _search(outputs: Sequence[Symbolic], inputs: Sequence[Symbolic]) -> tuple[list[Call], ...]:
    """The calls of a depth-first search from the outputs, as it reaches and as it leaves them."""
    ends = set(inputs)
    reached: dict[Call, None] = {}
    left: list[Call] = []
    stack = [(output, False) for output in reversed(outputs)]
    while stack:
        value, finished = stack.pop()
        if finished:
            left.append(value.call)
        elif value.call not in reached:
            reached[value.call] = None
            stack.append((value, True))
            if value not in ends:
                stack.extend((source, False) for source in reversed(value.call.sources))
    return list(reached), left


def layer_order(outputs: Sequence[Symbolic], inputs: Sequence[Symbolic]) -> list[Layer]:
    """The layers in Keras's order, on which the order of weights depends.

    Those farthest from an output come first, and among equals those that a search finds first.
    """
    reached, left = _search(outputs, inputs)
    call_depths: dict[Call, int] = {}
    depths = dict.fromkeys([call.layer for call in reached], 0)
    for call in reversed(left):
        depth = depths[call.layer] = max(call_depths.get(call, 0), depths[call.layer])
        for source in call.sources:
            call_depths[source.call] = max(call_depths.get(source.call, 0), depth + 1)
    return sorted(depths, key=lambda layer: -depths[layer])
