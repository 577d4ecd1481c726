"""A perceptron for one quantity or several."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from briskfit.backends.protocol import Values
from briskfit.checks import one_of
from briskfit.nn.arrays import check_values
from briskfit.sklearn.base import Perceptron, has_stochastic_solver
from briskfit.sklearn.maths import ACTIVATIONS
from briskfit.sklearn.network import Rows

_OUTPUTS = {"squared_error": "identity", "poisson": "exp"}


class MLPRegressor(RegressorMixin, Perceptron):  # type: ignore[misc]
    """scikit-learn's `MLPRegressor`, with its parameters and attributes, and these:

    Args:
        dropout: The share of each hidden layer's outputs that training sets to 0.
        device: "cpu" or "webgpu".
        dtype: The float width. By default float32 for float32 data, and otherwise float64.
    """

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dropout: float = 0.0,
        device: str = "cpu",
        dtype: Any = None,
    ) -> None:
        self._keep(locals())

    @available_if(has_stochastic_solver)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one pass over these rows."""
        return self._fit(X, y, sample_weight, partial=True)

    def _rows(self, x: Any, y: Values, weights: Values | None, fresh: bool, classes: Any) -> Rows:
        self.out_activation_ = _OUTPUTS[one_of("loss", self.loss, *_OUTPUTS)]
        targets = check_array(y.reshape(len(y), -1), dtype=x.dtype, order="C", input_name="y")
        if self.loss == "poisson":
            check_values(targets, "y", 'loss="poisson" needs targets that are not negative', 0)
        return Rows(x, targets, weights)

    def _validation_score(self, sums: Values, held: Rows) -> float:
        outputs = ACTIVATIONS[self.out_activation_](sums)
        if not np.isfinite(outputs).all():
            return math.nan
        return float(r2_score(held.y, outputs, sample_weight=held.weights))

    def predict(self, X: Any) -> Values:
        """A value for each row, or if `y` had several columns, a row of values."""
        outputs = self._forward(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
