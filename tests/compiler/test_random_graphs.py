"""Random chains of operations on a batch: NumPy, the evaluator and compiled code must agree."""

import random

import numpy as np
import pytest

from briskfit import ops
from compiler.harness import Graph, assert_same, check_derivatives, plainly, reverse_derivative


def softmax(x, axis):
    weights = np.exp(x - ops.stop_gradient(x.max(axis, keepdims=True)))
    return weights / weights.sum(axis, keepdims=True)


def assigned(x, y, w, b):
    x = x.copy()
    x[::2, -1] = y[::2, 0]
    return x


def recurrence(x, y, w, b):
    def step(state, item):
        state = np.tanh(state @ w + item)
        return state, state

    return ops.scan(step, x, np.stack([y, x, y]))[1].mean(0)


#: Each maps two (rows, width) arrays, a square matrix and a vector to one more (rows, width) array.
STEPS = [
    lambda x, y, w, b: x @ w + b,
    lambda x, y, w, b: np.maximum(x @ w.T + b, 0),
    lambda x, y, w, b: np.tanh(x @ w) * y,
    lambda x, y, w, b: ops.sigmoid(x) - y * b,
    lambda x, y, w, b: x / (1 + y * y),
    lambda x, y, w, b: np.where(x > 0.01, np.sqrt(np.abs(x) + 1), np.expm1(y / 4)),
    lambda x, y, w, b: np.log1p(x * x) + np.sin(y),
    lambda x, y, w, b: softmax(x, 1),
    lambda x, y, w, b: softmax(x, 0) + y,
    lambda x, y, w, b: (x - x.mean(0)) / np.sqrt(x.var(0) + 1) * b,
    lambda x, y, w, b: x - y.mean(1, keepdims=True) + x.mean(),
    lambda x, y, w, b: x + np.max(y + b, 0),
    lambda x, y, w, b: np.tanh(x @ y.T) @ x / x.shape[0],
    lambda x, y, w, b: x @ np.tanh(x.T @ y / x.shape[0]) / x.shape[1],
    lambda x, y, w, b: np.einsum("ri,rj->rij", x, np.cos(y)).mean(1),
    lambda x, y, w, b: x[::-1] + y[:, ::-1],
    lambda x, y, w, b: np.concatenate([x[:, 1:], y[:, :1]], 1),
    lambda x, y, w, b: np.roll(x, 1, 0) - y[0],
    lambda x, y, w, b: x.T.reshape(-1).reshape(x.shape) + y,
    lambda x, y, w, b: np.cumsum(x, 1) / x.shape[1],
    lambda x, y, w, b: np.cumsum(x, 0) / x.shape[0],
    lambda x, y, w, b: x + ops.take(w, ops.arange(x.shape[0]) % w.shape[0]),
    lambda x, y, w, b: y * np.take_along_axis(x, ops.arange(x.shape[0])[:, None] % x.shape[1], 1),
    assigned,
    recurrence,
]


def draw(seed):
    """A function of (x, y, w, b), and a maker of its arguments for any number of rows."""
    source = random.Random(seed)
    width = source.choice([1, 2, 3, 7, 8, 17, 33])
    plan = [(source.choice(STEPS), source.randrange(2 + n)) for n in range(source.randint(2, 6))]

    def function(x, y, w, b):
        values = [x, y]
        for step, earlier in plan:
            values.append(step(values[-1], values[earlier], w, b))
        return values[-1], np.mean(values[-2] ** 2)

    def arguments(rows, dtype=np.float64):
        generator = np.random.default_rng([seed, rows])
        x, y, w, b = (
            generator.normal(size=n) for n in [(rows, width)] * 2 + [(width, width), width]
        )
        return [array.astype(dtype) for array in (x, y, w / width**0.5, b)]

    return function, arguments


@pytest.mark.parametrize("seed", range(60))
def test_the_evaluator_matches_numpy_and_finite_differences(seed):
    function, arguments = draw(seed)
    graph = Graph(function, *arguments(1), rows=2)
    for rows in (1, 2, 9):
        assert_same(graph(*arguments(rows)), plainly(function, *arguments(rows)))
    check_derivatives(function, *arguments(3), rows=2)


@pytest.mark.parametrize("seed", range(40))
def test_compiled_values_and_gradients_match_the_evaluator(seed, backend):
    function, arguments = draw(seed)
    dtype = np.float32 if seed % 3 else np.float64

    def with_gradients(*arrays):
        return function(*arrays), reverse_derivative(function)(*arrays)

    graph = Graph(with_gradients, *arguments(1, dtype), rows=2)
    program = graph.program(hints={"rows": (1, 4, 32, 100)[seed % 4]})
    alone, shared = (backend.compile(program, threads=count) for count in (1, 2))
    for rows in (1, 5, 32, 67):
        arrays = arguments(rows, dtype)
        results = alone.call(*arrays)
        for got, wanted in zip(results, graph(*arrays), strict=True):
            # Sums cancel, so rounding errors follow the largest element, not each one.
            assert_same([got], [wanted], f"{rows} rows", scale=max(1, np.abs(wanted).max()))
        for first, second in zip(results, shared.call(*arrays), strict=True):
            assert first.tobytes() == second.tobytes(), f"{rows} rows, on 1 and 2 threads"
