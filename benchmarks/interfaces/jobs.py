"""The rows of the race: one call of a model's interface, with the data that a user would pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from benchmarks.description import Values, Workload
from benchmarks.workloads import MNIST, TABULAR, TINY

#: One whole job. It returns the predictions, or else the last loss.
Call = Callable[[], Any]

CLASS_WEIGHT = {1: 3.0}


class Data(NamedTuple):
    #: An array or a data frame. A peer that needs float32 rows converts it within each call.
    x: Any
    y: Values
    sample_weight: Values | None
    validation: tuple[Values, Values] | None

    def batches(self, size: int) -> list[tuple[Values, Values]]:
        starts = range(0, len(self.y), size)
        return [(self.x[start : start + size], self.y[start : start + size]) for start in starts]


@dataclass(frozen=True)
class Job:
    """Every job but `predict` finds the loss and the accuracy."""

    name: str
    model: Workload
    #: "stream" is `fit` from an iterable of batches.
    task: Literal["fit", "stream", "train_on_batch", "evaluate", "predict"]
    rows: int
    epochs: int = 1
    #: Whether each epoch ends in validation, and in keeping the weights if they are the best yet.
    validated: bool = False
    #: Whether each epoch prints a line.
    verbose: bool = False
    weighted_by: Literal["sample", "class"] | None = None
    form: Literal["float32", "float64", "int8", "frame"] = "float32"

    @property
    def workload(self) -> Workload:
        if self.task != "predict":
            return self.model
        *hidden, last = self.model.layers
        layers = (*hidden, replace(last, activation="softmax"))
        return replace(self.model, layers=layers, batch=self.rows, task="predict")

    def data(self) -> Data:
        x, y = self.model.data(self.rows + self.rows // 5 * self.validated)
        validation = (x[self.rows :], y[self.rows :]) if self.validated else None
        x, y = x[: self.rows], y[: self.rows]
        weights = np.random.default_rng(2).random(self.rows, np.float32) + 0.5
        return Data(
            self._formed(x), y, weights if self.weighted_by == "sample" else None, validation
        )

    def _formed(self, x: Values) -> Any:
        if self.form == "frame":
            import pandas

            # As a table that was read from a file is: float64, one column after another.
            return pandas.DataFrame({f"x{i}": each.astype(float) for i, each in enumerate(x.T)})
        return (np.rint(3 * x) if self.form == "int8" else x).astype(self.form)

    def row_weights(self, data: Data) -> Values | None:
        """What a library that lacks `class_weight` multiplies each row's loss by."""
        if self.weighted_by != "class":
            return data.sample_weight
        table = [CLASS_WEIGHT.get(label, 1.0) for label in range(self.model.outputs)]
        return np.array(table, np.float32)[data.y]


def as_rows(x: Any) -> Values:
    return np.ascontiguousarray(x.to_numpy() if hasattr(x, "to_numpy") else x, np.float32)


class Watch:
    """What a peer's script does after each epoch, in place of a history and a callback."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.history: list[list[float]] = []
        self.best: tuple[float, Any] = (np.inf, None)

    def end_epoch(self, scores: list[float], weights: Callable[[], Any]) -> None:
        """`scores` are the loss and the accuracy, and then those of any validation."""
        self.history.append(scores)
        if self.job.validated and scores[2] < self.best[0]:
            self.best = (scores[2], weights())
        if self.job.verbose:
            print(len(self.history), " - ".join(f"{x:.4f}" for x in scores), flush=True)


JOBS = [
    Job("fit-150", TINY, "fit", 150, 100, validated=True),
    Job("fit-150-verbose", TINY, "fit", 150, 100, validated=True, verbose=True),
    Job("fit-1000", TINY, "fit", 1000, 50, validated=True),
    Job("fit-1000-once", TINY, "fit", 1000),
    Job("fit-20000", TABULAR, "fit", 20_000, 3, validated=True),
    Job("fit-500000", TINY, "fit", 500_000, validated=True),
    Job("sample_weight-1000", TINY, "fit", 1000, 20, weighted_by="sample"),
    Job("class_weight-20000", TABULAR, "fit", 20_000, 2, weighted_by="class"),
    Job("float64-1000", TINY, "fit", 1000, 20, form="float64"),
    Job("float64-20000", TABULAR, "fit", 20_000, 2, form="float64"),
    Job("int8-10000", MNIST, "fit", 10_000, form="int8"),
    Job("frame-1000", TINY, "fit", 1000, 20, form="frame"),
    Job("frame-20000", TABULAR, "fit", 20_000, 2, form="frame"),
    Job("frame-500000", TINY, "fit", 500_000, form="frame"),
    Job("stream-tiny", TINY, "stream", 6400),
    Job("stream-mnist", MNIST, "stream", 3200),
    Job("train_on_batch-tiny", TINY, "train_on_batch", 32),
    Job("train_on_batch-mnist", MNIST, "train_on_batch", 32),
    Job("evaluate-150", TINY, "evaluate", 150),
    Job("evaluate-100000", TABULAR, "evaluate", 100_000),
    Job("predict-1", TINY, "predict", 1),
    Job("predict-1-mnist", MNIST, "predict", 1),
    Job("predict-32", TINY, "predict", 32),
    Job("predict-32-frame", TINY, "predict", 32, form="frame"),
    Job("predict-1000000", TINY, "predict", 1_000_000),
]
