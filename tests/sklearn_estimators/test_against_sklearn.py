"""From an equal seed, our estimators take the steps that scikit-learn's take."""

import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from benchmarks import contenders, workloads

pytestmark = pytest.mark.filterwarnings("ignore:Stochastic Optimizer", "ignore:lbfgs failed")

_random = np.random.default_rng(0)
X = _random.normal(size=(90, 5)) * (_random.random((90, 5)) < 0.7)
SCORES = X @ _random.normal(size=(5, 3)) + _random.normal(0, 0.5, (90, 3))
WEIGHTS = _random.uniform(0, 2, 90)
TARGETS = {
    "classes": np.array(["c", "a", "b"])[SCORES.argmax(1)],
    "binary": np.where(SCORES[:, 0] > 0, 7, -1),
    "labels": (SCORES > 0).astype(int),
    "value": SCORES[:, 0],
    "values": SCORES,
    "counts": _random.poisson(np.exp(SCORES[:, 0] / 3)),
}


def pair(ours, theirs, task, **options):
    name = "MLPClassifier" if task in ("classes", "binary", "labels") else "MLPRegressor"
    options = {"hidden_layer_sizes": (7,), "batch_size": 32, "max_iter": 8} | options
    return [getattr(module, name)(random_state=0, **options) for module in (ours, theirs)]


def assert_same_model(found, expected, tolerance=1e-9):
    for name in ("coefs_", "intercepts_"):
        for a, b in zip(getattr(found, name), getattr(expected, name), strict=True):
            assert a.dtype == b.dtype
            assert_allclose(a, b, atol=tolerance, rtol=0)
    public = {key: value for key, value in vars(expected).items() if key[0] != "_" == key[-1]}
    assert set(public) == {key for key in vars(found) if key[0] != "_" == key[-1]}
    for name, value in public.items():
        if "loss" in name and expected.out_activation_ == "identity" and value is not None:
            # scikit-learn reports the mean over outputs, though it descends their sum.
            value = np.multiply(value, expected.n_outputs_)
        if "loss" in name or "score" in name:
            assert_allclose(np.array(vars(found)[name], float), np.array(value, float), tolerance)
        elif name not in ("coefs_", "intercepts_"):
            assert_array_equal(getattr(found, name), value, name)
    x = X.astype(found.coefs_[0].dtype)
    if hasattr(expected, "predict_proba"):
        assert_allclose(found.predict_proba(x), expected.predict_proba(x), atol=tolerance)
        assert_array_equal(found.predict(x), expected.predict(x), strict=True)
    else:
        assert_allclose(found.predict(x), expected.predict(x), atol=tolerance, strict=True)


SGD = {"solver": "sgd", "learning_rate_init": 0.05}
STALLING = {"tol": 0.02, "n_iter_no_change": 2, "max_iter": 60}


@pytest.mark.parametrize(
    ("task", "options"),
    [
        *[(task, {"alpha": 0.5}) for task in TARGETS if task not in ("values", "counts")],
        ("values", {"alpha": 0}),
        ("counts", {"loss": "poisson", "activation": "tanh"}),
        ("classes", {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-3, "shuffle": False}),
        ("classes", {"hidden_layer_sizes": [4, 3], "activation": "logistic"}),
        ("classes", {"hidden_layer_sizes": (), "batch_size": "auto"}),
        ("classes", STALLING),
        ("classes", {"early_stopping": True, "learning_rate_init": 0.02, **STALLING}),
        ("binary", {"early_stopping": True, "validation_fraction": 0.3, **STALLING}),
        ("labels", {"early_stopping": True, "learning_rate_init": 0.05}),
        ("value", {"early_stopping": True, "learning_rate_init": 0.02, **STALLING}),
        ("value", {**SGD, "learning_rate": "adaptive", **STALLING}),
        ("value", {**SGD, "learning_rate": "invscaling", "nesterovs_momentum": False}),
        ("value", {**SGD, "momentum": 0}),
        ("classes", {"solver": "lbfgs", "alpha": 0.5}),
        ("value", {"solver": "lbfgs", "activation": "identity", "hidden_layer_sizes": 2}),
    ],
    ids=str,
)
def test_fit(task, options, ours, theirs):
    assert_same_model(*[x.fit(X, TARGETS[task]) for x in pair(ours, theirs, task, **options)])


@pytest.mark.parametrize("options", [{}, {"solver": "lbfgs"}, {"early_stopping": True}], ids=str)
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_sample_weights_and_sparse_rows_in_pieces(form, options, ours, theirs, monkeypatch):
    monkeypatch.setattr("briskfit.sklearn.network._PIECE", 200)
    both = pair(ours, theirs, "classes", alpha=0.5, **options)
    assert_same_model(*[x.fit(form(X), TARGETS["classes"], WEIGHTS) for x in both])
    assert_allclose(both[0].predict_proba(form(X)), both[0].predict_proba(X))


@pytest.mark.parametrize("task", [task for task in TARGETS if task != "counts"])
def test_score(task, ours, theirs):
    both = [x.fit(X, TARGETS[task]) for x in pair(ours, theirs, task, alpha=0)]
    y = TARGETS[task]
    for arguments in ((y,), (y.tolist(),), (y, WEIGHTS), (np.zeros_like(y),)):
        found, expected = (estimator.score(X, *arguments) for estimator in both)
        assert found == pytest.approx(expected, abs=1e-9)


def test_float32(ours, theirs):
    both = [x.fit(X.astype(np.float32), TARGETS["classes"]) for x in pair(ours, theirs, "classes")]
    assert_same_model(*both, tolerance=1e-5)


@pytest.mark.parametrize("task", ["classes", "labels", "value"])
def test_partial_fit_goes_on_after_pickling_and_after_other_fits(task, ours, theirs):
    both, y = pair(ours, theirs, task, batch_size="auto"), TARGETS[task]
    classes = {"classes": {"classes": ["a", "b", "c"]}, "labels": {"classes": [0, 1, 2]}}
    for rows in (slice(1), slice(1, 50), slice(50, 90)):
        for estimator in both:
            estimator.partial_fit(X[rows], y[rows], **classes.get(task, {}))
        pair(ours, theirs, task, batch_size="auto")[0].fit(X, y)
        both = pickle.loads(pickle.dumps(both))
    assert_same_model(*both)


def test_warm_start(ours, theirs):
    both, y = pair(ours, theirs, "binary", warm_start=True), TARGETS["binary"]
    assert_same_model(*[x.fit(X, y).set_params(alpha=1).fit(X, y) for x in both])


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_parameters_have_the_same_order_and_defaults(name, ours, theirs):
    found, expected = (
        [
            (x.name, x.kind, x.default)
            for x in inspect.signature(getattr(m, name)).parameters.values()
        ]
        for m in (ours, theirs)
    )
    assert found[: len(expected)] == expected


def test_the_benchmark_races_equal_models(need):
    (workload,) = workloads.named("mlp-tabular-64")
    x, y = workload.data(workload.batch)
    # Loading the contender turns scikit-learn's checks off, which must not outlast this test.
    with need("sklearn").config_context():
        found, expected = (
            contenders.load(library).Runner(workload, variant, x, y).predictor(x)()
            for library, variant in (("briskfit", ""), ("sklearn", "1 thread"))
        )
    assert found.dtype == np.float64
    assert_allclose(found, expected, atol=1e-9)
