"""Branches on one condition, which may be traced or plain.

Traced code computes both sides and selects, since each SIMD lane may go its own way. On NumPy the
same lines take one side only, and leave scalars as scalars, which are ten times quicker than the
arrays without axes that `np.where` returns.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit.graph.tracer import Array


def choose(condition: Array, chosen: Any, other: Any) -> Any:
    """`chosen if condition else other`, for numbers, arrays or named tuples of them."""
    if type(condition) is np.bool_:
        value = chosen if condition else other
        # Python's own numbers would raise on a division by 0, and `~` would misread their tests.
        return np.float64(value) if type(value) in (int, float) else value
    if isinstance(chosen, tuple):
        return type(chosen)(*[choose(condition, *pair) for pair in zip(chosen, other, strict=True)])
    return np.where(condition, chosen, other)


def may_hold(condition: Array) -> bool:
    """False only for a plain condition that fails. What depends on it can then be skipped."""
    return condition is not np.False_
