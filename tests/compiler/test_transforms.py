"""`jit`, `grad` and `jacobian`, as users call them."""

from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import briskfit as bf
from briskfit import ops

X = np.array([0.3, -1.2, 2.0, 0.7])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_nests_options_and_python_values_pass_through():
    pair = namedtuple("pair", "first second")

    @bf.jit
    def function(weights, count, *, scale, dtype, name="a"):
        total = sum(weights[name][i] for i in range(count))
        return pair({"total": (total * scale).astype(dtype)}, [None, weights[name][0]])

    result = function({"a": [X, X * 2, X * 4]}, 2, scale=0.5, dtype=np.float32)
    assert result.first["total"].dtype == np.float32
    assert_allclose(result.first["total"], 1.5 * X, rtol=1e-6)
    assert result.second[0] is None
    assert_array_equal(result.second[1], X)
    assert not np.shares_memory(result.second[1], X)


def test_python_floats_and_captured_arrays_take_the_width_of_the_arguments():
    result = bf.jit(lambda x, scale: x * scale + X)(X.astype(np.float32), 0.1)
    assert result.dtype == np.float32
    assert type(bf.jit(np.exp)(1.0)) is np.float64


def test_any_layout_of_input():
    function = bf.jit(lambda x: x.T @ x + x.sum(0))
    x = np.arange(12.0).reshape(3, 4)
    for variant in (
        np.asfortranarray(x),
        x.astype(">f8"),
        x[::-1, ::-1],
        np.broadcast_to(x[1], x.shape),
        np.repeat(x, 2, 1)[:, ::2],
    ):
        assert_array_equal(function(variant), variant.T @ variant + variant.sum(0))


@pytest.mark.parametrize("transform", [bf.jit, bf.grad, bf.jacobian])
def test_captured_values_change_without_a_recompile(transform, compilations):
    scale, offsets, picks = 0.0, np.zeros(3), [0, 1, 2]
    function = transform(lambda x: np.sum(scale * (x[picks] - offsets) ** 2))
    for scale, picks in [(1.0, [0, 1, 2]), (0.0, [1, 2, 3]), (-2.5, [3, 0, 1]), (7, [2, 1, 0])]:
        offsets += 1
        slopes = np.zeros(4)
        slopes[picks] = 2 * scale * (X[picks] - offsets)
        value = np.sum(scale * (X[picks] - offsets) ** 2)
        assert_allclose(function(X), value if transform is bf.jit else slopes, rtol=1e-14)
    assert len(compilations) == 1


def test_masks_written_twice_match_only_while_their_captured_values_do():
    low = high = 0.5

    @bf.jit
    def function(x):
        y = np.zeros_like(x)
        y[x > low] = np.sqrt(x[x > high])
        return y

    assert_allclose(function(X), [0, 0, 2**0.5, 0.7**0.5], rtol=1e-15)
    high = 1.0
    with pytest.raises(bf.BriskfitError, match="traced mask"):
        function(X)


def test_a_new_shape_or_branch_compiles_once_more(compilations):
    negate = False
    function = bf.jit(lambda x: -x if negate else x + x)
    for negate, size in [(False, 4), (True, 4), (True, 2)] * 2:
        assert_array_equal(function(X[:size]), X[:size] * (-1 if negate else 2))
    assert len(compilations) == 3


def test_jit_assigns_to_the_callers_array_and_grad_does_not():
    def function(x, y):
        x[0] = 5
        y *= 2
        return np.sum(x * y)

    x, y = X.copy(), X.copy()
    assert_array_equal(bf.grad(function)(x, y), [0, *2 * X[1:]])
    assert_array_equal([x, y], [X, X])
    bf.jit(function)(x, y)
    assert_array_equal([x, y], [[5, *X[1:]], 2 * X])


def test_gradient_and_hessian_match_scipys_formulas():
    assert_allclose(bf.grad(rosenbrock)(X), optimize.rosen_der(X), rtol=1e-13)
    for mode in ("auto", "forward", "reverse"):
        hessian = bf.jacobian(bf.grad(rosenbrock), mode)(X)
        assert_allclose(hessian, optimize.rosen_hess(X), rtol=1e-13)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_jacobian_has_the_results_axes_first(mode):
    w, x = np.arange(6.0).reshape(2, 3), X[:3]
    by_w, by_x = bf.jacobian(lambda w, x: w @ x, mode, argnums=(0, 1))(w, x)
    assert_array_equal(by_w, np.einsum("ij,k->ijk", np.eye(2), x))
    assert_array_equal(by_x, w)


def test_gradients_are_nested_like_their_arguments():
    found = bf.grad(lambda x, p: np.sum(p["a"] * x) + p["b"][0] ** 2, 1)(
        X, {"a": X, "b": (3.0, 1.0)}
    )
    assert_array_equal(found["a"], X)
    assert found["b"] == (6, 0)
    assert bf.grad(lambda x: x**3)(2) == 12
    assert_array_equal(bf.grad(lambda p: p[0] * p[1])([2, 3]), [3, 2])


def test_an_argument_is_told_from_other_uses_of_its_value():
    assert bf.grad(lambda x: x * bf.grad(lambda y: x + y)(x))(2.0) == 1
    assert bf.grad(lambda x: x * bf.grad(lambda y: x * y)(1.0))(3.0) == 6
    assert bf.grad(bf.grad(bf.grad(lambda x: x**4)))(2.0) == 48


def test_slopes_at_corners_and_behind_guards():
    def function(x, exponent):
        return [
            np.maximum(x, 0),
            np.maximum(0, x),
            np.abs(x),
            np.where(x > 0, np.log(x), 0),
            np.where(x > 0, np.sqrt(x), x),
            np.abs(x) ** exponent,
            np.hypot(x, 0),
            np.logaddexp(x, 0),
            x * ops.stop_gradient([x])[0],
            np.max(x) + np.min(np.zeros_like(x) + x[0]) * np.ones_like(x),
        ]

    slopes = [[0, 0, 1], [0, 0, 1], [-1, 0, 1], [0, 0, 0.25], [1, 1, 0.25], [-2, 0, 8], [-1, 0, 1]]
    slopes += [1 / (1 + np.exp([1, 0, -4])), [-1, 0, 4], [1, 0, 1]]
    x = np.array([-1.0, 0, 4])
    for mode in ("forward", "reverse"):
        by_x, by_exponent = bf.jacobian(lambda *a: np.stack(function(*a)), mode, (0, 1))(x, 2.0)
        assert_allclose(np.diagonal(by_x, 0, 1, 2), slopes, rtol=1e-14)
        assert_allclose(by_exponent[5], [0, 0, 16 * np.log(4)], rtol=1e-14)


def test_the_first_of_equal_extremes_takes_the_whole_slope():
    assert_array_equal(bf.grad(np.max)(np.array([1.0, 3, 3])), [0, 1, 0])
    assert_array_equal(bf.grad(np.min)(np.full((2, 2), np.inf)), [[1, 0], [0, 0]])


def test_mixed_second_derivative_of_a_power_at_exponent_zero():
    hessian = bf.jacobian(bf.grad(lambda p: p[0] ** p[1]))([2.0, 0.0])
    assert_allclose(hessian, [[0, 0.5], [0.5, np.log(2) ** 2]], rtol=1e-14)


def test_threads_trace_and_run_at_once():
    def job(scale):
        return bf.grad(lambda x: scale * rosenbrock(x))(X)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(job, range(40)))
    assert_allclose(results, np.outer(range(40), optimize.rosen_der(X)), rtol=1e-13)


def test_random_bits_are_uniform_and_do_not_depend_on_the_batch_size():
    bits = ops.random_bits(5, (400, 500))
    assert_array_equal(bits[:7], ops.random_bits(5, (7, 500)))
    assert_array_equal(bits[:7], bf.jit(lambda: ops.random_bits(5, (7, 500)))())
    neighbours = [
        bits[1:] ^ bits[:-1],
        bits[:, 1:] ^ bits[:, :-1],
        bits ^ ops.random_bits(6, bits.shape),
    ]
    for sample in [bits, *neighbours]:
        for shift in (0, 24):
            assert stats.chisquare(np.bincount((sample >> shift & 255).ravel())).pvalue > 1e-3
