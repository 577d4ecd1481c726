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
from briskfit.nn.rules import check_values
from briskfit.sklearn.base import Perceptron, has_stochastic_solver
from briskfit.sklearn.errors import our_errors
from briskfit.sklearn.inputs import is_plain
from briskfit.sklearn.maths import ACTIVATIONS, r_squared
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

    def _encoded(self, data: Rows, fresh: bool, classes: Any) -> Rows:
        self.out_activation_ = _OUTPUTS[one_of("loss", self.loss, *_OUTPUTS)]
        targets, dtype = data.y.reshape(len(data.y), -1), data.x.dtype
        if np.can_cast(targets.dtype, dtype):
            targets = np.ascontiguousarray(targets, dtype)
        else:
            targets = check_array(targets, dtype=dtype, order="C", input_name="y")
        if self.loss == "poisson":
            check_values(targets, "y", 'loss="poisson" needs targets that are not negative', 0)
        return data._replace(y=targets)

    def _validation_score(self, sums: Values, held: Rows) -> float:
        outputs = ACTIVATIONS[self.out_activation_](sums)
        return r_squared(held.y, outputs, held.weights) if np.isfinite(outputs).all() else math.nan

    def predict(self, X: Any) -> Values:
        """A value for each row, or if `y` had several columns, a row of values."""
        sums = self._sums(X)
        outputs = ACTIVATIONS[self.out_activation_](sums)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the outputs."""
        outputs = self.predict(X)
        plain = is_plain(y, "iuf", outputs.shape) and np.isfinite(outputs).all()
        if plain and sample_weight is None and len(y) > 1:
            return r_squared(y.astype(np.float64, copy=False), outputs)
        with our_errors():
            return float(r2_score(y, outputs, sample_weight=sample_weight))
