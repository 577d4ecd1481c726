"""`tanh` and the logistic function.

Both end in a division. So they take exp(2r) as (c + r) / (c - r), with c = r·coth(r), whose series
is half as long as that of `exp`, and the two divisions become one.
"""

from __future__ import annotations

import math

import numpy as np

from briskfit.graph.functions.definition import define
from briskfit.graph.functions.exponentials import REST, reduced
from briskfit.graph.functions.floats import (
    by_width,
    economised,
    fused,
    polynomial,
    power_of_two,
    with_sign_of,
)
from briskfit.graph.tracer import Array

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
#: (r·coth(r) - 1) / r², in powers of r².
_COTH = tuple(4**n * b / math.factorial(2 * n) for n, b in enumerate(_BERNOULLI, 1))


def _times_coth(x: Array, scale: float) -> Array:
    """x·coth(scale·x), where scale·x is within half of `REST`."""
    series = [1, *economised(_COTH, 0, (REST / 2) ** 2, by_width(x, 2, 5))]
    return polynomial(x * x, [c * scale ** (2 * n - 1) for n, c in enumerate(series)])


def _tanh(x: Array) -> Array:
    size = np.minimum(np.abs(x), 20)
    whole, half_power = power_of_two(size, 2 / math.log(2), offset=-1)
    # One piece of log 2 is enough: where its error counts, tanh is flat.
    rest = fused(whole, -math.log(2) / 2, size)
    even, excess = _times_coth(rest, 1), half_power - 0.5
    return with_sign_of(fused(excess, even + rest, rest) / fused(excess, even + rest, even), x)


define(
    "tanh",
    reference=np.tanh,
    partials=lambda result, x: (1 - result * result,),
    expansion=_tanh,
    tame=True,
)


def odds(x: Array) -> tuple[Array, Array, Array]:
    """(a, p, b) with exp(x) = a / (p·b). The power of 2, p, is infinite for a very negative x."""
    limit = np.finfo(x.dtype).maxexp * math.log(2)
    power, rest = reduced(np.clip(x, -limit, 50), sign=-1)
    even = _times_coth(rest, 0.5)
    return even + rest, power, even - rest


def _sigmoid(x: Array) -> Array:
    above, power, below = odds(x)
    return above / fused(power, below, above)


sigmoid = define(
    "expit",
    reference=lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    partials=lambda result, x: (result * (1 - result),),
    expansion=_sigmoid,
    tame=True,
)
