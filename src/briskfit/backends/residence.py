"""Lets a device keep its copy of an array, for just as long as the caller vouches for the array.

NumPy cannot tell whether an array has changed, so outside such a scope every call uploads afresh.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from briskfit.backends.protocol import Values

_Copies = dict[Hashable, Any]


class _Scope:
    def __init__(self, arrays: tuple[Values, ...]) -> None:
        # This keeps their memory alive, so no other array can come to have the same address.
        self.arrays = arrays
        #: By each array's identity. It is filled in on first use, which for the CPU is never.
        self.copies: dict[Hashable, _Copies] = {}


#: Outermost first.
_scopes: ContextVar[tuple[_Scope, ...]] = ContextVar("scopes", default=())


def _identity(array: Values) -> Hashable:
    return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype


@contextmanager
def holding(*arrays: Values) -> Iterator[None]:
    """Promise that the arrays do not change within the scope. It costs the CPU nothing."""
    scope = _Scope(arrays)
    token = _scopes.set((*_scopes.get(), scope))
    try:
        yield
    finally:
        _scopes.reset(token)
        for copies in scope.copies.values():
            copies.clear()


def copies_of(array: Values) -> _Copies | None:
    """Where back ends may keep their copies of the array, or `None` if it is not held."""
    for scope in _scopes.get():
        scope.copies = scope.copies or {_identity(each): {} for each in scope.arrays}
        if (copies := scope.copies.get(_identity(array))) is not None:
            return copies
    return None
