"""NumPy code on a padded batch, against NumPy itself on each row. Nothing is compiled."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from briskfit import ops
from briskfit.graph import integers, primitives, ragged
from briskfit.graph.evaluator import evaluate
from briskfit.graph.program import ROWS
from briskfit.graph.tracer import trace, tracing

TIME = integers.symbol("time")
KERNEL = np.random.default_rng(0).normal(size=(3, 2, 2))


def attend(x):
    """A loop of fixed length whose body reduces over the steps."""

    def step(state, _):
        weights = np.exp(np.sum(x * state[:, None], 2, keepdims=True))
        return np.sum(weights * x, 1) / np.sum(weights, 1) / x.shape[1], state

    return np.moveaxis(ops.scan(step, x[:, 0], length=3)[1], 0, 1)


#: Each maps (rows, time, 2) to the same form, with at least one step if it was given one.
STEPS = [
    "x[:, ::-1]",
    "x[:, ::-2]",
    "x[:, -3:]",
    "x[:, :4]",
    "x[:, (x.shape[1] - 1) // 2 :]",
    "x[:, -1, None] + x",
    "np.flip(x, (1, 2))",
    "np.repeat(x, 2, 1)",
    "np.concatenate([x, x[:, :1] * 2, x], 1)",
    "np.pad(x, ((0, 0), (2, 1), (0, 0)), constant_values=1)",
    "np.cumsum(x, 1)",
    "np.cumsum(x[:, ::-1], 1) / (ops.arange(x.shape[1])[:, None] + 1)",
    "x - x.mean((1, 2), keepdims=True)",
    "x * x.var(1, keepdims=True)",
    "x * np.all(x > -1, 1, keepdims=True)",
    "x + np.argmin(x, 1)[:, None]",
    "np.take_along_axis(x, np.argmax(x, 1, keepdims=True), 1) - x",
    "ops.take(x, ops.arange(x.shape[1])[::-1], 1)",
    "np.where(x > 0, x, x.shape[1])",
    "np.einsum('btf,bsf,bsg->btg', x, x, x) / 9",
    "np.stack([x[..., 0], x.reshape(x.shape[0], -1).max(1)[:, None] * x[..., 1]], -1)",
    "ops.conv(x, KERNEL, 2, 'same')",
    "ops.conv(x, KERNEL, 1, 'causal', dilation_rate=2)",
    "ops.conv_transpose(x, KERNEL, 2)",
    "ops.max_pool(x, 3, 2, 'same')",
    "ops.avg_pool(x, 4, 3, 'same')",
    "attend(x)",
]


def check(steps, lengths, spare):
    def function(x):
        for step in steps:
            x = eval(step, globals(), {"x": x})
        return x

    # The padding is not zero, so that any use of it shows.
    padded = np.random.default_rng(1).normal(size=(len(lengths), max(lengths) + spare, 2))
    values = primitives.placeholder((ROWS, TIME, 2), float)
    counts = primitives.placeholder((ROWS,), np.int32)
    with tracing(float):
        traced = function(trace(values)).node
        roots = ragged.ignore_padding([traced], {integers.as_atom(TIME): counts})
    sizes = {"rows": len(lengths), "time": padded.shape[1]}
    (results,) = evaluate(roots, {values: padded, counts: np.int32(lengths)}, sizes)
    for result, row, length in zip(results, padded, lengths, strict=True):
        (wanted,) = function(row[None, :length])
        assert integers.resolve(traced.shape[1], {"time": length}) == len(wanted)
        assert_allclose(result[: len(wanted)], wanted, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("step", STEPS)
def test_each_operation(step):
    check([step], [1, 2, 3, 4, 5, 6, 9], 2)


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(STEPS[:-1]), min_size=2, max_size=3),
    st.lists(st.integers(1, 9), min_size=1, max_size=3),
    st.integers(0, 3),
)
def test_chains_of_operations(steps, lengths, spare):
    check(steps, lengths, spare)
