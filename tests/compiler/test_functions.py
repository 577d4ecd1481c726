"""One definition of a function serves every kind of array, and its slope repeats no work."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import briskfit as bf
from briskfit import activations, debug, layers, ops
from briskfit.graph.nodes import Op
from briskfit.lowering import lower, maths

X = np.array([-30, -2.5, -0.1, 0, 0.7, 4, 30])
CDF, DENSITY = special.ndtr(X), np.exp(-X * X / 2) / np.sqrt(2 * np.pi)
GATE, SIGMOID = np.tanh(np.logaddexp(X, 0)), special.expit(X)
#: Each function with its values and slopes, from SciPy.
KNOWN = {
    ops.erf: (special.erf(X), 2 / np.sqrt(np.pi) * np.exp(-X * X)),
    special.ndtr: (CDF, DENSITY),
    ops.sigmoid: (SIGMOID, SIGMOID * special.expit(-X)),
    activations.gelu: (X * CDF, CDF + X * DENSITY),
    activations.silu: (X * SIGMOID, SIGMOID * (1 + X * special.expit(-X))),
    activations.softplus: (np.logaddexp(X, 0), SIGMOID),
    activations.elu: (np.where(X > 0, X, np.expm1(X)), np.exp(np.minimum(X, 0))),
    activations.mish: (X * GATE, GATE + X * (1 - GATE**2) * SIGMOID),
}


@pytest.mark.parametrize("function", KNOWN, ids=lambda function: function.__name__)
def test_plain_arrays_duals_and_compiled_code_agree_with_scipy(function):
    values, slopes = KNOWN[function]
    duals = [function(variable) for variable in bf.Dual.variables(X)]
    for found in (function(X), bf.jit(function)(X), [dual.value for dual in duals]):
        assert_allclose(found, values, rtol=1e-12)
    jacobians = [bf.jacobian(function, mode)(X) for mode in ("forward", "reverse")]
    for found in (*jacobians, [dual.gradient for dual in duals]):
        assert_allclose(found, np.diag(slopes), rtol=1e-12, atol=1e-15)


def test_an_array_of_duals_and_a_weight_are_taken_as_numpy_takes_them():
    duals = ops.erf(bf.Dual.variables(X))
    assert_allclose([dual.gradient for dual in duals], np.diag(KNOWN[ops.erf][1]))
    layer = layers.Dense(2)
    layer(np.ones((1, 3)))
    assert_allclose(ops.sigmoid(layer.kernel), special.expit(layer.kernel.numpy()), rtol=1e-6)


def expanded_operations(activation):
    """How often each primitive occurs in a training step, outside the sums."""
    model = bf.Sequential([layers.Dense(8, activation), layers.Dense(3)]).compile("sgd", "mse")
    model.train_on_batch(np.ones((4, 5)), np.ones((4, 3)))
    kernels = [kernel.rewritten(maths.expand) for kernel in lower(*debug.programs(model))]
    return Counter(node.op for kernel in kernels for node in kernel.epilogue if node.inputs)


@pytest.mark.parametrize(
    ("activation", "divisions"), [("elu", 0), ("silu", 1), ("gelu", 1), ("softplus", 2)]
)
def test_a_value_and_its_slope_share_one_exponential(activation, divisions):
    extra = expanded_operations(activation) - expanded_operations("linear")
    # Each exponential makes its power of 2 by one shift.
    assert (extra[Op.SHIFT_LEFT], extra[Op.DIVIDE]) == (1, divisions)
