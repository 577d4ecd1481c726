"""Penalties on weights or outputs. Their factors are run-time inputs, so a search compiles once."""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit.graph.tracer import Array
from briskfit.nn.arguments import look_up, real
from briskfit.nn.configurable import Configurable
from briskfit.nn.tracing.forward import setting


class Regularizer(Configurable):
    """Subclass this, or pass any function from an array to a scalar."""

    def __call__(self, x: Array) -> Array:
        raise NotImplementedError


class L1(Regularizer):
    """l1 · Σ|x|."""

    def __init__(self, l1: float = 0.01) -> None:
        self.l1 = real("l1", l1, 0)

    def __call__(self, x: Array) -> Array:
        return setting(lambda: self.l1) * np.sum(np.abs(x))


class L2(Regularizer):
    """l2 · Σx²."""

    def __init__(self, l2: float = 0.01) -> None:
        self.l2 = real("l2", l2, 0)

    def __call__(self, x: Array) -> Array:
        return setting(lambda: self.l2) * np.sum(np.square(x))


class L1L2(L1, L2):
    """l1 · Σ|x| + l2 · Σx²."""

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        L1.__init__(self, l1)
        L2.__init__(self, l2)

    def __call__(self, x: Array) -> Array:
        return L1.__call__(self, x) + L2.__call__(self, x)


def get(identifier: Any) -> Any:
    """A regularizer from its name, its class, an instance or a function; `None` for none."""
    if isinstance(identifier, type):
        return identifier()
    if identifier is None or callable(identifier):
        return identifier
    return look_up("regularizer", identifier, {"l1": L1, "l2": L2, "l1_l2": L1L2})()
