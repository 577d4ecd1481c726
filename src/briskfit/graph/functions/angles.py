"""`sin`, `cos` and `arctan`, of which the other functions of angles are formulas."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

import numpy as np

from briskfit.graph.functions.definition import define
from briskfit.graph.functions.floats import (
    by_width,
    economised,
    fused,
    nearest,
    polynomial,
    short_parts,
    with_sign_of,
)
from briskfit.graph.tracer import Array

_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")
#: The series of each function, less its leading term and the next one's power, in powers of x².
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(1, 11))
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(1, 11))
_ARCTAN = tuple((-1) ** n / (2 * n + 1) for n in range(1, 24))


def _sine(quarter_turns: int, x: Array) -> Array:
    digits = (np.finfo(x.dtype).nmant + 1) // 2
    # The multiple of π/2 is taken off in two halves, each so short that every product is exact.
    coarse = nearest(x, 2 / math.pi / 2**digits)[0] * 2**digits
    parts = short_parts(_HALF_PI, digits, by_width(x, 5, 4))
    rest = fused(coarse, -parts[0], x)
    fine, bits = nearest(fused(coarse, -parts[1], rest), 2 / math.pi)
    rest = fused(fine, -parts[0], rest)
    for part in parts[1:]:
        rest = fused(fine, -part, fused(coarse, -part, rest))
    # Far past the last argument that resolves a turn, only the result's range can be kept.
    rest = np.where(np.abs(rest) < 0.9, rest, x - x)
    square = rest * rest
    odd = economised(_SINE, 0, 0.81, by_width(x, 4, 7))
    even = economised(_COSINE, 0, 0.81, by_width(x, 4, 7))
    sine = fused(polynomial(square, odd), square * rest, rest)
    cosine = fused(polynomial(square, even), square, 1)
    quadrant = bits + quarter_turns
    value: Array = np.where(quadrant & 1 == 0, sine, cosine)
    return np.where(quadrant & 2 == 0, value, -value)


define(
    "sin",
    reference=np.sin,
    partials=lambda result, x: (np.cos(x),),
    expansion=functools.partial(_sine, 0),
    tame=True,
)
define(
    "cos",
    reference=np.cos,
    partials=lambda result, x: (-np.sin(x),),
    expansion=functools.partial(_sine, 1),
    tame=True,
)


def _arctan(x: Array) -> Array:
    size = np.abs(x)
    steep, middle = size > math.tan(3 * math.pi / 8), size > math.tan(math.pi / 8)
    above = np.where(steep, -1, np.where(middle, size - 1, size))
    small = above / np.where(steep, size, np.where(middle, size + 1, 1))
    square = small * small
    series = economised(_ARCTAN, 0, math.tan(math.pi / 8) ** 2, by_width(x, 5, 11))
    angle = fused(polynomial(square, series), square * small, small)
    angle = angle + np.where(steep, math.pi / 2, np.where(middle, math.pi / 4, 0 * square))
    return with_sign_of(angle, x)


define(
    "arctan",
    reference=np.arctan,
    partials=lambda result, x: (1 / (1 + x * x),),
    expansion=_arctan,
    tame=True,
)
