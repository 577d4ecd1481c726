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


def fused(a: Array, b: Array, c: Array) -> Array:
    return elementwise(Op.MULTIPLY_ADD, a, b, c)


def polynomial(x: Array, coefficients: Sequence[float], halved: bool = False) -> Array:
    """Horner's rule, constant term first. A long series runs as two chains, which overlap."""
    if len(coefficients) > 8 and not halved:
        even, odd = (polynomial(x * x, coefficients[i::2], halved=True) for i in (0, 1))
        return fused(odd, x, even)
    return functools.reduce(lambda total, c: fused(total, x, c), reversed(coefficients))


def bits_of(x: Array) -> Array:
    return trace(primitives.bitcast(x.node, np.dtype(f"i{x.dtype.itemsize}")))


def from_bits(bits: Array) -> Array:
    return trace(primitives.bitcast(bits.node, np.dtype(f"f{bits.dtype.itemsize}")))


def short_parts(value: Fraction, bits: int, count: int) -> list[float]:
    """Floats that sum to `value`. All but the last are short, so their multiples are exact."""
    parts = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(value)[1] - bits)
        parts.append(float(value // unit * unit))
        value -= Fraction(parts[-1])
    return [*parts, float(value)]


def nearest(x: Array, scale: float) -> tuple[Array, Array]:
    """x·scale rounded to a whole number, and a word whose low bits hold that number."""
    shift = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = fused(x, scale, shift)
    return shifted - shift, bits_of(shifted)
