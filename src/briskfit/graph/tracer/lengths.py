"""Run-time extents as users' code meets them, in `x.shape`."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from briskfit.graph import integers
from briskfit.graph.integers import Expression
from briskfit.graph.refusals import is_library, refuse
from briskfit.graph.tracer.dispatch import ARITHMETIC_OPERATORS, call_ufunc


class Length(Expression):
    """A run-time extent in `x.shape`. It serves in shapes, and turns into a tracer in maths."""

    __slots__ = ("extent",)

    extent: Expression

    def __new__(cls, extent: Expression) -> Length:
        length = object.__new__(cls)
        length.extent, length.terms = extent, extent.terms
        length.text, length.leaves = extent.text, extent.leaves
        return length

    def __reduce__(self) -> tuple[Any, ...]:
        return Length, (self.extent,)

    def __index__(self) -> int:
        refuse(
            f"The extent `{self}` is not known until the compiled code runs, "
            "so it cannot become a Python integer, as in len(x) or np.zeros(x.shape).",
            "Use x.shape[0] in arithmetic, -1 in reshape, np.mean, or np.zeros_like(x).",
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return call_ufunc(ufunc, method, operands, options)

    def __hash__(self) -> int:
        return hash(self.extent)

    def __eq__(self, other: object) -> Any:
        if self._is_asked_at_run_time(other):
            return np.equal(self, other)  # type: ignore[call-overload]
        return self._is(other)

    def __ne__(self, other: object) -> Any:
        if self._is_asked_at_run_time(other):
            return np.not_equal(self, other)  # type: ignore[call-overload]
        return not self._is(other)

    def _is(self, other: object) -> bool:
        return isinstance(other, Expression) and as_extent(other) is self.extent

    def _is_asked_at_run_time(self, other: object) -> bool:
        """Our shape checks ask if two extents are always equal; users ask if they are this time."""
        if not isinstance(other, int | float | Expression):
            return hasattr(other, "__array_ufunc__")
        return not (self._is(other) or is_library(sys._getframe(2)))

    def __bool__(self) -> bool:
        return is_library(sys._getframe(1)) or bool(self.__index__())


def _operator(name: str, ufunc: np.ufunc, reflected: bool = False) -> Callable[[Length, Any], Any]:
    """An operator that gives a length where symbolic integers can, and else a tracer."""
    symbolic = vars(Expression).get(f"__{'r' * reflected}{name}__")
    divides = name in ("floordiv", "mod")

    def apply(self: Length, other: Any) -> Any:
        left, right = (other, self) if reflected else (self, other)
        whole = symbolic and isinstance(other, int | np.integer | Expression)
        # Symbolic division is right only by a positive number.
        if whole and (not divides or _may_divide(as_extent(right))):
            return as_length(getattr(operator, name)(as_extent(left), as_extent(right)))
        return ufunc(left, right)

    return apply


def _may_divide(divisor: integers.Integer) -> bool:
    return divisor != 0 and integers.is_nonnegative(divisor)


_ORDERINGS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
for _name, _ufunc in (ARITHMETIC_OPERATORS | _ORDERINGS).items():
    setattr(Length, f"__{_name}__", _operator(_name, _ufunc))
for _name, _ufunc in ARITHMETIC_OPERATORS.items():
    setattr(Length, f"__r{_name}__", _operator(_name, _ufunc, reflected=True))


def as_length(size: integers.Integer) -> Any:
    return size if isinstance(size, (int, Length)) else Length(size)


def as_extent(size: Any) -> integers.Integer:
    """An entry of a shape that user code gave."""
    if isinstance(size, Expression):
        return size.extent if isinstance(size, Length) else size
    return operator.index(size)
