"""Metrics that are means over rows: errors, accuracies and R²."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.graph.tracer import Array
from briskfit.nn import losses
from briskfit.nn.arguments import one_of, real, whole
from briskfit.nn.arrays import same_but_for_last_axis
from briskfit.nn.loss_functions import at_labels, mean_squared_error, paired, row_mean
from briskfit.nn.losses import Targets, ratio
from briskfit.nn.metrics.base import Batch, Metric


class MeanOverRows(Metric):
    """The weighted mean of `values`."""

    def values(self, batch: Batch) -> Array:
        raise NotImplementedError

    def sums(self, batch: Batch) -> Sequence[Array]:
        values = self.values(batch)
        if not values.ndim:  # A function that takes its own mean speaks for every row.
            values = np.broadcast_to(values, batch.y_pred.shape[:1])
        return batch.total(values), batch.count(values)

    def finish(self, *totals: Values) -> Any:
        return totals[0] / totals[1] if totals[1] else 0.0


class MeanMetricWrapper(MeanOverRows):
    """The mean of a loss, or of any function of (y_true, y_pred)."""

    def __init__(self, fn: Callable[..., Array], name: str | None = None, **options: Any) -> None:
        self.loss = losses.get(fn)
        super().__init__(name or self.loss.name, **options)
        self.targets = self.loss.targets

    def values(self, batch: Batch) -> Array:
        return self.loss.values(batch.y_true, batch.y_pred)


class _OfLoss(MeanMetricWrapper):
    """The mean of the loss of the same name, whose arguments it takes."""

    def __init__(self, name: str | None = None, **options: Any) -> None:
        super().__init__(getattr(losses, type(self).__name__)(**options), name)


class MeanSquaredError(_OfLoss):
    pass


class MeanAbsoluteError(_OfLoss):
    pass


class MeanAbsolutePercentageError(_OfLoss):
    pass


class MeanSquaredLogarithmicError(_OfLoss):
    pass


class Poisson(_OfLoss):
    pass


class BinaryCrossentropy(_OfLoss):
    pass


class CategoricalCrossentropy(_OfLoss):
    pass


class SparseCategoricalCrossentropy(_OfLoss):
    pass


class RootMeanSquaredError(MeanOverRows):
    """The root of the mean over all rows, not the mean of each batch's root."""

    targets: Targets = "values"

    def values(self, batch: Batch) -> Array:
        return mean_squared_error(batch.y_true, batch.y_pred)

    def finish(self, *totals: Values) -> Any:
        return np.sqrt(super().finish(*totals))


class R2Score(Metric):
    """The share of the targets' variance that is explained, for each output and then averaged."""

    targets: Targets = "values"

    def __init__(
        self,
        class_aggregation: str | None = "uniform_average",
        num_regressors: int = 0,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name or "r2_score", **options)
        ways = ("uniform_average", "variance_weighted_average", None)
        self.class_aggregation = one_of("class_aggregation", class_aggregation, *ways)
        self.num_regressors = whole("num_regressors", num_regressors, 0)

    def sums(self, batch: Batch) -> Sequence[Array]:
        y_true, y_pred = paired(batch.y_true, batch.y_pred)
        axes = tuple(range(max(1, y_true.ndim - 1)))
        # Squares are taken about the batch's mean: about 0, float32 would lose a small variance.
        centre = np.mean(y_true, axes)
        terms = (y_true - centre, np.square(y_true - centre), np.square(y_true - y_pred))
        weight, rows = batch.count(y_true, axes), y_true.shape[0] * 1.0
        return centre, *[batch.total(term, axes) for term in terms], weight, rows

    def widen(self, sums: Sequence[Values]) -> Sequence[Values]:
        centre, first, second, residual, weight, rows = sums
        squares = second + centre * (2 * first + centre * weight)
        return centre, first + centre * weight, squares, residual, weight, rows

    def finish(self, *totals: Values) -> Any:
        _, first, squares, residual, weight, rows = totals
        variation = squares - first * ratio(first, weight)
        # What rounding leaves of a constant target is no variance.
        varies = variation > 1e-14 * squares
        scores = np.where(varies, 1 - ratio(residual, variation), residual == 0)
        if self.class_aggregation == "uniform_average" or not varies.any():
            scores = scores if self.class_aggregation is None else np.mean(scores)
        elif self.class_aggregation is not None:
            scores = np.average(scores, weights=variation * varies)
        freedom = rows - self.num_regressors - 1
        return 1 - (1 - scores) * (rows - 1) / freedom if freedom > 0 else scores


def _binary_matches(batch: Batch, threshold: float | None = None) -> Array:
    y_true, y_pred = paired(batch.y_true, batch.y_pred)
    said = batch.probabilities > 0.5 if threshold is None else y_pred > threshold
    return row_mean((said == y_true).astype(y_pred.dtype))


def _labels(batch: Batch, sparse: bool) -> Array:
    y_true, _ = paired(batch.y_true, batch.y_pred, sparse)
    return y_true if sparse else np.argmax(y_true, -1)


class AnyAccuracy(MeanOverRows):
    """What "accuracy" means: binary for one unit, and else sparse or not, by the targets' shape."""

    def values(self, batch: Batch) -> Array:
        if batch.y_pred.ndim == 1 or batch.y_pred.shape[-1] == 1:
            return _binary_matches(batch)
        sparse = same_but_for_last_axis(batch.y_true.shape, batch.y_pred.shape[:-1])
        return np.argmax(batch.y_pred, -1) == _labels(batch, sparse)


class BinaryAccuracy(MeanOverRows):
    """With no `threshold`, a probability above 0.5 or a logit above 0 counts as 1."""

    targets: Targets = "binary"

    def __init__(self, name: str | None = None, *, threshold: float | None = None, **options: Any):
        super().__init__(name, **options)
        self.threshold = None if threshold is None else real("threshold", threshold)

    def values(self, batch: Batch) -> Array:
        return _binary_matches(batch, self.threshold)


class CategoricalAccuracy(MeanOverRows):
    """How often the largest output is at the one-hot target."""

    targets: Targets = "one_hot"

    def values(self, batch: Batch) -> Array:
        return np.argmax(batch.y_pred, -1) == _labels(batch, self.targets == "labels")


class SparseCategoricalAccuracy(CategoricalAccuracy):
    """How often the largest output is at the label."""

    targets: Targets = "labels"


class TopKCategoricalAccuracy(MeanOverRows):
    """How often fewer than `k` outputs are above that at the one-hot target."""

    targets: Targets = "one_hot"

    def __init__(self, k: int = 5, name: str | None = None, **options: Any) -> None:
        super().__init__(name, **options)
        self.k = whole("k", k)

    def values(self, batch: Batch) -> Array:
        right = at_labels(batch.y_pred, _labels(batch, self.targets == "labels"))
        return np.sum(batch.y_pred > right[..., None], -1) < self.k


class SparseTopKCategoricalAccuracy(TopKCategoricalAccuracy):
    """How often fewer than `k` outputs are above that at the label."""

    targets: Targets = "labels"
