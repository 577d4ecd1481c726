"""`ops.scan` against Python loops: values, derivatives and vectorisation."""

import numpy as np
import pytest

from briskfit import ops
from briskfit.graph import primitives
from briskfit.graph.evaluator import evaluate
from briskfit.graph.nodes import Op, walk
from briskfit.graph.vmap import vmap
from compiler.harness import (
    Graph,
    assert_same,
    check_derivatives,
    check_second_derivatives,
    forward_derivative,
    plainly,
    reverse_derivative,
)


def recurrent(xs, w, h, reverse):
    def step(state, x):
        state = np.tanh(state @ w + x) + 0.1 * w[0]
        return state, state * x

    return ops.scan(step, h, xs, reverse=reverse)


def nested(xs, w, h, reverse):
    def step(state, x):
        def inner(total, pair):
            return np.sin(total + pair[0] * state) * pair[1], total @ x

        return ops.scan(inner, state, (w, x), reverse=not reverse)

    return ops.scan(step, h, xs, reverse=reverse)


def swapping(xs, w, h, reverse):
    """Carries that trade places, one that counts, and a dict that comes back in another order."""

    def step(carry, x):
        changed = carry["new"] * np.cos(x) + w[carry["count"] % 3]
        return {
            "count": carry["count"] + 1,
            "old": carry["new"],
            "new": changed - carry["old"],
        }, None

    last, _ = ops.scan(step, {"new": h, "old": h * h, "count": 0}, xs, reverse=reverse)
    return last["new"], last["old"], last["count"]


def mapping(xs, w, h, reverse):
    """No carry; outputs that are the item itself, that never change, and that have no slope."""
    return ops.scan(
        lambda _, x: (None, (x, w, x @ w, np.floor(x), x > h)), None, xs, reverse=reverse
    )


def flat(xs, w, h, reverse):
    return ops.scan(lambda _, x: (None, np.floor(x * h)), None, xs, reverse=reverse)


def counted(xs, w, h, reverse):
    """No sequence, an output that is the old carry, and a step that works in place."""

    def step(state, _):
        before = state.copy()
        state[0] = np.max(w * state)
        state *= 0.5
        return state, before

    return ops.scan(step, h, length=xs.shape[0], reverse=reverse), h


def chained(xs, w, h, reverse):
    last, outputs = recurrent(xs, w, h, reverse)
    return recurrent(np.cumsum(outputs, 0)[::-1], w.T, last, reverse)[0]


LOOPS = [recurrent, nested, swapping, mapping, flat, counted, chained]


@pytest.fixture(
    params=[(f, r) for f in LOOPS for r in (False, True)], ids=lambda p: f"{p[0].__name__}-{p[1]}"
)
def loop(request):
    function, reverse = request.param
    return lambda *arrays: function(*arrays, reverse)


def data(length, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.normal(size=shape) * 0.6 for shape in [(length, 3), (3, 3), 3]]


@pytest.mark.parametrize("reverse", [False, True])
def test_plain_arrays_run_as_a_python_loop(reverse):
    last, outputs = ops.scan(lambda c, x: (c * 10 + x, c), 0, np.arange(1, 4), reverse=reverse)
    assert (last, outputs.tolist()) == ((321, [32, 3, 0]) if reverse else (123, [0, 1, 12]))


@pytest.mark.parametrize("length", [0, 1, 4])
@pytest.mark.parametrize("rows", [0, 1], ids=["fixed", "run-time"])
def test_values_and_derivatives(loop, length, rows):
    arrays = data(length)
    assert_same(Graph(loop, *arrays, rows=rows)(*arrays), plainly(loop, *arrays))
    check_derivatives(loop, *arrays, rows=rows)


def test_second_derivatives(loop):
    check_second_derivatives(loop, *data(2), rows=1)


def test_compiled_values_and_derivatives_at_any_length(loop, backend):
    def everything(*arrays):
        return loop(*arrays), reverse_derivative(loop)(*arrays), forward_derivative(loop)(*arrays)

    graph = Graph(everything, *data(1), rows=1)
    executable = backend.compile(graph.program())
    for length in (0, 1, 2, 19):
        assert_same(executable.call(*data(length)), graph(*data(length)), f"{length} steps")


@pytest.mark.parametrize("chosen", [(0,), (1,), (2,), (0, 1, 2)])
def test_vmap_matches_a_loop(loop, chosen):
    shared = data(3)
    calls = [[a if i in chosen else shared[i] for i, a in enumerate(data(3, n))] for n in range(4)]
    graph = Graph(loop, *shared)
    stacks = {graph.inputs[i]: primitives.table(np.stack([c[i] for c in calls])) for i in chosen}
    results = evaluate(vmap(graph.outputs, stacks, 4), dict(zip(graph.inputs, shared, strict=True)))
    looped = zip(*[plainly(loop, *call) for call in calls], strict=True)
    assert_same(results, [np.stack(column) for column in looped])


def test_a_weight_gradient_is_one_contraction_after_the_loop():
    def function(xs, w, h):
        return ops.scan(lambda state, x: (np.tanh(state @ w + x), None), h, xs)[0]

    gradient = Graph(reverse_derivative(function), *data(5)).outputs[1]
    assert gradient.op is Op.CONTRACT
    assert all(node.shape != (5, 3, 3) for node in walk([gradient]))
