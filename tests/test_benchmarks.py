"""The benchmark is fair only if every contender does the same work."""

import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks import contenders, report, workloads
from benchmarks.description import (
    BatchNorm,
    Conv,
    Dense,
    Dropout,
    Flatten,
    LayerNorm,
    Pool,
    Recurrent,
    Residual,
    Workload,
)
from benchmarks.interfaces import race as interfaces
from benchmarks.interfaces.jobs import Job
from benchmarks.race import Entry

BLOCKS = (
    Conv(4, 3, stride=2, padding="same"),
    BatchNorm("tanh"),
    Residual((Conv(4, 3, "relu", padding="same"),), "elu"),
    Pool("average"),
)
#: Between them, every kind of layer, rank, activation, loss and optimizer.
MODELS = [
    Workload("1d", (30, 2), (*BLOCKS, Conv(None, 3, "gelu"), Flatten(), Dense(3)), 6, "mse", "sgd"),
    Workload(
        "2d",
        (18, 21, 1),
        (*BLOCKS, Conv(None, 2, stride=2), Pool(), Flatten(), Dense(3)),
        6,
        "huber",
        "sgd",
    ),
    Workload("3d", (8, 7, 9, 2), (*BLOCKS, Pool("average", None), Dense(3)), 6, "mae", "sgd"),
    Workload("gru", (5, 3), (Recurrent("GRU", 4), Dense(2)), 6, "mse", "sgd"),
    Workload(
        "lstm",
        (5, 3),
        (Recurrent("SimpleRNN", 4, True), Recurrent("LSTM", 4), Dense(2)),
        6,
        "mse",
        "sgd",
    ),
    Workload("adam", (5,), (Dense(7, "silu"), Dense(3)), 6),
    Workload(
        "adamw", (5,), (Dense(7, "leaky_relu"), Dense(3)), 6, "categorical_crossentropy", "adamw"
    ),
    Workload("rmsprop", (5,), (Dense(7, "sigmoid"), Dense(1)), 6, "binary_crossentropy", "rmsprop"),
    Workload("adagrad", (5,), (Dense(7, "softplus"), Dense(2)), 6, "mse", "adagrad"),
    Workload("adamax", (5,), (Dense(7), LayerNorm("tanh"), Dense(2)), 6, "mse", "adamax"),
    Workload(
        "adadelta", (5,), (Dense(7), Dropout(0), Dense(2)), 6, "mse", "adadelta", dtype="float64"
    ),
    Workload("rprop", (5,), (Dense(7), Dense(2)), 6, "mse", "rprop", full_batch=True),
    Workload("quickprop", (5,), (Dense(7), Dense(2)), 6, "mse", "quickprop", full_batch=True),
]


#: What each peer sits out. ONNX Runtime races only the rows that predict.
CANNOT = {
    "torch": {"quickprop"},
    "jax": set(),
    "keras": {"adadelta", "rprop", "quickprop"},
    "onnxruntime": {"gru", "lstm", "adamax", "adadelta", "rprop", "quickprop"},
}


def outputs(library, workload):
    """For each set-up: the outputs at the start, and how three full-batch steps change them."""
    module = contenders.load(library)
    x, y = workload.data(workload.batch)
    for variant in module.variants(workload):
        runner = module.Runner(workload, variant, x, y)
        before = np.array(runner.predictor(x)()).reshape(len(x), -1)
        if workload.task == "train":
            runner.train(len(x), 3)
        yield before, np.reshape(runner.predictor(x)(), before.shape) - before


@pytest.mark.parametrize(
    ("peer", "workload"),
    [
        pytest.param(peer, workload, id=f"{peer}-{workload.name}")
        for peer in CANNOT
        for workload in MODELS
        if workload.name not in CANNOT[peer]
    ],
)
def test_peers_compute_and_learn_what_briskfit_does(peer, workload, need):
    for module in contenders.PEERS[peer]:
        need(module)
    if peer == "onnxruntime":
        workload = Workload(**vars(workload) | {"task": "predict"})
    ((start, change),) = outputs("briskfit", workload)
    found = list(outputs(peer, workload))
    assert found
    for their_start, their_change in found:
        assert_allclose(their_start, start, atol=1e-5)
        # Keras puts epsilon under the root, and PyTorch's moving variance is the unbiased one.
        assert_allclose(their_change, change, atol=0.02 * np.abs(change).max())


def test_operation_counts():
    assert workloads.MNIST.flops == 2 * (2 * 784 * 128 + 3 * 128 * 10)
    (lenet,) = workloads.named("predict-lenet-1")
    dense = 256 * 120 + 120 * 84 + 84 * 10
    assert lenet.flops == 2 * (24 * 24 * 25 * 6 + 8 * 8 * 25 * 6 * 16 + dense)


@pytest.mark.parametrize("family", workloads.FAMILIES)
def test_drawn_models_are_valid_varied_and_can_be_named(family):
    drawn = [workloads.draw(family, 3, number) for number in range(300)]
    assert all(min(shape) > 0 for workload in drawn for _, shape in workload.steps)
    assert all(workload.rows % workload.batch == 0 for workload in drawn)
    assert len(set(map(str, drawn))) == len(drawn)
    assert workloads.named(drawn[7].name) == [drawn[7]]


def test_the_ratio_is_to_the_best_median():
    entries = [Entry("ours", "", [6, 5, 90]), Entry("a", "", [1, 2, 50]), Entry("b", "", [3, 3, 3])]
    rate = report.record(workloads.TINY, entries, peak=1e9)
    assert (rate["peer"], rate["ratio"], rate["met"]) == ("b", 2, False)
    seconds = report.record(*workloads.named("cold-start"), entries, peak=1e9)
    assert (seconds["peer"], seconds["ratio"]) == ("a", 1 / 3)
    drawn = Workload("drawn", (5,), (Dense(3),), 6)
    assert report.record(drawn, entries, peak=5 * drawn.flops)["target"] == pytest.approx(4 / 3)


def test_the_command(need, pytestconfig):
    need("sklearn")
    command = "-m benchmarks tiny custom --peers sklearn --rounds 1 --seconds 0.01 --json"
    output = subprocess.check_output([sys.executable, *command.split()], cwd=pytestconfig.rootpath)
    result = json.loads(output)
    tiny, custom = result["rows"]
    assert tiny["peer"].startswith("sklearn")
    assert custom["peer"] == "briskfit built-in"
    assert result["geometric_mean"] == pytest.approx(tiny["briskfit"] / tiny["peer_figure"])


@pytest.mark.parametrize("peer", ["torch", "jax"])
def test_peers_do_the_same_jobs_through_their_interfaces(peer, need):
    need(peer)
    job = Job("all", workloads.TINY, "fit", 80, 2, validated=True, weighted_by="class")
    for each in (job, Job("stream", workloads.TINY, "stream", 64)):
        # The race ends with an error unless every set-up gives briskfit's loss.
        assert len(interfaces.run(each, [peer], rounds=1, seconds=1e-6)) > 1
