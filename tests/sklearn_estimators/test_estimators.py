"""scikit-learn's own checks, what we add to its estimators, and what they refuse."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import briskfit as bf

pytestmark = pytest.mark.filterwarnings("ignore:Stochastic Optimizer", "ignore:lbfgs failed")

X = np.random.default_rng(0).normal(size=(97, 5))
Y = np.digitize(X[:, 0] + X[:, 1] * X[:, 2], [-1, 1.5])


@pytest.fixture
def classifier(ours):
    def make(**options):
        usual = {"hidden_layer_sizes": (7,), "batch_size": 32, "max_iter": 8, "random_state": 0}
        return ours.MLPClassifier(**usual | options)

    return make


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_check_estimator_passes_with_no_expected_failures(name, ours, need):
    checks = need("sklearn.utils.estimator_checks")
    results = checks.check_estimator(getattr(ours, name)(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_a_grid_search_compiles_once(classifier, compilations, need):
    need("briskfit.sklearn.network")._network.cache_clear()
    grid = {"alpha": [0, 0.1, 3], "learning_rate_init": [0.001, 0.03], "beta_1": [0.5, 0.9]}
    # The folds have 64 and 65 rows, and the refit 97.
    estimator = classifier(batch_size="auto")
    search = need("sklearn.model_selection").GridSearchCV(
        estimator, grid, cv=3, scoring="neg_log_loss"
    )
    assert len(set(search.fit(X, Y).cv_results_["mean_test_score"])) == 12
    assert len(compilations) == 1


def test_fits_in_threads_do_not_disturb_each_other(classifier, need):
    joblib = need("joblib")

    def loss(seed):
        return classifier(random_state=seed, max_iter=40).fit(X, Y).loss_

    found = joblib.Parallel(4, prefer="threads")(joblib.delayed(loss)(seed) for seed in range(8))
    assert found == list(map(loss, range(8)))


def test_large_predictions_are_compiled_from_the_present_coefficients(classifier, monkeypatch):
    model = classifier().fit(X, Y)
    model.coefs_[0] *= 2
    expected = model.predict_proba(X)
    monkeypatch.setattr("briskfit.sklearn.base._WORTH_COMPILING", 0)
    assert_allclose(model.predict_proba(X), expected, atol=1e-14)


@pytest.mark.parametrize("given", ["balanced", {0: 5, 2: 0.1}])
def test_class_weights_multiply_sample_weights(given, classifier, need):
    weights = np.linspace(0.5, 2, len(Y))
    factors = need("sklearn.utils.class_weight").compute_class_weight(
        given, classes=np.arange(3), y=Y, sample_weight=weights
    )
    found = classifier(class_weight=given).fit(X, Y, weights)
    assert_allclose(found.coefs_[0], classifier().fit(X, Y, weights * factors[Y]).coefs_[0])


def test_dropout_follows_the_seed_and_acts_only_in_training(classifier):
    first, second = (classifier(dropout=0.5).fit(X, Y) for _ in range(2))
    assert first.loss_curve_ == second.loss_curve_
    fixed = {"shuffle": False, "learning_rate_init": 1e-12}
    assert np.ptp(classifier(**fixed).fit(X, Y).loss_curve_) < 1e-9
    assert np.ptp(classifier(dropout=0.5, **fixed).fit(X, Y).loss_curve_) > 1e-3
    assert_array_equal(first.predict_proba(X), first.predict_proba(X))


def test_the_float_width_is_the_datas_unless_given(classifier):
    assert classifier().fit(X.round().astype(int), Y).predict_proba(X).dtype == np.float64
    assert classifier(dtype="float32").fit(X, Y).predict_proba(X).dtype == np.float32


def test_on_a_gpu(classifier, gpu):
    found, expected = (classifier(device=x, dtype="float32").fit(X, Y) for x in ("webgpu", "cpu"))
    assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-5)


def test_an_interrupted_fit_keeps_what_it_has_learnt(classifier, monkeypatch):
    def interrupt(text):
        if text.startswith("Iteration 3"):
            raise KeyboardInterrupt

    expected = classifier(max_iter=3).fit(X, Y)
    monkeypatch.setattr("builtins.print", interrupt)
    with pytest.warns(UserWarning, match="interrupted"):
        found = classifier(verbose=True).fit(X, Y)
    assert_array_equal(found.coefs_[0], expected.coefs_[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes"),
        ({"activation": "gelu"}, "activation must be one of"),
        ({"alpha": -1}, "alpha"),
        ({"batch_size": "all"}, "batch_size"),
        ({"momentum": 1.5}, "momentum"),
        ({"dropout": 0.5, "solver": "lbfgs"}, "not random"),
        ({"class_weight": {3: 1}}, r"among \[0, 1, 2\]"),
        ({"device": "cuda"}, "Unknown device"),
        ({"dtype": "float16"}, "dtype"),
        ({"early_stopping": True, "validation_fraction": 0.01}, "too small"),
        ({"solver": "sgd", "learning_rate_init": 1e30, "activation": "identity"}, "non-finite"),
    ],
)
def test_bad_parameters(options, message, classifier):
    with pytest.raises(ValueError, match=message) as caught:
        classifier(**options).fit(X, Y)
    assert isinstance(caught.value, bf.BriskfitError)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m: m.predict(X), "not fitted"),
        (lambda m: m.fit(np.where(X > 2, np.nan, X), Y), "NaN"),
        (lambda m: m.fit(X, Y).predict(np.where(X > 2, np.inf, X)), "infinity"),
        (lambda m: m.fit(X, Y).predict(X[:, :4]), "4 features"),
        (lambda m: m.fit(X, Y).predict(X[:0]), "0 sample"),
        (lambda m: m.fit(X.astype("f"), Y).predict(X * 1e60), "too large"),
        (lambda m: m.fit(X, Y).partial_fit(X, Y[1:]), "inconsistent numbers"),
        (lambda m: m.fit(X, Y).partial_fit(X, Y + 1), r"not in classes_: \[3\]"),
        (lambda m: m.fit(X, Y).partial_fit(X, Y + 0.5), "Unknown label type"),
        (lambda m: m.fit(X, Y).score(X, Y[1:]), "inconsistent numbers"),
        (lambda m: m.fit(X, X[:, 0]), "MLPRegressor"),
        (lambda m: m.fit(X, Y, X[:, 0]), "sample_weight has the value .* in row 2"),
        (lambda m: m.partial_fit(X, Y), "classes must be passed"),
        (lambda m: m.partial_fit(X, Y, classes=[0, 1]), r"not in classes_: \[2\]"),
        (lambda m: m.fit(X, Y).partial_fit(X, Y, classes=[0, 1, 2, 3]), "same classes"),
        (lambda m: m.fit(X, Y).set_params(warm_start=True).fit(X, Y % 2), "same classes"),
        (lambda m: m.fit(X, Y).set_params(hidden_layer_sizes=3).partial_fit(X, Y), "sizes"),
        (lambda m: m.set_params(early_stopping=True).partial_fit(X, Y, None, Y), "early_stopping"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_bad_calls(use, message, classifier):
    with pytest.raises(ValueError, match=message) as caught:
        use(classifier())
    assert isinstance(caught.value, bf.BriskfitError)


def test_without_scikit_learn_the_import_says_what_to_install():
    script = "import sys; sys.modules['sklearn'] = None; import briskfit.sklearn"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install "briskfit[sklearn]"' in result.stderr.splitlines()[-1]
