"""The functions that the fitting benchmarks race, each written for NumPy or `jax.numpy` as `xp`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


def gaussian(xp: Any) -> Callable[..., Any]:
    return lambda x, height, centre, width, floor: (
        height * xp.exp(-0.5 * ((x - centre) / width) ** 2) + floor
    )


def decay(xp: Any) -> Callable[..., Any]:
    return lambda x, height, time, floor: height * xp.exp(-x / time) + floor


def spot(xp: Any) -> Callable[..., Any]:
    return lambda x, height, across, down, width, floor: (
        height * xp.exp(-((x[0] - across) ** 2 + (x[1] - down) ** 2) / (2 * width**2)) + floor
    )


def peaks(xp: Any) -> Callable[..., Any]:
    peak = gaussian(xp)
    return lambda x, *p: peak(x, *p[7:], peak(x, *p[4:7], peak(x, *p[1:4], p[0])))


def _square(points: int) -> np.ndarray:
    side = np.linspace(-5, 5, round(points**0.5))
    return np.reshape(np.meshgrid(side, side), (2, -1))


class Curve(NamedTuple):
    make: Callable[[Any], Callable[..., Any]]
    start: list[float]
    points: int
    grid: Callable[[int], np.ndarray] = lambda points: np.linspace(-5, 5, points)

    def data(self, curves: int, points: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Noisy curves, whose parameters are up to 0.25 from the start."""
        random, x = np.random.default_rng(0), self.grid(points or self.points)
        params = self.start + random.uniform(-0.25, 0.25, (curves, len(self.start)))
        clean = self.make(np)(x, *params.T[..., None])
        return x, clean + random.normal(0, 0.05, clean.shape)


CURVES = {
    "gaussian": Curve(gaussian, [3, 0, 1, 0], 64),
    "decay": Curve(decay, [3, 1, 0], 64, lambda points: np.linspace(0, 5, points)),
    "spot": Curve(spot, [3, 0, 0, 1.5, 0], 121, _square),
    "peaks": Curve(peaks, [0, 3, -2.5, 0.7, 2, 0, 0.7, 3, 2.5, 0.7], 128),
}


def _branching(x: Any, height: Any, centre: Any, width: Any, floor: Any) -> Any:
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + floor if width > 0 else 0 * x


def _using_math(x: Any, height: Any, centre: Any, width: Any, floor: Any) -> Any:
    return height * np.exp(-0.5 * ((x - centre) / math.fabs(width)) ** 2) + floor


def _peak_with(f: Callable[..., Any], **options: Any) -> tuple[Any, ...]:
    x, (y,) = CURVES["gaussian"].data(1, 100)
    return f, x, y, {"p0": CURVES["gaussian"].start, **options}


def _correlated() -> tuple[Any, ...]:
    places = np.arange(100)
    return _peak_with(gaussian(np), sigma=0.5 ** np.abs(places - places[:, None]))


def _ill_conditioned() -> tuple[Any, ...]:
    """A peak on a slope, far from the origin."""
    peak, x, y, _ = _peak_with(gaussian(np))

    def f(x: Any, height: Any, centre: Any, width: Any, floor: Any, slope: Any) -> Any:
        return peak(x, height, centre, width, floor) + slope * (x + 1e6)

    return f, x, y, {"p0": [3, 0, 1, 0, 0]}


#: Fits of 100 points that compiled code cannot do alone, as (function, x, y, options).
AWKWARD: dict[str, Callable[[], tuple[Any, ...]]] = {
    "duals": lambda: _peak_with(_branching),
    "differences": lambda: _peak_with(_using_math),
    "bounded-differences": lambda: _peak_with(_using_math, bounds=(-5, 5)),
    "correlated": _correlated,
    "ill-conditioned": _ill_conditioned,
}


def polynomial(xp: Any) -> Callable[..., Any]:
    return lambda p, x: (((p[0] * x + p[1]) * x + p[2]) * x + p[3]) * x + p[4]


def waves(xp: Any) -> Callable[..., Any]:
    return lambda p, x: xp.sum(p[:8] * xp.sin(p[8:16] * x + p[16:]))


class Trained(NamedTuple):
    make: Callable[[Any], Callable[..., Any]]
    parameters: int
    samples: int

    def data(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Samples, targets and a start."""
        random, x = np.random.default_rng(0), np.linspace(-2, 2, self.samples)
        y = np.sin(3 * x) + random.normal(0, 0.05, x.shape)
        return x, y, random.uniform(-0.5, 0.5, self.parameters)


TRAINED = {
    "polynomial-1000": Trained(polynomial, 5, 1000),
    "polynomial-100000": Trained(polynomial, 5, 100_000),
    "waves-10000": Trained(waves, 24, 10_000),
}
