"""scikit-learn's activations, losses and Adam, in terms of ours."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit

from briskfit.backends.protocol import Values
from briskfit.graph.tracer import Array
from briskfit.nn import activations, loss_functions
from briskfit.nn.losses import Loss, ratio
from briskfit.nn.optimizers import Adam
from briskfit.nn.tracing.forward import setting
from briskfit.nn.weights import Weight

HIDDEN: dict[str, activations.Activation] = {
    "identity": activations.linear,
    "logistic": activations.sigmoid,
    "tanh": activations.tanh,
    "relu": activations.relu,
}
ACTIVATIONS = HIDDEN | {"softmax": activations.softmax, "exp": activations.exponential}
#: The hidden ones for plain arrays. A second array of a layer's size would treble NumPy's time.
IN_PLACE: dict[str, Callable[..., Values]] = {
    "identity": lambda sums, out: sums,
    "logistic": expit,
    "tanh": np.tanh,
    "relu": lambda sums, out: np.maximum(sums, 0, out=out),
}


def r_squared(targets: Values, outputs: Values, weights: Values | None = None) -> float:
    """scikit-learn's `r2_score`, without checks that take longer than a small epoch."""
    weights = np.ones(len(targets)) if weights is None else weights.astype(np.float64)
    targets, outputs = (array.reshape(len(array), -1).T for array in (targets, outputs))
    means = (targets * weights).sum(1, keepdims=True) / weights.sum()
    errors, spreads = ((np.square(targets - guess) * weights).sum(1) for guess in (outputs, means))
    # A constant target scores 1 if it is met exactly, and 0 otherwise.
    unexplained = np.divide(errors, spreads, out=np.sign(errors), where=spreads > 0)
    return float(1 - unexplained.mean())


def _binary(targets: Array, sums: Array) -> Array:
    return loss_functions.binary_crossentropy(targets, sums, from_logits=True) * sums.shape[-1]


def _poisson(counts: Array, sums: Array) -> Array:
    """Half the deviance."""
    logarithms = np.log(np.where(counts > 0, counts, 1))
    return np.sum(counts * (logarithms - sums - 1) + np.exp(sums), -1)


#: For each output activation, a row's loss from its targets and the last layer's sums.
_LOSSES: dict[str, Callable[[Array, Array], Array]] = {
    "softmax": lambda y, sums: loss_functions.sparse_categorical_crossentropy(y, sums, True),
    "logistic": _binary,
    "identity": lambda y, sums: 0.5 * np.sum(np.square(sums - y), -1),
    "exp": _poisson,
}


class PenalisedLoss(Loss):
    """(Σ weight · loss + alpha / 2 · Σ kernel²) / Σ weight, over a batch.

    Unlike a regularizer's, the penalty is thus smaller for a larger batch.
    """

    def __init__(self, output: str, kernels: Sequence[Weight]) -> None:
        super().__init__()
        self.targets = "labels" if output == "softmax" else "values"
        self._output, self._kernels, self._alpha = output, kernels, 0.0

    def set_alpha(self, alpha: float) -> None:
        """It is a run-time argument, so a search over it compiles once."""
        self._alpha = alpha

    def call(self, y_true: Array, y_pred: Array) -> Array:
        return _LOSSES[self._output](y_true, y_pred)

    def reduce(self, values: Array, sample_weight: Array | None = None) -> Array:
        squares = sum(np.sum(np.square(kernel.value)) for kernel in self._kernels)
        penalty = setting(lambda: self._alpha / 2) * squares
        if sample_weight is None:
            return (np.sum(values) + penalty) / values.shape[0]
        return ratio(np.sum(values * sample_weight) + penalty, np.sum(sample_weight))


class PaperAdam(Adam):
    """Adam in the faster form of its paper, which adds epsilon before correcting for bias."""

    def _epsilon(self, root: Array) -> Array:
        return self._number("epsilon")
