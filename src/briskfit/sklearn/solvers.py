"""The solvers, which fill in an estimator's attributes as scikit-learn's do.

They also draw from `random_state` as those do, so an equal seed gives an equal model.
"""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.optimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from briskfit import errors
from briskfit.backends import holding
from briskfit.backends.protocol import Values
from briskfit.nn.optimizers import Optimizer
from briskfit.sklearn.errors import DivergenceError, our_errors
from briskfit.sklearn.network import Network, Rows, read

if TYPE_CHECKING:
    from briskfit.sklearn.base import Perceptron

_AUTOMATIC_BATCH = 200
#: The adaptive schedule divides the rate by the first, until it is no more than the second.
_RATE_DIVISOR, _LEAST_RATE = 5, 1e-6
_DIVERGED = (
    "The solver produced non-finite parameter weights. Scale the data, as with StandardScaler, "
    "or lower learning_rate_init."
)


def lbfgs(estimator: Perceptron, network: Network, data: Rows) -> None:
    """SciPy's L-BFGS-B, on the compiled loss and gradient."""
    largest = float(np.finfo(network.dtype).max)

    def move_to(point: Values) -> None:
        if not np.abs(point).max() <= largest:
            raise DivergenceError(_DIVERGED)
        network.write_flat(point)

    def objective(point: Values) -> tuple[float, Values]:
        move_to(point)
        results = network.loss_and_gradient(data, estimator.alpha)
        return results[0], results[1:]

    def report(intermediate_result: Any) -> None:
        print(f"loss = {intermediate_result.fun:.8f}")

    with holding(*data.resident):
        result = scipy.optimize.minimize(
            objective,
            np.concatenate(estimator._parameters, axis=None),
            method="L-BFGS-B",
            jac=True,
            callback=report if estimator.verbose else None,
            options={
                "maxiter": estimator.max_iter,
                "maxfun": estimator.max_fun,
                "gtol": estimator.tol,
            },
        )
    if not math.isfinite(result.fun):
        raise DivergenceError(_DIVERGED)
    move_to(result.x)
    estimator._parameters = read(network.weights)
    estimator.n_iter_, estimator.loss_ = min(result.nit, estimator.max_iter), float(result.fun)
    if result.status:
        warnings.warn(
            f"lbfgs failed to converge after {estimator.n_iter_} iterations: {result.message}. "
            "Raise max_iter, or scale the data.",
            ConvergenceWarning,
            stacklevel=4,
        )


class Progress(NamedTuple):
    """An optimizer's state, from which `partial_fit` goes on."""

    solver: str
    rate: float
    steps: int
    slots: list[Values]


class Stochastic:
    """One call's worth of epochs of SGD or Adam."""

    def __init__(self, estimator: Perceptron, network: Network, random: Any, resume: bool) -> None:
        self.estimator, self.network, self.random = estimator, network, random
        self.optimizer = self._optimizer(estimator._progress if resume else None)
        self.schedule = estimator.learning_rate if estimator.solver == "sgd" else "constant"
        self.best = estimator._parameters
        network.loss.set_alpha(estimator.alpha)

    def _optimizer(self, progress: Progress | None) -> Optimizer:
        estimator = self.estimator
        optimizer: Any = self.network.optimizers[estimator.solver]
        if estimator.solver == "sgd":
            optimizer.momentum = float(estimator.momentum)
            optimizer.nesterov = bool(estimator.nesterovs_momentum)
        else:
            for name in ("beta_1", "beta_2", "epsilon"):
                setattr(optimizer, name, float(getattr(estimator, name)))
        slots = self.network.slots(optimizer)
        if not progress or (progress.solver, len(progress.slots)) != (estimator.solver, len(slots)):
            zeros = [np.zeros(slot.shape, slot.dtype) for slot in slots]
            progress = Progress(estimator.solver, estimator.learning_rate_init, 0, zeros)
        optimizer.learning_rate, optimizer.iterations = progress.rate, progress.steps
        self.network.write(slots, progress.slots)
        return optimizer

    def run(self, data: Rows, epochs: int) -> bool:
        """Train, and tell whether it was progress that ran out, and not the epochs."""
        estimator, optimizer = self.estimator, self.optimizer
        order, held = self._split(data)
        batch_size = _AUTOMATIC_BATCH if estimator.batch_size == "auto" else estimator.batch_size
        if estimator.batch_size != "auto" and batch_size > len(order):
            message = f"batch_size is {batch_size}, and is clipped to the {len(order)} rows."
            warnings.warn(message, stacklevel=4)
        key = int(self.random.randint(2**31)) if estimator.dropout else 0
        estimator.n_iter_ = 0
        try:
            with holding(*data.resident, *(held.resident if held else ())):
                for _ in range(epochs):
                    if estimator.shuffle:
                        order = order[self.random.permutation(len(order))]
                    loss = self.network.train(data, order, int(batch_size), optimizer, key)
                    self._record(loss, len(order), held)
                    if self._should_stop():
                        return True
            return False
        except errors.DivergenceError:
            raise DivergenceError(_DIVERGED) from None
        except KeyboardInterrupt:
            warnings.warn("Training interrupted by user.", stacklevel=4)
            return True
        finally:
            estimator._parameters = self.best if held else read(self.network.weights)

    @property
    def progress(self) -> Progress:
        optimizer, slots = self.optimizer, read(self.network.slots(self.optimizer))
        return Progress(self.estimator.solver, optimizer.learning_rate, optimizer.iterations, slots)

    def _split(self, data: Rows) -> tuple[Values, Rows | None]:
        """The numbers of the rows to train on, and any rows to validate on."""
        estimator, rows = self.estimator, np.arange(len(data.y), dtype=np.int32)
        if not estimator.early_stopping:
            return rows, None
        with our_errors():
            kept, held = train_test_split(
                rows,
                test_size=estimator.validation_fraction,
                random_state=self.random,
                stratify=estimator._strata(data.y),
            )
        if len(held) < 2:
            raise errors.DataError(
                "The validation set is too small, with one row. Raise validation_fraction, "
                "or turn early_stopping off."
            )
        return kept, data.take(held)

    def _say(self, message: str) -> None:
        if self.estimator.verbose:
            print(message)

    def _record(self, loss: float, rows: int, held: Rows | None) -> None:
        estimator = self.estimator
        estimator.n_iter_, estimator.t_ = estimator.n_iter_ + 1, estimator.t_ + rows
        estimator.loss_ = loss
        estimator.loss_curve_.append(loss)
        self._say(f"Iteration {estimator.n_iter_}, loss = {loss:.8f}")
        if held is None:
            gain = estimator.best_loss_ - loss
            estimator.best_loss_ = min(estimator.best_loss_, loss)
        else:
            score = estimator._validation_score(self.network.sums(held.x), held)
            estimator.validation_scores_.append(score)
            self._say(f"Validation score: {score:f}")
            gain = score - estimator.best_validation_score_
            if gain > 0:
                estimator.best_validation_score_, self.best = score, read(self.network.weights)
        estimator._stalls = 0 if gain >= estimator.tol else estimator._stalls + 1
        if self.schedule == "invscaling":
            decay = (estimator.t_ + 1) ** estimator.power_t
            self.optimizer.learning_rate = estimator.learning_rate_init / decay

    def _should_stop(self) -> bool:
        """After too many epochs without a gain; but the adaptive schedule first lowers the rate."""
        estimator, optimizer = self.estimator, self.optimizer
        if estimator._stalls <= estimator.n_iter_no_change:
            return False
        stalled = f"No gain of tol={estimator.tol:g} in {estimator._stalls} epochs."
        if self.schedule != "adaptive" or optimizer.learning_rate <= _LEAST_RATE:
            self._say(f"{stalled} Stopping.")
            return True
        optimizer.learning_rate, estimator._stalls = optimizer.learning_rate / _RATE_DIVISOR, 0
        self._say(f"{stalled} The learning rate is now {optimizer.learning_rate:g}.")
        return False
