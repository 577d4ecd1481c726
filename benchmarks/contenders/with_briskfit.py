"""briskfit, through its public interface and with its default settings."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import briskfit
from benchmarks.contenders.estimator_style import EstimatorRunner
from benchmarks.contenders.keras_style import KerasStyleRunner
from benchmarks.description import Values, Workload


def silu(z: Values) -> Values:
    return z / (1 + np.exp(-z))


def huber(y_true: Values, y_pred: Values) -> Values:
    error = np.abs(y_pred - y_true)
    return np.mean(np.where(error <= 1, 0.5 * error**2, error - 0.5), axis=-1)


def variants(workload: Workload) -> list[str]:
    return ["NumPy functions", "built-in"] if workload.task == "custom" else [""]


class NetworkRunner(KerasStyleRunner):
    def __init__(self, workload: Workload, variant: str, x: Values, y: Values) -> None:
        functions: dict[str, Any] = {"silu": silu, "huber": huber}
        functions = functions if variant == "NumPy functions" else {}
        super().__init__(briskfit, workload, (x, y), functions, device=workload.device)
        if workload.task == "predict":
            self.model.compile(device=workload.device)

    def predictor(self, x: Values) -> Callable[[], Any]:
        return functools.partial(self.model.predict, x)


def Runner(workload: Workload, variant: str, x: Values, y: Values) -> Any:
    if workload.task != "estimator":
        return NetworkRunner(workload, variant, x, y)
    from briskfit.sklearn import MLPClassifier

    return EstimatorRunner(MLPClassifier, workload, (x, y))
