"""Models, `Trainer` and `fit_many` do on a WebGPU adapter what they do on the CPU."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import briskfit as bf
from briskfit import layers, optimizers
from briskfit.backends.webgpu.device import Device
from briskfit.cli.demo import load_digits
from briskfit.errors import DeviceError, TraceError
from nn.support import SPARSE, assert_all_close, assert_same_bits, classifier, labelled, normal

pytestmark = pytest.mark.usefixtures("gpu")


class Gate(layers.Layer):
    def build(self, input_shape):
        self.scale = self.add_weight(shape=input_shape[-1:], initializer="ones")

    def call(self, inputs):
        return inputs * np.sin(inputs * self.scale) + np.cumsum(inputs, axis=-1) / 8


def own_loss(y_true, y_pred):
    return np.log1p(np.sum((y_pred - np.eye(3, dtype="f4")[0] * y_true[:, None]) ** 2, axis=-1))


#: The layers before the last, the data, the optimizer and the loss.
MODELS = {
    "dense": (
        lambda: [layers.Dense(33, "relu"), layers.Dropout(0.3), layers.Dense(17, "gelu")],
        normal(157, 9, dtype=float),
        lambda: optimizers.AdamW(global_clipnorm=0.5),
        SPARSE,
    ),
    "convolutional": (
        lambda: [
            layers.Rescaling(1 / 255),
            layers.Conv2D(6, 3, activation="relu"),
            layers.MaxPooling2D(2),
            layers.SeparableConv2D(5, 3, strides=2, padding="same"),
            layers.BatchNormalization(),
            layers.Flatten(),
            layers.Dropout(0.2),
        ],
        np.random.default_rng(0).integers(256, size=(157, 11, 10, 2), dtype=np.uint8),
        lambda: optimizers.SGD(0.01, momentum=0.9),
        SPARSE,
    ),
    "recurrent": (
        lambda: [
            layers.Embedding(30, 5),
            layers.GRU(7, return_sequences=True, dropout=0.2),
            layers.LSTM(6),
        ],
        np.random.default_rng(0).integers(30, size=(157, 6)),
        optimizers.RMSprop,
        SPARSE,
    ),
    "sequences of different lengths": (
        lambda: [
            layers.Embedding(30, 5),
            layers.Conv1D(4, 3, padding="same"),
            layers.Bidirectional(layers.SimpleRNN(3, return_sequences=True)),
            layers.GlobalMaxPooling1D(),
        ],
        [np.random.default_rng(i).integers(30, size=1 + i % 11) for i in range(157)],
        optimizers.SGD,
        SPARSE,
    ),
    "written by the user": (
        lambda: [layers.Dense(6), Gate()],
        normal(157, 4),
        optimizers.Adagrad,
        own_loss,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_twenty_steps_match_the_cpu(name):
    stack, x, optimizer, loss = MODELS[name]
    y, results = np.arange(len(x)) % 3, []
    for device in ("cpu", "webgpu"):
        model = bf.Sequential([*stack(), layers.Dense(3, "softmax")], seed=1)
        model.compile(optimizer(), loss, device=device)
        history = model.fit(x, y, batch_size=8, verbose=0)
        assert model.optimizer.iterations == 20
        results.append([history.history["loss"], model.predict(x[:9]), *model.get_weights()])
    assert_all_close(*results, rtol=1e-4, atol=1e-5)


def test_evaluation_activations_and_gradients_match_the_cpu():
    (x, y), results = labelled(), []
    for device in ("cpu", "webgpu"):
        model = classifier(layers.LayerNormalization(), metrics=["accuracy"], device=device)
        scores = model.evaluate(x, y, sample_weight=np.abs(x[:, 0]), verbose=0)
        results.append([*scores, *model.activations(x), *model.gradients(x, y)])
    assert_all_close(*results)


def test_the_digits_are_learnt():
    images, labels = load_digits()
    stack = [layers.Rescaling(1 / 16), layers.Flatten(), layers.Dense(32, "relu"), layers.Dense(10)]
    model = bf.Sequential(stack, seed=0).compile(optimizers.Adam(0.01), SPARSE, device="webgpu")
    model.fit(images[::2], labels[::2], epochs=8, verbose=0)
    assert np.mean(model.predict(images[1::2]).argmax(1) == labels[1::2]) > 0.92


@pytest.mark.parametrize("bindings", [None, 8])
@pytest.mark.parametrize(
    ("widths", "batch"),
    [((8, 32, 32, 2), 32), ((784, 512, 512, 10), 256), ((999, 1024, 1024, 1000), 512)],
)
def test_a_three_layer_step_takes_at_most_ten_dispatches(
    widths, batch, bindings, limited, counting, monkeypatch
):
    if bindings:
        limited(bindings=bindings)
    # Recording the commands is enough to count them, and a software adapter is slow to run these.
    submit = Device.submit
    monkeypatch.setattr(Device, "submit", lambda x, _: submit(x, x.handle.create_command_encoder()))
    monkeypatch.setattr(
        Device, "download", lambda _, parts: [np.ones(n, "u4") * 9 for _, n in parts]
    )
    stack = [layers.Dense(width, "relu") for width in widths[1:-1]] + [layers.Dense(widths[-1])]
    model = bf.Sequential(stack).compile("adam", SPARSE, metrics=["accuracy"], device="webgpu")
    with counting() as counts:
        model.fit(
            normal(2 * batch, widths[0]), np.arange(2 * batch) % 2, batch_size=batch, verbose=0
        )
    # With the fewest bindings that WebGPU allows, Adam's 18 tensors take three more.
    assert 0 < counts["dispatches"] <= 2 * (13 if bindings else 10)


def test_read_backs_and_uploads_do_not_grow_with_the_steps(counting):
    model, (x, y) = classifier(device="webgpu"), labelled(1600)
    for batch in (400, 4):
        with counting() as counts:
            model.fit(x, y, batch_size=batch, verbose=0)
        assert counts["read-backs"] == 1
    assert counts["submits"] < 400 / 4


def test_a_fit_uploads_its_data_once_and_the_next_sees_changes(counting):
    x, y = normal(512, 200), np.zeros(512)
    model = bf.Sequential([layers.Dense(1, use_bias=False)], seed=0)
    model.compile(optimizers.SGD(0.0), "mse", device="webgpu").build(x.shape)
    with counting() as counts:
        first = model.fit(x, y, batch_size=256, epochs=4, verbose=0).history["loss"][0]
    assert counts["uploaded"] < 1.2 * x.nbytes
    x *= 2
    second = model.fit(x, y, batch_size=256, verbose=0).history["loss"][0]
    assert second == pytest.approx(4 * first)


def test_a_callback_may_change_the_data_between_epochs():
    x = normal(64, 3)

    class Doubling(bf.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            x[...] *= 2

    model = bf.Sequential([layers.Dense(1, use_bias=False)], seed=0)
    model.compile(optimizers.SGD(0.0), "mse", device="webgpu")
    history = model.fit(x, np.zeros(64), epochs=2, callbacks=[Doubling()], verbose=0)
    first, second = history.history["loss"]
    assert second == pytest.approx(4 * first)


def test_a_model_moves_between_devices_with_its_optimizer_state():
    (x, y), stays, moves = labelled(), classifier(), classifier()
    for device in ("cpu", "webgpu", "cpu"):
        moves.compile(moves.optimizer, SPARSE, device=device)
        for model in (stays, moves):
            model.fit(x, y, verbose=0)
    assert_all_close(moves.get_weights(), stays.get_weights())


def test_divergence_stops_at_the_step_where_the_cpu_stops():
    x, steps = normal(400, 4) * 30, []
    for device in ("cpu", "webgpu"):
        model = bf.Sequential([layers.Dense(1)], seed=0).compile("sgd", "mse", device=device)
        with pytest.raises(bf.DivergenceError):
            model.fit(x, x[:, 0], batch_size=4, verbose=0)
        assert all(np.isfinite(weight).all() for weight in model.get_weights())
        steps.append(model.optimizer.iterations)
    assert 3 < steps[0] == steps[1] < 100


def test_an_interrupted_epoch_leaves_the_weights_of_a_whole_step(monkeypatch):
    (x, y), model, submit = labelled(2000), classifier(device="webgpu"), Device.submit

    def interrupting(device, encoder):
        promise = submit(device, encoder)
        if model.optimizer.iterations > 5:
            raise KeyboardInterrupt
        return promise

    with monkeypatch.context() as patch:
        patch.setattr(Device, "submit", interrupting)
        with pytest.raises(KeyboardInterrupt):
            model.fit(x, y, batch_size=4, shuffle=False, verbose=0)
    rows, twin = 4 * model.optimizer.iterations, classifier(device="webgpu")
    assert rows < len(x)
    twin.fit(x[:rows], y[:rows], batch_size=4, shuffle=False, verbose=0)
    assert_same_bits(model.get_weights(), twin.get_weights())


def test_a_lost_device_leaves_the_last_weights_that_the_host_had(limited):
    device, (x, y) = limited().device, labelled()
    model = classifier(device="webgpu")
    model.fit(x, y, verbose=0)
    known = model.get_weights()
    model.fit(x, y, verbose=0)
    device.handle.destroy()
    with pytest.raises(DeviceError, match=r"was lost.*Compile again"):
        model.fit(x, y, verbose=0)
    assert_same_bits(model.get_weights(), known)
    model.compile("adam", SPARSE, device="webgpu").fit(x, y, verbose=0)
    assert not np.array_equal(model.get_weights()[0], known[0])


def test_timestamps_keep_their_digits_without_float64_on_the_device(limited):
    limited(features=frozenset())
    x = 1.7e9 + np.arange(40.0).reshape(20, 2) / 4
    layer = layers.Normalization()
    layer.adapt(x)
    model = bf.Sequential([layer]).compile("sgd", "mse", device="webgpu")
    expected = (x - x.mean(0)) / x.std(0)
    assert_allclose(model.predict(x), expected, atol=1e-5)
    assert model.fit(x, expected, batch_size=8, verbose=0).history["loss"][0] < 1e-10


def peak(x, height, centre, width, floor):
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + floor


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("float64", 1e-6)])
def test_fit_many_finds_the_parameters(dtype, tolerance, limited):
    if dtype == "float32":
        limited(features=frozenset())
    x = np.linspace(-4, 4, 33)
    truth = np.array([3, 0, 1, 0.5]) + 0.15 * normal(50, 4, dtype=float)
    curves = peak(x, *truth.T[:, :, None])
    curves[7] = np.nan
    fits = bf.fit_many(peak, x, curves, p0=[3, 0, 1, 0], dtype=dtype, device="webgpu")
    assert_array_equal(fits.converged, np.arange(50) != 7)
    assert_allclose(fits.params[fits.converged], truth[fits.converged], atol=tolerance)


def test_a_function_that_cannot_be_traced_does_not_fall_back_to_the_cpu():
    x = np.linspace(0, 1, 9)
    with pytest.raises(TraceError, match='device="cpu"'):
        bf.fit_many(lambda x, a: math.exp(a) * x, x, [x, 2 * x], [1], device="webgpu")
    with pytest.raises(TraceError, match='device="cpu"'):
        bf.Trainer(lambda p, x: math.exp(p[0]) * x, 1, device="webgpu").step(x, x)


def test_a_trainer_finds_a_line(counting):
    x = np.linspace(-1, 1, 50)
    trainer = bf.Trainer(lambda p, x: p[0] * x + p[1], 2, dtype="float32", device="webgpu")
    with counting() as counts:
        trainer.fit(x, 3 * x - 2)
    assert counts["dispatches"]
    assert_allclose(trainer.params, [3, -2], atol=1e-3)
