"""Lets a device keep its copy of an array, for just as long as the caller vouches for the array.

NumPy cannot tell whether an array has changed, so outside such a scope every call uploads afresh.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from briskfit.backends.protocol import Values

_held: ContextVar[dict[Hashable, dict[Hashable, Any]] | None] = ContextVar("held", default=None)


def _identity(array: Values) -> Hashable:
    return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype


@contextmanager
def holding(*arrays: Values) -> Iterator[None]:
    """Promise that the arrays do not change within the scope. It costs the CPU nothing."""
    # `arrays` keeps their memory alive, so no other array can come to have the same address.
    own: dict[Hashable, dict[Hashable, Any]] = {_identity(array): {} for array in arrays}
    token = _held.set(own | (_held.get() or {}))
    try:
        yield
    finally:
        _held.reset(token)
        for copies in own.values():
            copies.clear()


def copies_of(array: Values) -> dict[Hashable, Any] | None:
    """Where back ends may keep their copies of the array, or `None` if it is not held."""
    held = _held.get()
    return held.get(_identity(array)) if held else None
