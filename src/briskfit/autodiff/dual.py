"""Dual numbers: values that carry their derivatives through any Python code, branches included.

Element-wise primitives use the same partial derivatives as graphs do. Every other NumPy function
is traced and differentiated as a small graph, so duals know what the tracer knows, and no more.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from briskfit.autodiff import tangents
from briskfit.autodiff.rules import PARTIALS
from briskfit.autodiff.tangents import Parts, Space
from briskfit.errors import ArgumentError, ArgumentTypeError, ShapeError
from briskfit.graph import trees
from briskfit.graph.evaluator import ARITHMETIC
from briskfit.graph.functions.definition import DEFINED
from briskfit.graph.nodes import Op
from briskfit.graph.refusals import refuse

_RULES = {ARITHMETIC[op]: PARTIALS[op] for op in PARTIALS if isinstance(ARITHMETIC[op], np.ufunc)}
#: These have no derivative, and give plain results that Python can branch on.
_TESTS = frozenset(
    {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}
    | {np.isnan, np.isinf, np.isfinite, np.signbit}
)


class Dual(NDArrayOperatorsMixin):
    """A float64 number or array, with its derivatives by a set of variables.

    Derivatives are kept by variable while there are at most `criticality` of them, which is quick
    when each result depends on few of many variables, and in one array beyond that.
    """

    __slots__ = ("_parts", "_source")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        #: For a slice, the dual and the key that it shows, so that writes reach both.
        self._source: tuple[Dual, Any] | None = None

    @staticmethod
    def variables(values: Any, criticality: int | None = None) -> NDArray[Any]:
        """An array of objects, with an independent variable for each of the values.

        A `criticality` of 0 gives dense duals. By default it is a sixteenth of their number.
        """
        numbers = np.asarray(values)
        if numbers.dtype.kind not in "biuf":
            raise ArgumentTypeError(f"Variables must be real numbers, got {numbers.dtype}.")
        if criticality is None:
            criticality = numbers.size // 16
        if not isinstance(criticality, int | np.integer) or criticality < 0:
            raise ArgumentError(f"criticality must be a whole number from 0, got {criticality!r}.")
        space, result = Space(numbers.size, int(criticality)), np.empty(numbers.size, object)
        for index, value in enumerate(numbers.astype(float).flat):
            result[index] = Dual(Parts(value, space.settle({index: 1.0}, ()), space))
        return result.reshape(numbers.shape or 1)

    @property
    def parts(self) -> Parts:
        if self._source is None:
            return self._parts
        return tangents.pick(self._source[0].parts, self._source[1])

    def _become(self, other: Dual) -> None:
        if self._source is None:
            self._parts = other.parts
        else:
            self._source[0][self._source[1]] = other

    @property
    def value(self) -> Any:
        return self.parts.value

    @property
    def gradient(self) -> NDArray[Any]:
        """The derivatives, of shape (*value.shape, variables)."""
        value, tangent, space = self.parts
        return np.moveaxis(space.dense(tangent, value.shape), 0, -1).copy()

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.parts.tangent, dict)

    @property
    def T(self) -> Any:
        return _traced(np.transpose, (self,), {})

    def __repr__(self) -> str:
        return f"Dual({self.value}, gradient={self.gradient})"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        (target,) = options.pop("out", (None,))
        if method != "__call__" or options:
            result = _traced(getattr(ufunc, method), operands, options)
        else:
            result = _elementwise(ufunc, operands)
        # Scalars are values: `a += b` must leave other names for `a` alone.
        if target is None or (target is operands[0] and isinstance(target, Dual) and not self.ndim):
            return result
        if not isinstance(target, Dual) and target.dtype != object:
            refuse(
                "A dual number cannot be written into a NumPy array, as in `array += dual`.",
                "Write `array = array + dual`.",
            )
        target[...] = result
        return target

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _traced(function, arguments, options)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(self._parts.value, name)
        if not name.startswith("_") and callable(getattr(np.ndarray, name, None)):
            return lambda *rest, **options: self._method(name, rest, options)
        # NumPy calls `exp` and its like as methods, on the elements of an array of objects.
        if isinstance(ufunc := vars(np).get(name), np.ufunc):
            return lambda *rest: ufunc(self, *rest)
        raise AttributeError(f"A Dual has no attribute {name!r}.")

    def _method(self, name: str, arguments: Any, options: Any) -> Any:
        def call(x: Any, *rest: Any, **named: Any) -> Any:
            result = getattr(x, name)(*rest, **named)
            return x if result is None else result

        result = _traced(call, (self, *arguments), options)
        return self._become(result) if name in ("fill", "sort") else result

    def __getitem__(self, key: Any) -> Dual:
        result = Dual(tangents.pick(self.parts, key))
        if result.ndim and np.may_share_memory(result.value, self.value):
            result._source = (self, key)
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        whole = self.parts
        self._become(Dual(tangents.put(whole, key, _parts_of(value, whole.space))))

    def __pow__(self, exponent: Any) -> Any:
        square = isinstance(exponent, int) and exponent == 2
        return self * self if square else np.power(self, exponent)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Dual]:
        return iter([self[position] for position in range(len(self))])

    def __bool__(self) -> bool:
        return bool(self.value)

    def __float__(self) -> NoReturn:
        refuse(
            "A dual number cannot become a Python number, as in float(x) or math.exp(x), "
            "since its derivatives would be lost.",
            "Use NumPy's functions, such as np.exp(x), or read x.value.",
        )

    __complex__ = item = tolist = __float__

    def __int__(self) -> int:
        """A whole number has no derivative to lose."""
        return int(self.value)

    def __floor__(self) -> int:
        return math.floor(self.value)

    def __ceil__(self) -> int:
        return math.ceil(self.value)


def _shortcut(op: Op, function: Callable[..., Any], reflected: bool) -> Callable[[Dual, Any], Dual]:
    """An operator that skips NumPy's dispatch, which takes longer than the work on scalars."""
    partials = PARTIALS[op]

    def apply(self: Dual, other: Any) -> Dual:
        mine = self.parts
        theirs = _parts_of(other, mine.space)
        left, right = pair = (theirs, mine) if reflected else (mine, theirs)
        result = function(left.value, right.value)
        slopes = partials(result, left.value, right.value)
        return Dual(tangents.combine(result, slopes, pair, mine.space))

    return apply


for _name, _op in {"add": Op.ADD, "sub": Op.SUBTRACT, "mul": Op.MULTIPLY}.items():
    setattr(Dual, f"__{_name}__", _shortcut(_op, getattr(operator, _name), reflected=False))
    setattr(Dual, f"__r{_name}__", _shortcut(_op, getattr(operator, _name), reflected=True))


def as_dual(value: Any, variables: int) -> Dual:
    """One dual for a number, an array, a dual or a sequence of them."""
    return Dual(_parts_of(value, Space(variables, 0)))


def _parts_of(value: Any, space: Space) -> Parts:
    if isinstance(value, Dual):
        parts = value.parts
        if parts.space.count != space.count:
            raise ShapeError(
                f"Duals of {space.count} and of {parts.space.count} variables cannot be combined. "
                "Make all variables in one call of Dual.variables."
            )
        return parts
    if isinstance(value, float | int):
        return Parts(np.float64(value), {}, space)
    array = np.asarray(value)
    if array.dtype.kind in "biuf":
        return Parts(array.astype(float)[()], {}, space)
    if array.dtype.kind != "O" or not all(isinstance(x, _NUMBERS) for x in array.flat):
        refuse(f"Dual numbers cannot be combined with {value!r}.", "Use real numbers.")
    return tangents.stack([_parts_of(item, space) for item in array.flat], array.shape, space)


_NUMBERS = (Dual, float, int, np.floating, np.integer)


def _space_of(values: Sequence[Any]) -> Space:
    return next(value._parts.space for value in values if isinstance(value, Dual))


def _elementwise(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    function = DEFINED.get(ufunc.__name__)
    rule = function.partials if function else _RULES.get(ufunc)
    if rule is None and ufunc not in _TESTS:
        return _traced(ufunc, operands, {})
    space = _space_of(operands)
    parts = [_parts_of(operand, space) for operand in operands]
    values = [each.value for each in parts]
    result = ufunc(*values)
    if rule is None:
        return result
    with np.errstate(all="ignore"):
        return Dual(tangents.combine(result, rule(result, *values), parts, space))


def _traced(function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    nest = (list(arguments), options)
    leaves = trees.leaves(nest)
    space = _space_of(leaves)
    duals = {
        place: _parts_of(leaf, space)
        for place, leaf in enumerate(leaves)
        if isinstance(leaf, Dual) or (isinstance(leaf, np.ndarray) and leaf.dtype == object)
    }

    def call(*tracers: Any) -> Any:
        swapped = dict(zip(duals, tracers, strict=True))
        positional, named = trees.refill(nest, [swapped.get(*pair) for pair in enumerate(leaves)])
        return function(*positional, **named)

    return tangents.through_graph(call, list(duals.values()), Dual)
