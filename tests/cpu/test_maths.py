"""The error of each maths function, in units in the last place, against wider arithmetic."""

import math

import numpy as np
import pytest
from scipy import special

from briskfit import activations, grad, ops
from briskfit.backends.cpu import CpuBackend
from briskfit.graph import primitives
from briskfit.graph.program import ROWS, Program
from briskfit.graph.tracer import trace, tracing
from cpu.steps import runnable_targets


def normal_cdf(x):
    """By the library's erfc, with a correction for rounding its argument to float64."""
    exact = x * -np.sqrt(np.longdouble(0.5))
    rounded = exact.astype(float)
    lost = np.nan_to_num(exact - rounded) * np.exp(-exact * exact) / math.sqrt(math.pi)
    return np.vectorize(math.erfc)(rounded) / 2 - lost


def softplus(x):
    return np.logaddexp(x, 0)


#: The function, its reference, the largest argument in float32 and float64, and the error allowed.
#: NumPy's long double is the reference where it is wider; SciPy's own error is in erf's allowance.
FUNCTIONS = {
    "exp": (np.exp, np.exp, (86, 700), 1.5),
    "expm1": (np.expm1, np.expm1, (88, 709), 2.5),
    "log": (np.log, np.log, (1e38, 1e308), 1.5),
    "log1p": (np.log1p, np.log1p, (1e38, 1e308), 2),
    "sin": (np.sin, np.sin, (1e6, 1e14), 3),
    "cos": (np.cos, np.cos, (1e6, 1e14), 3),
    "arctan": (np.arctan, np.arctan, (1e38, 1e308), 3),
    "tanh": (np.tanh, np.tanh, (1e38, 1e308), 3.5),
    "sigmoid": (ops.sigmoid, lambda x: 1 / (1 + np.exp(-x)), (86, 700), 3),
    "erf": (ops.erf, lambda x: special.erf(x.astype(float)), (1e38, 1e308), 5),
    "erfc": (ops.erfc, lambda x: np.vectorize(math.erfc)(x.astype(float)), (9, 26), 8),
    "ndtr": (special.ndtr, normal_cdf, (12.5, 37), 8),
    "elu": (activations.elu, lambda x: np.where(x > 0, x, np.expm1(x)), (1e38, 1e308), 1.5),
    "silu": (activations.silu, lambda x: x / (1 + np.exp(-x)), (86, 700), 3.5),
    "softplus": (activations.softplus, softplus, (86, 700), 4.5),
    "mish": (activations.mish, lambda x: x * np.tanh(softplus(x)), (86, 700), 5),
    "floor": (np.floor, np.floor, (1e38, 1e308), 0),
}
SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    2.0,
    -2.0,
    3.0,
    -3.0,
    1000.0,
    -1000.0,
    np.inf,
    -np.inf,
    np.nan,
]


@pytest.fixture(
    scope="module", params=[("host", "f4"), ("host", "f8"), ("sse2", "f4"), ("sse2", "f8")], ids=str
)
def compiled(request):
    """Every function at once. SSE2 has no fused multiply-add, which the formulas must not need."""
    targets, dtype = runnable_targets(), np.dtype(request.param[1])
    x, y = (primitives.placeholder((ROWS,), dtype) for _ in range(2))
    with tracing(dtype):
        results = [entry[0](trace(x)) for entry in FUNCTIONS.values()] + [
            trace(x) ** trace(y),
            activations.gelu(trace(x)),
        ]
    backend = CpuBackend(targets.get(request.param[0], targets["host"]))
    call = backend.compile(Program([x, y], [result.node for result in results])).call
    return dtype, lambda x, y=None: dict(
        zip([*FUNCTIONS, "power", "gelu"], call(x, x if y is None else y), strict=True)
    )


def errors(actual, exact):
    return np.abs(actual - exact) / np.spacing(np.abs(exact).astype(actual.dtype))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_is_within_the_stated_bound(name, compiled):
    (dtype, call), (_, reference, limits, bound) = compiled, FUNCTIONS[name]
    random, limit = np.random.default_rng(0), limits[dtype.itemsize == 8]
    sizes = np.exp(random.uniform(np.log(1e-30), np.log(limit), 60_000))
    x = np.concatenate([sizes, -sizes, random.uniform(-1, 1, 60_000) * min(limit, 9)]).astype(dtype)
    with np.errstate(all="ignore"):
        exact = reference(x.astype(np.longdouble))
    defined = np.isfinite(exact)
    actual = call(x)[name]
    reference_error = np.finfo(np.longdouble).eps / np.finfo(dtype).eps
    assert errors(actual[defined], exact[defined]).max() <= bound + 2 * reference_error
    np.testing.assert_array_equal(actual[~defined], exact[~defined])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values(name, compiled):
    dtype, call = compiled
    x = np.array(SPECIAL, dtype)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name][1](x.astype(float)).astype(dtype)
    np.testing.assert_allclose(call(x)[name], expected, rtol=12 * np.finfo(dtype).eps)


def test_power_loses_digits_only_as_its_result_grows(compiled):
    dtype, call = compiled
    random = np.random.default_rng(0)
    x, y = (
        np.exp(random.uniform(-8, 8, 50_000)).astype(dtype),
        random.uniform(-8, 8, 50_000).astype(dtype),
    )
    exact = x.astype(np.longdouble) ** y
    assert np.all(errors(call(x, y)["power"], exact) <= 2 + 3 * np.abs(np.log(exact)))


def test_gelu_loses_digits_only_far_down_its_left_tail(compiled):
    dtype, call = compiled
    x = np.random.default_rng(0).uniform(-12, 12, 100_000).astype(dtype)
    exact = x * normal_cdf(x.astype(np.longdouble))
    reference_error = np.finfo(np.longdouble).eps / np.finfo(dtype).eps
    assert np.all(
        errors(call(x)["gelu"], exact) <= 7 + 2 * reference_error + 1.25 * np.minimum(x, 0) ** 2
    )


def test_squashing_functions_reach_their_limits_and_never_pass_them(compiled):
    dtype, call = compiled
    results = call(np.linspace(-1000, 1000, 200_001, dtype=dtype))
    for name, low in {"tanh": -1, "sigmoid": 0, "erf": -1, "ndtr": 0}.items():
        assert (results[name].min(), results[name].max()) == (low, 1), name
    assert results["elu"].min() == -1


def test_special_values_of_power(compiled):
    dtype, call = compiled
    x, y = (grid.ravel().astype(dtype) for grid in np.meshgrid(SPECIAL, SPECIAL[:9] + SPECIAL[11:]))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(call(x, y)["power"], x**y, rtol=100 * np.finfo(dtype).eps)


def test_a_long_chain_rule_keeps_its_zeros_in_the_vectors_that_need_them():
    def guarded(x):
        return np.sum(np.where(x > 0, np.sin(np.log(x) * np.sqrt(x)), 0))

    x = np.linspace(0.1, 3, 100)
    expected = np.cos(np.log(x) * np.sqrt(x)) * (2 + np.log(x)) / (2 * np.sqrt(x))
    x[[3, 40, 99]], expected[[3, 40, 99]] = (0, -1, -np.inf), 0
    np.testing.assert_allclose(grad(guarded)(x), expected, rtol=1e-12)


def test_sine_stays_in_range_far_beyond_its_accuracy(compiled):
    dtype, call = compiled
    results = call(np.geomspace(1e7, np.finfo(dtype).max / 2, 1000).astype(dtype))
    assert np.all(np.abs([results["sin"], results["cos"]]) <= 1)
