"""The smooth rectifiers. As plain formulas, their derivatives would repeat most of their work."""

from __future__ import annotations

import math

import numpy as np

from briskfit.graph.functions.definition import define
from briskfit.graph.functions.exponentials import small_expm1
from briskfit.graph.functions.floats import by_width, economised, fused, polynomial, power_of_two
from briskfit.graph.functions.logarithms import ATANH
from briskfit.graph.functions.sigmoids import odds, sigmoid
from briskfit.graph.tracer import Array


def _silu(x: Array) -> Array:
    return x * sigmoid(x)


silu = define(
    "silu",
    reference=_silu,
    partials=lambda result, x: (sigmoid(x) + _silu(x) * (1 - sigmoid(x)),),
    expansion=_silu,
    early_slope=True,
    tame=True,
)


def _softplus(x: Array) -> Array:
    above, power, below = odds(x)
    small, large = np.where(x > 0, power * below, above), np.where(x > 0, above, power * below)
    # log(1 + t) = 2·atanh(s / 2) for s = t / (1 + t/2), and here t = small / large is at most 1.
    ratio = small / fused(small, 0.5, large)
    series = [1, *economised(ATANH, 0, 1 / 9, by_width(x, 4, 10))]
    factor = polynomial(ratio * ratio, [c / 4**n for n, c in enumerate(series)])
    return fused(ratio, factor, np.maximum(x, 0))


def _plain_softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


softplus = define(
    "softplus",
    reference=_plain_softplus,
    partials=lambda result, x: (sigmoid(x),),
    expansion=_softplus,
    portable=_plain_softplus,
    early_slope=True,
    tame=True,
)


def _elu(x: Array) -> Array:
    # Above 0 this is out of range, but not used. One piece of log 2 is enough, as for tanh.
    bounded = np.maximum(x, -50)
    whole, power = power_of_two(bounded, 1 / math.log(2))
    below = fused(power, small_expm1(fused(whole, -math.log(2), bounded)), power - 1)
    return np.where(x < 0, below, x)


def _plain_elu(x: Array) -> Array:
    return np.where(x > 0, x, np.expm1(np.minimum(x, 0)))


elu = define(
    "elu",
    reference=_plain_elu,
    partials=lambda result, x: (np.minimum(result, 0) + 1,),
    expansion=_elu,
    portable=_plain_elu,
    tame=True,
)


def _mish_parts(x: Array) -> tuple[Array, Array]:
    """tanh(softplus(x)), which is a ratio of polynomials in eˣ, and x times its slope."""
    bounded = np.minimum(x, 21)
    power = np.exp(bounded)
    grown = power * (power + 2)
    total = grown + 2
    return grown / total, 4 * bounded * (power / total) * ((power + 1) / total)


def _mish(x: Array) -> Array:
    return x * _mish_parts(x)[0]


mish = define(
    "mish",
    reference=lambda x: x * np.tanh(softplus(x)),
    partials=lambda result, x: (np.add(*_mish_parts(x)),),
    expansion=_mish,
    early_slope=True,
    tame=True,
)
