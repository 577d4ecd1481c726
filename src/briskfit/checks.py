"""Checks on single arguments, which every part of the library shares."""

from __future__ import annotations

import math
import numbers
from typing import Any, TypeVar

import numpy as np

from briskfit.errors import ArgumentError

Entry = TypeVar("Entry")


def whole(name: str, value: Any, least: int = 1) -> int:
    """`value` as an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise ArgumentError(f"{name} must be an integer of at least {least}, got {value!r}.")
    if value < least:
        raise ArgumentError(f"{name} must be at least {least}, got {value}.")
    return int(value)


def real(name: str, value: Any, low: float = -math.inf, below: float = math.inf) -> float:
    """`value` as a finite float with low <= float(value) < below."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not (
        isinstance(value, numbers.Real) and math.isfinite(value) and low <= float(value) < below
    ):
        span = f" in [{low:g}, {below:g})" if low > -math.inf else ""
        raise ArgumentError(f"{name} must be a finite number{span}, got {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    """`value` as a finite float above 0."""
    if real(name, value) <= 0:
        raise ArgumentError(f"{name} must be above 0, got {value!r}.")
    return float(value)


def one_of(name: str, value: Entry, *choices: Any) -> Entry:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ArgumentError(f"{name} must be one of {listed}; got {value!r}.")
    return value
