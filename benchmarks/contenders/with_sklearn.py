"""scikit-learn's perceptrons, for the plain dense models that they can express."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
from sklearn.neural_network import MLPClassifier, MLPRegressor
from threadpoolctl import ThreadpoolController

from benchmarks import description
from benchmarks.contenders import THREADS
from benchmarks.contenders.estimator_style import EstimatorRunner
from benchmarks.description import Dense, Values, Workload

sklearn.set_config(assume_finite=True, skip_parameter_validation=True)

_ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "sigmoid": "logistic"}


def variants(workload: Workload) -> list[str]:
    activations = {layer.activation for layer in workload.layers[:-1]}
    fits = (
        workload.task != "predict"
        and all(isinstance(layer, Dense) for layer in workload.layers)
        and len(activations) == 1
        and activations <= set(_ACTIVATIONS)
        and workload.loss in ("sparse_categorical_crossentropy", "mse")
        and workload.optimizer in ("adam", "sgd")
    )
    return list(THREADS) if fits else []


class NetworkRunner:
    """It draws its own weights, and has a single output for two classes, so it makes no probe."""

    def __init__(self, workload: Workload, variant: str, x: Values, y: Values) -> None:
        self.x, self.y = x, y[:, 0] if y.shape[1:] == (1,) else y
        self.threads, self.pools = THREADS[variant], ThreadpoolController()
        classifies = workload.loss != "mse"
        self.options = {"classes": np.arange(workload.outputs)} if classifies else {}
        self.model = (MLPClassifier if classifies else MLPRegressor)(
            hidden_layer_sizes=[shape[0] for _, shape in workload.steps[1:]],
            activation=_ACTIVATIONS[workload.layers[0].activation],
            solver=workload.optimizer,
            alpha=0,
            batch_size=workload.batch,
            learning_rate_init=description.LEARNING_RATE,
            nesterovs_momentum=False,
            random_state=0,
        )

    def train(self, rows: int, epochs: int) -> None:
        with self.pools.limit(limits=self.threads):
            for _ in range(epochs):
                self.model.partial_fit(self.x[:rows], self.y[:rows], **self.options)

    def predictor(self, x: Values) -> Callable[[], Any]:
        return lambda: None


def Runner(workload: Workload, variant: str, x: Values, y: Values) -> Any:
    if workload.task != "estimator":
        return NetworkRunner(workload, variant, x, y)
    limited = functools.partial(ThreadpoolController().limit, limits=THREADS[variant])
    return EstimatorRunner(MLPClassifier, workload, (x, y), limited)
