"""Race each way of using `MLPClassifier` and `MLPRegressor` against scikit-learn's own.

With one seed both see the same batches, and a fit ends after a set number of iterations.
"""

from __future__ import annotations

import argparse
import functools
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.model_selection import GridSearchCV, cross_val_score

from benchmarks import timing
from briskfit import sklearn as ours

#: Rows, features, and the iterations of a fit.
SIZES = {"small": (150, 4, 200), "medium": (1_800, 64, 30), "large": (50_000, 54, 3)}


def jobs(library: Any, size: str, task: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    """The name and the call of each job. Later ones use the model that the first has fitted."""
    rows, features, iterations = SIZES[size]
    generator = np.random.default_rng(0)
    x = generator.normal(size=(rows, features))
    y: Any = x[:, 0] * x[:, 1] + x[:, 2]
    kind, first_call = library.MLPRegressor, {}
    if task == "classifier":
        kind, y, first_call = library.MLPClassifier, np.digitize(y, [-1, 1]), {"classes": [0, 1, 2]}
    make = functools.partial(kind, max_iter=iterations, n_iter_no_change=np.inf, random_state=0)
    model, growing = make(), make()

    yield "fit, adam", lambda: model.fit(x, y)
    yield "fit, sgd", lambda: make(solver="sgd").fit(x, y)
    yield "fit, lbfgs", lambda: make(solver="lbfgs", tol=0).fit(x, y)
    yield "fit, early stopping", lambda: make(early_stopping=True).fit(x, y)
    yield "partial_fit", lambda: growing.partial_fit(x, y, **first_call)
    yield "predict", lambda: model.predict(x)
    yield "predict one row", lambda: model.predict(x[:1])
    if task == "classifier":
        yield "predict_proba", lambda: model.predict_proba(x)
    yield "score", lambda: model.score(x, y)
    if size != "large":
        yield "cross_val_score", lambda: cross_val_score(make(), x, y, cv=3)
        yield "GridSearchCV", lambda: GridSearchCV(make(), {"alpha": [1e-4, 1]}, cv=2).fit(x, y)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks estimators", description=__doc__)
    parser.add_argument("--size", choices=SIZES, help="only this size of data")
    parser.add_argument("--task", choices=("classifier", "regressor"), help="only this estimator")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each (default: 3)")
    options = parser.parse_args(arguments)
    if options.rounds < 1:
        parser.error("--rounds must be positive")
    with tempfile.TemporaryDirectory() as cache, warnings.catch_warnings(action="ignore"):
        os.environ["BRISKFIT_CACHE_DIR"] = cache
        for size in [options.size] if options.size else SIZES:
            for task in [options.task] if options.task else ("classifier", "regressor"):
                timing.print_heading("{}, {:,} × {}".format(task, *SIZES[size]))
                both = zip(jobs(ours, size, task), jobs(neural_network, size, task), strict=True)
                for (name, own), (_, theirs) in both:
                    timing.race(name, own, {"scikit-learn": theirs}, options.rounds)
    return 0
