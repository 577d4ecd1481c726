"""The base class of metrics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.graph.tracer import Array
from briskfit.nn.arguments import reject, snake_case
from briskfit.nn.configurable import Configurable
from briskfit.nn.losses import Targets, spread
from briskfit.nn.revisions import Revised


class Batch(NamedTuple):
    """What a metric is shown."""

    y_true: Array
    y_pred: Array
    #: The predictions after a sigmoid or softmax, if the loss reads them as logits.
    probabilities: Array
    sample_weight: Array | None = None

    def total(self, values: Array, axis: Any = None) -> Array:
        """The weighted sum of values whose first axis is the batch."""
        values = values.astype(self.y_pred.dtype)
        if self.sample_weight is not None:
            values = values * spread(self.sample_weight, values)
        return np.sum(values, axis)

    def count(self, values: Array, axis: Any = None) -> Array:
        """The weighted number of such values."""
        if self.sample_weight is None and axis is None:
            return values.size * 1.0
        return self.total(np.ones_like(values), axis)


class Metric(Revised, Configurable):
    """Subclass it with `sums` and `finish`, or give `compile` any `fn(y_true, y_pred)`."""

    targets: Targets = "any"

    def __init__(self, name: str | None = None, **options: Any) -> None:
        reject(type(self).__name__, options)
        self.name = name or snake_case(type(self).__name__)
        self._totals: list[Values] | None = None

    def sums(self, batch: Batch) -> Sequence[Array]:
        """Sums over the batch, of fixed shapes, written in NumPy."""
        raise NotImplementedError(f"{type(self).__name__} must define sums(batch).")

    def widen(self, sums: Sequence[Values]) -> Sequence[Values]:
        """A chance to finish in float64 what `sums` began. What it returns is added up."""
        return sums

    def finish(self, *totals: Values) -> Any:
        """The metric, from those sums added over all batches in float64."""
        raise NotImplementedError(f"{type(self).__name__} must define finish(*totals).")

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Take in a batch of plain arrays. A model keeps totals of its own."""
        y_true, y_pred = np.asarray(y_true, float), np.asarray(y_pred, float)
        sums = self.sums(Batch(y_true, y_pred, y_pred, sample_weight))
        wide = list(self.widen([np.asarray(each, float) for each in sums]))
        self._totals = wide if self._totals is None else list(map(np.add, self._totals, wide))

    def result(self) -> Any:
        """The metric over all batches since the last reset."""
        return 0.0 if self._totals is None else as_result(self.finish(*self._totals))

    def reset_state(self) -> None:
        self._totals = None

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        self.update_state(y_true, y_pred, sample_weight)
        return self.result()


def as_result(value: Any) -> Any:
    """A Python float, unless there are several values."""
    if isinstance(value, float):
        return float(value)
    array = np.asarray(value, float)
    return array.item() if array.size == 1 else array
