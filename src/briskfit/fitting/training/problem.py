"""A trainer's model and loss, bound to data by the fastest way that they allow."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from briskfit.errors import DataError, DivergenceError, ShapeError, TraceError
from briskfit.fitting import arguments
from briskfit.fitting.calls import Values
from briskfit.fitting.status import warn_not_compiled
from briskfit.fitting.training import compiled, eager
from briskfit.fitting.training.compiled import CompiledCost, Options
from briskfit.fitting.training.eager import EagerCost
from briskfit.fitting.training.recording import Model, Recorder
from briskfit.fitting.trust_region import Bounds
from briskfit.nn.losses import Loss
from briskfit.nn.rules import check_labels


class Batch(NamedTuple):
    """Samples, with the cost that scores them."""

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
    """Checks a trainer's data, and finds the cost that goes with them."""

    def __init__(self, bounds: Bounds, options: Options) -> None:
        self._bounds, self._options, self._recorder = bounds, options, Recorder()
        self._needs_integers: bool | None = None
        self._warned = False
        self._cost: CompiledCost | None = None

    def bind(self, model: Model, loss: Loss, params: Values, x: Any, y: Any) -> Batch:
        x, y = self._samples(model, params, x), _rows(y, "y").astype(params.dtype, copy=False)
        if len(x) != len(y):
            raise ShapeError(f"x and y must have as many rows, but have {len(x)} and {len(y)}.")
        try:
            predicted = self._recorder.model(model, params, x)
            scored = self._recorder.loss(loss, predicted.node, y)
        except TraceError as error:
            self._excuse(model, params, x, error)
            return Batch(EagerCost(model, loss, self._bounds, self._options), x, y)
        if loss.targets == "labels":
            check_labels(y, "y", predicted.node.shape[-1])  # type: ignore[arg-type]
        cost = self._cost
        if cost is None or cost.model is not predicted or cost.loss is not scored:
            cost = self._cost = CompiledCost(predicted, scored, self._options)
        return Batch(cost, x, y)

    def predict(self, model: Model, params: Values, x: Any) -> Values:
        x = self._samples(model, params, x)
        try:
            predicted = self._recorder.model(model, params, x)
        except TraceError as error:
            self._excuse(model, params, x, error)
            return eager.predict(model, params, x)
        return compiled.predict(predicted, params, x, self._options)

    def _samples(self, model: Model, params: Values, x: Any) -> Values:
        """Integers become floats, unless the model uses them as indices."""
        x = _rows(x, "x")
        if x.dtype.kind in "iu":
            if self._needs_integers is None:
                self._needs_integers = _refuses_floats(model, params, x)
            if self._needs_integers:
                return x.astype(np.int32 if params.itemsize == 4 else np.int64, copy=False)
        return x.astype(params.dtype, copy=False)

    def _excuse(self, model: Model, params: Values, x: Values, reason: TraceError) -> None:
        """Warn once that the trainer is not compiled, or raise if it cannot run that way."""
        if self._warned:
            return
        eager.predict(model, params, x[:1])  # A model that is simply wrong raises its own error.
        if self._options.device != "cpu":
            raise TraceError(f'{reason} Or use device="cpu", which needs no tracing.') from None
        warn_not_compiled(f"Trainer is not compiled, and runs one sample at a time. {reason}")
        self._warned = True


def _refuses_floats(model: Model, params: Values, x: Values) -> bool:
    try:
        eager.predict(model, params, x[:1].astype(params.dtype))
    except (IndexError, TypeError):
        return True
    return False


def _rows(value: Any, name: str) -> Values:
    if type(value) is np.ndarray and value.dtype.kind == "f" and value.ndim and len(value):
        return value
    if (mask := arguments.mask_of(value)) is not None and mask.any():
        raise DataError(f"{name} has masked values, which Trainer cannot skip. Remove their rows.")
    array = arguments.real_array(value, name)
    if not array.ndim or not len(array):
        raise ShapeError(f"{name} must have a row for each sample, but has shape {array.shape}.")
    return array
