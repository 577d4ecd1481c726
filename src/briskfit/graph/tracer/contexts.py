"""What the trace in progress does with plain numbers and arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from briskfit.graph import primitives
from briskfit.graph.nodes import FLOAT64, INT32, DType, Node


class Context(NamedTuple):
    """How plain values enter the graph that is being traced."""

    #: The type that integers take when they meet a float constant, or a function such as `exp`.
    float_dtype: DType
    #: Makes the node for a plain value: compiled in, or captured as a run-time argument.
    lift: Callable[[NDArray[Any]], Node]
    #: The present value of each node that `lift` has captured.
    captured: Mapping[Node, NDArray[Any]] = MappingProxyType({})

    @property
    def integer_dtype(self) -> DType:
        """What stands for NumPy's default integer. A float32 graph must also run on a GPU."""
        return np.dtype(np.int64) if self.float_dtype == FLOAT64 else INT32


current: ContextVar[Context | None] = ContextVar("trace", default=None)
_OUTSIDE = Context(FLOAT64, primitives.table)


def context() -> Context:
    return current.get() or _OUTSIDE


@contextmanager
def tracing(float_dtype: Any = None) -> Iterator[None]:
    """Trace with the given float width, or the present one, and compile plain values in."""
    width = context().float_dtype if float_dtype is None else np.dtype(float_dtype)
    token = current.set(Context(width, primitives.table))
    try:
        yield
    finally:
        current.reset(token)
