"""The tables that lead from a NumPy function's name to its traced version."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from briskfit.errors import BriskfitError
from briskfit.graph.refusals import REWRITE, refuse, unsupported

#: A NumPy array or a tracer. Code written against it serves both.
Array: TypeAlias = Any

#: Traced versions of NumPy's functions, by name. `graph.numpy_api` fills these in.
UFUNCS: dict[str, Callable[..., Array]] = {}
FUNCTIONS: dict[str, Callable[..., Array]] = {}

#: The ufunc behind each of Python's arithmetic operators.
ARITHMETIC_OPERATORS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
}


def implements(*names: str) -> Callable[[Any], Any]:
    """Register the decorated function as the traced version of NumPy's functions of these names."""

    def register(function: Any) -> Any:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def call(table: dict[str, Callable[..., Array]], name: str, arguments: Any, options: Any) -> Any:
    """Trace one function of a table. What goes wrong inside it is reported at the user's line."""
    if name not in table:
        unsupported(_title(name))
    try:
        return table[name](*arguments, **options)
    except BriskfitError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        refuse(f"{_title(name)} cannot be traced with these arguments: {error}", REWRITE)


def _title(name: str) -> str:
    return name.capitalize() if name in ("indexing", "assignment") else f"np.{name}"


def call_ufunc(ufunc: Any, method: str, operands: Any, options: dict[str, Any]) -> Array:
    """Trace a ufunc. Its methods and options take the longer way."""
    if method == "__call__" and not options:
        return call(UFUNCS, ufunc.__name__, operands, options)
    return FUNCTIONS["ufunc"](ufunc.__name__, method, operands, options)
