"""Every schedule gives the results of NumPy, at sizes that miss the edges of its tiles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from briskfit import ops
from briskfit.backends.webgpu.jobs import Repeat, dispatches_in
from briskfit.backends.webgpu.schedules import Scattered, Strided, Tiled
from briskfit.graph import primitives
from briskfit.graph.integers import symbol
from briskfit.graph.tracer import trace
from compiler.harness import Graph, assert_same, evaluated, reverse_derivative
from cpu.steps import Step, dense, draw, recurrent, squared_error
from nn.support import normal


def run(gpu, function, *arrays, rows=0, **options):
    """The results, and the commands of the plan that gave them."""
    executable = gpu.compile(Graph(function, *arrays, rows=rows).program(**options))
    results = executable.call(*arrays)
    return results, list(executable._runner._compiled.values())[-1].plan.commands


def schedules(commands, kind):
    jobs = [job for dispatch in dispatches_in(commands) for job in dispatch.jobs]
    used = [job.schedules.get(step) for job in jobs for step in job.steps]
    return [schedule for schedule in used if isinstance(schedule, kind)]


def whole_numbers(*shape, seed=0):
    """Their sums are exact in any order, so one term too many or too few shows."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("seed", range(8))
def test_random_training_steps(seed, gpu):
    hint = [1, 3, 20, 32, 128][seed % 5]
    step = Step(*draw(seed), hint, stored=[None, "u1", "f4"][seed % 3])
    step.check(gpu, *step.data([hint, 1, 2 * hint + 3]))


@pytest.mark.parametrize(
    ("formula", "left", "right"),
    [
        ("mk,kn->mn", (67, 33), (33, 45)),
        ("km,nk->nm", (17, 1030), (131, 17)),
        ("mk,nk->mn", (1501, 9), (5, 9)),
        ("mk,kn->mn", (4, 40), (40, 777)),
        ("bmk,bkn->bmn", (3, 35, 19), (3, 19, 37)),
        ("amjk,jkcn->mcan", (3, 11, 5, 7), (5, 7, 2, 13)),
        ("km,kn->mn", (70_001, 9), (70_001, 6)),
    ],
)
def test_tiled_products(formula, left, right, gpu):
    a, b = whole_numbers(*left), whole_numbers(*right, seed=1)
    (found,), commands = run(gpu, lambda a, b: np.maximum(np.einsum(formula, a, b), -5), a, b)
    assert schedules(commands, Tiled)
    assert_array_equal(found, np.maximum(np.einsum(formula, a, b), -5))


@pytest.mark.parametrize(("stride", "padding"), [(1, "same"), (2, "valid")])
def test_a_convolution_and_both_of_its_gradients_are_tiled(stride, padding, gpu):
    def function(x, kernel):
        def convolve(x, kernel):
            return ops.conv(x, kernel, stride, padding)

        return convolve(x, kernel), reverse_derivative(convolve)(x, kernel)

    arrays = normal(19, 7, 6, 11, dtype=float), normal(3, 3, 11, 21, dtype=float)
    found, commands = run(gpu, function, *arrays)
    assert len(schedules(commands, Tiled)) == 3
    assert_same(found, evaluated(function, *arrays), scale=10)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3_000_001,), 0), ((70_001, 3), 0), ((3, 70_001), 1), ((301, 130), 1), ((5, 99, 7), (0, 2))],
)
def test_long_reductions_outlast_the_loop_limit(shape, axis, gpu):
    x = whole_numbers(*shape)
    x.reshape(-1)[-1] = 4
    found, commands = run(gpu, lambda x: (x.sum(axis), x.max(axis), x.min(axis)), x)
    assert_same(found, [x.sum(axis), x.max(axis), x.min(axis)], scale=0)
    assert any(schedule.lanes > 1 for schedule in schedules(commands, Strided))


@pytest.mark.parametrize("length", [5, 700, 200_003])
def test_argmax_finds_the_first_maximum_or_nan(length, gpu):
    x = np.tile(whole_numbers(length), (5, 1))
    x[1, [length // 2, -1]], x[2, [length // 3, -2]], x[3], x[4, -1] = 9, np.nan, -np.inf, 9
    found, _ = run(gpu, lambda x: (x.argmax(1), x.max(1)), x)
    assert_array_equal(found[0], x.argmax(1))
    assert_array_equal(found[1], x.max(1))


def test_a_hint_never_limits_what_is_right(gpu):
    graph = Graph(lambda x: x.sum(0), whole_numbers(1, 2), rows=1)
    executable = gpu.compile(graph.program(hints={"rows": 4}))
    for rows in (0, 3, 30, 500_000):
        x = whole_numbers(rows, 2) + 1
        assert_array_equal(executable.call(x)[0], x.sum(0))


def test_a_loop_that_outgrows_its_hint_is_not_cut_short(gpu):
    def total(x):
        return trace(primitives.scatter_add(x.node, x.astype(np.int32).node, 2))

    executable = gpu.compile(Graph(total, normal(1), rows=1).program(hints={"rows": 9000}))
    for rows in (100, 70_000):
        assert executable.call(np.ones(rows, np.float32))[0].tolist() == [0, rows]


def test_sums_have_the_same_bits_every_time(gpu):
    x = normal(100_000, 5)
    results = {run(gpu, lambda x: (x.T @ x) * x.sum(), x)[0][0].tobytes() for _ in range(4)}
    assert len(results) == 1


@pytest.mark.parametrize(("picks", "width"), [(40, 3), (3000, 17), (70_000, 2)])
def test_scatter_adds_in_the_order_of_its_picks(picks, width, gpu):
    updates = normal(picks, width) * np.exp(4 * normal(picks, 1, seed=1))
    index = np.random.default_rng(0).integers(-2, 23, picks, dtype=np.int32)
    (found,), commands = run(
        gpu, lambda x, i: trace(primitives.scatter_add(x.node, i.node, 21)), updates, index
    )
    expected, inside = np.zeros((21, width), np.float32), (index >= 0) & (index < 21)
    np.add.at(expected, index[inside], updates[inside])
    assert schedules(commands, Scattered)
    assert_array_equal(found, expected)


def test_a_recurrence_runs_inside_the_dispatch_whatever_its_length(gpu, counting):
    step = Step(recurrent, (symbol("time"), 3), 16, np.float32)
    for time in (0, 1, 30):
        with counting() as counts:
            step.check(gpu, *step.data([16, 5], time=time))
        assert counts["dispatches"] <= 2 * 3


def test_a_scan_longer_than_the_loop_limit(gpu):
    x = whole_numbers(70_000, 2)
    (found,), commands = run(gpu, lambda x: ops.scan(lambda s, v: (s + v, s), x[0] * 0, x)[1], x)
    assert any(isinstance(command, Repeat) for command in commands)
    assert_array_equal(found, np.cumsum(x, 0) - x)


def test_the_host_repeats_loops_whose_bodies_need_the_whole_device(gpu):
    def function(state, matrix, items):
        def inner(state, item):
            return np.tanh(state @ matrix / 8 + item), None

        def outer(state, block):
            state = ops.scan(inner, state - state.mean(0), block, reverse=True)[0]
            return state, state[0]

        return ops.scan(outer, state, items)

    arrays = normal(40, 70), normal(70, 70, seed=1), normal(3, 2, 70, seed=2)
    found, commands = run(gpu, function, *arrays)
    (loop,) = [command for command in commands if isinstance(command, Repeat)]
    assert any(isinstance(command, Repeat) for command in loop.commands)
    assert_same(found, list(function(*arrays)))


def test_a_loss_that_couples_the_rows_of_a_batch(gpu):
    def loss(x, y, weight):
        hidden = x @ weight(5, 9)
        hidden = (hidden - hidden.mean(0)) / np.sqrt(hidden.var(0) + 0.1)
        return squared_error(hidden + hidden[::-1], y, weight) + np.mean(hidden @ hidden.T) ** 2

    step = Step(loss, (5,), 32, np.float32)
    step.check(gpu, *step.data([32, 1, 77]))


def test_a_wide_step_mixes_tiles_with_chains_of_rows(gpu):
    step = Step(dense(300, 20), (310,), 100, np.float32)
    step.check(gpu, *step.data([100, 33]))


def test_a_driver_cannot_undo_the_rounding_inside_a_function(gpu):
    # In a shader of several jobs, lavapipe would see through a seal made of a uniform.
    def function(x):
        return x.sum(0), np.cos(trace(primitives.constant(1, x.dtype)))

    assert_allclose(run(gpu, function, normal(1, 17), rows=1)[0][1], np.cos(1), rtol=1e-6)


def test_functions_keep_their_accuracy_where_those_of_wgsl_may_not(gpu):
    def function(x):
        return np.tanh(x), np.sin(x), np.exp(x / 20), np.log1p(np.abs(x)), np.expm1(x / 20)

    sizes = np.geomspace(1e-20, 1e3, 5000, dtype=np.float32)
    x = np.concatenate([sizes, -sizes])
    exact = function(x.astype(float))
    # The division by 20 is rounded, and the exponential magnifies that.
    for found, wanted, ulps in zip(run(gpu, function, x)[0], exact, (5, 4, 50, 3, 50), strict=True):
        assert_allclose(found, wanted, rtol=ulps * np.finfo(np.float32).eps, atol=0)
