"""Epochs that share a native call must be just as they are one at a time."""

import re
import signal
import threading

import numpy as np
import pytest

import briskfit as bf
from briskfit import layers
from briskfit.callbacks import Callback
from briskfit.nn.programs import loops
from briskfit.nn.programs.loops import Loop
from nn.support import assert_same_bits, classifier, identity, labelled, normal, regressor

X, Y = labelled(70)
#: Any callback makes `fit` return to Python after each epoch.
ONE_BY_ONE = [Callback()]


@pytest.fixture
def shared(monkeypatch):
    """The number of epochs in each call that had several, with time being no limit."""
    counts, run_epochs = [], Loop.run_epochs

    def counting(loop, parts, *arguments):
        counts.append(len(parts))
        return run_epochs(loop, parts, *arguments)

    monkeypatch.setattr(loops, "SLICE_TIME", 1e6)
    monkeypatch.setattr(Loop, "run_epochs", counting)
    return counts


def assert_alike(model, twin):
    assert_same_bits(model.get_weights(), twin.get_weights())
    assert (model._epochs, model.optimizer.iterations) == (twin._epochs, twin.optimizer.iterations)
    np.testing.assert_equal(vars(model.history), vars(twin.history))


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({}, [8]),
        ({"batch_size": 128, "initial_epoch": 2}, [6]),
        ({"batching": bf.BatchConfig(sampling="balanced", drop_last=True)}, [8]),
        ({"validation_split": 0.2, "validation_freq": 4}, [2, 3]),
        ({"validation_split": 0.2}, []),
        ({"steps_per_epoch": 2}, []),
    ],
)
def test_the_bits_and_the_history_are_those_of_single_epochs(options, counts, shared):
    model, twin = (classifier(layers.Dropout(0.2), metrics=["accuracy"]) for _ in "ab")
    model.fit(X, Y, epochs=9, verbose=0, **options)
    twin.fit(X, Y, epochs=9, verbose=0, callbacks=ONE_BY_ONE, **options)
    assert shared == counts
    assert_alike(model, twin)


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_sequences_and_metrics_of_several_values(device, shared, request):
    if device == "webgpu":
        request.getfixturevalue("gpu")
    rows = [normal(1 + row % 5, 2, seed=row) for row in range(21)]

    def trained(callbacks):
        stack = [bf.Input((None, 2)), layers.GlobalAveragePooling1D(), layers.Dense(2)]
        model = bf.Sequential(stack, seed=0)
        model.compile("sgd", "mse", metrics=[bf.metrics.R2Score(None)], device=device)
        model.fit(rows, normal(21, 2), batch_size=8, epochs=4, verbose=0, callbacks=callbacks)
        return model

    assert_alike(trained(None), trained(ONE_BY_ONE))
    assert shared == [3]


@pytest.mark.parametrize("rate", [3.0, 1e4])
def test_divergence_keeps_the_epochs_before_it(rate, shared):
    model, twin, messages = *[regressor(bf.optimizers.SGD(rate)) for _ in "ab"], []
    for each, callbacks in ((model, None), (twin, ONE_BY_ONE)):
        with pytest.raises(bf.DivergenceError) as error:
            each.fit(X, X[:, 0], epochs=99, verbose=0, callbacks=callbacks)
        messages.append(str(error.value))
    assert shared == [98] and messages[0] == messages[1]
    assert_alike(model, twin)


def test_each_epoch_gets_its_line(shared, capsys):
    printed = []
    for callbacks in (None, ONE_BY_ONE):
        classifier().fit(X, Y, epochs=5, callbacks=callbacks)
        printed.append(re.sub(r"[\d.]+s", "", capsys.readouterr().out))
    assert shared == [4] and printed[0] == printed[1] and printed[0].count("\n") == 5


def test_ctrl_c_leaves_the_history_level_with_the_weights(shared, monkeypatch):
    logs_by_epoch, handler = loops.logs_by_epoch, signal.getsignal(signal.SIGINT)

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return logs_by_epoch(*arguments)

    monkeypatch.setattr(loops, "_SLICE_VALUES", 30)
    monkeypatch.setattr(loops, "logs_by_epoch", interrupted)
    model = classifier()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, Y, epochs=99, verbose=0)
    finally:
        assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert shared == [10] and len(model.history.epoch) == model.optimizer.iterations / 3 == 11


def test_in_another_thread(shared):
    model = classifier()
    thread = threading.Thread(target=lambda: model.fit(X, Y, epochs=5, verbose=0))
    thread.start()
    thread.join()
    assert shared == [4] and len(model.history.epoch) == 5


def test_a_function_is_traced_for_each_epoch_only_while_its_numbers_change(shared):
    scales, x = iter([1.0, 2.0, 3.0, 3.0, 4.0]), np.ones((8, 1))
    model = identity(1, lambda y_true, y_pred: y_pred[:, 0] * next(scales))
    assert model.fit(x, x, epochs=6, verbose=0).history["loss"] == [1, 2, 3, 3, 3, 3]
    assert shared == [2]


def test_full_batches_of_near_sizes_share_a_program_made_for_them():
    model = regressor()
    for rows in (300, 476, 512):
        model.fit(normal(rows, 4), normal(rows), batch_size=rows, verbose=0)
    assert [plan.program.hints["rows"] for plan in model._plans.values()] == [512]
