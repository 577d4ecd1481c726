"""The error function and its kin."""

from __future__ import annotations

import functools
import math

import numpy as np

from briskfit.graph.functions.definition import define
from briskfit.graph.functions.floats import (
    bits_of,
    by_width,
    from_bits,
    fused,
    polynomial,
)
from briskfit.graph.tracer import Array

_ERF_SLOPE = 2 / math.sqrt(math.pi)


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
    limit, degree = by_width(x, (9.5, 9), (26.5, 22))
    scale, shift, coefficients = _erfc_fit(limit, degree)
    size = np.minimum(np.abs(x), limit + 1)
    inverse = 1 / (3 + size)
    # Rounding x² would cost x² units in the last place; the square of a short head is exact.
    head = from_bits(bits_of(size) & -(1 << (np.finfo(x.dtype).nmant // 2 + 1)))
    tail = (head - size) * (head + size)
    series = [1 / math.factorial(n) for n in range(by_width(x, 6, 4))]
    scaled = polynomial(fused(inverse, scale, shift), coefficients) * inverse
    value = scaled * polynomial(tail, series) * np.exp(-head * head)
    return np.where(x < 0, 2 - value, value)


def _erf(x: Array) -> Array:
    series = [
        (-1) ** n * 2 / math.sqrt(math.pi) / (math.factorial(n) * (2 * n + 1))
        for n in range(by_width(x, 9, 16))
    ]
    outer = 1 - _erfc(np.abs(x))
    return np.where(np.abs(x) < 0.75, x * polynomial(x * x, series), np.where(x < 0, -outer, outer))


erf = define(
    "erf",
    reference=np.vectorize(math.erf, otypes=[float]),
    partials=lambda result, x: (_ERF_SLOPE * np.exp(-x * x),),
    expansion=_erf,
    tame=True,
)
erfc = define(
    "erfc",
    reference=np.vectorize(math.erfc, otypes=[float]),
    partials=lambda result, x: (-_ERF_SLOPE * np.exp(-x * x),),
    expansion=_erfc,
    portable=lambda x: 1 - erf(x),
    tame=True,
)
