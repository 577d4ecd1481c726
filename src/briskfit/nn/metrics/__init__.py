"""Metrics, each stated as sums that add up over batches, so that it is exact over an epoch."""

from __future__ import annotations

from typing import Any

from briskfit.errors import ArgumentError
from briskfit.nn import losses
from briskfit.nn.arguments import look_up, snake_case
from briskfit.nn.metrics import classification, means
from briskfit.nn.metrics.base import Metric

_CLASSES: list[type[Metric]] = [
    means.RootMeanSquaredError,
    means.R2Score,
    means.BinaryAccuracy,
    means.CategoricalAccuracy,
    means.SparseCategoricalAccuracy,
    means.TopKCategoricalAccuracy,
    means.SparseTopKCategoricalAccuracy,
    classification.TruePositives,
    classification.FalsePositives,
    classification.TrueNegatives,
    classification.FalseNegatives,
    classification.Precision,
    classification.Recall,
    classification.AUC,
]
_NAMES: dict[str, type[Metric] | type[losses.Loss]] = {
    "accuracy": means.AnyAccuracy,
    "acc": means.AnyAccuracy,
    "rmse": means.RootMeanSquaredError,
    **{snake_case(kind.__name__): kind for kind in _CLASSES},
    **losses.NAMES,
}


def get(identifier: Any) -> Metric:
    """A metric from its name, an instance, a loss or a function of (y_true, y_pred)."""
    if isinstance(identifier, Metric):
        return identifier
    if isinstance(identifier, type):
        raise ArgumentError(f"Pass an instance as the metric: {identifier.__name__}().")
    if callable(identifier):
        return means.MeanMetricWrapper(identifier)
    metric = get(look_up("metric", identifier, _NAMES)())
    metric.name = identifier
    return metric
