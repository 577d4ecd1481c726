"""What the classifier and the regressor share."""

from __future__ import annotations

import itertools
import math
import warnings
from typing import Any, Self

from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentError, DataError, ShapeError
from briskfit.sklearn import solvers
from briskfit.sklearn.errors import our_errors
from briskfit.sklearn.inputs import prediction_inputs, training_rows
from briskfit.sklearn.maths import IN_PLACE
from briskfit.sklearn.network import Design, Rows, borrow
from briskfit.sklearn.parameters import check_parameters, hidden_sizes

#: With fewer multiplications than this, NumPy predicts in well under a millisecond.
_WORTH_COMPILING = 1 << 23
#: With fewer rows than this, handing the weights to compiled code costs more than it saves.
_WORTH_COPYING = 64


def has_stochastic_solver(estimator: Perceptron) -> bool:
    return estimator.solver != "lbfgs"


class Perceptron(BaseEstimator):  # type: ignore[misc]
    """Subclasses say how targets become arrays, and how outputs become predictions."""

    def _keep(self, parameters: dict[str, Any]) -> None:
        """Store a constructor's `locals()` untouched, as scikit-learn's `clone` requires."""
        for name in self._get_param_names():
            if name in parameters:
                setattr(self, name, parameters[name])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def _encoded(self, data: Rows, fresh: bool, classes: Any) -> Rows:
        """The data with its targets encoded. With `fresh`, this sets `out_activation_`."""
        raise NotImplementedError

    def _outputs(self, targets: Values) -> int:
        """How many units the last layer needs."""
        return targets.shape[1]

    def _strata(self, targets: Values) -> Values | None:
        """What a validation split is to keep in proportion."""
        return None

    def _validation_score(self, sums: Values, held: Rows) -> float:
        raise NotImplementedError

    @property
    def _parameters(self) -> list[Values]:
        return [*self.coefs_, *self.intercepts_]

    @_parameters.setter
    def _parameters(self, arrays: list[Values]) -> None:
        half = len(arrays) // 2
        self.coefs_: list[Values] = arrays[:half]
        self.intercepts_: list[Values] = arrays[half:]

    def _design(self) -> Design:
        sizes = (len(self.coefs_[0]), *map(len, self.intercepts_))
        options = (self.dropout, self.coefs_[0].dtype.name, self.device)
        return Design(sizes, self.activation, self.out_activation_, *options)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train from new weights, or with `warm_start`, from the present ones."""
        return self._fit(X, y, sample_weight)

    def _fit(
        self, x: Any, y: Any, sample_weight: Any, partial: bool = False, classes: Any = None
    ) -> Self:
        check_parameters(self)
        if partial and self.early_stopping:
            raise ArgumentError("partial_fit does not support early_stopping=True. Use fit.")
        fresh = not (hasattr(self, "coefs_") and (partial or self.warm_start))
        with our_errors():
            random = check_random_state(self.random_state)
            data = self._encoded(training_rows(self, x, y, sample_weight, fresh), fresh, classes)
        if not data.total_weight:
            raise DataError("Every sample weight is zero. Give some rows a positive weight.")
        sizes = (data.x.shape[1], *hidden_sizes(self), self._outputs(data.y))
        if fresh:
            self._initialise(sizes, data.x.dtype, random)
        elif sizes != self._design().sizes:
            raise ShapeError(
                f"The fitted layers have sizes {self._design().sizes}, but the data and "
                f"hidden_layer_sizes now ask for {sizes}. Fit a clone instead."
            )
        network = borrow(self._design(), self._parameters)
        if self.solver == "lbfgs":
            solvers.lbfgs(self, network, data)
            return self
        self._prepare_records()
        solver = solvers.Stochastic(self, network, random, resume=partial)
        converged = solver.run(data, 1 if partial else self.max_iter)
        self._progress: solvers.Progress | None = solver.progress
        if not (converged or partial):
            warnings.warn(
                f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached while the "
                "model was still improving. Raise max_iter, or scale the data.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def _initialise(self, sizes: tuple[int, ...], dtype: Any, random: Any) -> None:
        """Glorot's uniform distribution, for the biases too."""
        drawn = []
        for fan_in, fan_out in itertools.pairwise(sizes):
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / (fan_in + fan_out))
            drawn.append(random.uniform(-bound, bound, (fan_in + 1, fan_out)).astype(dtype))
        self._parameters = [layer[:-1] for layer in drawn] + [layer[-1] for layer in drawn]
        self.n_layers_, self.n_outputs_, self.n_iter_, self.t_ = len(sizes), sizes[-1], 0, 0
        self._progress, self._stalls = None, 0
        for name in ("loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"):
            self.__dict__.pop(name, None)

    def _prepare_records(self) -> None:
        """Start the records that this way of stopping needs, unless an earlier call has."""
        records = self.__dict__
        records.setdefault("loss_curve_", [])
        for name in ("best_loss_", "validation_scores_", "best_validation_score_"):
            records.setdefault(name, None)
        if self.early_stopping and records["validation_scores_"] is None:
            records.update(validation_scores_=[], best_validation_score_=-math.inf)
        if not self.early_stopping and records["best_loss_"] is None:
            records.update(best_loss_=math.inf)

    def _sums(self, x: Any) -> Values:
        """The last layer before its activation, from `coefs_` and `intercepts_` as they are."""
        x = prediction_inputs(self, x)
        rows, weights = x.shape[0], sum(kernel.size for kernel in self.coefs_)
        is_large = rows * weights >= _WORTH_COMPILING and rows >= _WORTH_COPYING
        if self.device != "cpu" or (is_large and not sparse.issparse(x)):
            return borrow(self._design(), self._parameters).sums(x)
        sums = x @ self.coefs_[0]
        sums += self.intercepts_[0]
        for kernel, bias in zip(self.coefs_[1:], self.intercepts_[1:], strict=True):
            sums = IN_PLACE[self.activation](sums, out=sums) @ kernel
            sums += bias
        return sums
