"""Stand-ins for arrays, which record the NumPy calls made on them as graph nodes."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from briskfit.errors import BriskfitError
from briskfit.graph import integers, primitives
from briskfit.graph.integers import Expression
from briskfit.graph.nodes import BOOL, FLOAT64, INT32, DType, Node, Op
from briskfit.graph.refusals import (
    REWRITE,
    MissingAttributeError,
    current_scope,
    is_library,
    refuse,
    unsupported,
)

#: A NumPy array or a tracer. Code written against it serves both.
Array: TypeAlias = Any

#: Traced versions of NumPy's functions, by name. The `numpy_*` modules fill these in.
UFUNCS: dict[str, Callable[..., Array]] = {}
FUNCTIONS: dict[str, Callable[..., Array]] = {}


class Context(NamedTuple):
    """How plain values enter the graph that is being traced."""

    #: The type that integers take when they meet a float constant, or a function such as `exp`.
    float_dtype: DType
    #: Makes the node for a plain value: compiled in, or captured as a run-time argument.
    lift: Callable[[NDArray[Any]], Node]
    #: The present value of each node that `lift` has captured.
    captured: Mapping[Node, NDArray[Any]] = MappingProxyType({})

    @property
    def integer_dtype(self) -> DType:
        """What stands for NumPy's default integer. A float32 graph must also run on a GPU."""
        return np.dtype(np.int64) if self.float_dtype == FLOAT64 else INT32


current: ContextVar[Context | None] = ContextVar("trace", default=None)
_OUTSIDE = Context(FLOAT64, primitives.table)


def context() -> Context:
    return current.get() or _OUTSIDE


@contextmanager
def tracing(float_dtype: Any = None) -> Iterator[None]:
    """Trace with the given float width, or the present one, and compile plain values in."""
    width = context().float_dtype if float_dtype is None else np.dtype(float_dtype)
    token = current.set(Context(width, primitives.table))
    try:
        yield
    finally:
        current.reset(token)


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
        return tuple(map(_as_length, self._node.shape))

    @property
    def size(self) -> Any:
        return _as_length(integers.product(self._node.shape))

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
        return apply_ufunc(ufunc, method, operands, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        # The module is part of the name: np.linalg.trace is not np.trace.
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return self._call(name, arguments, options)

    def _call(self, name: str, arguments: Any, options: Any) -> Any:
        return _apply(FUNCTIONS, name, arguments, options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(getattr(np.ndarray, name, None)):
            if name not in FUNCTIONS:
                return lambda *arguments, **options: unsupported(f"The array method {name}()")
            return lambda *arguments, **options: self._call(name, (self, *arguments), options)
        # NumPy calls `exp` and its like as methods, on the elements of an array of objects.
        if name in UFUNCS and not self.ndim:
            return lambda *operands: _apply(UFUNCS, name, (self, *operands), {})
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


class Length(Expression):
    """A run-time extent in `x.shape`. It serves in shapes, and turns into a tracer in maths."""

    __slots__ = ()

    def __index__(self) -> int:
        refuse(
            f"The extent `{self}` is not known until the compiled code runs, "
            "so it cannot become a Python integer, as in len(x) or np.zeros(x.shape).",
            "Use x.shape[0] in arithmetic, -1 in reshape, np.mean, or np.zeros_like(x).",
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return apply_ufunc(ufunc, method, operands, options)

    __hash__ = Expression.__hash__

    def __eq__(self, other: object) -> Any:
        return self._compare(operator.eq, other)

    def __ne__(self, other: object) -> Any:
        return self._compare(operator.ne, other)

    def _compare(self, comparison: Callable[[Any, Any], Any], other: Any) -> Any:
        """Our shape checks ask if two extents are always equal; users ask if they are this time."""
        extent = as_extent(self)
        if isinstance(other, Expression):
            other = as_extent(other)
        number = isinstance(other, int | float | Expression)
        if not number and hasattr(other, "__array_ufunc__"):
            return comparison(trace(primitives.extent(extent)), other)
        if not number or extent == other or is_library(sys._getframe(2)):
            return comparison(extent, other)
        return comparison(trace(primitives.extent(extent)), other)

    def __bool__(self) -> bool:
        return is_library(sys._getframe(1)) or bool(self.__index__())


def _length_operator(name: str) -> Callable[[Length, Any], Any]:
    def apply(self: Length, other: Any) -> Any:
        extent = as_extent(self)
        if isinstance(other, int | np.integer | Expression):
            operand = as_extent(other)
            divisor = extent if name.startswith("__r") else operand
            # Symbolic division is right only by a positive number.
            exact = name[-5:] not in ("div__", "mod__") or _may_divide(divisor)
            if exact and name in vars(Expression):
                return _as_length(getattr(extent, name)(operand))
        return getattr(trace(node_of(self)), name)(other)

    return apply


def _may_divide(divisor: integers.Integer) -> bool:
    return divisor != 0 and integers.is_nonnegative(divisor)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Length, f"__{_name}__", _length_operator(f"__{_name}__"))
    setattr(Length, f"__r{_name}__", _length_operator(f"__r{_name}__"))
for _name in ("lt", "le", "gt", "ge"):
    setattr(Length, f"__{_name}__", _length_operator(f"__{_name}__"))


def _as_length(size: integers.Integer) -> Any:
    return size if isinstance(size, int) else Length(size.terms)


def as_extent(size: Any) -> integers.Integer:
    """An entry of a shape that user code gave."""
    return Expression(size.terms) if isinstance(size, Expression) else operator.index(size)


def trace(node: Node) -> Array:
    """A tracer for a node."""
    return ArrayTracer(node) if node.shape else Tracer(node)


def is_traced(*values: Any) -> bool:
    """Whether any value is a tracer, or a sequence or an array of objects that holds one."""
    for value in values:
        if isinstance(value, np.ndarray) and value.dtype.kind == "O":
            value = list(value.flat)
        if isinstance(value, Tracer) or (isinstance(value, list | tuple) and is_traced(*value)):
            return True
    return False


def _normalise(value: Any) -> Node | NDArray[Any]:
    """A node for anything that holds a tracer, and an array for anything else."""
    if isinstance(value, Tracer):
        return value.node
    if isinstance(value, Expression):
        return primitives.extent(as_extent(value))
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        refuse("A masked array cannot be traced.", "Use np.where on its data and its mask.")
    if not (isinstance(value, list | tuple) and is_traced(value)):
        value = np.asarray(value)
        if value.dtype.kind in "biuf":
            return value
        if not is_traced(value):
            refuse(f"Values of type {value.dtype} cannot be traced.", "Use real numbers.")
        if value.ndim == 0:
            return _normalise(value.item())
    return FUNCTIONS["stack"](list(value)).node


def promote(values: Sequence[Any], floating: bool = False) -> list[Node]:
    """Nodes of one type. Plain numbers and integers take the float width of the traced values."""
    items = [_normalise(value) for value in values]
    traced = [item.dtype for item in items if isinstance(item, Node)]
    widths = [dtype for dtype in traced if dtype.kind == "f"]
    if widths:
        dtype = max(widths)
    elif floating or any(item.dtype.kind == "f" for item in items):
        dtype = context().float_dtype
    else:
        # As in NumPy, a Python integer takes the type of the array that it meets.
        typed = [x.dtype for x, value in zip(items, values, strict=True) if type(value) is not int]
        dtype = np.result_type(*typed, BOOL)
        if dtype == BOOL and len(typed) < len(items):
            dtype = context().integer_dtype
        for value in values:
            if type(value) is int and dtype.kind in "iu" and not _holds(dtype, value):
                refuse(f"{value} does not fit in {dtype}.", "Widen the array with astype.")
    return [_as_type(item, dtype) for item in items]


def _holds(dtype: DType, value: int) -> bool:
    limits = np.iinfo(dtype)
    return limits.min <= value <= limits.max


def _as_type(item: Node | NDArray[Any], dtype: DType) -> Node:
    if isinstance(item, Node):
        return primitives.cast(item, dtype)
    return context().lift(item.astype(dtype, order="C"))


def node_of(value: Any, dtype: DType | None = None) -> Node:
    """The node for a tracer or a plain value, in the given type or its natural one."""
    return promote([value])[0] if dtype is None else _as_type(_normalise(value), dtype)


def elementwise(op: Op, *operands: Any, floating: bool = False) -> Array:
    return trace(primitives.elementwise(op, *promote(operands, floating)))


#: The functions that do the work of a ufunc's methods.
_METHODS = {
    "add.reduce": "sum",
    "multiply.reduce": "prod",
    "maximum.reduce": "max",
    "minimum.reduce": "min",
    "logical_and.reduce": "all",
    "logical_or.reduce": "any",
    "add.accumulate": "cumsum",
    "multiply.accumulate": "cumprod",
}


def apply_ufunc(ufunc: np.ufunc, method: str, operands: Any, options: dict[str, Any]) -> Array:
    name = ufunc.__name__
    if method == "outer":
        left, right = (trace(node_of(operand)) for operand in operands)
        operands = (left[(..., *[None] * right.ndim)], right)
    elif method != "__call__":
        name = f"{name}.{method}"
        return _apply(FUNCTIONS, _METHODS.get(name, name), operands, {"axis": 0, **options})
    result = _apply(UFUNCS, name, operands, {})
    if not options:
        return result
    targets = options.pop("out", ())
    where = options.pop("where", None) if targets else None
    if options or len(targets) > 1:
        unsupported(f"np.{name} with {', '.join(options) or 'out'}=")
    (target,) = targets
    if not isinstance(target, Tracer):
        refuse(
            "A traced value cannot be written into a NumPy array, as in `array += traced`.",
            "Write `array = array + traced`, or start from np.zeros_like(traced).",
        )
    if where is not None:
        result = FUNCTIONS["where"](where, result, target)
    elif not target.ndim and not target.is_view and target is operands[0]:
        return result  # Scalars are values: `a += b` must leave other names for `a` alone.
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        refuse(
            f"np.{name} gives {result.dtype}, which cannot be stored in a {target.dtype} array.",
            "Write `x = x + y` in place of `x += y`.",
        )
    target[...] = result
    return target


def _apply(table: dict[str, Callable[..., Array]], name: str, arguments: Any, options: Any) -> Any:
    title = name.capitalize() if name in ("indexing", "assignment") else f"np.{name}"
    if name not in table:
        unsupported(title)
    try:
        return table[name](*arguments, **options)
    except BriskfitError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        refuse(f"{title} cannot be traced with these arguments: {error}", REWRITE)


def implements(*names: str) -> Callable[[Any], Any]:
    """Register the decorated function as the traced version of NumPy's functions of these names."""

    def register(function: Any) -> Any:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register
