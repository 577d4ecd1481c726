"""The callbacks that we provide. Their decisions are compared with Keras's on scripted losses."""

import itertools
import types

import numpy as np
import pytest

import briskfit as bf
from briskfit import callbacks
from briskfit.callbacks import CSVLogger, EarlyStopping, ModelCheckpoint, ReduceLROnPlateau
from nn.support import assert_same_bits, classifier, labelled, regressor

X, Y = labelled(100)


def scripted(values, name="val_loss"):
    return callbacks.LambdaCallback(on_epoch_end=lambda at, logs: logs.update({name: values[at]}))


def fit(model, *listed, epochs=4, **options):
    return model.fit(X, Y, epochs=epochs, verbose=0, callbacks=listed, **options)


def decisions(callback, values):
    """The rate after each epoch up to the stop, and the epoch whose weights the model ends with."""
    model = types.SimpleNamespace(stop_training=False, weights=None)
    model.optimizer = bf.optimizers.SGD(1.0)
    model.get_weights, model.set_weights = lambda: model.weights, vars(model).update
    callback.set_model(model)
    callback.on_train_begin()
    rates = []
    for epoch, value in enumerate(values):
        model.weights = {"weights": epoch}
        callback.on_epoch_end(epoch, {"val_loss": value})
        rates.append(round(np.log(float(model.optimizer.learning_rate)), 4))
        if model.stop_training:
            break
    callback.on_train_end()
    return rates, model.weights


GRIDS = {
    "EarlyStopping": {
        "baseline": [None, 0.0],
        "start_from_epoch": [0, 4],
        "restore_best_weights": [False, True],
    },
    "ReduceLROnPlateau": {"cooldown": [0, 1, 3], "min_lr": [0, 0.05], "factor": [0.5]},
}


@pytest.mark.parametrize("name", GRIDS)
def test_decisions_are_those_of_keras(name, need):
    theirs, ours = getattr(need("keras").callbacks, name), getattr(callbacks, name)
    grid = GRIDS[name] | {"patience": [0, 1, 3], "min_delta": [0, 0.3], "mode": ["min", "max"]}
    for seed, choice in enumerate(itertools.product(*grid.values())):
        options = dict(zip(grid, choice, strict=True))
        values = np.random.default_rng(seed).normal(size=25).cumsum().tolist()
        assert decisions(ours(**options), values) == decisions(theirs(**options), values), options


def test_early_stopping_restores_the_best_weights_and_can_be_used_again():
    stopping = EarlyStopping(patience=2, restore_best_weights=True)
    reference = regressor()
    fit(reference, epochs=2)
    for offset in (0, 100):
        model, losses = regressor(), np.array([3, 1, 2, 2, 0]) + offset
        assert fit(model, scripted(losses), stopping, epochs=5).epoch == [0, 1, 2, 3]
        assert_same_bits(model.get_weights(), reference.get_weights())


def test_the_direction_comes_from_the_metric_and_is_never_guessed():
    oddly_named = bf.metrics.SparseCategoricalAccuracy("loss_of_face")
    model = classifier(metrics=[oddly_named, "accuracy"])
    for name, epochs in [("loss_of_face", 4), ("val_accuracy", 4), ("loss", 2), ("my_error", 2)]:
        assert len(fit(model, scripted(range(4), name), EarlyStopping(name)).epoch) == epochs
    with pytest.raises(ValueError, match='mode="min"'):
        fit(model, scripted(range(4), "score"), EarlyStopping("score"))


@pytest.mark.parametrize("kind", [EarlyStopping, ReduceLROnPlateau, ModelCheckpoint])
def test_a_missing_metric_is_an_error_but_a_skipped_validation_is_not(kind, tmp_path):
    options = (
        {"filepath": tmp_path / "m", "save_best_only": True} if kind is ModelCheckpoint else {}
    )
    with pytest.raises(ValueError, match=r"'val_loss'.*\['loss'.*validation_data"):
        fit(regressor(), kind(**options))
    validated = {"validation_data": (X, Y), "validation_freq": 2}
    with pytest.raises(ValueError, match="val_acc"):
        fit(regressor(), kind(monitor="val_acc", **options), **validated)
    assert len(fit(regressor(), kind(**options), **validated).history["val_loss"]) == 2


def test_rates_are_set_and_logged_and_compile_nothing(compilations):
    halving = callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    assert fit(regressor(), halving, epochs=2).history["learning_rate"] == [0.005, 0.0025]
    losses = fit(regressor(), callbacks.LearningRateScheduler(lambda epoch: 0), shuffle=False)
    assert len(set(losses.history["loss"])) == 1
    plateau = fit(regressor(), scripted([1] * 4), ReduceLROnPlateau(factor=0.5, patience=1))
    assert plateau.history["learning_rate"] == [0.01, 0.01, 0.005, 0.0025]
    assert len(compilations) == 1
    for callback in (halving, ReduceLROnPlateau()):
        with pytest.raises(ValueError, match="has a schedule"):
            fit(regressor(bf.optimizers.SGD(lambda step: 0.1)), callback)


def test_checkpoints_by_epoch_by_merit_and_by_batch(tmp_path):
    whole, values = regressor("adam"), scripted([3, 1, 2, 0.5])
    every = ModelCheckpoint(tmp_path / "every" / "{epoch:02d}-{val_loss:.1f}")
    best = ModelCheckpoint(tmp_path / "best{epoch}", save_best_only=True, initial_value_threshold=2)
    often = ModelCheckpoint(tmp_path / "often{epoch}.{batch}", save_freq=7, save_weights_only=True)
    fit(whole, values, every, best, often)
    names = "01-3.0 02-1.0 03-2.0 04-0.5 best2 best4 every often2.3 often4.2"
    assert sorted(path.name for path in tmp_path.rglob("*")) == names.split()
    resumed = bf.load(tmp_path / "best2")
    fit(resumed, initial_epoch=resumed.epochs_trained)
    assert_same_bits(resumed.get_weights(), whole.get_weights())


def test_a_path_that_cannot_work_fails_before_training(tmp_path):
    with pytest.raises(ValueError, match="safetensors"):
        ModelCheckpoint("best.keras")
    (tmp_path / "file").touch()
    for kind in (ModelCheckpoint, CSVLogger):
        with pytest.raises(OSError, match="Cannot write"):
            fit(model := regressor(), kind(tmp_path / "file" / "out"))
        assert model.optimizer.iterations == 0


def test_the_log_has_every_epoch_under_one_header(tmp_path):
    model, path = regressor(), tmp_path / "logs" / "log.csv"
    options = {"validation_data": (X, Y), "validation_freq": 2}
    first = fit(model, CSVLogger(path, ";"), epochs=2, **options).history
    later = fit(model, CSVLogger(path, ";", append=True), initial_epoch=2, epochs=3).history
    assert path.read_text().splitlines() == [
        "epoch;loss;val_loss",
        f"0;{first['loss'][0]};NA",
        f"1;{first['loss'][1]};{first['val_loss'][0]}",
        f"2;{later['loss'][0]};NA",
    ]
    with pytest.raises(ValueError, match="no columns for"):
        fit(model, scripted([1], "other"), CSVLogger(path, ";", append=True))
    fit(model, CSVLogger(path), epochs=1)
    assert len(path.read_text().splitlines()) == 2
