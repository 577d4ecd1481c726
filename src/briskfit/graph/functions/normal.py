"""The error function and its kin.

The tail of the normal distribution is a Gaussian times a ratio that varies slowly, and that a
polynomial follows well.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from briskfit.graph.functions.definition import define
from briskfit.graph.functions.exponentials import exp_series, ln2_parts, small_expm1
from briskfit.graph.functions.floats import (
    by_width,
    economised,
    fused,
    head_of,
    polynomial,
    power_of_two,
    with_sign_of,
)
from briskfit.graph.tracer import Array

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_PEAK = 1 / math.sqrt(2 * math.pi)
#: Beyond this, the density is 0 in any width. Stopping there avoids infinity times 0.
_FLAT = 40
_ERF = tuple((-1) ** n * _ERF_SLOPE / (math.factorial(n) * (2 * n + 1)) for n in range(18))

_plain_erfc = np.vectorize(math.erfc, otypes=[float])


@functools.cache
def _ratio_fit(limit: float, pole: float, degree: int) -> tuple[float, list[float]]:
    """A polynomial for erfc(x)·exp(x²)·(pole + x) up to `limit`, in 1 - scale·x / (pole + x)."""
    scale = 2 * (pole + limit) / limit
    fractions = (1 - np.cos(np.linspace(0, math.pi, 300))) / scale
    # On a coarse grid the squares are exact, so the samples are as good as the library's erfc.
    points = np.round(pole * fractions / (1 - fractions) * 2**20) / 2**20
    samples = np.array([math.erfc(x) * math.exp(x * x) * (pole + x) for x in points])
    basis = np.polynomial.chebyshev.chebvander(1 - scale * points / (pole + points), degree)
    weights = np.zeros(degree + 1)
    for _ in range(2):  # The second pass removes the rounding error of the first.
        weights += np.linalg.lstsq(basis, samples - basis @ weights)[0]
    return scale, np.polynomial.chebyshev.cheb2poly(weights).tolist()


def _ratio(size: Array, rate: float, factor: float) -> Array:
    """factor·erfc(s)·exp(s²), for s = √rate·size."""
    limit, pole, degree = by_width(size, (9.4, 2, 8), (26.6, 4, 20))
    scale, coefficients = _ratio_fit(limit, pole, degree)
    root = math.sqrt(rate)
    inverse = 1 / (pole / root + size)
    series = [coefficient * factor / root for coefficient in coefficients]
    return polynomial(fused(inverse, size * -scale, 1), series) * inverse


def _size(x: Array, rate: float) -> Array:
    """|x|, up to where exp(-rate·x²) is 0."""
    return np.minimum(np.abs(x), math.sqrt((1 - np.finfo(x.dtype).minexp) * math.log(2) / rate))


def _tail(x: Array, rate: float, factor: float) -> Array:
    """factor·erfc(√rate·|x|), for a rate that is a power of 2."""
    size = _size(x, rate)
    whole, power = power_of_two(size * size, -rate / math.log(2))
    # Rounding x² would cost x² units in the last place; the square of a short head is exact.
    head, (high, low) = head_of(size), ln2_parts(x)
    rest = fused(whole, -high, -rate * head * head)
    rest = rest + fused(rate * (head - size), head + size, whole * -low)
    ratio = _ratio(size, rate, factor)
    return fused(ratio, small_expm1(rest), ratio) * power


def _erf(x: Array) -> Array:
    size = np.abs(x)
    near = size * polynomial(x * x, economised(_ERF, 0, 0.75**2, by_width(x, 6, 11)))
    return with_sign_of(np.where(size < 0.75, near, 1 - _tail(x, 1, 1)), x)


erf = define(
    "erf",
    reference=np.vectorize(math.erf, otypes=[float]),
    partials=lambda result, x: (_ERF_SLOPE * np.exp(-x * x),),
    expansion=_erf,
    tame=True,
)


def _erfc(x: Array) -> Array:
    tail = _tail(x, 1, 1)
    return np.where(x < 0, 2 - tail, tail)


erfc = define(
    "erfc",
    reference=_plain_erfc,
    partials=lambda result, x: (-_ERF_SLOPE * np.exp(-x * x),),
    expansion=_erfc,
    portable=lambda x: 1 - erf(x),
    tame=True,
)


def _density(x: Array) -> Array:
    return _PEAK * np.exp(-0.5 * x * x)


def _ndtr(x: Array) -> Array:
    tail = _tail(x, 0.5, 0.5)
    return np.where(x < 0, tail, 1 - tail)


ndtr = define(
    "ndtr",
    reference=lambda x: _plain_erfc(x.astype(float) * -math.sqrt(0.5)) / 2,
    partials=lambda result, x: (_density(x),),
    expansion=_ndtr,
    portable=lambda x: 0.5 + 0.5 * erf(x * math.sqrt(0.5)),
    tame=True,
)


def _gelu_parts(x: Array) -> tuple[Array, Array, Array]:
    """s = |x|, exp(-s²/2), and Φ(-s) over that. The square is rounded, which is quicker."""
    size = _size(x, 0.5)
    square = size * size
    whole, power = power_of_two(square, -0.5 / math.log(2))
    series = [c * (-0.5) ** n for n, c in enumerate(exp_series(x))]
    gaussian = polynomial(fused(whole, 2 * math.log(2), square), series) * power
    return size, gaussian, _ratio(size, 0.5, 0.5)


def _gelu(x: Array) -> Array:
    size, gaussian, ratio = _gelu_parts(x)
    return fused(-size * ratio, gaussian, np.maximum(x, 0))


def _gelu_slope(x: Array) -> Array:
    size, gaussian, ratio = _gelu_parts(x)
    left = fused(size, -_PEAK, ratio) * gaussian
    return np.where(x < 0, left, 1 - left)


def _plain_gelu_slope(x: Array) -> Array:
    return ndtr(x) + np.clip(x, -_FLAT, _FLAT) * _density(x)


gelu_slope = define(
    "gelu_slope",
    reference=_plain_gelu_slope,
    partials=lambda result, x: ((2 - x * x) * _density(x),),
    expansion=_gelu_slope,
    portable=_plain_gelu_slope,
    tame=True,
)
gelu = define(
    "gelu",
    reference=lambda x: np.maximum(x, -_FLAT) * ndtr(x),
    partials=lambda result, x: (gelu_slope(x),),
    expansion=_gelu,
    portable=lambda x: x * ndtr(x),
    early_slope=True,
    tame=True,
)
