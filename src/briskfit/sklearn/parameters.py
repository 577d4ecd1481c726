"""Checks on an estimator's parameters. scikit-learn wants them at `fit`, not before."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from briskfit import errors
from briskfit.checks import one_of, positive, real, whole
from briskfit.sklearn.maths import HIDDEN

if TYPE_CHECKING:
    from briskfit.sklearn.base import Perceptron


def hidden_sizes(estimator: Perceptron) -> tuple[int, ...]:
    sizes = estimator.hidden_layer_sizes
    return tuple(whole("hidden_layer_sizes", n) for n in (sizes if np.iterable(sizes) else [sizes]))


def check_parameters(estimator: Perceptron) -> None:
    given = vars(estimator)
    hidden_sizes(estimator)
    one_of("activation", estimator.activation, *HIDDEN)
    one_of("solver", estimator.solver, "adam", "sgd", "lbfgs")
    one_of("learning_rate", estimator.learning_rate, "constant", "invscaling", "adaptive")
    for name in ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping"):
        one_of(name, given[name], True, False)
    for name in ("alpha", "power_t", "tol"):
        real(name, given[name], 0)
    for name in ("validation_fraction", "beta_1", "beta_2", "dropout"):
        real(name, given[name], 0, 1)
    for name in ("learning_rate_init", "epsilon"):
        positive(name, given[name])
    real("momentum", estimator.momentum, 0, math.nextafter(1, 2))
    special = {"batch_size": "auto", "n_iter_no_change": math.inf}
    for name in ("max_iter", "max_fun", *special):
        if name not in special or given[name] != special[name]:
            whole(name, given[name])
    if estimator.dropout and estimator.solver == "lbfgs":
        raise errors.ArgumentError(
            'solver="lbfgs" needs a loss that is not random. Use dropout=0, or solver="adam".'
        )
