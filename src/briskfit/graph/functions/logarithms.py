"""`log`, `log1p`, and powers, which go by way of the logarithm."""

from __future__ import annotations

import math

import numpy as np

from briskfit.graph.functions.definition import define
from briskfit.graph.functions.exponentials import ln2_parts
from briskfit.graph.functions.floats import (
    bits_of,
    by_width,
    economised,
    from_bits,
    fused,
    polynomial,
)
from briskfit.graph.nodes import INT32
from briskfit.graph.tracer import Array

#: (atanh(s) / s - 1) / s², in powers of s².
ATANH = tuple(1 / n for n in range(3, 39, 2))


def _log(x: Array) -> Array:
    form = np.finfo(x.dtype)
    root_half = int(np.array(math.sqrt(0.5), x.dtype).view(f"i{x.dtype.itemsize}"))
    exponent = (bits_of(x) - root_half) >> form.nmant
    excess = from_bits(bits_of(x) - (exponent << form.nmant)) - 1
    # log(1 + e) = 2·atanh(s) for s = e / (2 + e), and 2s = e - s·e keeps the leading term exact.
    ratio = excess / (2 + excess)
    square = ratio * ratio
    series = economised(ATANH, 0, 0.0295, by_width(x, 3, 7))
    tail = square * polynomial(square, [2 * coefficient for coefficient in series])
    high, low = ln2_parts(x)
    whole = exponent.astype(INT32).astype(x.dtype)
    value = fused(whole, high, excess + fused(ratio, tail - excess, whole * low))
    special = np.where(x == 0, -math.inf, np.where(x < 0, math.nan, x))
    return np.where((x > 0) & (x < math.inf), value, special)


define("log", reference=np.log, partials=lambda result, x: (1 / x,), expansion=_log)


def _log1p(x: Array) -> Array:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return np.log(rounded) + np.where(np.abs(lost) < 1, lost, 0)


define("log1p", reference=np.log1p, partials=lambda result, x: (1 / (1 + x),), expansion=_log1p)


def _power(x: Array, y: Array) -> Array:
    size = np.where((np.abs(x) == 1) | (y == 0), 1, np.exp(y * np.log(np.abs(x))))
    whole = np.floor(y) == y
    odd = whole & (np.floor(y * 0.5) != y * 0.5)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return np.where(undefined, math.nan, np.where(odd & (bits_of(x) < 0), -size, size))


def _power_partials(result: Array, x: Array, y: Array) -> tuple[Array, Array]:
    # At x = 0 the limits are finite although x ** -1 and log(x) are not.
    by_base = np.where((x == 0) & (y == 0), 0, y * x ** (y - 1))
    return by_base, np.where(result == 0, 0, result * np.log(x))


power = define("power", reference=np.power, partials=_power_partials, expansion=_power)
