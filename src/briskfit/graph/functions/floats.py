"""The vocabulary of expansions: series, fused products, and the bits of a float."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from briskfit.graph import primitives
from briskfit.graph.nodes import Op
from briskfit.graph.tracer import Array, elementwise, trace


def by_width(x: Array, single: Any, double: Any) -> Any:
    return single if x.dtype.itemsize == 4 else double


def fused(a: Any, b: Any, c: Any) -> Array:
    """a·b + c. It is rounded once where the hardware can, but no expansion may rely on that."""
    return elementwise(Op.MULTIPLY_ADD, a, b, c)


def polynomial(x: Array, coefficients: Sequence[Any]) -> Array:
    """Constant term first."""
    if len(coefficients) <= 8:
        return functools.reduce(lambda total, c: fused(total, x, c), reversed(coefficients))
    # The tail of a long series runs as two chains, which the processor overlaps. That rounds
    # more often, so the terms that count most stay out of it.
    even, odd = (polynomial(x * x, coefficients[first::2]) for first in (2, 3))
    return polynomial(x, [*coefficients[:2], fused(odd, x, even)])


@functools.cache
def economised(series: tuple[float, ...], low: float, high: float, terms: int) -> list[float]:
    """So many coefficients that follow a longer series about as well as any can, on an interval.

    Each last term is traded for lower ones by way of Chebyshev's polynomial of its degree, which
    stays closest to 0 there.
    """
    coefficients = np.array(series)
    for degree in range(len(series) - 1, terms - 1, -1):
        angles = (np.arange(degree) + 0.5) * (math.pi / degree)
        chebyshev = np.poly(low + (high - low) * (1 + np.cos(angles)) / 2)[::-1]
        coefficients = (coefficients - coefficients[-1] * chebyshev)[:-1]
    return coefficients.tolist()


def bits_of(x: Array) -> Array:
    return trace(primitives.bitcast(x.node, np.dtype(f"i{x.dtype.itemsize}")))


def from_bits(bits: Array) -> Array:
    return trace(primitives.bitcast(bits.node, np.dtype(f"f{bits.dtype.itemsize}")))


def with_sign_of(size: Array, x: Array) -> Array:
    """`np.copysign`, for a size that is not negative."""
    return from_bits(bits_of(size) | (bits_of(x) & np.iinfo(bits_of(x).dtype).min))


def head_of(x: Array) -> Array:
    """The leading half of the digits. A product of two such numbers is exact."""
    return from_bits(bits_of(x) & -(1 << (np.finfo(x.dtype).nmant // 2 + 1)))


def short_parts(value: Fraction, bits: int, count: int) -> list[float]:
    """Floats that sum to `value`. All but the last are short, so their multiples are exact."""
    parts = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(value)[1] - bits)
        parts.append(float(value // unit * unit))
        value -= Fraction(parts[-1])
    return [*parts, float(value)]


def nearest(x: Array, scale: float, offset: int = 0) -> tuple[Array, Array]:
    """x·scale rounded to a whole number, and a word whose low bits hold that plus `offset`."""
    shift = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + offset
    shifted = fused(x, scale, shift)
    return shifted - shift, bits_of(shifted)


def power_of_two(x: Array, scale: float, offset: int = 0) -> tuple[Array, Array]:
    """n = x·scale rounded to a whole number, and 2ⁿ⁺ᵒᶠᶠˢᵉᵗ.

    One step beyond the exponents of normal numbers, the power is 0 or infinite. The caller must
    keep x from going further.
    """
    form = np.finfo(x.dtype)
    whole, bits = nearest(x, scale, form.maxexp - 1 + offset)
    return whole, from_bits(bits << form.nmant)
