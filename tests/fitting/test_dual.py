"""Dual numbers against closed forms and finite differences."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import briskfit as bf
from briskfit.autodiff.dual import as_dual

X = np.linspace(0.2, 1.4, 5)
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("criticality", [None, 0, 1])
def test_the_simplest_slopes(criticality):
    x, _ = bf.Dual.variables([4, 7], criticality)
    for result, value, slope in [
        (np.sqrt(x), 2, 0.25),
        (x**2, 16, 8),
        (np.log(x), np.log(4), 0.25),
    ]:
        assert_allclose([result.value, *result.gradient], [value, slope, 0])


def assigning(a, b, c):
    y = a * X
    view = y[1:4]
    y[X > 1] = b
    view *= c
    y[0] += view[2]
    return y


def accumulating(a, b, c):
    total = first = a
    total += b * c
    return total * first


FUNCTIONS = {
    "arithmetic": lambda a, b, c: (a + 1) * (2 - b) / c - 3 / a + (-b) ** 3 + 2**c + a**b,
    "primitives": lambda a, b, c: np.exp(a) * np.sin(b) + np.tanh(c) * abs(-a) + np.maximum(a, b),
    "composites": lambda a, b, c: np.hypot(a, b) + np.arcsin(c / 3) + np.log10(a) + b % a,
    "arrays": lambda a, b, c: np.cos(a * X[:, None] + b * X) * c,
    "reductions": lambda a, b, c: np.cumsum(a * X) + np.max(X**b) + (c * X).mean(),
    "products": lambda a, b, c: np.outer(a * X, X + b) @ (X * c),
    "where": lambda a, b, c: np.where(a < X, b * X, np.clip(c * X, 0, 1)),
    "objects": lambda a, b, c: np.exp(np.array([a, b, c])) @ np.array([c, 1.0, a]),
    "mixed": lambda a, b, c: np.array([a, b, 2, c, 1]) * (c * X),
    "indexing": lambda a, b, c: np.outer(a * X, X**b)[::2, [0, 3]].T[..., 1] + np.stack([b, c]),
    "branching": lambda a, b, c: max(a, b) * (c if c > a else 0) + sum(x for x in a * X if x < 1),
    "assigning": assigning,
    "accumulating": accumulating,
}


@pytest.mark.parametrize("criticality", [0, 1, 2, 3])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_dense_and_hybrid_duals_match_finite_differences(name, criticality):
    function, point = FUNCTIONS[name], np.array([0.7, 1.3, 2.1])
    result = as_dual(function(*bf.Dual.variables(point, criticality)), 3)
    steps = 1e-6 * np.eye(3)
    slopes = [(function(*point + step) - function(*point - step)) / 2e-6 for step in steps]
    assert_allclose(result.value, function(*point), rtol=1e-14)
    assert_allclose(result.gradient, np.moveaxis(slopes, 0, -1), rtol=1e-7, atol=1e-8)


def test_derivatives_stay_sparse_up_to_the_criticality():
    variables = bf.Dual.variables(np.arange(100), criticality=3)
    assert [sum(variables[:count]).is_sparse for count in (1, 3, 4)] == [True, True, False]
    assert np.hypot(variables[5], variables[9]).is_sparse
    assert_array_equal(np.nonzero((variables[5] * variables[9]).gradient)[0], [5, 9])
    assert not bf.Dual.variables([1], criticality=0)[0].is_sparse


@pytest.mark.parametrize("criticality", [0, 2])
def test_zero_wins_over_an_infinite_slope(criticality):
    a, b = bf.Dual.variables([0, 1.5], criticality)
    assert_array_equal((np.sqrt(a) + b).gradient, [np.inf, 1])
    assert_array_equal((np.array([0.0, 1.0]) ** b).gradient, 0)
    with np.errstate(all="ignore"):
        assert_array_equal(np.where(a > 0, np.log(a), b).gradient, [0, 1])


@pytest.mark.parametrize(
    "use",
    [
        float,
        math.exp,
        lambda a: np.zeros(2).__iadd__(a),
        lambda a: np.linalg.eigvals(a * np.eye(2)),
        lambda a: a * 1j,
        lambda a: a + bf.Dual.variables([1, 2])[0],
        lambda a: bf.Dual.variables([1], criticality=-1),
        lambda a: bf.Dual.variables(["one"]),
    ],
)
def test_a_derivative_is_never_dropped_in_silence(use):
    with pytest.raises(bf.BriskfitError):
        use(bf.Dual.variables([1.0])[0])
