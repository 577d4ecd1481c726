"""Those of SciPy's special functions that need more than a one-line formula."""

from __future__ import annotations

import functools
import math

import numpy as np

from briskfit.graph.numpy_api.elementwise import composite, stop_gradient, where
from briskfit.graph.tracer import UFUNCS, Array

#: Stirling's series, B₂ₙ / (2n(2n - 1)), and the argument from which it is exact to rounding.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_LARGE = 9


def _gammaln(x: Array) -> Array:
    positive = where(x > 0, x, 1 - x)
    # Γ(x) = Γ(x + n) / (x (x + 1) ... (x + n - 1)) takes a small argument to a large one.
    small = positive < _LARGE
    large = where(small, positive + _LARGE, positive)
    product = where(small, math.prod(positive + k for k in range(_LARGE)), 1)
    inverse = 1 / large
    series = functools.reduce(lambda total, c: total * inverse * inverse + c, _STIRLING[::-1])
    value = (large - 0.5) * (np.log(large) - 1) + (math.log(2 * math.pi) - 1) / 2 + series * inverse
    value = value - np.log(product)
    reflected = np.log(math.pi / np.abs(np.sin(math.pi * (x - np.rint(x))))) - value
    return where(np.isinf(x), x, where(x > 0, value, reflected))


@functools.cache
def _faddeeva_series(terms: int) -> tuple[float, list[float]]:
    """Weideman's L, and the cosine series of (L² + t²)·exp(-t²) in θ, for t = L·tan(θ/2)."""
    width, samples = math.sqrt(terms / math.sqrt(2)), 4 * terms
    angles = np.arange(1 - samples // 2, samples // 2) * (2 * math.pi / samples)
    squares = np.square(width * np.tan(angles / 2))
    waves = np.cos(np.arange(1, terms + 1)[:, None] * angles)
    return width, (waves @ ((width**2 + squares) * np.exp(-squares)) / samples).tolist()


def _upper_voigt(x: Array, spread: Array, gamma: Array) -> Array:
    """Re w(z) / (spread·√π) for z = (x + iγ) / spread, in a form that holds at a spread of 0.

    With d = L·spread + γ - ix, it is Re(2·spread·p(Z)/d² + 1/(√π·d))/√π, for Z = 2L·spread/d - 1.
    """
    width, series = _faddeeva_series(40 if x.dtype.itemsize == 8 else 18)
    shifted = width * spread + gamma
    size = 1 / (shifted * shifted + x * x)
    real, imaginary = shifted * size, x * size
    z_real, z_imaginary = 2 * width * spread * real - 1, 2 * width * spread * imaginary
    # Dividing p by the real quadratic that Z solves leaves a·Z + b, with no complex products.
    twice, square = 2 * z_real, z_real * z_real + z_imaginary * z_imaginary
    b, a = series[-2:]
    for coefficient in series[-3::-1]:
        a, b = b + twice * a, coefficient - square * a
    p_real, p_imaginary = a * z_real + b, a * z_imaginary
    term = p_real * (real * real - imaginary * imaginary) - p_imaginary * (2 * real * imaginary)
    return (2 * spread * term + real / math.sqrt(math.pi)) / math.sqrt(math.pi)


def _voigt_profile(x: Array, sigma: Array, gamma: Array) -> Array:
    sign = where(sigma < 0, -1, np.ones_like(sigma))
    spread, gamma = sigma * sign * math.sqrt(2), gamma * sign
    value = _upper_voigt(x, spread, where(gamma < 0, -gamma, gamma))
    u, v = x / spread, gamma / spread
    gaussian = np.exp(v * v - u * u) * np.cos(2 * u * v) / (spread * math.sqrt(math.pi))
    gaussian = where(spread == 0, where((x == 0) & (gamma == 0), math.inf, 0), gaussian)
    # The series has an absolute error, which would swamp the far tails of a pure Gaussian.
    pure = where(
        np.isnan(value), gaussian, stop_gradient(gaussian) + (value - stop_gradient(value))
    )
    # A search may pass through negative widths, so SciPy's continuation there is followed.
    return sign * where(gamma == 0, pure, where(gamma < 0, 2 * gaussian - value, value))


UFUNCS.update(gammaln=composite(_gammaln, True), voigt_profile=composite(_voigt_profile, True))
