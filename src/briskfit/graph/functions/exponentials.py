"""`exp` and `expm1`."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from briskfit.graph.functions.definition import define
from briskfit.graph.functions.floats import (
    by_width,
    from_bits,
    fused,
    nearest,
    polynomial,
    short_parts,
)
from briskfit.graph.tracer import Array

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")


def _exponential_parts(x: Array) -> tuple[Array, Array]:
    """(h, q) with exp(x) = 2h·(1 + q). Halving h lets the largest finite results through."""
    form = np.finfo(x.dtype)
    whole, bits = nearest(x, 1 / math.log(2))
    for part in short_parts(LN2, form.nmant - 11, 2):
        x = fused(whole, -part, x)
    series = [1 / math.factorial(n) for n in range(2, by_width(x, 8, 14))]
    half_scale = from_bits((bits + (form.maxexp - 2)) << form.nmant)
    return half_scale, fused(polynomial(x, series), x * x, x)


def _clamp_exponent(x: Array) -> Array:
    form = np.finfo(x.dtype)
    return np.clip(x, form.minexp * math.log(2), (form.maxexp + 0.25) * math.log(2))


def _exp(x: Array) -> Array:
    half_scale, rest = _exponential_parts(_clamp_exponent(x))
    return fused(rest, 2, 2) * half_scale


def expm1_in_range(x: Array) -> Array:
    half_scale, rest = _exponential_parts(x)
    return 2 * fused(half_scale, rest, half_scale - 0.5)


exp = define("exp", reference=np.exp, partials=lambda result, x: (result,), expansion=_exp)
define(
    "expm1",
    reference=np.expm1,
    partials=lambda result, x: (np.exp(x),),
    expansion=lambda x: expm1_in_range(_clamp_exponent(x)),
    portable=lambda x: np.tanh(x / 2) * (np.exp(x) + 1),
)
