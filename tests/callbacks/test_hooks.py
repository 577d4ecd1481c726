"""When a user's hooks are called, what they are told, and what they can change."""

import numpy as np
import pytest

import briskfit as bf
from briskfit import layers
from briskfit.backends.cpu.executable import Executable
from briskfit.callbacks import Callback, EarlyStopping, LambdaCallback, ModelCheckpoint
from nn.support import assert_all_close, assert_same_bits, classifier, identity, labelled, regressor

X, Y = labelled(100)


class Recorder(Callback):
    def __init__(self):
        self.calls = []
        for name in dir(Callback):
            if name.startswith(("on_train", "on_test", "on_epoch")):
                setattr(self, name, lambda *given, name=name: self.calls.append((name, *given)))


def test_the_order_of_hooks_and_their_logs():
    x, recorder = np.array([[1.0], [3], [6]]), Recorder()
    model = identity(1, "mae")
    options = {"batch_size": 2, "shuffle": False, "verbose": 0, "callbacks": [recorder]}
    model.fit(x, 0 * x, validation_data=(x, x + 1), initial_epoch=4, epochs=5, **options)
    logs = {"loss": 10 / 3, "val_loss": 1}
    validation = [
        ("on_test_begin", {}),
        ("on_test_batch_begin", 0, {}),
        ("on_test_batch_end", 0, {"loss": 1}),
        ("on_test_batch_begin", 1, {}),
        ("on_test_batch_end", 1, {"loss": 1}),
        ("on_test_end", {"loss": 1}),
    ]
    assert recorder.calls == [
        ("on_train_begin", {}),
        ("on_epoch_begin", 4, {}),
        ("on_train_batch_begin", 0, {}),
        ("on_train_batch_end", 0, {"loss": 2}),
        ("on_train_batch_begin", 1, {}),
        ("on_train_batch_end", 1, {"loss": 10 / 3}),
        *validation,
        ("on_epoch_end", 4, logs),
        ("on_train_end", logs),
    ]
    assert recorder.model is model and recorder.params == {"verbose": 0, "epochs": 5, "steps": 2}
    recorder.calls.clear()
    model.evaluate(x, x + 1, batch_size=2, verbose=0, callbacks=[recorder])
    assert recorder.calls == validation


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_batch_hooks_change_no_bit(device, request):
    if device == "webgpu":
        request.getfixturevalue("gpu")
    models = [classifier(layers.Dropout(0.5), device=device) for _ in range(2)]
    hook = LambdaCallback(on_train_batch_end=lambda batch, logs: models[1].predict(X[:1]))
    plain = models[0].fit(X, Y, epochs=2, verbose=0)
    assert models[1].fit(X, Y, epochs=2, verbose=0, callbacks=[hook]).history == plain.history
    assert_same_bits(*[model.get_weights() for model in models])


def test_without_a_batch_hook_an_epoch_stays_in_native_code(monkeypatch, tmp_path):
    model, runs, run = regressor(), [], Executable.run
    monkeypatch.setattr(Executable, "run", lambda *given: runs.append(1) or run(*given))
    quiet = [EarlyStopping("loss"), ModelCheckpoint(tmp_path / "m"), LambdaCallback(print)]
    x, y = labelled(32_000)
    model.fit(x, y, verbose=0, callbacks=quiet)
    assert len(runs) < 20
    model.fit(x, y, verbose=0, callbacks=[LambdaCallback(on_batch_end=lambda *_: None)])
    assert len(runs) > 1000


def test_a_rate_set_before_a_batch_applies_to_it_and_compiles_nothing(compilations):
    class WarmUp(Callback):
        def on_train_batch_begin(self, batch, logs=None):
            self.model.optimizer.learning_rate = 0.01 * batch

    hooked = regressor()
    hooked.fit(X, Y, shuffle=False, verbose=0, callbacks=[WarmUp()])
    assert len(compilations) == 1
    scheduled = regressor(bf.optimizers.SGD(lambda step: 0.01 * step))
    scheduled.fit(X, Y, shuffle=False, verbose=0)
    assert_all_close(hooked.get_weights(), scheduled.get_weights())


@pytest.mark.parametrize("streamed", [False, True])
def test_a_batch_hook_stops_training_at_once_and_only_that_fit(streamed):
    class Stop(Callback):
        def on_batch_end(self, batch, logs=None):
            self.model.stop_training = batch == 1

    model, data = regressor(), [iter([(X, Y)] * 4)] if streamed else [X, Y]
    assert model.fit(*data, epochs=1 if streamed else 9, verbose=0, callbacks=[Stop()]).epoch == [0]
    assert model.optimizer.iterations == 2
    plans = dict(model._plans)
    assert model.fit(X, Y, epochs=2, verbose=0).epoch == [0, 1]
    assert plans.items() <= model._plans.items()


def test_an_epoch_hook_adds_to_the_history_and_freezes_a_layer():
    model = classifier()

    def at_end(epoch, logs):
        logs["kernel"] = model.get_weights()[0].sum()
        model.layers[0].trainable = False

    hook = LambdaCallback(on_epoch_end=at_end)
    first, second = model.fit(X, Y, epochs=2, verbose=0, callbacks=[hook]).history["kernel"]
    assert first == second


def test_what_is_no_callback_is_refused():
    with pytest.raises(TypeError, match=r"EarlyStopping\(\)"):
        regressor().fit(X, Y, callbacks=[EarlyStopping])
    with pytest.raises(TypeError, match="on_epoch_over"):
        LambdaCallback(on_epoch_over=print)
