"""NIST's nonlinear regression problems: their formulas, and a reader for their files."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


def saturation(x: Any, a: Any, b: Any) -> Any:
    return a * (1 - np.exp(-b * x))


def chwirut(x: Any, a: Any, b: Any, c: Any) -> Any:
    return np.exp(-a * x) / (b + c * x)


def gauss(x: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> Any:
    peaks = c * np.exp(-((x - d) ** 2) / e**2) + f * np.exp(-((x - g) ** 2) / h**2)
    return a * np.exp(-b * x) + peaks


def lanczos(x: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
    return a * np.exp(-b * x) + c * np.exp(-d * x) + e * np.exp(-f * x)


def cubic_ratio(x: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any) -> Any:
    return (a + b * x + c * x**2 + d * x**3) / (1 + e * x + f * x**2 + g * x**3)


def enso(
    x: Any, a: Any, b: Any, c: Any, first: Any, d: Any, e: Any, second: Any, f: Any, g: Any
) -> Any:
    def wave(period: Any, cosine: Any, sine: Any) -> Any:
        return cosine * np.cos(2 * np.pi * x / period) + sine * np.sin(2 * np.pi * x / period)

    return a + wave(12, b, c) + wave(first, d, e) + wave(second, f, g)


MODELS: dict[str, Callable[..., Any]] = {
    "Bennett5": lambda x, a, b, c: a * (b + x) ** (-1 / c),
    "BoxBOD": saturation,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda x, a, b: a * x**b,
    "ENSO": enso,
    "Eckerle4": lambda x, a, b, c: a / b * np.exp(-0.5 * ((x - c) / b) ** 2),
    "Gauss1": gauss,
    "Gauss2": gauss,
    "Gauss3": gauss,
    "Hahn1": cubic_ratio,
    "Kirby2": lambda x, a, b, c, d, e: (a + b * x + c * x**2) / (1 + d * x + e * x**2),
    "Lanczos1": lanczos,
    "Lanczos2": lanczos,
    "Lanczos3": lanczos,
    "MGH09": lambda x, a, b, c, d: a * (x**2 + x * b) / (x**2 + x * c + d),
    "MGH10": lambda x, a, b, c: a * np.exp(b / (x + c)),
    "MGH17": lambda x, a, b, c, d, e: a + b * np.exp(-x * d) + c * np.exp(-x * e),
    "Misra1a": saturation,
    "Misra1b": lambda x, a, b: a * (1 - (1 + b * x / 2) ** -2),
    "Misra1c": lambda x, a, b: a * (1 - (1 + 2 * b * x) ** -0.5),
    "Misra1d": lambda x, a, b: a * b * x / (1 + b * x),
    "Nelson": lambda x, a, b, c: a - b * x[0] * np.exp(-c * x[1]),
    "Rat42": lambda x, a, b, c: a / (1 + np.exp(b - c * x)),
    "Rat43": lambda x, a, b, c, d: a / (1 + np.exp(b - c * x)) ** (1 / d),
    "Roszman1": lambda x, a, b, c, d: a - b * x - np.arctan(c / (x - d)) / np.pi,
    "Thurber": cubic_ratio,
}


class Problem(NamedTuple):
    name: str
    x: np.ndarray
    y: np.ndarray
    starts: np.ndarray
    params: np.ndarray
    deviations: np.ndarray

    def digits(self, params: np.ndarray, deviations: np.ndarray) -> list[float]:
        """The fewest right digits among the parameters, and among their standard deviations."""
        if self.name == "Eckerle4" and params[1] < 0:
            params = params * [-1, -1, 1]
        pairs = (params, self.params), (deviations, self.deviations)
        errors = [np.max(np.abs(found / certified - 1)) for found, certified in pairs]
        return [float(np.clip(-np.log10(np.nan_to_num(e, nan=1) + 1e-99), 0, 11)) for e in errors]


def read(folder: Path, name: str) -> Problem:
    lines = (folder / f"{name}.dat").read_text().splitlines()
    rows = [line.split()[2:] for line in lines if re.match(r"\s+b\d+ =", line)]
    table = np.array(rows, float).T
    y, *x = np.loadtxt(lines[60:]).T
    y = np.log(y) if name == "Nelson" else y
    return Problem(name, np.squeeze(x), y, table[:2], table[2], table[3])
