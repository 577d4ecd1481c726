"""Projections that a weight goes through after each update. Their numbers are run-time inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit.errors import ArgumentError
from briskfit.graph.tracer import Array
from briskfit.nn.arguments import look_up, real
from briskfit.nn.configurable import Configurable
from briskfit.nn.tracing.forward import setting

#: Keras adds this to a norm before dividing, so a weight of zeros stays one.
_EPSILON = 1e-7


class Constraint(Configurable):
    """Subclass this, or pass any function from an array to one of the same shape."""

    def __call__(self, w: Array) -> Array:
        raise NotImplementedError


class NonNeg(Constraint):
    """Negative values become 0."""

    def __call__(self, w: Array) -> Array:
        return np.maximum(w, 0)


class _OnNorm(Constraint):
    def __init__(self, axis: Any = 0) -> None:
        self._axes = tuple(axis) if isinstance(axis, list) else axis

    @property
    def axis(self) -> Any:
        """What each norm sums over. It is compiled in, so it cannot be set."""
        return self._axes

    def _wanted(self, norms: Array) -> Array:
        raise NotImplementedError

    def __call__(self, w: Array) -> Array:
        norms = np.sqrt(np.sum(np.square(w), axis=self._axes, keepdims=True))
        return w * (self._wanted(norms) / (_EPSILON + norms))


class UnitNorm(_OnNorm):
    """Scale to a norm of 1 over `axis`: for `Dense`, each unit's incoming weights."""

    def _wanted(self, norms: Array) -> Array:
        return 1.0


class MaxNorm(_OnNorm):
    """Scale down where the norm over `axis` is above `max_value`."""

    def __init__(self, max_value: float = 2, axis: Any = 0) -> None:
        super().__init__(axis)
        self.max_value = real("max_value", max_value, 0)

    def _wanted(self, norms: Array) -> Array:
        return np.minimum(norms, setting(lambda: self.max_value))


class MinMaxNorm(MaxNorm):
    """Move the norm over `axis` the share `rate` of its way into [min_value, max_value]."""

    def __init__(
        self, min_value: float = 0.0, max_value: float = 1.0, rate: float = 1.0, axis: Any = 0
    ) -> None:
        super().__init__(max_value, axis)
        self.min_value, self.rate = real("min_value", min_value, 0), real("rate", rate, 0)
        if self.min_value > self.max_value:
            raise ArgumentError(f"min_value must be at most {max_value=}, got {min_value}.")

    def _wanted(self, norms: Array) -> Array:
        inside = super()._wanted(np.maximum(norms, setting(lambda: self.min_value)))
        return norms + setting(lambda: self.rate) * (inside - norms)


_NAMES = {"max_norm": MaxNorm, "min_max_norm": MinMaxNorm, "non_neg": NonNeg, "unit_norm": UnitNorm}


def get(identifier: Any) -> Any:
    """A constraint from its name, its class, an instance or a function; `None` for none."""
    if isinstance(identifier, type):
        return identifier()
    if identifier is None or callable(identifier):
        return identifier
    return look_up("constraint", identifier, _NAMES)()
