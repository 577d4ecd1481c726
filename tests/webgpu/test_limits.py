"""Work keeps within the adapter's limits and types, and the device's copies never go stale."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from briskfit.backends import holding
from briskfit.errors import ArgumentError, ArgumentTypeError, DeviceError, LimitError
from briskfit.graph import primitives
from briskfit.graph.integers import symbol
from briskfit.graph.nodes import Op
from briskfit.graph.program import Program
from briskfit.graph.tracer import trace
from compiler.harness import Graph, assert_same, evaluated
from cpu.steps import Step, dense
from nn.support import normal


def call(backend, function, *arrays, rows=0):
    return backend.compile(Graph(function, *arrays, rows=rows).program()).call(*arrays)


def test_a_step_with_more_tensors_than_a_shader_may_bind(limited):
    step = Step(dense(9, 8, 7, 6, 5), (4,), 16, np.float32)
    step.check(limited(bindings=8), *step.data([16, 3]))


def test_one_kernel_with_more_tensors_than_a_shader_may_bind(limited):
    backend, values = limited(bindings=8), normal(12, 50)
    state = [primitives.placeholder((50,), np.float32) for _ in values]
    total = sum(map(trace, state))
    program = Program([], [], state, {node: (total - trace(node)).node for node in state})
    tensors = list(map(backend.tensor, values))
    backend.compile(program, tensors).call()
    assert_same([x.read() for x in tensors], list(values.sum(0) - values))


def test_more_workgroups_than_one_axis_may_have(limited):
    x = normal(9001, 3)
    assert_same(call(limited(workgroups=13), lambda x: x * 2, x), [x * 2])


@pytest.mark.parametrize("stored", ["f4", "u1"])
def test_data_larger_than_a_buffer_trains_in_chunks(stored, limited, counting):
    step = Step(dense(5), (301,), 16, np.float32, stored, rate=0.001)
    inputs, steps = step.data([16] * 30 + [5])
    backend = limited(words=1 << 14)
    assert inputs[0].nbytes > 2 * 4 * backend.device.limits.words
    with counting() as counts:
        step.check(backend, inputs, steps)
    assert counts["uploaded"] < 1.2 * inputs[0].nbytes + 30_000


def test_independent_rows_are_cut_into_chunks(limited):
    def function(x, matrix):
        hidden = np.tanh(x @ matrix)
        return hidden.T, hidden.max(1)

    arrays = normal(3001, 9), normal(9, 40)
    assert_same(call(limited(words=1 << 14), function, *arrays, rows=1), list(function(*arrays)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.mean(0),
        lambda x: x[::-1] + 1,
        lambda x: x / x.shape[0],
        lambda x: np.cumsum(x, 0),
        lambda x: np.tril(x),
    ],
)
def test_rows_that_depend_on_each_other_are_never_cut(function, limited):
    with pytest.raises(LimitError, match="smaller batch"):
        call(limited(words=1 << 14), function, normal(3001, 9), rows=1)


def test_temporaries_spread_over_several_buffers(limited):
    def function(x):
        parts = [np.exp(x * scale) for scale in (0.1, 0.2, 0.3, 0.4)]
        return sum(part * part[::-1] for part in parts), x + 1, x + 2

    x = normal(10_000)
    assert_same(call(limited(words=1 << 14), function, x), list(function(x)))


def test_outputs_that_outgrow_a_buffer_come_back_in_parts(limited):
    backend, x = limited(words=1 << 12), normal(3000)
    whole = primitives.placeholder(x.shape, x.dtype)
    window = primitives.along(Op.SLICE, whole, 0, symbol("at"), 900)
    starts = np.arange(0, 2000, 100)
    run = backend.compile(Program([whole], [window], stepped=["at"])).run([x], {"at": starts})
    assert_array_equal(run.outputs[0], [x[start : start + 900] for start in starts])


@pytest.mark.parametrize("stored", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f8"])
def test_inputs_of_every_type_and_stride_need_only_32_bits(stored, limited):
    values = np.random.default_rng(0).integers(-200, 200, (23, 14))
    x = (values if stored[0] in "if" else np.abs(values) % 101).astype(stored)[::-1, ::2]
    picks = np.array([3, 22, 0, 3], np.int32)

    def function(x, picks):
        return x[picks].T.astype(np.float32) / 2

    backend = limited(features=frozenset())
    assert_array_equal(call(backend, function, x, picks, rows=1)[0], function(x, picks))


def test_float64_arithmetic_is_refused_where_the_adapter_lacks_it(limited):
    with pytest.raises(DeviceError, match=r'float64.*dtype="float32"'):
        call(limited(features=frozenset()), np.exp, np.ones(3))


def test_bytes_stay_bytes_and_are_never_copied_whole(gpu, counting):
    x = np.full((6000, 2, 8000), 3, np.uint8)[:, 0]
    x[-1, -1] = 200
    graph = Graph(lambda x: x[-1, -2:].astype(np.float32), x)
    executable = gpu.compile(graph.program())
    tracemalloc.start()
    with counting() as counts:
        assert executable.call(x)[0].tolist() == [3, 200]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.8 * x.nbytes
    assert counts["uploaded"] < 1.01 * x.nbytes


def test_an_array_is_uploaded_once_while_held_and_afresh_afterwards(gpu, counting):
    x = np.ones((5000, 2), np.float32)
    total, largest = (gpu.compile(Graph(f, x, rows=1).program()).call for f in (np.sum, np.max))
    with counting() as counts, holding(x):
        assert (total(x)[0], total(x[:])[0], largest(x)[0]) == (10_000, 10_000, 1)
    assert counts["uploaded"] < 1.1 * x.nbytes
    for value in (2, 3):
        x[...] = value
        assert total(x)[0] == 10_000 * value
    with holding(x):
        assert (total(x)[0], total(x[:10])[0], total(x * 2)[0]) == (30_000, 60, 60_000)


@pytest.mark.parametrize("failing", [0, 2, 11])
def test_steps_queued_behind_a_diverged_one_change_nothing(failing, gpu):
    step = Step(dense(6), (5,), 8, np.float32)
    (x, y, order), steps = step.data([8] * 12)
    y[order[8 * failing]] = np.nan
    losses, state, diverged = step.run(gpu, [x, y, order], steps)
    assert diverged
    assert np.isfinite(losses).tolist() == [True] * failing + [False]
    until = {name: column[: failing + 1] for name, column in steps.items()}
    for ours, wanted in zip(state, step.run(gpu, [x, y, order], until)[1], strict=True):
        assert np.isfinite(ours).all()
        assert_array_equal(ours, wanted)


def test_an_update_that_overflows_keeps_its_old_value(gpu):
    weight, count = (primitives.placeholder((2,), dtype) for dtype in (np.float32, np.int32))
    updates = {weight: (trace(weight) * 1e10).node, count: (trace(count) + 1).node}
    tensors = [gpu.tensor(np.array([1e-20, 1e15], np.float32)), gpu.tensor(np.zeros(2, np.int32))]
    program = Program([], [trace(weight)[0].node], [weight, count], updates, ["step"], True)
    run = gpu.compile(program, tensors).run([], {"step": np.arange(9)})
    assert (run.diverged, len(run.outputs[0])) == (True, 3)
    assert_allclose(tensors[0].read(), [1e10, 1e35], rtol=1e-6)
    assert tensors[1].read().tolist() == [3, 3]


def test_rows_updated_in_place_are_guarded_after_the_sum(gpu):
    table, picks = primitives.placeholder((3,), np.float32), primitives.placeholder((2,), np.int32)
    scattered = primitives.scatter_add(primitives.full((2,), -1e38, table.dtype), picks, 3)
    updates = {table: (trace(table) - trace(scattered) * 2).node}
    program = Program([picks], [trace(table)[0].node], [table], updates, ["step"], True)
    tensor = gpu.tensor(np.zeros(3, np.float32))
    run = gpu.compile(program, [tensor]).run([np.array([1, 7], "i4")], {"step": np.arange(4)})
    assert (run.diverged, len(run.outputs[0])) == (True, 2)
    assert_allclose(tensor.read(), [0, 2e38, 0], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "f4", "f8"])
def test_tensors_keep_their_type_and_show_what_is_written(dtype, gpu):
    first = np.array([[1, 0, -3], [0, 5, -1]]).astype(dtype)
    node, tensor = primitives.placeholder(first.shape, dtype), gpu.tensor(np.zeros_like(first))
    executable = gpu.compile(Program([], [], [node], {node: trace(node)[::-1].node}), [tensor])
    tensor.write(first)
    executable.call()
    assert_same([tensor.read()], [first[::-1]])


def test_wrong_arguments_are_refused(gpu, limited):
    x = normal(3)
    graph = Graph(np.exp, x)
    assert_same(gpu.compile(graph.program()).call(x), evaluated(np.exp, x))
    with pytest.raises(ArgumentTypeError, match="float32"):
        gpu.compile(graph.program()).call(x.astype(float))
    with pytest.raises(ArgumentError, match="tensors of the device"):
        limited().compile(Program([], graph.outputs, graph.inputs), [gpu.tensor(x)])
