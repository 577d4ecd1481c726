"""A trainer's model and loss, bound to data by the fastest way that they allow."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from briskfit.errors import DataError, DivergenceError, ShapeError, TraceError
from briskfit.fitting import arguments
from briskfit.fitting.status import NotCompiledWarning
from briskfit.fitting.traced import Values
from briskfit.fitting.training import compiled
from briskfit.fitting.training.compiled import CompiledCost, Options, Tracing, call_model
from briskfit.fitting.training.eager import EagerCost
from briskfit.fitting.trust_region import Bounds
from briskfit.nn.arrays import check_labels
from briskfit.nn.losses import Loss


class Batch(NamedTuple):
    cost: CompiledCost | EagerCost
    x: Values
    y: Values

    def value(self, params: Values) -> float:
        return self.cost.value(params, self.x, self.y)

    def value_and_gradient(self, params: Values) -> tuple[float, Values]:
        return self.cost.value_and_gradient(params, self.x, self.y)

    def rows(self, chosen: Values) -> Batch:
        return Batch(self.cost, self.x[chosen], self.y[chosen])

    def check(self) -> None:
        arguments.require_finite(self.x, "x")
        arguments.require_finite(self.y, "y")

    def diverged(self, what: str, remedy: str) -> DivergenceError:
        """The error for a result that is not finite, unless the data are to blame."""
        self.check()
        return DivergenceError(f"{what} is not finite; the parameters were not changed. {remedy}")


class Binder:
    def __init__(self, bounds: Bounds, options: Options) -> None:
        self._bounds, self._options, self._tracing = bounds, options, Tracing()
        self._needs_integers: bool | None = None
        self._warned = False
        self._cost: CompiledCost | None = None

    def _samples(self, model: Callable[..., Any], params: Values, x: Any, extra: Any) -> Values:
        """Integers become floats, unless the model uses them as indices."""
        x = _rows(x, "x")
        if x.dtype.kind in "iu":
            if self._needs_integers is None:
                try:
                    with np.errstate(all="ignore"):
                        call_model(model, params.copy(), x[0].astype(params.dtype), extra)
                    self._needs_integers = False
                except (IndexError, TypeError):
                    self._needs_integers = True
            if self._needs_integers:
                return x.astype(np.int32 if params.itemsize == 4 else np.int64, copy=False)
        return x.astype(params.dtype, copy=False)

    def bind(
        self, model: Callable[..., Any], loss: Loss, extra: Any, params: Values, x: Any, y: Any
    ) -> Batch:
        x, y = (
            self._samples(model, params, x, extra),
            _rows(y, "y").astype(params.dtype, copy=False),
        )
        if len(x) != len(y):
            raise ShapeError(f"x and y must have as many rows, but have {len(x)} and {len(y)}.")
        try:
            part = self._tracing.model(model, params, x, extra)
            scored = self._tracing.loss(loss, part.node, y)
        except TraceError as error:
            return Batch(self._eager(model, loss, extra, params, x, error), x, y)
        if loss.targets == "labels":
            check_labels(y, "y", part.node.shape[-1])  # type: ignore[arg-type]
        cost = self._cost
        if cost is None or cost.model is not part or cost.loss is not scored:
            cost = self._cost = CompiledCost(part, scored, self._options)
        return Batch(cost, x, y)

    def predict(
        self, model: Callable[..., Any], loss: Loss, extra: Any, params: Values, x: Any
    ) -> Values:
        x = self._samples(model, params, x, extra)
        try:
            part = self._tracing.model(model, params, x, extra)
        except TraceError as error:
            return self._eager(model, loss, extra, params, x, error).predict(params, x)
        return compiled.predict(part, params, x, self._options)

    def _eager(
        self, model: Any, loss: Loss, extra: Any, params: Values, x: Values, reason: Exception
    ) -> EagerCost:
        cost = EagerCost(model, extra, loss, self._bounds, self._options)
        if not self._warned:
            cost.predict(params, x[:1])  # A model that is simply wrong raises its own error here.
            if self._options.device != "cpu":
                raise TraceError(f'{reason} Or use device="cpu", which needs no tracing.') from None
            message = f"Trainer is not compiled, and runs one sample at a time. {reason}"
            warnings.warn(message, NotCompiledWarning, stacklevel=5)
            self._warned = True
        return cost


def _rows(value: Any, name: str) -> Values:
    if type(value) is np.ndarray and value.dtype.kind == "f" and value.ndim and len(value):
        return value
    if (mask := arguments.mask_of(value)) is not None and mask.any():
        raise DataError(f"{name} has masked values, which Trainer cannot skip. Remove their rows.")
    array = arguments.real_array(value, name)
    if not array.ndim or not len(array):
        raise ShapeError(f"{name} must have a row for each sample, but has shape {array.shape}.")
    return array
