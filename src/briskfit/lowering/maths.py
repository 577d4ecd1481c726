"""The transcendental functions, as branch-free arithmetic that runs on whole vectors.

Each reduces its argument to a short interval, sums a series there, and undoes the reduction.
docs/tracing.md states their errors, and the tests hold them to it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from briskfit.graph import primitives
from briskfit.graph.nodes import INT32, Node, Op, dependants, rewrite, walk
from briskfit.graph.tracer import Array, elementwise, trace, tracing

_PASS_NAN = (Op.CHAIN, Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE, Op.NEGATIVE, Op.SELECT)
_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")


def _by_width(x: Array, single: Any, double: Any) -> Any:
    return single if x.dtype.itemsize == 4 else double


def _fused(a: Array, b: Array, c: Array) -> Array:
    return elementwise(Op.MULTIPLY_ADD, a, b, c)


def _polynomial(x: Array, coefficients: Sequence[float], halved: bool = False) -> Array:
    """Horner's rule, constant term first. A long series runs as two chains, which overlap."""
    if len(coefficients) > 8 and not halved:
        even, odd = (_polynomial(x * x, coefficients[i::2], halved=True) for i in (0, 1))
        return _fused(odd, x, even)
    return functools.reduce(lambda total, c: _fused(total, x, c), reversed(coefficients))


def _bits(x: Array) -> Array:
    return trace(primitives.bitcast(x.node, np.dtype(f"i{x.dtype.itemsize}")))


def _from_bits(bits: Array) -> Array:
    return trace(primitives.bitcast(bits.node, np.dtype(f"f{bits.dtype.itemsize}")))


def _parts(value: Fraction, bits: int, count: int) -> list[float]:
    """Floats that sum to `value`. All but the last are short, so their multiples are exact."""
    parts = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(value)[1] - bits)
        parts.append(float(value // unit * unit))
        value -= Fraction(parts[-1])
    return [*parts, float(value)]


def _nearest(x: Array, scale: float) -> tuple[Array, Array]:
    """x·scale rounded to a whole number, and a word whose low bits hold that number."""
    shift = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = _fused(x, scale, shift)
    return shifted - shift, _bits(shifted)


def _exponential_parts(x: Array) -> tuple[Array, Array]:
    """(h, q) with exp(x) = 2h·(1 + q). Halving h lets the largest finite results through."""
    form = np.finfo(x.dtype)
    whole, bits = _nearest(x, 1 / math.log(2))
    for part in _parts(_LN2, form.nmant - 11, 2):
        x = _fused(whole, -part, x)
    series = [1 / math.factorial(n) for n in range(2, _by_width(x, 8, 14))]
    half_scale = _from_bits((bits + (form.maxexp - 2)) << form.nmant)
    return half_scale, _fused(_polynomial(x, series), x * x, x)


def _clamp_exponent(x: Array) -> Array:
    form = np.finfo(x.dtype)
    return np.clip(x, form.minexp * math.log(2), (form.maxexp + 0.25) * math.log(2))


def _exp(x: Array) -> Array:
    half_scale, rest = _exponential_parts(_clamp_exponent(x))
    return _fused(rest, 2, 2) * half_scale


def _expm1_in_range(x: Array) -> Array:
    half_scale, rest = _exponential_parts(x)
    return 2 * _fused(half_scale, rest, half_scale - 0.5)


def _tanh(x: Array) -> Array:
    grown = _expm1_in_range(np.clip(x + x, -40, 40))
    return grown / (grown + 2)


def _log(x: Array) -> Array:
    form = np.finfo(x.dtype)
    root_half = int(np.array(math.sqrt(0.5), x.dtype).view(f"i{x.dtype.itemsize}"))
    exponent = (_bits(x) - root_half) >> form.nmant
    excess = _from_bits(_bits(x) - (exponent << form.nmant)) - 1
    # log(1 + e) = 2·atanh(s) for s = e / (2 + e), and 2s = e - s·e keeps the leading term exact.
    ratio = excess / (2 + excess)
    square = ratio * ratio
    tail = square * _polynomial(square, [2 / n for n in range(3, _by_width(x, 11, 23), 2)])
    high, low = _parts(_LN2, form.nmant - 11, 2)
    whole = exponent.astype(INT32).astype(x.dtype)
    value = _fused(whole, high, excess + _fused(ratio, tail - excess, whole * low))
    special = np.where(x == 0, -math.inf, np.where(x < 0, math.nan, x))
    return np.where((x > 0) & (x < math.inf), value, special)


def _log1p(x: Array) -> Array:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return _log(rounded) + np.where(np.abs(lost) < 1, lost, 0)


def _power(x: Array, y: Array) -> Array:
    size = np.where((np.abs(x) == 1) | (y == 0), 1, _exp(y * _log(np.abs(x))))
    whole = np.floor(y) == y
    odd = whole & (np.floor(y * 0.5) != y * 0.5)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return np.where(undefined, math.nan, np.where(odd & (_bits(x) < 0), -size, size))


def _sine(quarter_turns: int, x: Array) -> Array:
    digits = (np.finfo(x.dtype).nmant + 1) // 2
    # The multiple of π/2 is taken off in two halves, each so short that every product is exact.
    coarse = _nearest(x, 2 / math.pi / 2**digits)[0] * 2**digits
    parts = _parts(_HALF_PI, digits, _by_width(x, 5, 4))
    rest = _fused(coarse, -parts[0], x)
    fine, bits = _nearest(_fused(coarse, -parts[1], rest), 2 / math.pi)
    rest = _fused(fine, -parts[0], rest)
    for part in parts[1:]:
        rest = _fused(fine, -part, _fused(coarse, -part, rest))
    # Far past the last argument that resolves a turn, only the result's range can be kept.
    rest = np.where(np.abs(rest) < 0.9, rest, x - x)
    square, terms = rest * rest, _by_width(x, 6, 10)
    odd, even = ([(-1) ** n / math.factorial(2 * n + k) for n in range(1, terms)] for k in (1, 0))
    sine = _fused(_polynomial(square, odd[:-1]), square * rest, rest)
    cosine = _fused(_polynomial(square, even), square, 1)
    quadrant = bits + quarter_turns
    value: Array = np.where(quadrant & 1 == 0, sine, cosine)
    return np.where(quadrant & 2 == 0, value, -value)


def _arctan(x: Array) -> Array:
    size = np.abs(x)
    steep, middle = size > math.tan(3 * math.pi / 8), size > math.tan(math.pi / 8)
    above = np.where(steep, -1, np.where(middle, size - 1, size))
    small = above / np.where(steep, size, np.where(middle, size + 1, 1))
    square = small * small
    series = [(-1) ** n / (2 * n + 1) for n in range(1, _by_width(x, 9, 20))]
    angle = _fused(_polynomial(square, series), square * small, small)
    angle = angle + np.where(steep, math.pi / 2, np.where(middle, math.pi / 4, 0 * square))
    return np.where(x < 0, -angle, angle)


@functools.cache
def _erfc_fit(limit: float, degree: int) -> tuple[float, float, list[float]]:
    """A polynomial for erfc(x)·exp(x²) / t, in scale·t + shift, where t = 1 / (3 + x)."""
    low, high = 1 / (3 + limit), 1 / 3
    scale, shift = 2 / (high - low), -(high + low) / (high - low)
    nodes = np.cos(np.linspace(0, math.pi, 300))
    # On a coarse grid the squares are exact, so the samples are as good as the library's erfc.
    points = np.round((scale / (nodes - shift) - 3) * 2**20) / 2**20
    samples = np.array([math.erfc(x) * math.exp(x * x) * (3 + x) for x in points])
    basis = np.polynomial.chebyshev.chebvander(scale / (3 + points) + shift, degree)
    weights = np.zeros(degree + 1)
    for _ in range(2):  # The second pass removes the rounding error of the first.
        weights += np.linalg.lstsq(basis, samples - basis @ weights)[0]
    return scale, shift, np.polynomial.chebyshev.cheb2poly(weights).tolist()


def _erfc(x: Array) -> Array:
    limit, degree = _by_width(x, (9.5, 9), (26.5, 22))
    scale, shift, coefficients = _erfc_fit(limit, degree)
    size = np.minimum(np.abs(x), limit + 1)
    inverse = 1 / (3 + size)
    # Rounding x² would cost x² units in the last place; the square of a short head is exact.
    head = _from_bits(_bits(size) & -(1 << (np.finfo(x.dtype).nmant // 2 + 1)))
    tail = (head - size) * (head + size)
    series = [1 / math.factorial(n) for n in range(_by_width(x, 6, 4))]
    scaled = _polynomial(_fused(inverse, scale, shift), coefficients) * inverse
    value = scaled * _polynomial(tail, series) * _exp(-head * head)
    return np.where(x < 0, 2 - value, value)


def _erf(x: Array) -> Array:
    series = [
        (-1) ** n * 2 / math.sqrt(math.pi) / (math.factorial(n) * (2 * n + 1))
        for n in range(_by_width(x, 9, 16))
    ]
    outer = 1 - _erfc(np.abs(x))
    return np.where(
        np.abs(x) < 0.75, x * _polynomial(x * x, series), np.where(x < 0, -outer, outer)
    )


def _chain(x: Array, y: Array) -> Array:
    return np.where((x == 0) | (y == 0), 0, x * y)


def without_chain_guards(roots: Sequence[Node]) -> list[Node] | None:
    """The roots with plain products for CHAIN, if wherever that changes one, it makes it NaN.

    Returns `None` where there is too little to gain, or a comparison could swallow the NaN.
    """
    order = walk(roots)
    chains = [node for node in order if node.op is Op.CHAIN]
    affected = dependants(order, chains)
    if len(chains) < 3 or any(
        x.op not in _PASS_NAN or x.dtype != chains[0].dtype for x in affected
    ):
        return None
    return rewrite(
        roots, lambda x: Node(Op.MULTIPLY, x.inputs, (), x.dtype) if x.op is Op.CHAIN else x
    )


def floor_by_rounding(x: Array) -> Array:
    """For processors with no instruction for it."""
    shift = np.where(x < 0, -1, np.ones_like(x)) * 2.0 ** np.finfo(x.dtype).nmant
    nearest = (x + shift) - shift
    return np.where(np.abs(x) < np.abs(shift), np.where(nearest > x, nearest - 1, nearest), x)


FORMULAS: dict[Op, Callable[..., Array]] = {
    Op.EXP: _exp,
    Op.EXPM1: lambda x: _expm1_in_range(_clamp_exponent(x)),
    Op.LOG: _log,
    Op.LOG1P: _log1p,
    Op.POWER: _power,
    Op.SIN: functools.partial(_sine, 0),
    Op.COS: functools.partial(_sine, 1),
    Op.ARCTAN: _arctan,
    Op.TANH: _tanh,
    Op.LOGISTIC: lambda x: 1 / (1 + _exp(-x)),
    Op.ERF: _erf,
    Op.ERFC: _erfc,
}


def expand(node: Node, formula: Callable[..., Array] | None = None) -> Node:
    """A scalar node in terms of what every back end has, or of the formula given."""
    formula = formula or (_chain if node.op is Op.CHAIN else FORMULAS.get(node.op))
    if formula is None:
        return node
    with tracing(node.dtype):
        return formula(*map(trace, node.inputs)).node
