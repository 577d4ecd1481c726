"""NumPy's and SciPy's element-wise functions, in terms of the primitives."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from briskfit.graph import primitives
from briskfit.graph.functions.floats import bits_of
from briskfit.graph.functions.logarithms import power
from briskfit.graph.functions.rectifiers import softplus
from briskfit.graph.nodes import BOOL, Op
from briskfit.graph.refusals import refuse
from briskfit.graph.tracer import (
    UFUNCS,
    Array,
    context,
    elementwise,
    implements,
    node_of,
    promote,
    trace,
    tracing,
)

#: The primitive for numbers, and the one for booleans, if NumPy allows those.
_EXACT = {
    "add": (Op.ADD, Op.OR),
    "subtract": (Op.SUBTRACT, None),
    "multiply": (Op.MULTIPLY, Op.AND),
    "negative": (Op.NEGATIVE, None),
    "maximum": (Op.MAXIMUM, Op.OR),
    "minimum": (Op.MINIMUM, Op.AND),
    "less": (Op.LESS, Op.LESS),
    "less_equal": (Op.LESS_EQUAL, Op.LESS_EQUAL),
    "equal": (Op.EQUAL, Op.EQUAL),
}
_FLOATING = {
    "divide": Op.DIVIDE,
    "fabs": Op.ABSOLUTE,
    "sqrt": Op.SQRT,
}
_BITWISE = {
    "bitwise_and": Op.AND,
    "bitwise_or": Op.OR,
    "bitwise_xor": Op.XOR,
    "left_shift": Op.SHIFT_LEFT,
    "right_shift": Op.SHIFT_RIGHT,
}


def _exact(on_numbers: Op, on_booleans: Op | None, *values: Any) -> Array:
    operands = promote(values)
    op = on_booleans if operands[0].dtype.kind == "b" else on_numbers
    if op is None:
        refuse("Booleans cannot be negated or subtracted.", "Use ~ or ^, or astype(int) first.")
    return trace(primitives.elementwise(op, *operands))


def _bitwise(op: Op, left: Any, right: Any) -> Array:
    operands = promote([left, right])
    if operands[0].dtype.kind == "f":
        refuse("Bitwise operations need integers or booleans.", "Put comparisons in brackets.")
    if op in (Op.SHIFT_LEFT, Op.SHIFT_RIGHT):
        operands = [_as_number(trace(operand)).node for operand in operands]
    return trace(primitives.elementwise(op, *operands))


def _as_number(x: Array) -> Array:
    return x.astype(np.int8) if x.dtype.kind == "b" else x


def _logical(op: Op, left: Any, right: Any) -> Array:
    return trace(primitives.elementwise(op, node_of(left, BOOL), node_of(right, BOOL)))


def composite(formula: Callable[..., Array], floating: bool) -> Callable[..., Array]:
    """A ufunc from a formula. The operands may be captured; the formula's own numbers are not."""

    def ufunc(*operands: Any) -> Array:
        tracers = map(trace, promote(operands, floating))
        with tracing():
            return formula(*tracers)

    return ufunc


def _invert(x: Array) -> Array:
    return x ^ np.invert(x.dtype.type(0)) if x.dtype.kind != "f" else x ^ x


def _floor_divide(x: Array, y: Array) -> Array:
    if x.dtype.kind != "f":
        return elementwise(Op.FLOOR_DIVIDE, _as_number(x), _as_number(y))
    # The rounded quotient can reach a whole number that the exact one is just short of.
    quotient = np.floor(x / y)
    short = _left_over(x, y, quotient) * np.sign(y) < 0
    return np.where(np.isinf(x) & (y != 0), math.nan, np.where(short, quotient - 1, quotient))


def _left_over(x: Array, y: Array, quotient: Array) -> Array:
    return np.where(quotient == 0, x, elementwise(Op.MULTIPLY_ADD, -quotient, y, x))


def _remainder(x: Array, y: Array) -> Array:
    if x.dtype.kind != "f":
        return np.where(y == 0, y, x - (x // y) * y)
    # A large quotient is rounded, so it leaves more than y; a second round removes the rest.
    x = _left_over(x, y, np.trunc(x / y))
    return _left_over(x, y, x // y)


def _fmod(x: Array, y: Array) -> Array:
    left = np.abs(x) % np.abs(y)
    return np.where(x < 0, -left, left)


def _rounding(formula: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: formula(x) if x.dtype.kind == "f" else x


def _rint(x: Array) -> Array:
    below = np.floor(x)
    odd = below != 2 * np.floor(below * 0.5)
    return np.copysign(where((x - below > 0.5) | ((x - below == 0.5) & odd), below + 1, below), x)


def _snapped(x: Array) -> Array:
    """Round what is a whole number but for rounding errors, so that floor(log10(1000)) is 3."""
    gap = np.floor(x + 0.5) - x
    return x + stop_gradient(np.where(np.abs(gap / x) < 2 * np.finfo(x.dtype).eps, gap, 0))


def _cbrt(x: Array) -> Array:
    root = np.copysign(np.abs(x) ** (1 / 3), x)
    # A Newton step removes the error that comes from rounding the exponent.
    step = (x / (root * root) - root) / 3
    return _snapped(root + stop_gradient(np.where(np.isfinite(step), step, 0)))


def _signbit(x: Array) -> Array:
    return bits_of(x) < 0


def _arctan2(y: Array, x: Array) -> Array:
    # Dividing the smaller by the larger keeps the value and its slopes finite on both axes.
    steep = np.abs(y) > np.abs(x)
    above, below = where(steep, x, y), where(steep, y, x)
    ratio = above / where(below == 0, 1, below)
    angle = np.arctan(np.where(np.isinf(above), np.sign(above) * np.sign(below), ratio))
    half_turn = np.copysign(math.pi, y)
    return np.where(steep, half_turn / 2 - angle, np.where(_signbit(x), half_turn + angle, angle))


def _hypot(x: Array, y: Array) -> Array:
    largest = stop_gradient(np.maximum(np.abs(x), np.abs(y)))
    scale = np.where((largest > 0) & (largest < math.inf), largest, 1)
    length = scale * np.sqrt(np.square(x / scale) + np.square(y / scale))
    return np.where(np.isinf(x) | np.isinf(y), math.inf, length)


def _arcsinh(x: Array) -> Array:
    size = np.where(x < 0, -x, x)
    value = np.log1p(size + size * (size / (1 + np.hypot(size, 1))))
    return np.where(size == math.inf, x, np.where(x < 0, -value, value))


def _logaddexp(x: Array, y: Array) -> Array:
    # Both selects use one condition, which makes the slope right where x equals y.
    high, low = where(x > y, x, y), where(x > y, y, x)
    return np.where(np.isinf(high) & (low == low), high, high + np.log1p(np.exp(low - high)))


_EXACT_FORMULAS: dict[str, Callable[..., Array]] = {
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "square": lambda x: _as_number(x) * _as_number(x),
    "absolute": lambda x: elementwise(Op.ABSOLUTE, x) if x.dtype.kind in "if" else x,
    "reciprocal": lambda x: (1 / x).astype(x.dtype),
    "floor": _rounding(partial(elementwise, Op.FLOOR)),
    "ceil": _rounding(lambda x: -np.floor(-x)),
    "trunc": _rounding(lambda x: np.copysign(np.floor(np.abs(x)), x)),
    "invert": _invert,
    "greater": lambda x, y: np.less(y, x),
    "greater_equal": lambda x, y: np.less_equal(y, x),
    "not_equal": lambda x, y: ~(x == y),
    "logical_not": lambda x: ~x.astype(bool),
    "sign": lambda x: np.where(x != x, x, (x > 0).astype(x.dtype) - (x < 0)),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "divmod": lambda x, y: (x // y, x % y),
    "fmax": lambda x, y: np.where((x > y) | (y != y), x, y),
    "fmin": lambda x, y: np.where((x < y) | (y != y), x, y),
}
_FLOATING_FORMULAS: dict[str, Callable[..., Array]] = {
    "isnan": lambda x: x != x,
    "isinf": lambda x: np.abs(x) == math.inf,
    "isfinite": lambda x: np.abs(x) < math.inf,
    "signbit": _signbit,
    "copysign": lambda x, y: np.where(_signbit(x) ^ _signbit(y), -x, x),
    "heaviside": lambda x, y: np.where(x == 0, y, np.maximum(np.sign(x), 0)),
    "rint": _rint,
    "cbrt": _cbrt,
    "exp2": lambda x: np.power(2.0, x),
    "exp10": lambda x: np.power(10.0, x),
    "log2": lambda x: _snapped(np.log(x) / math.log(2)),
    "log10": lambda x: _snapped(np.log(x) / math.log(10)),
    "logaddexp": _logaddexp,
    "logit": lambda x: np.log(x / (1 - x)),
    "log_expit": lambda x: -softplus(-x),
    "xlogy": lambda x, y: np.where((x == 0) & ((y <= 0) | (y == math.inf)), 0, x * np.log(y)),
    "hypot": _hypot,
    "tan": lambda x: np.sin(x) / np.cos(x),
    "arctan2": _arctan2,
    "arcsin": lambda x: _arctan2(x, np.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: _arctan2(np.sqrt((1 - x) * (1 + x)), x),
    "sinh": lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
    "arcsinh": _arcsinh,
    "arccosh": lambda x: np.log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
}

#: Whole exponents up to this size become multiplications.
_LARGEST_LITERAL_EXPONENT = 16


def _power(base: Any, exponent: Any, floating: bool = False) -> Array:
    if not isinstance(exponent, (int, float, np.integer, np.floating)):
        return power.traced(base, exponent)
    whole = isinstance(exponent, (int, np.integer)) and exponent >= 0
    x = _as_number(trace(promote([base], floating or not whole)[0]))
    size = abs(float(exponent))
    literal = size == 0.5 or (size.is_integer() and size <= _LARGEST_LITERAL_EXPONENT)
    if x.dtype.kind == "f" and not literal:
        return power.traced(x, exponent)
    result = np.sqrt(x) if size == 0.5 else _repeated_product(x, abs(int(exponent)))
    return trace(primitives.constant(1, x.dtype)) / result if exponent < 0 else result


def _repeated_product(x: Array, count: int) -> Array:
    if count <= 1:
        return x if count else np.ones_like(x)
    half = _repeated_product(x, count // 2)
    return half * half * x if count % 2 else half * half


UFUNCS.update({name: partial(_exact, *ops) for name, ops in _EXACT.items()})
UFUNCS.update({name: partial(elementwise, op, floating=True) for name, op in _FLOATING.items()})
UFUNCS.update({name: partial(_bitwise, op) for name, op in _BITWISE.items()})
UFUNCS.update({name: composite(formula, False) for name, formula in _EXACT_FORMULAS.items()})
UFUNCS.update({name: composite(formula, True) for name, formula in _FLOATING_FORMULAS.items()})
UFUNCS.update(
    logical_and=partial(_logical, Op.AND),
    logical_or=partial(_logical, Op.OR),
    logical_xor=partial(_logical, Op.XOR),
    power=_power,
    float_power=partial(_power, floating=True),
)


def stop_gradient(x: Any) -> Array:
    return elementwise(Op.STOP_GRADIENT, x)


@implements("where")
def where(condition: Any, x: Any, y: Any) -> Array:
    return trace(primitives.elementwise(Op.SELECT, node_of(condition, BOOL), *promote([x, y])))


@implements("clip")
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Array:
    low, high = a_min if min is None else min, a_max if max is None else max
    a = trace(node_of(a)) if low is None else UFUNCS["maximum"](a, low)
    return a if high is None else UFUNCS["minimum"](a, high)


@implements("astype")
def astype(x: Any, dtype: Any, copy: bool = True) -> Array:
    if not copy and x.dtype == dtype:
        return x
    # Python's `float` and `int` name no width, so they take the graph's.
    if dtype is float:
        return trace(promote([x], floating=True)[0])
    target = context().integer_dtype if dtype is int else np.dtype(dtype)
    if target.kind not in "biu" and target.name not in ("float32", "float64"):
        refuse(f"The type {target} cannot be traced.", "Use float32, float64, integers or bool.")
    return trace(node_of(x, target))


@implements("round", "around")
def round_(a: Any, decimals: int = 0) -> Array:
    if a.dtype.kind != "f" and decimals >= 0:
        return a.copy()
    scale = 10.0 ** abs(decimals)
    with tracing():
        rounded = np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale
    return rounded.astype(a.dtype)


@implements("nan_to_num")
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    if x.dtype.kind != "f":
        return x.copy()
    limit = np.finfo(x.dtype).max
    result = np.where(x == math.inf, limit if posinf is None else posinf, x)
    result = np.where(x == -math.inf, -limit if neginf is None else neginf, result)
    return np.where(np.isnan(x), nan, result)
