"""Whatever the planner chooses, the results are the evaluator's, and memory is respected."""

import numpy as np
import pytest

from briskfit import Sequential, debug, jit, layers, ops
from briskfit.autodiff.reverse import gradients
from briskfit.backends import get_backend
from briskfit.backends.cpu import CpuBackend
from briskfit.backends.cpu.planner import make_plan
from briskfit.backends.cpu.target import host
from briskfit.graph import primitives
from briskfit.graph.integers import symbol
from briskfit.graph.program import ROWS, Program
from briskfit.graph.tracer import trace
from briskfit.lowering import lower
from briskfit.lowering.kernels import Loop, Role, describe
from cpu.fences import install_fences
from cpu.steps import Step, dense, draw, recurrent, runnable_targets, squared_error


@pytest.mark.parametrize("seed", range(40))
def test_random_steps_stay_inside_their_buffers_on_every_vector_width(seed, monkeypatch):
    choose = np.random.default_rng([seed, 1]).choice
    targets = list(runnable_targets(cores=int(choose([2, 2, 8]))).values())
    hint = int(choose([1, 3, 8, 16, 20, 32, 50, 128, 300, 1100]))
    step = Step(*draw(seed), hint, stored=choose([None, None, "u1", "f4"]))
    # The hint is only a hint: the batches are smaller and larger.
    inputs, steps = step.data([min(hint, 130), 1, 37, min(2 * hint + 1, 140)])
    for at_end in (True, False):
        step.check(
            CpuBackend(targets[seed % len(targets)]),
            list(map(install_fences(monkeypatch, at_end), inputs)),
            steps,
        )


@pytest.mark.parametrize("name", runnable_targets())
def test_float32_on_every_vector_width(name):
    step = Step(dense(33, 17), (21,), 48, np.float32)
    step.check(CpuBackend(runnable_targets()[name]), *step.data([48, 48, 7]))


@pytest.mark.parametrize(("widths", "hint"), [((700, 90), 300), ((40,), 3000)])
def test_products_that_are_blocked_for_the_cache_or_summed_in_groups(widths, hint):
    step = Step(dense(*widths), (900,), hint)
    step.check(get_backend(), *step.data([hint, hint // 3]))


def schedules_of(step, target):
    return make_plan(step.program, target, {}).schedules.values()


@pytest.mark.parametrize(("filters", "height"), [(3, 101), (16, 101), (3, symbol("height"))])
def test_a_gradient_over_large_images_is_summed_a_block_of_lines_at_a_time(
    filters, height, monkeypatch
):
    def loss(x, y, weight):
        maps = np.tanh(ops.conv(x, weight(3, 3, 3, filters), 1, "same"))
        return squared_error(maps.mean((1, 2)), y, weight)

    step, target = Step(loss, (height, 90, 3), 32), runnable_targets()["host"]
    assert any(schedule.block for schedule in schedules_of(step, target))
    inputs, steps = step.data([19, 2], height=37)
    step.check(CpuBackend(target), list(map(install_fences(monkeypatch, True), inputs)), steps)


@pytest.mark.parametrize("features", [256, 259, symbol("features")])
def test_a_long_sum_with_few_results_is_dealt_to_several_accumulators(features):
    def loss(x, y, weight):
        return squared_error(np.sum(x * weight(4), axis=1), y, weight)

    step, target = Step(loss, (features, 4), 1), runnable_targets()["host"]
    assert any(schedule.chains > 1 for schedule in schedules_of(step, target))
    for length in (1, 3, 70):
        step.check(CpuBackend(target), *step.data([1, 5], features=length))


@pytest.mark.parametrize("hint", [2, 32, 200])
def test_a_loss_that_couples_the_rows_of_a_batch(hint):
    def loss(x, y, weight):
        hidden = x @ weight(5, 9)
        hidden = np.tanh((hidden - hidden.mean(0)) / np.sqrt(hidden.var(0) + 0.1))
        similarity = hidden @ hidden.T
        closeness = np.exp(-((y[:, None] - y[None, :]) ** 2))
        return np.mean(similarity * closeness) + np.max(hidden[::-1, 0] * y)

    step = Step(loss, (5,), hint)
    step.check(get_backend(), *step.data([hint, 1, 77]))


@pytest.mark.parametrize("hint", [1, 16, 64])
def test_the_gradient_of_a_scan_of_run_time_length(hint, compilations):
    step = Step(recurrent, (symbol("time"), 3), hint)
    for time in (0, 1, 9):
        step.check(get_backend(), *step.data([hint, 21], time=time))
    assert len(compilations) == 1
    assert sum(isinstance(each, Loop) for each in lower(step.program)) == 2


@pytest.mark.parametrize(
    "rearrange",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[::-1, ::2],
        lambda x: np.tile(x, 2)[:, :20],
    ],
)
def test_data_is_read_with_its_own_strides(rearrange):
    step = Step(dense(8), (20,), 32)
    inputs, steps = step.data([32, 11])
    step.check(get_backend(), [rearrange(inputs[0]), *inputs[1:]], steps)


def test_work_that_all_rows_share_does_not_keep_a_loop_on_one_thread():
    def loss(x, y, weight):
        def step(state, item):
            return np.tanh(state @ np.sin(item * item[:, None])), None

        items = np.linspace(-0.4, 0.4, 180).reshape(9, 20)
        return squared_error(ops.scan(step, x * weight(20), items)[0], y, weight)

    step = Step(loss, (20,), 256)
    step.check(get_backend(), *step.data([256, 21]))
    phases = make_plan(step.program, runnable_targets()["host"], {}).phases
    assert any(isinstance(each, Loop) for phase in phases for each in phase.rows)
    assert not any(isinstance(x, Loop) for phase in phases for task in phase.tasks for x in task)


def test_a_long_leading_axis_of_fixed_size_is_treated_as_rows():
    def function(points, matrix):
        centred = points - points.mean(0)
        return np.linalg.norm(centred @ matrix, axis=1), centred.T @ centred, points.argmax(0)

    random = np.random.default_rng(0)
    arguments = random.normal(size=(5003, 3)), random.normal(size=(3, 5))
    for actual, expected in zip(jit(function)(*arguments), function(*arguments), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-10)


def test_the_optimizer_runs_in_the_epilogue_of_the_gradient():
    steps = lower(Step(dense(64, 64), (30,), 32).program)
    matrices = [
        k for k in steps if any(b.role is Role.STATE and len(b.shape) == 2 for b in k.writes)
    ]
    assert len(matrices) == 2, describe(steps)
    assert all(k.reduction and {b.role for b in k.writes} == {Role.STATE} for k in matrices)


def test_plain_sgd_touches_only_the_rows_of_a_table_that_were_used():
    table, rate = primitives.placeholder((5000, 19), float), primitives.placeholder((), float)
    picks = primitives.placeholder((ROWS, 3), np.int32)
    loss = np.sum(np.sin(trace(primitives.gather(table, picks)))).node
    updated = trace(table) - trace(rate) * trace(gradients(loss, [table])[0])
    program = Program([picks, rate], [loss], [table], {table: updated.node}, guarded=True)
    steps = [step for phase in make_plan(program, host(), {}).phases for step in phase.steps]
    assert not any(variable.extent == 5000 for step in steps for variable in step.variables)

    values = np.random.default_rng(0).normal(size=table.shape)
    rows, tensor = np.array([[7, 4999, 7], [0, 7, 31]], np.int32), get_backend().tensor(values)
    compiled = get_backend().compile(program, [tensor])
    compiled.call(rows, np.array(0.3))
    np.subtract.at(values, rows, 0.3 * np.cos(values[rows]))
    np.testing.assert_allclose(tensor.read(), values, rtol=1e-13)
    compiled.call(rows, np.array(np.inf))
    np.testing.assert_allclose(tensor.read(), values, rtol=1e-13)


def test_a_small_step_takes_two_phases_and_batch_statistics_add_more():
    def normalised(x, y, weight):
        hidden = x @ weight(30, 64)
        return squared_error(hidden - hidden.mean(0), y, weight)

    target = runnable_targets()["host"]
    counts = [
        len(make_plan(Step(f, (30,), 256).program, target, {}).phases)
        for f in (dense(64), normalised)
    ]
    assert counts[0] == 2 < counts[1]


@pytest.mark.parametrize("name", runnable_targets())
@pytest.mark.parametrize("rows", [200, 5000])
def test_a_step_of_evaluation_never_passes_over_all_the_data(name, rows):
    model = Sequential([layers.GRU(64), layers.Dense(1)]).compile("sgd", "mse")
    model.evaluate(np.ones((rows, 32, 12), np.float32), np.ones(rows), verbose=0)
    plan = make_plan(debug.programs(model)[-1], runnable_targets()[name], {})
    extents = [x.extent for kernel in plan.schedules for x in kernel.all_variables]
    assert ROWS in extents
    assert symbol("samples") not in extents


def test_a_large_batch_needs_no_more_working_memory_than_a_small_one():
    step = Step(dense(40, 40), (30,), 4096)
    backend, sizes = CpuBackend(host()), []
    for rows in (20_000, 200_000):
        compiled = backend.compile(step.program, list(map(backend.tensor, step.initial.values())))
        compiled.run(*step.data([rows]))
        sizes += [call.arena.size for call in compiled._calls.values()]
    assert sizes[1] < 2 * sizes[0] < 8 << 20
