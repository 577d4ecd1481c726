"""`MLPClassifier.fit` at its defaults, for any library that has scikit-learn's interface."""

from __future__ import annotations

import contextlib
import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

from benchmarks.description import Values, Workload

#: Enough steps for a wrong loss, penalty or update to show in the probabilities.
_PROBE_EPOCHS = 10


class EstimatorRunner:
    def __init__(
        self,
        kind: Any,
        workload: Workload,
        data: tuple[Values, Values],
        limited: Callable[[], Any] = contextlib.nullcontext,
    ) -> None:
        self.x, self.y, self.limited = *data, limited
        sizes = [shape[0] for _, shape in workload.steps[1:]]
        self.model = kind(
            sizes, batch_size=workload.batch, n_iter_no_change=math.inf, random_state=0
        )

    def train(self, rows: int, epochs: int) -> None:
        with self.limited(), warnings.catch_warnings(action="ignore"):
            self.model.set_params(max_iter=epochs).fit(self.x[:rows], self.y[:rows])

    def predictor(self, x: Values) -> Callable[[], Any]:
        """Both draw from the seed alike, so the race can check that they learn the same model."""
        self.train(len(self.x), _PROBE_EPOCHS)
        return functools.partial(self.model.predict_proba, x)
