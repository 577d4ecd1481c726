"""Building, wiring and running models."""

import io
import re
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import briskfit as bf
from briskfit import layers, optimizers
from briskfit.graph.nodes import Op, walk
from briskfit.nn.programs import loops
from nn.support import (
    SPARSE,
    assert_all_close,
    assert_same_bits,
    classifier,
    identity,
    labelled,
    normal,
    regressor,
)


def test_mnist_from_bytes_without_a_float_copy(shared_data):
    with np.load(shared_data / "mnist" / "mnist.npz") as file:
        x, y, x_test, y_test = (file[k] for k in ("x_train", "y_train", "x_test", "y_test"))
    accuracies = []
    for seed in range(3):
        stack = [layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(128, "relu")]
        model = bf.Sequential([*stack, layers.Dense(10, "softmax")], seed=seed)
        model.compile("adam", SPARSE, metrics=["accuracy"]).fit(x, y, verbose=0)
        tracemalloc.start()
        model.fit(x, y, epochs=5, initial_epoch=1, verbose=0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert x.dtype == np.uint8 and peak < x.nbytes / 10
        accuracies.append(model.evaluate(x_test, y_test, verbose=0)[1])
        assert accuracies[-1] == np.mean(model.predict(x_test).argmax(1) == y_test)
    assert np.mean(accuracies) >= 0.972


def test_the_manual_runs():
    page = (Path(__file__).parents[2] / "docs" / "networks.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {"__name__": "manual"})


def test_memory_beyond_the_order_is_flat_in_the_rows(monkeypatch):
    # As on the fastest of machines, where slices are as long as they can be.
    monkeypatch.setattr("briskfit.nn.programs.loops.SLICE_TIME", 1000.0)
    x, y = labelled(1_000_000)
    model = classifier(metrics=["accuracy"])
    model.fit(x[:5000], y[:5000], validation_split=0.2, verbose=0)
    tracemalloc.start()
    model.fit(x, y, epochs=2, validation_data=(x, y), verbose=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(x) + 3_000_000


def test_every_way_to_build_gives_the_same_model():
    def stack(**first):
        return [layers.Dense(8, "relu", **first), layers.Dense(3, "softmax")]

    built, from_data = bf.Sequential(stack(), seed=0), bf.Sequential(stack(), seed=0)
    built.build((None, 4))
    from_data.predict(normal(2, 4))
    chained = bf.Sequential(seed=0).add(layers.InputLayer((4,)))
    chained.add(stack()[0]).add(stack()[1])
    inputs, (hidden, last) = bf.Input((4,)), stack()
    others = [bf.Sequential(stack(**x), seed=0) for x in ({"input_dim": 4}, {"input_shape": (4,)})]
    for model in (
        built,
        from_data,
        chained,
        bf.Model(inputs, last(hidden(inputs)), seed=0),
        *others,
    ):
        assert_same_bits(model.get_weights(), classifier().get_weights())
        assert (model.input_shape, model.output_shape) == ((None, 4), (None, 3))
        assert model.count_params() == 67


def test_predictions_and_activations_are_the_plain_maths():
    model, x = classifier(), normal(37, 4)
    first, bias, second, last_bias = model.get_weights()
    hidden = np.maximum(x @ first + bias, 0)
    powers = np.exp(hidden @ second + last_bias)
    expected = powers / powers.sum(1, keepdims=True)
    assert_all_close(model.activations(x), [hidden, expected])
    assert_all_close([model.predict(x), model(x), model.predict([x])], [expected] * 3)
    assert_all_close([model.predict(row[None])[0] for row in x], expected)


def test_predict_sees_every_kind_of_change():
    dense, x = layers.Dense(1, kernel_initializer="ones"), np.ones((1, 2), "float32")
    model = bf.Sequential([dense])
    assert model.predict(x) == model.predict(x) == 2
    dense.bias.assign([1])
    assert model.predict(x) == 3
    dense.steepness = 2.0
    assert model.predict(x) == model.predict(x) == 6
    model.add(layers.Rescaling(10))
    assert model(x) == 60
    model.pop()
    assert model(x) == 6


def test_predict_from_many_threads():
    model, x = classifier(), normal(64, 4)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda row: model.predict(row[None])[0], x))
    assert_all_close(results, model.predict(x))


def test_new_rows_numbers_and_models_do_not_recompile(compilations):
    for rows, size in ((100, 0.1), (77, 0.2), (5000, 0.0)):
        penalised = layers.Dense(5, kernel_regularizer=bf.regularizers.L2(size))
        schedule = optimizers.schedules.ExponentialDecay(size / 10, rows, 0.5)
        optimizer = optimizers.Adam(schedule, 0.5 + size, weight_decay=size, clipnorm=1 + size)
        model = classifier(penalised, layers.Dropout(0.1), optimizer=optimizer, seed=rows)
        model.fit(*labelled(rows), validation_data=labelled(rows // 2), verbose=0)
    assert len(compilations) == 2


def test_results_do_not_depend_on_how_an_epoch_is_sliced(monkeypatch):
    def trained():
        model = classifier(layers.Dropout(0.2), metrics=["accuracy"])
        return model.fit(*labelled(3000), epochs=2, verbose=0).history, model.get_weights()

    history, weights = trained()
    monkeypatch.setattr(loops, "_SLICE_VALUES", 7)
    sliced_history, sliced_weights = trained()
    assert sliced_history == history
    assert_same_bits(sliced_weights, weights)


def test_two_fits_continue_as_one():
    once, twice = classifier(layers.Dropout(0.2)), classifier(layers.Dropout(0.2))
    once.fit(*labelled(), epochs=3, verbose=0)
    twice.fit(*labelled(), epochs=2, verbose=0)
    assert twice.fit(*labelled(), epochs=3, initial_epoch=2, verbose=0).epoch == [2]
    assert_same_bits(twice.get_weights(), once.get_weights())


def test_each_epoch_sees_every_row_once_in_a_new_order():
    def first_of_batch(y_true, y_pred):
        return y_pred[0, 0]

    x = np.arange(64.0)[:, None]
    model = identity(1, "mse", metrics=[first_of_batch])
    config = bf.BatchConfig(4, seed=0)  # Two random orders can give the same mean.
    history = model.fit(x, x * 0, epochs=3, batching=config, verbose=0).history
    assert history["loss"] == [np.mean(x**2)] * 3
    assert len(set(history["first_of_batch"])) == 3


def test_gradients_are_those_of_the_next_step_and_change_nothing():
    x, y = labelled(20)
    middle = [layers.BatchNormalization(), layers.Dropout(0.5)]
    model = classifier(*middle, optimizer=optimizers.SGD(1.0))
    model.train_on_batch(x, y)
    before = model.get_weights()
    expected = [w - g for w, g in zip(model.trainable_weights, model.gradients(x, y), strict=True)]
    assert_same_bits(model.get_weights(), before)
    model.train_on_batch(x, y)
    assert_all_close([weight.numpy() for weight in model.trainable_weights], expected)


def test_frozen_layers_keep_their_weights_and_cost_no_gradient(compilations):
    model = classifier(layers.BatchNormalization(), optimizer="adamw")
    model.fit(*labelled(), verbose=0)
    model.layers[0].trainable = model.layers[1].trainable = False
    before = model.get_weights()
    model.fit(*labelled(), verbose=0)
    assert_same_bits(model.get_weights()[:6], before[:6])
    assert not np.array_equal(model.get_weights()[6], before[6])
    products = [sum(n.op is Op.CONTRACT for n in walk(each.roots)) for each in compilations]
    assert products == [5, 3]
    model.trainable = True
    assert (len(model.trainable_weights), len(model.non_trainable_weights)) == (6, 2)


def test_an_autoencoder_trains_the_encoder_that_it_shares():
    x = normal(400, 2) @ normal(2, 6, seed=1)
    inputs = bf.Input((6,))
    encoder = bf.Model([inputs], [layers.Dense(2, name="code")(inputs)])
    decoded = layers.Dense(6, name="decoder")(encoder(inputs))
    model = bf.Model(inputs, decoded, seed=0).compile(optimizers.Adam(0.02), "mse")
    untrained = encoder.predict(x)
    assert model.fit(x, x, epochs=30, verbose=0).history["loss"][-1] < 1e-3
    codes = encoder.predict(x)
    assert not np.allclose(codes, untrained)
    decoder = bf.Model(model.get_layer("decoder").input, decoded)
    assert [layer.name for layer in decoder.layers] == ["decoder"]
    assert_all_close([decoder.predict(codes)], [x], 0, 0.1)


def test_a_model_of_two_inputs_trains():
    left, right = bf.Input((3,), name="left"), bf.Input((1,), name="right")
    gap = np.tanh(layers.Dense(8)(layers.concatenate([left[:, :2] * 2, right]))) + 1
    model = bf.Model([left, right], {"larger": layers.Dense(1)(gap)}, seed=0)
    model.compile(optimizers.Adam(0.03), "binary_crossentropy", metrics=["accuracy"])
    x = {"right": normal(500, seed=1), "left": normal(500, 3)}
    y = x["left"][:, 0] > x["right"]
    assert model.fit(x, {"larger": y}, epochs=10, verbose=0).history["accuracy"][-1] > 0.95
    logits = model.predict(x)["larger"][:, 0]
    assert model.evaluate(x, y, verbose=0)[1] == np.mean((logits > 0) == y)


def test_a_subclass_trains_like_the_same_chain():
    class Network(bf.Model):
        def __init__(self):
            super().__init__(seed=0)
            self.stack = [layers.Dense(8, "relu"), layers.Dropout(0.2), layers.Dense(3, "softmax")]

        def call(self, x):
            for layer in self.stack:
                x = layer(x)
            return x

    subclass, chain = Network().compile("adam", SPARSE), classifier(layers.Dropout(0.2))
    for model in (subclass, chain):
        model.fit(*labelled(), epochs=2, verbose=0)
    assert_all_close(subclass.get_weights(), chain.get_weights())


def test_an_axis_of_any_size():
    model = bf.Sequential([bf.Input((None, 2)), layers.Dense(3), layers.Flatten()])
    assert model.output_shape == (None, None)
    assert [model.predict(normal(4, steps, 2)).shape for steps in (1, 5)] == [(4, 3), (4, 15)]


def test_a_model_sets_the_layout_unless_a_layer_has_its_own():
    x = normal(2, 3, 4)
    stack = [layers.Rescaling([1, 2, 3]), layers.BatchNormalization(epsilon=1e-12)]
    model = bf.Sequential([*stack, layers.Flatten("channels_last")], data_format="channels_first")
    assert_all_close([model(x)], [(x * np.array([[1], [2], [3]])).reshape(2, 12)])
    assert stack[1].gamma.shape == (3,)


def test_divergence_leaves_finite_weights():
    x, y = normal(640, 4) * 100, normal(640)
    model = regressor(optimizers.SGD(10.0))
    with pytest.raises(bf.DivergenceError, match="Lower the learning rate"):
        model.fit(x, y, verbose=0)
    assert all(np.isfinite(values).all() for values in model.get_weights())
    assert 0 < model.optimizer.iterations < 20


def test_summary(capsys):
    hidden = layers.Dense(1000, name="wide")
    norm = layers.BatchNormalization(name="norm")
    bf.Sequential([bf.Input((4,)), hidden, norm], name="net").summary()
    lines = [re.split(r"\s\s+", line) for line in capsys.readouterr().out.splitlines()]
    assert ["wide (Dense)", "(None, 1000)", "5,000"] in lines
    assert lines[-2:] == [["Trainable params: 7,000"], ["Non-trainable params: 2,000"]]
    bf.Model(hidden.input, layers.add([hidden.output, norm.output])).summary()
    assert "wide, norm" in capsys.readouterr().out


def test_plain_lines_away_from_a_terminal(capsys):
    model = classifier(metrics=["accuracy"])
    model.fit(*labelled(), epochs=2, validation_data=labelled(), validation_freq=2)
    first, second = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r"Epoch 1/2 - [\d.]+s - loss: [\d.]+ - accuracy: [\d.]+", first)
    assert f"val_loss: {model.history.history['val_loss'][0]:.4f}" in second
    model.fit(*labelled(), verbose=0)
    model.predict(normal(2, 4))
    assert capsys.readouterr().out == ""


def test_a_bar_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    monkeypatch.setattr("briskfit.nn.callbacks.progress._PATIENCE", 0)
    monkeypatch.setenv("TERM", "xterm")
    classifier().fit(*labelled(1000))
    assert "━" in terminal.getvalue() and sys.stdout is terminal
    assert re.search(r"Epoch 1/1 - [\d.]+s - loss: [\d.]+\n$", terminal.getvalue())


def test_importing_is_light():
    heavy = {"llvmlite", "rich", "typer", "pandas", "scipy", "numpy.random"}
    code = f"import sys, briskfit.layers; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_global_seed_fixes_models_that_have_none():
    def weights():
        bf.utils.set_random_seed(3)
        model = classifier(layers.Dropout(0.2), seed=None)
        model.fit(*labelled(), verbose=0)
        return model.get_weights()

    assert_same_bits(weights(), weights())
