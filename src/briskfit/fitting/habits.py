"""Remembers which functions cannot be traced, since finding that out can cost more than a fit.

A function may change with what it calls. So only a run of failures is believed, and not for long.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

#: After this many failures in a row, only one fit in so many tries the better ways again.
_BELIEVED, _PERIOD = 8, 32

#: For each such function: the way that its last fit took, and its count of fits.
_runs: weakref.WeakKeyDictionary[Any, tuple[str, int]] = weakref.WeakKeyDictionary()


def expected_way(function: Callable[..., Any]) -> str | None:
    """The best way that the function has allowed, or `None` if all should be tried."""
    way, count = _run_of(function)
    return way if count >= _BELIEVED and count % _PERIOD else None


def record(function: Callable[..., Any], way: str) -> None:
    """Note a fit that was not traced."""
    with contextlib.suppress(TypeError):
        _runs[function] = way, _run_of(function)[1] + 1


def forget(function: Callable[..., Any]) -> None:
    if _run_of(function)[1]:
        _runs.pop(function, None)


def _run_of(function: Callable[..., Any]) -> tuple[str, int]:
    try:
        return _runs.get(function, ("", 0))
    except TypeError:  # Not every callable has a hash and a weak reference.
        return "", 0
