"""Layers alone, random layers, and users' own."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import briskfit as bf
from briskfit import layers, optimizers
from briskfit.errors import TraceError
from nn.support import assert_all_close, assert_same_bits, central_differences, identity, normal

BLOCKS = [
    lambda: layers.Dense(3, "gelu", steepness=1.5),
    lambda: layers.Dense(2, layers.LeakyReLU(0.1)),
    lambda: layers.BatchNormalization(),
    lambda: layers.LayerNormalization(),
    lambda: layers.Residual([layers.Activation("sin"), layers.LayerNormalization()]),
    lambda: layers.Flatten(),
    lambda: layers.Lambda(lambda x: np.concatenate([x, np.exp(-x * x)], -1)),
]


@settings(max_examples=25)
@given(st.lists(st.sampled_from(BLOCKS), min_size=1, max_size=4), st.booleans())
def test_backward_matches_finite_differences(blocks, training):
    model = bf.Sequential([bf.Input((2, 3)), *[make() for make in blocks]], seed=0, dtype="float64")
    x = normal(4, 2, 3, dtype="float64")
    change = normal(4, *model.output_shape[1:], seed=1, dtype="float64")

    def output(x):
        for layer in model.layers:
            x = layer(x, training=training)
        return np.sum(x * change)

    for_input, for_weights = model.backward(x, change, training=training)
    assert [g.shape for g in for_weights] == [w.shape for w in model.trainable_weights]
    direction = normal(*x.shape, seed=2, dtype="float64")
    slope = central_differences(lambda t: output(x + t * direction), np.zeros(1))
    assert np.sum(for_input * direction) == pytest.approx(slope[0], rel=1e-5, abs=1e-7)


def test_dropout_drops_its_share_in_training_only():
    model, x = bf.Sequential([layers.Dropout(0.25)], seed=0), np.ones((400, 100), "float32")
    assert_same_bits([model.predict(x)], [x])
    first, second = model(x, training=True), model(x, training=True)
    assert_all_close(np.unique(first), [0, 4 / 3])
    # Each bound is four standard errors.
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.009)
    for one, other in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert np.mean((one == 0) & (other == 0)) == pytest.approx(0.25**2, abs=0.006)


def test_dropout_masks_differ_by_step_and_by_layer():
    model = bf.Sequential([layers.Dropout(0.5), layers.Dropout(0.5)], seed=0)
    model.compile("sgd", "mse")
    x = np.ones((32, 500), "float32")
    losses = model.fit(x, x * 0, epochs=3, verbose=0).history["loss"]
    assert len(set(losses)) == 3
    assert losses == pytest.approx([4] * 3, rel=0.06)  # Equal masks would give 8.


def test_dropout_with_a_shared_mask_and_its_gradient():
    layer, x = layers.Dropout(0.5, noise_shape=(None, 1, 6), seed=1), np.ones((8, 3, 6))
    output = layer(x, training=True)
    assert (output == output[:, :1]).all() and 0 < np.mean(output == 0) < 1
    assert_same_bits([layer.backward(x, x, training=True)[0]], [output])
    assert_same_bits([layers.Dropout(0.5, (None, 1, 6), 1)(x, training=True)], [output])


def test_gaussian_noise_is_normal(need):
    model, x = bf.Sequential([layers.GaussianNoise(0.5)], seed=0), np.ones((200, 50), "float32")
    assert_same_bits([model.predict(x)], [x])
    noise = (model(x, training=True) - 1).ravel() / 0.5
    assert need("scipy.stats").kstest(noise, "norm").pvalue > 0.001


def test_a_mode_given_while_wiring_is_kept():
    inputs = bf.Input((50,))
    model = bf.Model(inputs, layers.Dropout(0.5)(inputs, training=True), seed=0)
    x = np.ones((1, 50), "float32")
    assert not np.array_equal(model.predict(x), model.predict(x))


class Affine(layers.Layer):
    def __init__(self, units):
        super().__init__()
        self.units = units

    def build(self, input_shape):
        self.matrix = self.add_weight(shape=(input_shape[-1], self.units))
        self.offset = self.add_weight(shape=(self.units,), initializer="zeros")
        self.seen = self.add_weight((), "zeros", trainable=False)

    def call(self, inputs, training=False):
        if training:
            self.seen.assign_add(inputs.shape[0])
        inputs += 0  # Changing the inputs in place must not reach the caller.
        return np.dot(self.matrix.T, inputs.T).T + self.offset[None]


def test_a_users_layer_activation_loss_and_regularizer_train_like_ours():
    x, y = normal(70, 4), normal(70, 2, seed=1)
    own = bf.Sequential([Affine(5), layers.Activation(lambda z: np.tanh(z)), Affine(2)], seed=0)
    own.build((None, 4))
    own.layers[0].matrix.regularizer = lambda w: 0.1 * np.sum(w**2)
    own.compile("adam", lambda y_true, y_pred: ((y_true - y_pred) ** 2).mean(axis=-1))
    first = layers.Dense(5, "tanh", kernel_regularizer=bf.regularizers.l2(0.1), input_dim=4)
    ours = bf.Sequential([first, layers.Dense(2)]).compile("adam", "mse")
    ours.set_weights([weight.numpy() for weight in own.trainable_weights])
    losses = [model.fit(x, y, epochs=2, shuffle=False, verbose=0).history for model in (own, ours)]
    assert_all_close(losses[0]["loss"], losses[1]["loss"])
    assert_all_close([weight.numpy() for weight in own.trainable_weights], ours.get_weights())
    assert float(own.layers[0].seen) == 140
    layer = own.layers[0]
    assert_all_close(
        [layer.call(x.copy()), layer(x)], [x @ layer.matrix.numpy() + layer.offset] * 2
    )


def test_built_in_layers_inside_a_users_layer_keep_their_behaviour():
    class Block(layers.Layer):
        def build(self, input_shape):
            self.parts = {"dense": layers.Dense(3), "norm": layers.BatchNormalization()}
            self.drop = layers.Dropout(0.3)

        def call(self, inputs):
            return self.drop(self.parts["norm"](self.parts["dense"](inputs)))

    stacks = [Block()], [layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.3)]
    models = [bf.Sequential(stack, seed=0, dtype="float64") for stack in stacks]
    for model in models:
        model.compile("sgd", "mse").fit(normal(50, 4), normal(50, 3), epochs=2, verbose=0)
    assert_all_close(*[model.get_weights() for model in models], 1e-12, 1e-14)


def test_a_loss_added_by_a_layer_needs_no_targets():
    class Centre(layers.Layer):
        def build(self, input_shape):
            self.centre = self.add_weight(input_shape[1:], "zeros")

        def call(self, inputs):
            self.add_loss(np.mean(np.sum((inputs - self.centre) ** 2, -1)))
            return inputs - self.centre

    x, model = normal(20, 3), bf.Sequential([Centre()]).compile(optimizers.SGD(0.5))
    model.fit(x, verbose=0)
    assert_all_close(model.get_weights(), [x.mean(0)])


def test_a_changed_branch_in_a_users_layer_is_followed():
    class Switch(layers.Layer):
        negate = False

        def call(self, inputs):
            return -inputs if self.negate else inputs

    layer, x = Switch(), np.ones((1, 1), "float32")
    model = bf.Sequential([layer])
    assert model.predict(x) == model.predict(x) == 1
    layer.negate = True
    assert model.predict(x) == -1


def test_batch_size_counts_where_rows_affect_each_other():
    x = np.arange(70.0)[:, None]
    model = bf.Sequential([layers.Lambda(lambda x: x - x.mean(0))])
    batches = {size: np.split(x, range(size, 70, size)) for size in (10, 32, 70)}
    centred = {
        size: np.concatenate([b - b.mean() for b in parts]) for size, parts in batches.items()
    }
    ours = [model.predict(x, batch_size=10), model.predict(x), model(x)]
    assert_all_close(ours, list(centred.values()))
    spread = identity(1, lambda y_true, y_pred: np.var(y_pred))
    for size in (10, 32):
        expected = np.mean(centred[size] ** 2)
        assert spread.evaluate(x, x, batch_size=size, verbose=0) == pytest.approx(expected)


def test_a_model_can_be_differentiated_by_grad():
    model = bf.Sequential([bf.Input((3,)), layers.Dense(4, "tanh"), layers.Dense(1)], seed=0)
    x, saliency = normal(2, 3), bf.grad(lambda x: model(x).sum())
    for _ in range(2):
        assert_all_close([saliency(x)], [model.backward(x, np.ones((2, 1)))[0]])
        model.set_weights([2 * values for values in model.get_weights()])


def test_a_branch_on_values_is_reported_at_the_users_line():
    def stepped(z):
        return z if z.sum() > 0 else -z

    with pytest.raises(TraceError, match=r"(?s)test_layers.py.*if z.sum\(\) > 0.*np.where"):
        bf.Sequential([bf.Input((2,)), layers.Dense(2, stepped)])


def test_a_weight_cannot_be_copied_out_of_the_gradient():
    layer = layers.Dense(2)
    layer.build((None, 2))
    with pytest.raises(TraceError, match="cannot become a NumPy array"):
        layers.Lambda(lambda x: x @ np.asarray(layer.kernel))(normal(3, 2))


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "maximum", "minimum"])
def test_merging_functions(name):
    pair = normal(3, 4), normal(3, 4, seed=1)
    np.testing.assert_allclose(getattr(layers, name)(pair), getattr(np, name)(*pair), atol=1e-6)


def test_a_lambdas_output_shape_is_checked_in_each_of_its_forms():
    x = normal(2, 4, 3)
    for right in ((4, 3), [4, 3], (None, 3), lambda shape: shape):
        assert layers.Lambda(np.sin, right)(x).shape == x.shape
    for wrong in ((4, 2), [4], lambda shape: shape[:2]):
        with pytest.raises(ValueError, match="output_shape"):
            layers.Lambda(np.sin, wrong)(x)


def test_bidirectional_needs_initial_states_for_both_ways():
    with pytest.raises(ValueError, match="needs 2 arrays"):
        layers.Bidirectional(layers.GRU(2))(normal(2, 4, 3), initial_state=[normal(2, 2)])
