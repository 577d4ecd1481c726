"""Stand-ins for arrays, which record the NumPy calls made on them as graph nodes."""

from __future__ import annotations

import inspect
import linecache
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from briskfit.errors import ShapeError, TraceError
from briskfit.graph import integers, primitives
from briskfit.graph.integers import Expression
from briskfit.graph.nodes import BOOL, FLOAT64, INT32, DType, Node, Op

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


def refuse(problem: str, remedy: str) -> NoReturn:
    """Raise a TraceError that points at the innermost line of the user's code."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
        frame = frame.f_back
    path, number = frame.f_code.co_filename, frame.f_lineno
    source = linecache.getline(path, number, frame.f_globals).strip()
    raise TraceError(f'{problem}\n  File "{path}", line {number}\n    {source}\n{remedy}')


_LIBRARIES = ("briskfit", "numpy", "contextlib")
_REWRITE = "Write it with simpler NumPy operations; docs/tracing.md lists those that can be traced."


def _unsupported(name: str) -> NoReturn:
    refuse(f"{name} cannot be traced.", _REWRITE)


class _View(NamedTuple):
    base: Tracer
    read: Callable[[Node], Node]
    write: Callable[[Node, Node], Node]


class Tracer(NDArrayOperatorsMixin):
    """A mutable handle on an immutable node. Assignment rebinds the handle, and its views see it.

    This class serves scalars, which NumPy may put in an array of objects; `trace` picks the class.
    """

    __slots__ = ("_node", "_view")

    def __init__(self, node: Node) -> None:
        self._node = node
        self._view: _View | None = None

    @property
    def node(self) -> Node:
        return self._node if self._view is None else self._view.read(self._view.base.node)

    @node.setter
    def node(self, node: Node) -> None:
        if self._view is None:
            self._node = node
        else:
            self._view.base.node = self._view.write(self._view.base.node, node)

    def viewed(self, read: Callable[[Node], Node], write: Callable[[Node, Node], Node]) -> Array:
        """A tracer that shares this one's contents. `write` maps (whole, part) to a new whole."""
        result = trace(read(self.node))
        result._view = _View(self, read, write)
        return result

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

    def __repr__(self) -> str:
        return f"Tracer({self.dtype}{list(self._node.shape)})"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return apply_ufunc(ufunc, method, operands, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _call_function(function.__name__, arguments, options)

    def __getattr__(self, name: str) -> Any:
        # NumPy also calls `exp` and its like as methods, on the elements of an array of objects.
        if name in FUNCTIONS:
            return lambda *arguments, **options: _call_function(name, (self, *arguments), options)
        if name in UFUNCS:
            return lambda *operands: UFUNCS[name](self, *operands)
        if not name.startswith("_") and callable(getattr(np.ndarray, name, None)):
            return lambda *arguments, **options: _unsupported(f"The array method {name}()")
        raise AttributeError(f"A traced array has no attribute {name!r}.")

    def reshape(self, *shape: Any) -> Array:
        return FUNCTIONS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Array:
        return FUNCTIONS["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> Array:
        return trace(self.reshape(-1).node)

    def __getitem__(self, key: Any) -> Array:
        return FUNCTIONS["__getitem__"](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        FUNCTIONS["__setitem__"](self, key, value)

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
        return self.shape[0].__index__()

    def __iter__(self) -> Iterator[Array]:
        return iter([self[position] for position in range(len(self))])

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


def _length_operator(name: str) -> Callable[[Length, Any], Any]:
    def operator(self: Length, other: Any) -> Any:
        if hasattr(Expression, name) and isinstance(other, int | Expression):
            result = getattr(Expression, name)(self, other)
            if result is not NotImplemented:
                return _as_length(result)
        return getattr(trace(primitives.extent(self)), name)(other)

    return operator


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Length, f"__{_name}__", _length_operator(f"__{_name}__"))
    setattr(Length, f"__r{_name}__", _length_operator(f"__r{_name}__"))


def _as_length(size: integers.Integer) -> Any:
    return size if isinstance(size, int) else Length(size.terms)


def as_extent(size: Any) -> integers.Integer:
    """An entry of a shape that user code gave."""
    return Expression(size.terms) if isinstance(size, Expression) else size.__index__()


def trace(node: Node) -> Array:
    """A tracer for a node."""
    return ArrayTracer(node) if node.shape else Tracer(node)


def is_traced(*values: Any) -> bool:
    return any(isinstance(value, Tracer) for value in values)


def _normalise(value: Any) -> Node | NDArray[Any]:
    """A node for anything that holds a tracer, and an array for anything else."""
    if isinstance(value, Tracer):
        return value.node
    if isinstance(value, Expression):
        return primitives.extent(as_extent(value))
    if not (isinstance(value, list | tuple) and _holds_tracer(value)):
        value = np.asarray(value)
        if value.dtype.kind in "biuf":
            return value
        if not _holds_tracer(value):
            refuse(f"Values of type {value.dtype} cannot be traced.", "Use real numbers.")
        if value.ndim == 0:
            return _normalise(value.item())
    return FUNCTIONS["stack"](list(value)).node


def _holds_tracer(value: Any) -> bool:
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.flat)
    if isinstance(value, list | tuple):
        return any(map(_holds_tracer, value))
    return isinstance(value, Tracer)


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
        arrays = [item.dtype for item in items if isinstance(item, Node) or item.ndim]
        dtype = np.result_type(*arrays, BOOL)
        if dtype == BOOL and any(item.dtype != BOOL for item in items):
            dtype = INT32
    return [_as_type(item, dtype) for item in items]


def _as_type(item: Node | NDArray[Any], dtype: DType) -> Node:
    if isinstance(item, Node):
        return primitives.cast(item, dtype)
    if item.ndim == 0 and dtype.kind in "iu" and item.dtype.kind in "iu":
        # From a Python integer, NumPy refuses a value that the type cannot hold.
        return context().lift(np.array(int(item), dtype))
    return context().lift(item.astype(dtype, order="C"))


def node_of(value: Any, dtype: DType | None = None) -> Node:
    """The node for a tracer or a plain value, in the given type or its natural one."""
    return promote([value])[0] if dtype is None else _as_type(_normalise(value), dtype)


def elementwise(op: Op, *operands: Any, floating: bool = False) -> Array:
    return trace(primitives.elementwise(op, *promote(operands, floating)))


_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


def apply_ufunc(ufunc: np.ufunc, method: str, operands: Any, options: dict[str, Any]) -> Array:
    name = ufunc.__name__
    if method == "reduce" and name in _REDUCTIONS:
        return _call_function(_REDUCTIONS[name], operands, {"axis": 0, **options})
    if method == "outer" and name in UFUNCS:
        left, right = (trace(node_of(operand)) for operand in operands)
        operands = (left[(..., *[None] * right.ndim)], right)
    elif method != "__call__" or name not in UFUNCS:
        _unsupported(name if method == "__call__" else f"{name}.{method}")
    if not options:
        return UFUNCS[name](*operands)
    (target,), where = options.pop("out", (None,)), options.pop("where", None)
    if options:
        _unsupported(f"{name} with {', '.join(options)}=")
    result = UFUNCS[name](*operands)
    if not isinstance(target, Tracer):
        refuse(
            "A traced value cannot be written into a NumPy array, as in `array += traced`.",
            "Write `array = array + traced`, or start from np.zeros_like(traced).",
        )
    if not target.ndim and not target.is_view:
        return result  # Scalars are values: `a += b` must leave other names for `a` alone.
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise ShapeError(f"A {result.dtype} result cannot be stored in a {target.dtype} array.")
    target[...] = result if where is None else FUNCTIONS["where"](where, result, target)
    return target


def _call_function(name: str, arguments: Any, options: Any) -> Array:
    if name not in FUNCTIONS:
        _unsupported(f"np.{name}")
    try:
        return FUNCTIONS[name](*arguments, **options)
    except TypeError:
        try:
            inspect.signature(FUNCTIONS[name]).bind(*arguments, **options)
        except TypeError as mismatch:
            refuse(f"np.{name} cannot be traced with these arguments: {mismatch}.", _REWRITE)
        raise


def implements(*names: str) -> Callable[[Any], Any]:
    """Register the decorated function as the traced version of NumPy's functions of these names."""

    def register(function: Any) -> Any:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register
