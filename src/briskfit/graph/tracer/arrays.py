"""The tracer itself: a handle on a node, with the methods and operators of an array."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from briskfit.graph import integers, primitives
from briskfit.graph.nodes import DType, Node
from briskfit.graph.refusals import (
    REWRITE,
    MissingAttributeError,
    current_scope,
    refuse,
    unsupported,
)
from briskfit.graph.tracer.dispatch import (
    ARITHMETIC_OPERATORS,
    FUNCTIONS,
    UFUNCS,
    Array,
    call,
    call_ufunc,
)
from briskfit.graph.tracer.lengths import as_length


def _read_only(whole: Node, part: Node) -> Node:
    refuse("This view is read-only, as it is in NumPy.", "Assign to a copy of it.")


class _View(NamedTuple):
    base: Tracer
    read: Callable[[Node], Node]
    write: Callable[[Node, Node], Node]


class Tracer(NDArrayOperatorsMixin):
    """A mutable handle on an immutable node. Assignment rebinds the handle, and its views see it.

    This class serves scalars, which NumPy may put in an array of objects; `trace` picks the class.
    """

    __slots__ = ("_node", "_scope", "_view")

    def __init__(self, node: Node) -> None:
        self._node = node
        self._scope = current_scope.get()
        self._view: _View | None = None

    @property
    def node(self) -> Node:
        if self._scope.finished:
            self._scope.refuse_read()
        return self._node if self._view is None else self._view.read(self._view.base.node)

    @node.setter
    def node(self, node: Node) -> None:
        if self._view is not None:
            self._view.base.node = self._view.write(self._view.base.node, node)
        elif self._scope is current_scope.get():
            self._node = node
        else:
            current_scope.get().refuse_write()

    def viewed(
        self, read: Callable[[Node], Node], write: Callable[[Node, Node], Node] = _read_only
    ) -> Array:
        """A tracer that shares this one's contents. `write` maps (whole, part) to a new whole."""
        result = trace(read(self.node))
        result._view = _View(self, read, write)
        return result

    def layout(self) -> Node:
        """The chain of views that leads to this tracer, from a placeholder for its memory."""
        if self._view is None:
            return primitives.placeholder(self._node.shape, self.dtype, "memory")
        return self._view.read(self._view.base.layout())

    @property
    def is_view(self) -> bool:
        return self._view is not None

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(as_length, self._node.shape))

    @property
    def size(self) -> Any:
        return as_length(integers.product(self._node.shape))

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def ndim(self) -> int:
        return self._node.rank

    @property
    def T(self) -> Array:
        return FUNCTIONS["transpose"](self)

    @property
    def mT(self) -> Array:
        return self._call("matrix_transpose", (self,), {})

    @property
    def real(self) -> Array:
        return self

    def __repr__(self) -> str:
        return f"Tracer({self.dtype}{list(self._node.shape)})"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return call_ufunc(ufunc, method, operands, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        # The module is part of the name: np.linalg.trace is not np.trace.
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return self._call(name, arguments, options)

    def _call(self, name: str, arguments: Any, options: Any) -> Any:
        return call(FUNCTIONS, name, arguments, options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(getattr(np.ndarray, name, None)):
            if name not in FUNCTIONS:
                return lambda *arguments, **options: unsupported(f"The array method {name}()")
            return lambda *arguments, **options: self._call(name, (self, *arguments), options)
        # NumPy calls `exp` and its like as methods, on the elements of an array of objects.
        if name in UFUNCS and not self.ndim:
            return lambda *operands: call(UFUNCS, name, (self, *operands), {})
        refuse(f"A traced array has no attribute {name!r}.", REWRITE, MissingAttributeError)

    def reshape(self, *shape: Any, **options: Any) -> Array:
        return self._call("reshape", (self, shape[0] if len(shape) == 1 else shape), options)

    def transpose(self, *axes: Any) -> Array:
        return self._call("transpose", (self, axes[0] if len(axes) == 1 else axes or None), {})

    def flatten(self, *arguments: Any, **options: Any) -> Array:
        return self.ravel(*arguments, **options).copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *arguments: Any, **options: Any) -> None:
        self[...] = self._call("sort", (self, *arguments), options)

    def __copy__(self, memo: Any = None) -> Array:
        return trace(self.node)

    __deepcopy__ = __copy__

    def __getitem__(self, key: Any) -> Array:
        return self._call("indexing", (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        self._call("assignment", (self, key, value), {})

    def __iter__(self) -> Iterator[Array]:
        if not self.ndim:
            refuse("A traced scalar cannot be iterated over.", "Use np.atleast_1d(x).")
        return iter([self[position] for position in range(self.shape[0])])

    def __format__(self, specification: str) -> str:
        return self.__float__() if specification else repr(self)

    def __round__(self, digits: int | None = None) -> Array:
        return self.__float__() if digits is None else self.round(digits)

    def __bool__(self) -> bool:
        refuse(
            "Python needs the truth of a traced value (in if, while, and, or, not, min or max), "
            "but the value is not known until the compiled code runs.",
            "Use np.where(condition, a, b), np.minimum, np.maximum, &, | or ~ instead.",
        )

    def __float__(self) -> NoReturn:
        refuse(
            "A traced value cannot become a Python number, as in float(x), int(x) or math.exp(x).",
            "Use NumPy's functions, such as np.exp(x) or x.astype(int), instead.",
        )

    __int__ = __index__ = __complex__ = item = tolist = __float__


class ArrayTracer(Tracer):
    """A tracer with at least one axis."""

    __slots__ = ()

    def __len__(self) -> int:
        return operator.index(self.shape[0])

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        refuse(
            "A traced array cannot become a NumPy array, as in np.asarray(x), np.array([x, y]), "
            "array[traced] or array[:] = traced.",
            "Use x as it is, np.stack([x, y]), ops.take(array, traced), "
            "or an array made by np.zeros_like(x).",
        )


def trace(node: Node) -> Array:
    """A tracer for a node."""
    return ArrayTracer(node) if node.shape else Tracer(node)


def is_traced(*values: Any) -> bool:
    """Whether any value is a tracer, or a sequence or an array of objects that holds one."""
    for value in values:
        if isinstance(value, np.ndarray):
            if value.dtype.kind == "O" and is_traced(*value.flat):
                return True
        elif isinstance(value, Tracer) or (isinstance(value, (list, tuple)) and is_traced(*value)):
            return True
    return False


def _shortcut(name: str, ufunc: np.ufunc, reflected: bool) -> Callable[[Tracer, Any], Array]:
    """An operator that skips NumPy's dispatch where no other class has a say in it."""
    usual, ufunc_name = getattr(NDArrayOperatorsMixin, name), ufunc.__name__
    plain = frozenset([Tracer, ArrayTracer, float, int, np.float64, np.ndarray])

    def apply(self: Tracer, other: Any) -> Array:
        if type(self) in plain and type(other) in plain:
            return call(UFUNCS, ufunc_name, (other, self) if reflected else (self, other), {})
        return usual(self, other)

    return apply


for _name, _ufunc in ARITHMETIC_OPERATORS.items():
    setattr(Tracer, f"__{_name}__", _shortcut(f"__{_name}__", _ufunc, reflected=False))
    setattr(Tracer, f"__r{_name}__", _shortcut(f"__r{_name}__", _ufunc, reflected=True))
