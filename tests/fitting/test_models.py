"""The kinds of function that scientists write, the way that each is run, and when it compiles."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import briskfit as bf
from briskfit.fitting import drivers, single, traced
from briskfit.fitting.fingerprints import fingerprint
from fitting.samples import START, line, noise, peak

special = pytest.importorskip("scipy.special")
integrate = pytest.importorskip("scipy.integrate")

X = np.linspace(0.1, 4, 30)
KERNEL = np.array([0.2, 0.5, 0.3])


def accumulated(x, *params):
    total = np.zeros_like(x)
    for height, rate in zip(params[::2], params[1::2], strict=True):
        total += height * np.exp(-rate * x)
    return total


def piecewise(x, a, b):
    y = np.empty_like(x)
    y[x < 2] = a * x[x < 2]
    y[x >= 2] = np.sqrt(b * x[x >= 2])
    return y


def in_place(x, a, b):
    x -= b
    return a * x**2


def branching(x, a, b):
    return accumulated(x, a, b) if b > 0 else a + 0 * x


def looping(x, a, b):
    return np.array([a * point if a * point < 3 else 3 + b * (a * point - 3) for point in x])


def fails_on_a_late_branch(x, a, b):
    return (a if a < 1.9 else float(a)) * x + b


def decay_by_solver(x, a, b):
    return integrate.odeint(lambda y, _: -b * y, a, x, rtol=1e-11, atol=1e-11)[:, 0]


def checks_its_arguments(x, a, b):
    return (a if isinstance(a, float) else 2 * a) * x + b


TRACED = {
    "accumulated": accumulated,
    "piecewise": piecewise,
    "in place": in_place,
    "sums": lambda x, a, b: a * x**b / np.sum(x**b) * len(x),
    "cumsum": lambda x, a, b: a * np.cumsum(np.exp(-b * x)) / 10,
    "polyval": lambda x, *p: np.polyval(p, x),
    "interp": lambda x, a, b: a * np.interp(x * b, X, np.sin(X)),
    "convolve": lambda x, a, b: np.convolve(a * np.exp(-b * x), KERNEL, "same"),
    "sinc": lambda x, a, b: a * np.sinc(b * x),
    "asarray": lambda x, a, b: a * np.exp(-b * np.asarray(x)),
    "erf": lambda x, a, b: a * special.erf(b * x) + special.erfc(x / a) * special.expit(b),
    "gammaln": lambda x, a, b: special.gammaln(a + b * x),
    "voigt": lambda x, a, b: 9 * special.voigt_profile(x - 2, a / 3, b),
}
UNTRACED = {
    "branching": (branching, "duals"),
    "loop": (lambda x, a, b: np.stack([a * point + b for point in x.repeat(3)])[::3], "duals"),
    "looping": (looping, "duals"),
    "late branch": (fails_on_a_late_branch, "finite differences"),
    "math": (lambda x, a, b: math.exp(a) * x + float(b), "finite differences"),
    "plain zeros": (lambda x, a, b: np.add(a * x, b, out=np.zeros(len(x))), "finite differences"),
    "solver": (decay_by_solver, "finite differences"),
    "isinstance": (checks_its_arguments, "finite differences"),
}
CASES = {name: (model, "traced") for name, model in TRACED.items()} | UNTRACED


def check_against_scipy(model, optimize):
    def harmless(x, *params):
        return model(x.copy(), *params)

    x, y = X.copy(), harmless(X, 2.0, 0.7) + noise(len(X), 0.01)
    params, covariance, details, *_ = bf.curve_fit(model, x, y, [1.8, 0.8], full_output=True)
    expected = optimize.curve_fit(
        harmless, X, y, [1.8, 0.8], method="trf", jac="3-point", ftol=1e-14
    )
    assert_allclose(params, expected[0], rtol=1e-6)
    assert_allclose(covariance, expected[1], rtol=1e-4)
    assert np.array_equal(x, X)
    return details


@pytest.mark.parametrize("name", CASES)
def test_each_function_fits_by_the_best_way_it_allows(name, optimize, on_numpy):
    model, way = CASES[name]
    assert check_against_scipy(model, optimize)["derivatives"] == way


@pytest.mark.parametrize("name", UNTRACED)
def test_untraced_functions_with_native_algebra(name, optimize, monkeypatch):
    monkeypatch.setattr(single, "_REPEATED_SECONDS", -1)
    monkeypatch.delattr(drivers, "on_numpy")
    model, way = UNTRACED[name]
    assert check_against_scipy(model, optimize)["derivatives"] == way


def test_a_function_that_keeps_failing_is_seldom_traced_but_may_recover(on_numpy):
    attempts, plain = [], True

    def model(x, a):
        attempts.append(bf.graph.tracer.is_traced(a))
        return (float(a) if plain else a) * x

    def ways(fits):
        return [bf.curve_fit(model, X, 2 * X, full_output=True)[2]["derivatives"] for _ in fits]

    ways(range(20))
    attempts.clear()
    assert set(ways(range(64))) == {"finite differences"}
    assert 0 < sum(attempts) < 10
    plain = False
    assert ways(range(40))[-5:] == ["traced"] * 5


@pytest.mark.parametrize("name", ["piecewise", "cumsum", "convolve", "asarray", "interp"])
def test_traced_functions_compile(name, optimize, monkeypatch):
    monkeypatch.setattr(single, "_REPEATED_SECONDS", -1)
    assert check_against_scipy(TRACED[name], optimize)["compiled"]


def test_a_given_jacobian_is_used():
    def jacobian(x, slope, offset):
        return 2 * np.vander(x, 2)

    y = line(X, 2, 1) + noise(len(X))
    exact, doubled = (bf.curve_fit(line, X, y, jac=jac) for jac in (None, jacobian))
    assert_allclose(doubled[1], exact[1] / 4, rtol=1e-6)


def test_finite_differences_resolve_a_narrow_peak_far_from_0():
    x = 1e6 + np.linspace(-5, 5, 50)
    y, start = peak(x, 3, 1e6 + 0.2, 1.1, 0) + noise(50), [3, 1e6, 1, 0]
    exact, rough = (bf.curve_fit(peak, x, y, start, jac=jac) for jac in (None, "3-point"))
    assert_allclose(rough[0], exact[0], rtol=0, atol=1e-6)
    assert_allclose(np.diag(rough[1]), np.diag(exact[1]), rtol=1e-4)


def test_the_functions_own_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        bf.curve_fit(lambda x, a: a * x + 1 // 0, X, X)


@pytest.fixture
def fresh(compilations):
    traced.forget()
    return compilations


def test_captured_constants_and_new_lengths_share_one_compilation(fresh):
    for index in range(1000):
        constant, x = 1 + index / 100, X[: 20 + index % 10]
        params, _ = bf.curve_fit(lambda x, a: a * x + constant, x, 2 * x + constant)  # noqa: B023
        assert_allclose(params, [2], rtol=1e-12)
        assert len(fresh) == 0 or index > 5
    assert len(fresh) == 1


def test_a_long_fit_compiles_at_once_and_is_right(fresh, optimize):
    x = np.linspace(-5, 5, 1_000_003)
    y = peak(x, 3.1, 0.2, 1.1, 0.1) + noise(len(x))
    params, covariance = bf.curve_fit(peak, x, y, START)
    expected = optimize.curve_fit(peak, x, y, params + 1e-3)
    assert_allclose(params, expected[0], rtol=1e-7)
    assert_allclose(np.diag(covariance), np.diag(expected[1]), rtol=1e-4)
    assert len(fresh) == 1


OFFSET = 0.0
TABLE = np.zeros(1)


class Holder:
    offset = 0.0


def shifted(x):
    return x + OFFSET


def test_every_kind_of_change_between_calls_is_seen(monkeypatch, on_numpy):
    cell = 0.0
    models = [
        lambda x, a: a * shifted(x),
        lambda x, a: a * (x + cell),
        lambda x, a: a * (x + TABLE[0]),
        lambda x, a: a * (x + Holder.offset),
    ]
    for cell in (0.0, 1.0):
        monkeypatch.setitem(globals(), "OFFSET", cell)
        monkeypatch.setattr(Holder, "offset", cell)
        TABLE[0] = cell
        for model in models:
            assert_allclose(bf.curve_fit(model, X, 3 * (X + cell))[0], [3])
    assert [fingerprint(model) is not None for model in models] == [True, True, True, False]
    assert fingerprint(lambda x: x * np.random.random()) is None


def test_gammaln_and_its_slope():
    x = np.concatenate([np.geomspace(1e-9, 1e9, 200), np.linspace(-20.3, 12, 200), [0, -3, 1, 2]])
    assert_allclose(bf.jit(special.gammaln)(x), special.gammaln(x), rtol=1e-13, atol=1e-14)
    slope = bf.grad(lambda x: special.gammaln(x).sum())(x[:400])
    assert_allclose(slope, special.digamma(x[:400]), rtol=1e-11, atol=1e-13)


def test_voigt_profile_also_where_a_width_is_0_or_negative():
    grid = np.meshgrid([0, 0.1, -1, 3, 8, 1e3], [0, 0.01, 1, 7, -2], [0, 1e-3, 0.5, 30, -0.001])
    x, sigma, gamma = (each.ravel() for each in grid)
    expected = special.voigt_profile(x, sigma, gamma)
    assert_allclose(bf.jit(special.voigt_profile)(x, sigma, gamma), expected, 1e-11, 1e-14)
