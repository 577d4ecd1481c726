"""A perceptron for classes, or for several labels a row."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from briskfit.backends.protocol import Values
from briskfit.checks import real
from briskfit.errors import ArgumentError, DataError
from briskfit.sklearn.base import Perceptron, has_stochastic_solver
from briskfit.sklearn.errors import our_errors
from briskfit.sklearn.inputs import is_plain
from briskfit.sklearn.maths import ACTIVATIONS
from briskfit.sklearn.network import Rows


class MLPClassifier(ClassifierMixin, Perceptron):  # type: ignore[misc]
    """scikit-learn's `MLPClassifier`, with its parameters and attributes, and these:

    Args:
        dropout: The share of each hidden layer's outputs that training sets to 0.
        device: "cpu" or "webgpu".
        dtype: The float width. By default float32 for float32 data, and otherwise float64.
        class_weight: "balanced", or a dict from classes to factors on their rows' weights.
    """

    def __init__(
        self,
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
        class_weight: Any = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @available_if(has_stochastic_solver)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one pass over these rows. The first call needs `classes`, all that may come."""
        if classes is None and not hasattr(self, "coefs_"):
            raise ArgumentError("classes must be passed on the first call to partial_fit.")
        if self.class_weight == "balanced":
            raise ArgumentError(
                'partial_fit sees too few rows for class_weight="balanced". Pass a dict, as from '
                "sklearn.utils.class_weight.compute_class_weight."
            )
        return self._fit(X, y, sample_weight, True, self.classes_ if classes is None else classes)

    def _encoded(self, data: Rows, fresh: bool, classes: Any) -> Rows:
        x, y, weights = data
        if fresh or not self._is_like_before(y, classes):
            self._learn_classes(y, fresh, classes)
        if self._multilabel:
            if self.class_weight is not None:
                raise ArgumentError("class_weight needs one class a row. Use sample_weight.")
            return Rows(x, np.ascontiguousarray(y != 0, x.dtype), weights)
        present, places = np.unique(y, return_inverse=True)
        if unknown := set(present.tolist()) - set(self.classes_.tolist()):
            raise DataError(
                f"y has classes not in classes_: {sorted(unknown)}. List every class in the "
                "first call to partial_fit."
            )
        labels = np.searchsorted(self.classes_, present).astype(np.int32)[places]
        if self.class_weight is not None:
            factors = self._class_factors(labels, weights).astype(x.dtype)[labels]
            weights = factors if weights is None else factors * weights
        targets = labels if len(self.classes_) > 2 else labels[:, None].astype(x.dtype)
        return Rows(x, targets, weights)

    def _is_like_before(self, y: Values, classes: Any) -> bool:
        """Whether `partial_fit` has nothing new to learn about the classes, which is slow."""
        same_kind = y.ndim == 1 and y.dtype.kind == self.classes_.dtype.kind in "biuU"
        return same_kind and not self._multilabel and np.array_equal(classes, self.classes_)

    def _learn_classes(self, y: Values, fresh: bool, classes: Any) -> None:
        kind = type_of_target(y, input_name="y", raise_unknown=True)
        if kind not in ("binary", "multiclass", "multilabel-indicator"):
            raise DataError(
                f"Unknown label type: {kind}. y must have a class for each row, or a column of "
                "0 and 1 for each label. For quantities, use MLPRegressor."
            )
        multilabel = y.ndim == 2
        found = unique_labels(y if multilabel or classes is None else classes)
        if fresh:
            self.classes_: Values = found
            self._multilabel = multilabel
            self.out_activation_ = "logistic" if multilabel or len(found) <= 2 else "softmax"
        elif multilabel != self._multilabel or not np.array_equal(found, self.classes_):
            raise DataError(
                "warm_start and partial_fit need the same classes as before, "
                f"{self.classes_.tolist()}; got {found.tolist()}. Fit a clone instead."
            )

    def _class_factors(self, labels: Values, weights: Values | None) -> Values:
        given, classes = self.class_weight, self.classes_.tolist()
        if given == "balanced":
            totals = np.bincount(labels, weights, len(classes))
            return totals.mean() / np.where(totals > 0, totals, np.inf)
        if not isinstance(given, Mapping) or not set(given) <= set(classes):
            raise ArgumentError(
                f'class_weight must be "balanced", or a dict whose keys are among {classes}; '
                f"got {given!r}."
            )
        return np.array([real("Each class weight", given.get(name, 1), 0) for name in classes])

    def _outputs(self, targets: Values) -> int:
        return len(self.classes_) if targets.ndim == 1 else targets.shape[1]

    def _strata(self, targets: Values) -> Values | None:
        return targets if self.n_outputs_ == 1 else None

    def _validation_score(self, sums: Values, held: Rows) -> float:
        right = sums.argmax(1) == held.y if held.y.ndim == 1 else ((sums > 0) == held.y).all(1)
        return float(np.average(right, weights=held.weights))

    def predict(self, X: Any) -> Values:
        """The likeliest class for each row, or for several labels, 0 or 1 for each."""
        sums = self._sums(X)
        if self._multilabel:
            return (sums > 0).astype(int)
        places = sums.argmax(1) if sums.shape[1] > 1 else sums[:, 0] > 0
        # A model that has seen one class has no second one to answer with.
        return self.classes_.take(places, mode="clip")

    def predict_proba(self, X: Any) -> Values:
        """A probability for each row and each of `classes_`."""
        # NumPy reduces over a few classes many times faster when they are not the inner axis.
        sums = np.asfortranarray(self._sums(X))
        chances = np.ascontiguousarray(ACTIVATIONS[self.out_activation_](sums))
        return np.hstack([1 - chances, chances]) if chances.shape[1] == 1 else chances

    def predict_log_proba(self, X: Any) -> Values:
        return np.log(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted exactly."""
        predicted = self.predict(X)
        kind = predicted.dtype.kind
        plain = predicted.ndim == 1 and kind in "biuU" and is_plain(y, kind, predicted.shape)
        if plain and sample_weight is None:
            return np.count_nonzero(predicted == y) / len(y)
        with our_errors():
            return float(accuracy_score(y, predicted, sample_weight=sample_weight))
