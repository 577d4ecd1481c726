"""`exp` and `expm1`, and the pieces of them that other functions are built from."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from briskfit.graph.functions.definition import define
from briskfit.graph.functions.floats import (
    by_width,
    economised,
    fused,
    polynomial,
    power_of_two,
    short_parts,
)
from briskfit.graph.tracer import Array

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
#: What is left of an exponent, once the nearest multiple of log 2 is taken off, is at most this.
REST = 0.35
_SERIES = tuple(1 / math.factorial(n) for n in range(2, 16))


def ln2_parts(x: Array) -> list[float]:
    """log 2 as a head, whose product with any exponent of such a float is exact, and a tail."""
    return short_parts(LN2, np.finfo(x.dtype).nmant - 11, 2)


def reduced(x: Array, sign: int = 1, offset: int = 0) -> tuple[Array, Array]:
    """(p, r) with exp(sign·x)·2ᵒᶠᶠˢᵉᵗ = p·exp(sign·r), where p is a power of 2 and r is small."""
    whole, power = power_of_two(x, sign / math.log(2), offset)
    for part in ln2_parts(x):
        x = fused(whole, -sign * part, x)
    return power, x


def exp_series(like: Array) -> list[float]:
    """The coefficients of exp(r), for r within `REST`."""
    return [1.0, 1.0, *economised(_SERIES, -REST, REST, by_width(like, 5, 10))]


def small_expm1(rest: Array) -> Array:
    return fused(polynomial(rest, exp_series(rest)[2:]), rest * rest, rest)


def _halved(x: Array) -> tuple[Array, Array]:
    """(h, r) with exp(x) = 2h·exp(r). Halving h lets the largest finite results through."""
    form = np.finfo(x.dtype)
    within = np.clip(x, form.minexp * math.log(2), (form.maxexp + 0.25) * math.log(2))
    return reduced(within, offset=-1)


def _exp(x: Array) -> Array:
    half, rest = _halved(x)
    return polynomial(rest, [2 * coefficient for coefficient in exp_series(x)]) * half


exp = define("exp", reference=np.exp, partials=lambda result, x: (result,), expansion=_exp)


def _expm1(x: Array) -> Array:
    half, rest = _halved(x)
    return 2 * fused(half, small_expm1(rest), half - 0.5)


define(
    "expm1",
    reference=np.expm1,
    partials=lambda result, x: (np.exp(x),),
    expansion=_expm1,
    portable=lambda x: np.tanh(x / 2) * (np.exp(x) + 1),
)
