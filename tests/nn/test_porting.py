"""What everyday Keras scripts use: constraints, counted steps, and older spellings."""

import numpy as np
import pytest

import briskfit as bf
from briskfit import constraints, layers
from briskfit.errors import ShapeError
from nn.support import assert_all_close, assert_same_bits, normal, regressor

X, Y = normal(50, 4), normal(50, 1, seed=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda module: module.get("non_neg"),
        lambda module: module.unit_norm(axis=1),
        lambda module: module.MaxNorm(3, axis=[0, 1]),
        lambda module: module.MinMaxNorm(1.5, 2, rate=0.7),
    ],
)
def test_constraints_match_keras(make, need):
    keras, values = need("keras"), normal(3, 4, 5)
    expected = keras.ops.convert_to_numpy(make(keras.constraints)(values))
    assert not np.allclose(expected, values)
    assert_all_close([make(constraints)(values)], [expected])


def constrained(constraint, device="cpu"):
    stack = [bf.Input((4,)), layers.Dense(3, "tanh", kernel_constraint=constraint), layers.Dense(1)]
    return bf.Sequential(stack, seed=0).compile(bf.optimizers.Adam(0.05), "mse", device=device)


@pytest.mark.parametrize("constraint", [constraints.MaxNorm(0.3), lambda w: w - w.mean(axis=0)])
@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_a_constraint_follows_every_step(constraint, device, request):
    if device == "webgpu":
        request.getfixturevalue("gpu")
    model, free, eager = constrained(constraint, device), constrained(None), constrained(None)
    eager.layers[0].kernel.constraint = constraint
    model.fit(X, Y, batch_size=10, shuffle=False, verbose=0)
    for x, y in zip(np.split(X, 5), np.split(Y, 5), strict=True):
        free.train_on_batch(x, y)
        free.layers[0].kernel.assign(constraint(free.layers[0].kernel.numpy()))
        eager.optimizer.apply_gradients(zip(eager.gradients(x, y), eager.weights, strict=True))
    assert_all_close(model.get_weights(), free.get_weights(), 1e-4, 1e-5)
    assert_all_close(eager.get_weights(), free.get_weights(), 1e-4, 1e-5)


def test_each_layer_gives_each_weight_its_own_constraint():
    def given(*names):
        return {f"{name}_constraint": constraints.MaxNorm(n) for n, name in enumerate(names)}

    stack = [
        layers.Embedding(5, 2, **given("embeddings")),
        layers.Conv1D(2, 1, **given("kernel", "bias")),
        layers.SeparableConv1D(2, 1, **given("depthwise", "pointwise", "bias")),
        layers.LayerNormalization(**given("gamma", "beta")),
        layers.GRU(2, **given("kernel", "recurrent", "bias")),
        layers.Dense(1, **given("kernel", "bias")),
    ]
    bf.Sequential([bf.Input((3,)), *stack])
    for layer in stack:
        limits = [weight.constraint.max_value for weight in layer.weights]
        assert limits == list(range(len(limits)))


def test_a_constraint_is_saved_and_its_numbers_may_change(tmp_path, compilations):
    constrained(constraints.MaxNorm(0.3)).save(tmp_path / "model.safetensors")
    model = bf.load(tmp_path / "model.safetensors")
    model.fit(X, Y, verbose=0)
    assert np.linalg.norm(model.get_weights()[0], axis=0).max() == pytest.approx(0.3, rel=1e-4)
    model.layers[0].kernel_constraint.max_value, before = 0.1, len(compilations)
    model.fit(X, Y, verbose=0)
    assert np.linalg.norm(model.get_weights()[0], axis=0).max() == pytest.approx(0.1, rel=1e-4)
    assert len(compilations) == before


def test_a_constraint_must_keep_the_shape():
    with pytest.raises(ShapeError, match=r"constraint on .*kernel must return .*\(4, 3\)"):
        constrained(np.sum).fit(X, Y, verbose=0)


@pytest.mark.parametrize(("steps", "epochs"), [(3, 4), (4, 3), (6, 2), (12, 1)])
def test_counted_steps_go_on_where_the_last_epoch_stopped(steps, epochs):
    counted, whole = regressor(), regressor()
    whole.fit(X, Y, batch_size=16, epochs=3, verbose=0)
    history = counted.fit(X, Y, batch_size=16, epochs=epochs, steps_per_epoch=steps, verbose=0)
    assert (counted.optimizer.iterations, history.params["steps"]) == (12, steps)
    assert history.batching.total_samples == 150
    assert_same_bits(counted.get_weights(), whole.get_weights())


@pytest.mark.parametrize(
    ("options", "rows"),
    [({"validation_data": (X, Y)}, slice(16)), ({"validation_split": 0.5}, slice(25, 41))],
)
def test_counted_evaluation_takes_the_first_batches(options, rows):
    model = regressor()
    history = model.fit(X, Y, batch_size=8, validation_steps=2, verbose=0, **options)
    errors = (model.predict(X) - Y) ** 2
    assert history.history["val_loss"] == [pytest.approx(errors[rows].mean(), rel=1e-5)]
    assert model.evaluate(X, Y, 8, 0, steps=3) == pytest.approx(errors[:24].mean(), rel=1e-5)


def test_a_py_dataset_is_told_of_each_pass():
    events = []

    class Batches(bf.utils.Sequence):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            events.append(index)
            return X[index::2], Y[index::2]

        def on_epoch_begin(self):
            events.append("begin")

    regressor().fit(Batches(workers=1), epochs=2, verbose=0)
    assert events == ["begin", 0, 1] * 2
    with pytest.raises(TypeError, match="workers=4"):
        Batches(workers=4)


def test_a_config_written_for_keras_can_be_saved(tmp_path):
    class Offset(layers.Layer):
        def __init__(self, start, **options):
            super().__init__(**options)
            self.start = bf.initializers.get(start)

        def call(self, inputs):
            return inputs + self.start.value

        def get_config(self):
            return super().get_config() | {"start": bf.initializers.serialize(self.start)}

    path = tmp_path / "model.safetensors"
    bf.Sequential([bf.Input((4,)), Offset(bf.initializers.Constant(3))]).save(path)
    assert_all_close([bf.load(path, {"Offset": Offset}).predict(X)], [X + 3])


def test_older_spellings():
    assert bf.preprocessing.sequence.pad_sequences([[1], [2, 3]]).tolist() == [[0, 1], [2, 3]]
    model = regressor(metrics=[bf.metrics.mean_absolute_error, "mae"])
    _, by_function, by_name = model.evaluate(X, Y, verbose=0)
    assert by_function == by_name


def test_ops_points_to_numpy():
    with pytest.raises(AttributeError, match=r"Use np\.mean"):
        _ = bf.ops.mean
