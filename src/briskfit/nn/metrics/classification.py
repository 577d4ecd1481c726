"""Metrics made from the counts of a confusion matrix, at one threshold or several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit import limits
from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentError
from briskfit.graph.tracer import Array
from briskfit.nn.arguments import one_of, real, whole
from briskfit.nn.loss_functions import EPSILON, as_probabilities, paired
from briskfit.nn.losses import Targets, ratio
from briskfit.nn.metrics.base import Batch, Metric


class _Confusion(Metric):
    """With no `thresholds`, a probability above 0.5 or a logit above 0 counts as positive."""

    targets: Targets = "binary"

    def __init__(
        self,
        thresholds: Any = None,
        *,
        class_id: int | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, **options)
        self.thresholds = None
        if thresholds is not None:
            self.thresholds = [real("A threshold", each) for each in np.ravel(thresholds).tolist()]
        self.class_id = None if class_id is None else whole("class_id", class_id, 0)

    def scores(self, batch: Batch) -> Array:
        return batch.probabilities if self.thresholds is None else batch.y_pred

    def sums(self, batch: Batch) -> Sequence[Array]:
        y_true, scores = paired(batch.y_true, self.scores(batch))
        if self.class_id is not None:
            if scores.ndim < 2 or self.class_id >= scores.shape[-1]:
                raise ArgumentError(f"class_id={self.class_id} is not among the model's outputs.")
            y_true, scores = y_true[..., self.class_id], scores[..., self.class_id]
        actual = (y_true != 0)[..., None]
        said = scores[..., None] > np.array(self.thresholds or [0.5])
        cells = (said & actual, said & ~actual, actual, ~actual)
        return [batch.total(cell, tuple(range(scores.ndim))) for cell in cells]

    def finish(self, *totals: Values) -> Any:
        hits, alarms, positives, negatives = totals
        return self.from_counts(hits, alarms, positives - hits, negatives - alarms)

    def from_counts(self, hits: Values, alarms: Values, misses: Values, rejections: Values) -> Any:
        """The metric, from true positives, false positives, false negatives and true negatives."""
        raise NotImplementedError


class _Count(_Confusion):
    cell: int

    def from_counts(self, *counts: Values) -> Any:
        return counts[self.cell]


class TruePositives(_Count):
    cell = 0


class FalsePositives(_Count):
    cell = 1


class FalseNegatives(_Count):
    cell = 2


class TrueNegatives(_Count):
    cell = 3


class Precision(_Confusion):
    """The share of predicted positives that are positive."""

    def from_counts(self, hits: Values, alarms: Values, misses: Values, rejections: Values) -> Any:
        return ratio(hits, hits + alarms)


class Recall(_Confusion):
    """The share of positives that are predicted."""

    def from_counts(self, hits: Values, alarms: Values, misses: Values, rejections: Values) -> Any:
        return ratio(hits, hits + misses)


class AUC(_Confusion):
    """The area under the ROC or precision-recall curve, from counts at evenly spaced thresholds."""

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        *,
        name: str | None = None,
        thresholds: Any = None,
        from_logits: bool | None = None,
        **options: Any,
    ) -> None:
        if thresholds is None:
            count = whole("num_thresholds", num_thresholds, 2)
            limits.check_count("thresholds", count, limits.THRESHOLDS, "Use fewer.")
            thresholds = np.linspace(0, 1, count)[1:-1]
        # The outer two put the curve's ends at "all positive" and "all negative".
        ends = [-EPSILON, *np.sort(thresholds), 1 + EPSILON]
        super().__init__(ends, name=name, **options)
        self.curve = one_of("curve", str(curve).upper(), "ROC", "PR")
        self.from_logits = from_logits

    def scores(self, batch: Batch) -> Array:
        if self.from_logits is None:
            return batch.probabilities
        return as_probabilities(batch.y_pred, self.from_logits, binary=True)

    def from_counts(self, hits: Values, alarms: Values, misses: Values, rejections: Values) -> Any:
        if self.curve == "ROC":
            return -np.trapezoid(ratio(hits, hits + misses), ratio(alarms, alarms + rejections))
        # Between thresholds, hits grow in proportion to predictions (Davis and Goadrich, 2006).
        # Precision is then slope + intercept / predictions, which has an exact integral.
        said = hits + alarms
        gained = -np.diff(hits)
        slope = ratio(gained, -np.diff(said))
        intercept = hits[1:] - slope * said[1:]
        growth = np.where(said[1:] > 0, ratio(said[:-1], said[1:]), 1)
        return ratio(np.sum(slope * (gained + intercept * np.log(growth))), hits[0] + misses[0])
