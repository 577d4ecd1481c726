"""NIST's certified answers, with default settings, from both of its starts."""

import numpy as np
import pytest

import briskfit as bf
from benchmarks import nist
from briskfit.fitting import single


def assert_certified(problem, params, deviations):
    digits = problem.digits(params, deviations)
    assert digits[0] >= 6
    # Lanczos1's residual is near 1e-25, so float64 cannot give its deviations.
    assert digits[1] >= 4 or problem.name == "Lanczos1"


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("name", nist.MODELS)
def test_curve_fit(name, start, shared_data, on_numpy):
    problem = nist.read(shared_data / "nist", name)
    params, covariance = bf.curve_fit(nist.MODELS[name], *problem[1:3], problem.starts[start])
    assert_certified(problem, params, np.sqrt(np.diag(covariance)))


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("name", nist.MODELS)
def test_curve_fit_with_native_algebra(name, start, shared_data, on_numpy, monkeypatch):
    monkeypatch.setattr(single, "_algebra_pays", lambda problem: True)
    problem = nist.read(shared_data / "nist", name)
    # An identity for the covariance changes no answer, and keeps the function on NumPy.
    options = {"p0": problem.starts[start], "sigma": np.eye(len(problem.y))}
    params, covariance = bf.curve_fit(nist.MODELS[name], *problem[1:3], **options)
    assert_certified(problem, params, np.sqrt(np.diag(covariance)))


@pytest.mark.parametrize("name", ["MGH10", "BoxBOD", "Thurber", "Nelson"])
def test_the_compiled_solver_on_hard_problems(name, shared_data):
    problem = nist.read(shared_data / "nist", name)
    x = tuple(problem.x) if problem.x.ndim > 1 else problem.x
    tight = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "maxfev": 5000}
    fits = bf.fit_many(nist.MODELS[name], x, [problem.y] * 2, problem.starts, **tight)
    for params, deviations in zip(fits.params, fits.stderr, strict=True):
        assert_certified(problem, params, deviations)
