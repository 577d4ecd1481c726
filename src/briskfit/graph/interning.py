"""Tables that make equal values one object, so that `is` can compare them."""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_lock = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def intern(table: WeakValueDictionary[Hashable, T], key: Hashable, value: T) -> T:
    """The table's value for the key: `value`, unless another thread has just put in its own."""
    with _lock:
        return table.setdefault(key, value)
