"""`curve_fit` against SciPy and closed forms, and the cases that other libraries get wrong."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import briskfit as bf
from briskfit.fitting import ConvergenceError, OptimizeWarning, Status
from fitting.samples import START, X, line, linear_fit, noise, peak, peaks

Y = peaks()
TIGHT = {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14}
SIGMA = np.linspace(0.02, 0.2, len(X))
CORRELATED = np.exp(-np.abs(X - X[:, None])) * SIGMA * SIGMA[:, None]
pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("on_numpy")]


def assert_same_fit(ours, theirs, rtol=1e-6):
    deviations = np.sqrt(np.diag(theirs[1]))
    assert_allclose((ours[0] - theirs[0]) / deviations, 0, atol=100 * rtol)
    assert_allclose((ours[1] - theirs[1]) / np.outer(deviations, deviations), 0, atol=100 * rtol)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sigma": 0.3, "absolute_sigma": True},
        {"sigma": SIGMA},
        {"sigma": CORRELATED},
        {"sigma": CORRELATED, "absolute_sigma": True},
        {"bounds": ([0, -1, 0.5, -1], [3, 1, 2, 1])},
    ],
)
def test_matches_scipy(options, optimize, both_drivers):
    ours = bf.curve_fit(peak, X, Y, [2.5, 0, 1, 0], full_output=True, **options)
    theirs = optimize.curve_fit(peak, X, Y, [2.5, 0, 1, 0], full_output=True, **options, **TIGHT)
    assert_same_fit(ours, theirs)
    assert_allclose(ours[2]["fvec"], theirs[2]["fvec"], atol=1e-5)
    assert ours[2]["compiled"] == (both_drivers == "compiled" and np.ndim(options.get("sigma")) < 2)


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan"])
def test_robust_losses_match_scipy(loss, optimize, both_drivers):
    y = Y + np.where(np.arange(len(X)) % 9 == 0, 4, 0)
    options = {"loss": loss, "f_scale": 0.2, "method": "trf"}
    theirs = optimize.curve_fit(peak, X, y, START, jac="3-point", **options, **TIGHT)
    assert_same_fit(bf.curve_fit(peak, X, y, START, jac="3-point", **options), theirs)
    assert_same_fit(bf.curve_fit(peak, X, y, START, **options), theirs)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_long_line_near_and_far_from_the_origin(offset):
    x, y = np.linspace(0, 1, 2000), noise(2000)
    params, covariance = bf.curve_fit(line, x + offset, y)
    slope, variance = (each.flat[0] for each in linear_fit(np.vander(x, 2), y))
    assert_allclose([params[0], covariance[0, 0]], [slope, variance], rtol=1e-6)


def test_a_loss_can_be_a_function():
    def cauchy(z):
        return np.array([np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2])

    ours, named = (bf.curve_fit(peak, X, Y, START, loss=x) for x in (cauchy, "cauchy"))
    assert_same_fit(ours, named)


def test_full_output_has_the_factor_that_minpack_gives():
    params, covariance, details, _, flag = bf.curve_fit(
        peak, X, Y, START, 1, True, full_output=True
    )
    factor = np.triu(details["fjac"].T[:4])
    assert_allclose(np.linalg.inv(factor.T @ factor), covariance, atol=1e-12)
    assert_allclose(details["fvec"], peak(X, *params) - Y, atol=1e-14)
    assert (flag, details["status"]) == (1, Status.CONVERGED)


@pytest.mark.parametrize("seed", [*range(25), 125, 309])
def test_random_bounded_linear_problems_reach_the_true_minimum(seed, optimize):
    random = np.random.default_rng(seed)
    count = random.integers(1, 7)
    design = random.normal(size=(20, count)) + 2 * random.normal(size=(20, 1))
    design *= 10.0 ** random.integers(-2, 3, count)
    y, lower = random.normal(size=20), random.uniform(-1, 0.2, count)
    upper = np.where(random.random(count) < 0.3, np.inf, lower + random.uniform(0.01, 1, count))
    start = np.where(random.random(count) < 0.5, lower, np.minimum(upper, lower + 0.5))

    def model(x, *params):
        assert bf.graph.tracer.is_traced(*params) or np.all((lower <= params) & (params <= upper))
        return np.stack(params) @ x

    params, _ = bf.curve_fit(model, design.T, y, start, bounds=(lower, upper))
    exact = optimize.lsq_linear(design, y, (lower, upper), method="bvls", tol=1e-14).x
    assert_allclose(params, exact, rtol=1e-7, atol=1e-9)
    assert np.all((lower <= params) & (params <= upper))


def test_p0_can_be_left_out_and_x_can_hold_several_predictors():
    x, y = noise((2, 30), 1), noise(30, 1, seed=1)
    for given in (x, tuple(x), x.tolist()):
        ours = bf.curve_fit(lambda x, a, b, c: a * x[0] + b * x[1] + c, given, y)
        assert_same_fit(ours, linear_fit(np.column_stack([*x, np.ones(30)]), y), 1e-12)


def test_x_can_be_any_object_and_y_a_series(need):
    frame = need("pandas").DataFrame({"x": X, "y": Y})
    expected = bf.curve_fit(peak, X, Y, START)
    assert_same_fit(bf.curve_fit(peak, frame.x, frame.y, START), expected)
    assert_same_fit(bf.curve_fit(lambda f, *p: peak(f.x, *p), frame, frame.y, START), expected)
    assert_same_fit(bf.curve_fit(lambda f, *p: peak(f["x"], *p), {"x": X}, Y, START), expected)


def test_an_image_can_be_fitted_as_it_is():
    grid = np.meshgrid(X[::4], X[::5])
    y = 2 * grid[0] - grid[1] + noise(grid[0].shape)
    ours = bf.curve_fit(lambda x, a, b: a * x[0] + b * x[1], grid, y)
    assert_same_fit(ours, linear_fit(np.reshape(grid, (2, -1)).T, y.ravel()), 1e-12)


def test_ill_conditioning_does_not_depend_on_the_driver(both_drivers):
    x, y = 1.7e9 + np.arange(50.0), 0.5 * np.arange(50) + noise(50)
    params, covariance = bf.curve_fit(line, x, y)
    slope, variance = (each.flat[0] for each in linear_fit(np.vander(x - x[0], 2), y))
    assert_allclose([params[0], covariance[0, 0]], [slope, variance], rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-30, 1e-10, 1e10, 1e30])
def test_data_of_any_size_from_the_default_start(scale):
    y = scale * (2 * X + 1 + noise(len(X)))
    assert_same_fit(bf.curve_fit(line, X, y), linear_fit(np.vander(X, 2), y), 1e-9)


def test_a_power_and_a_guarded_logarithm_have_finite_slopes_at_0():
    x = np.linspace(0, 3, 20)
    assert_allclose(bf.curve_fit(lambda x, a, b: a * x**b, x, 2 * x**1.5)[0], [2, 1.5])
    with np.errstate(all="ignore"):
        y = np.where(x > 0, 2 * np.log(3 * x), 0)
    params, _ = bf.curve_fit(lambda x, a, b: np.where(x > 0, a * np.log(b * x), 0), x, y)
    assert_allclose(params, [2, 3])


@pytest.mark.parametrize("jac", [None, "3-point"])
def test_the_covariance_where_the_best_value_is_0(jac):
    design = np.column_stack([np.ones_like(X), X**2])
    y = noise(len(X))
    y += 5 - design @ linear_fit(design, y)[0]
    ours = bf.curve_fit(lambda x, a, b: a + b * x**2, X, y, jac=jac)
    assert_same_fit(ours, linear_fit(design, y))


@pytest.mark.parametrize("slope", [lambda a: a**2, np.abs, np.sqrt])
def test_leaves_a_start_whose_derivative_is_0_or_infinite(slope):
    (a, b), _ = bf.curve_fit(lambda x, a, b: slope(a) * x + b, X, 4 * X + 1, [0, 0])
    assert_allclose([slope(a), b], [4, 1])


def test_a_trial_step_into_nan_is_rejected():
    x = np.linspace(1, 2, 20)
    assert_allclose(bf.curve_fit(lambda x, a: np.log(a * x), x, np.log(1e-4 * x), [5])[0], [1e-4])


@pytest.mark.parametrize(
    ("model", "known"),
    [
        (lambda x, a, b, c: a * x + c + 0 * b, [True, False, True]),
        (lambda x, a, b, c: a * b * x + c, [False, False, True]),
        (lambda x, a, b, c: math.exp(a + b) * x + c, [False, False, True]),
    ],
)
def test_undetermined_parameters_have_infinite_variance(model, known, both_drivers):
    y = 2 * X + 1 + noise(len(X))
    with pytest.warns(OptimizeWarning, match="do not determine"):
        params, covariance, details, *_ = bf.curve_fit(model, X, y, full_output=True)
    assert details["status"] is Status.UNDETERMINED
    assert_array_equal(np.isfinite(np.diag(covariance)), known)
    exact, variances = linear_fit(np.vander(X, 2), y)
    assert_allclose(model(X, *params), line(X, *exact), atol=1e-7)
    assert_allclose(covariance[2, 2], variances[1, 1] * 38 / 37, rtol=1e-3)


def test_as_many_points_as_parameters_give_no_covariance():
    with pytest.warns(OptimizeWarning):
        params, covariance = bf.curve_fit(line, [0, 1], [1, 4])
    assert_allclose(params, [3, 1])
    assert np.isinf(covariance).all()


def test_a_peak_far_from_the_start_is_not_converged(both_drivers):
    x = np.linspace(500, 600, 100)
    with pytest.raises(RuntimeError, match="p0") as caught:
        bf.curve_fit(peak, x, peak(x, 3, 550, 8, 1) + noise(100))
    assert caught.value.status is Status.FLAT


def test_running_out_of_evaluations_gives_the_best_point():
    start = [1, 1, 2, 1]
    with pytest.raises(ConvergenceError, match="maxfev") as caught:
        bf.curve_fit(peak, X, Y, start, maxfev=3)
    error = pickle.loads(pickle.dumps(caught.value))
    assert_allclose(error.cost, np.sum((peak(X, *error.params) - Y) ** 2) / 2)
    assert error.cost < np.sum((peak(X, *start) - Y) ** 2) / 2


@pytest.mark.parametrize("sigma", [None, SIGMA, CORRELATED])
def test_masked_and_omitted_points_are_left_out(sigma):
    keep = ~np.isin(np.arange(len(X)), [3, 20])
    kept = sigma if sigma is None else sigma[np.ix_(*[keep] * sigma.ndim)]
    expected = bf.curve_fit(peak, X[keep], Y[keep], START, kept)
    x, y = X.copy(), Y.copy()
    x[3] = y[20] = np.nan
    masked = bf.curve_fit(peak, np.ma.masked_invalid(x), np.ma.masked_invalid(y), START, sigma)
    for found in (masked, bf.curve_fit(peak, x, y, START, sigma, nan_policy="omit")):
        assert_array_equal(found[0], expected[0])
        assert_array_equal(found[1], expected[1])


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, ">i4"])
def test_other_types_fit_as_their_float64_values(dtype):
    x, y = np.arange(len(X)).astype(dtype), (60 * Y + 30).astype(dtype)
    start = [200, 20, 4, 30]
    expected = bf.curve_fit(peak, x.astype(float), y.astype(float), start)
    assert_array_equal(bf.curve_fit(peak, x, y, start)[0], expected[0])


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"sigma": np.where(X > 4.5, 0, 1)}, ValueError, "positive.*index 38"),
        ({"sigma": np.ones(3)}, ValueError, "sigma"),
        ({"sigma": -np.eye(len(X))}, ValueError, "positive definite"),
        ({"ydata": np.where(X > 0, np.inf, Y)}, ValueError, "ydata.*index 20"),
        ({"xdata": np.where(X > 0, np.nan, X), "nan_policy": "raise"}, ValueError, "xdata"),
        ({"nan_policy": "propagate"}, ValueError, "nan_policy"),
        ({"ydata": Y[:-1]}, ValueError, "one value for each point"),
        ({"xdata": X[:, None]}, ValueError, "one value for each point"),
        ({"xdata": [], "ydata": []}, ValueError, "empty"),
        ({"xdata": X[:3], "ydata": Y[:3]}, TypeError, "must not exceed"),
        ({"ydata": Y * 1j}, TypeError, "real"),
        ({"p0": [1, np.nan, 1, 1]}, ValueError, "p0"),
        ({"bounds": (1, 5)}, ValueError, "within the bounds"),
        ({"bounds": (5, -5)}, ValueError, "less than"),
        ({"bounds": [(0, 5)] * 4}, ValueError, "pair"),
        ({"bounds": (-5, 5), "method": "lm"}, ValueError, "no bounds"),
        ({"f": lambda x, *p: p[0] * x, "p0": None}, ValueError, "p0"),
        ({"f": lambda x, *p: np.log(-1 - p[0] ** 2) * x}, RuntimeError, "not finite at p0"),
        ({"jac": lambda x, *p: np.ones(4)}, ValueError, "jac must return"),
        ({"loss": "l2"}, ValueError, "loss"),
        ({"loss": "poisson"}, ValueError, "counts"),
        ({"ftol": -1}, ValueError, "ftol"),
        ({"epsfcn": 1e-3}, TypeError, "epsfcn"),
    ],
)
def test_bad_input(changes, kind, message):
    with pytest.raises(kind, match=message) as caught:
        bf.curve_fit(**{"f": peak, "xdata": X, "ydata": Y, "p0": START} | changes)
    assert isinstance(caught.value, bf.BriskfitError)
