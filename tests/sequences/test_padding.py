"""Padding changes nothing: the oracle is each sequence alone, at a fixed length, uncompiled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import briskfit as bf
from briskfit import layers, ops

RNG = np.random.default_rng(0)
LENGTHS = [7, 12, 5, 6, 9, 12, 8, 5, 11, 10]
X = [RNG.normal(size=(length, 2)) for length in LENGTHS]


class Attention(layers.Layer):
    """Each step attends to the others, with a penalty for distance."""

    def build(self, input_shape):
        self.kernel = self.add_weight((input_shape[-1],) * 2)

    def call(self, x):
        place = ops.arange(x.shape[1]) / x.shape[1]
        scores = (x @ self.kernel) @ np.swapaxes(x, 1, 2) - abs(place[:, None] - place)
        return bf.activations.softmax(scores) @ x


def running_mean(x):
    def step(carry, value):
        count, total = carry[0] + 1, carry[1] + np.log(value * value)
        return (count, total), total / count

    first = (np.zeros((), x.dtype), np.zeros_like(x[:, 0]))
    (count, _), means = ops.scan(step, first, np.swapaxes(x, 0, 1), reverse=True)
    return np.swapaxes(means, 0, 1) * count


def assigned(x):
    x = x.copy()
    x[:, -1], x[:, 2] = 3 * x[:, 0], 1.0
    x[:, ::-2] *= 2
    return x


def of(*functions):
    return lambda: [layers.Dense(3), *map(layers.Lambda, functions)]


STACKS = {
    "valid_windows": lambda: [
        layers.Conv1D(3, 2, dilation_rate=2, activation="tanh"),
        layers.MaxPooling1D(2),
        layers.GlobalAveragePooling1D(),
    ],
    "strided_same": lambda: [
        layers.Conv1D(3, 4, 3, "same"),
        layers.AveragePooling1D(3, 2, "same"),
        layers.SeparableConv1D(2, 2, padding="same"),
    ],
    "same_maximum": lambda: [
        layers.Conv1D(3, 3, padding="causal"),
        layers.MaxPooling1D(3, 2, "same"),
        layers.GlobalMaxPooling1D(),
    ],
    "resizing": lambda: [
        layers.ZeroPadding1D((1, 2)),
        layers.Conv1DTranspose(2, 3, 2, "same"),
        layers.Cropping1D((2, 1)),
        layers.UpSampling1D(2),
        layers.DepthwiseConv1D(2),
    ],
    "normalising": lambda: [
        layers.Dense(4),
        layers.GroupNormalization(2),
        layers.LayerNormalization(),
        layers.Softmax(axis=1),
    ],
    "recurrent": lambda: [
        layers.SimpleRNN(3, return_sequences=True, go_backwards=True),
        layers.TimeDistributed(layers.Dense(2, "softplus")),
        layers.Bidirectional(layers.GRU(2)),
    ],
    "attention": lambda: [Attention(), layers.Lambda(lambda x: x[:, -1] + x[:, x.shape[1] // 2])],
    "statistics": of(lambda x: np.std(x, 1) + x.min(1) * np.prod(x, 1) + np.argmax(x, 1)),
    "slices": of(
        lambda x: np.concatenate([x[:, ::-1], x[:, -3:], np.diff(x, axis=1), x[:, :2]], 1),
        lambda x: np.cumsum(np.pad(x, ((0, 0), (1, 1), (0, 0))), 1),
    ),
    "assignment": of(assigned),
    "own_scan": of(running_mean),
    "logarithms": lambda: [layers.Lambda(lambda x: np.log(x * x) / x), layers.Dense(2)],
    "merged_axes": of(
        lambda x: np.tanh(x.reshape(-1, 3)).reshape(x.shape),
        lambda x: x.reshape(x.shape[0], -1).mean(1)[:, None, None] * x[:, [0, -2]],
    ),
}


def build(stack, length=None, first=()):
    model = bf.Sequential([bf.Input((length, 2)), *first, *stack], seed=0, dtype="float64")
    model.set_weights([RNG.normal(0, 0.7, weight.shape) for weight in model.weights])
    return model


def alone(stack, row):
    """Plain arrays through one layer after another, and the way back for the sum of squares."""
    values = [row[None]]
    for layer in stack:
        values.append(layer(values[-1]))
    change, slopes = 2 * values[-1], []
    for layer, value in zip(stack[::-1], values[-2::-1], strict=True):
        change, own = layer.backward(value, change)
        slopes = own + slopes
    return values[-1][0], slopes


class Squares(layers.Layer):
    def call(self, x):
        self.add_loss(np.square(x))
        return x


def check(model, stack, x, rows, trim=lambda output, wanted: output):
    outputs, slopes = zip(*[alone(stack, row) for row in rows], strict=True)
    for got, wanted in zip(model.predict(x), outputs, strict=True):
        assert_allclose(trim(got, wanted), wanted, rtol=1e-9, atol=1e-12)
    gradients = model.compile("sgd").gradients(x)
    for got, parts in zip(gradients, zip(*slopes, strict=True), strict=True):
        assert_allclose(got, sum(parts), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("case", STACKS)
def test_each_sequence_of_a_list_is_as_if_alone(case):
    stack = STACKS[case]()
    check(build([*stack, Squares()]), stack, X, X)


def scattered(rows, width, filler):
    """Each row's steps at random places among padding."""
    padded = np.full((len(rows), width, *rows[0].shape[1:]), filler, rows[0].dtype)
    for target, row in zip(padded, rows, strict=True):
        target[np.sort(RNG.choice(width, len(row), replace=False))] = row
    return padded


@pytest.mark.parametrize("case", ["valid_windows", "recurrent", "attention"])
def test_masked_padding_may_be_anywhere(case):
    stack = STACKS[case]()
    model = build([*stack, Squares()], 15, [layers.Masking(9.0)])
    check(model, stack, scattered(X, 15, 9.0), X)


def test_a_mask_within_a_list_and_outputs_in_their_places():
    stack = [layers.Conv1D(2, 3, padding="same")]
    rows = [scattered([row], len(row) + place % 3, 0.0)[0] for place, row in enumerate(X)]
    outputs = build(stack, first=[layers.Masking()]).predict(rows)
    for output, padded, row in zip(outputs, rows, X, strict=True):
        real = padded.any(1)
        assert_allclose(output[real], stack[0](row[None])[0], rtol=1e-10)
        assert not output[~real].any()


def test_masks_work_uncompiled_too():
    gru, padded = layers.GRU(3, dtype="float64"), scattered(X, 13, 0.0)
    wanted = np.concatenate([gru(row[None]) for row in X])
    assert_allclose(gru(padded, mask=padded.any(2)), wanted, rtol=1e-10)
    model = bf.Sequential([layers.Masking(), gru])
    change, _ = model.backward(padded, np.ones((10, 3)))
    wanted = np.concatenate([gru.backward(row[None], np.ones((1, 3)))[0][0] for row in X])
    assert_allclose(change[padded.any(2)], wanted, rtol=1e-10)
    assert not change[~padded.any(2)].any()


def test_a_mask_enters_a_nested_model_of_fixed_length():
    inner = build([layers.GlobalAveragePooling1D()], 13)
    outputs = build([layers.Masking(), inner], 13).predict(scattered(X, 13, 0.0))
    assert_allclose(outputs, [row.mean(0) for row in X], rtol=1e-10)


def test_merged_branches_share_their_masks():
    words, tags, extra = bf.Input((5,)), bf.Input((5,)), bf.Input((5, 1))
    parts = [layers.Embedding(4, 2, mask_zero=True)(tokens) for tokens in (words, tags)]
    pooled = layers.GlobalAveragePooling1D()(layers.Concatenate()([*parts, extra]))
    model = bf.Model([words, tags, extra], pooled)
    tokens, values = np.array([[0, 1, 3, 0, 2], [2, 0, 0, 0, 0]]), RNG.normal(size=(2, 5, 1))
    tables = model.get_weights()
    steps = np.concatenate([tables[0][tokens], tables[1][tokens], values], 2)
    wanted = np.mean(steps, 1, where=tokens[..., None] > 0)
    assert_allclose(model.predict([tokens, tokens, values]), wanted, rtol=1e-5)


def test_layers_written_for_keras_masks():
    class NoNegatives(layers.Layer):
        def call(self, x):
            return x

        def compute_mask(self, x, mask=None):
            return x[..., 0] >= 0

    class MaskedMean(layers.Layer):
        def call(self, x, mask=None):
            return np.sum(x * mask[..., None], 1) / np.sum(mask, 1, keepdims=True)

    wanted = [row[row[:, 0] >= 0].mean(0) for row in X]
    assert_allclose(build([NoNegatives(), MaskedMean()]).predict(X), wanted, rtol=1e-10)


def test_channels_first():
    stack = [layers.Conv1D(3, 2, padding="same"), layers.MaxPooling1D(2)]
    model = bf.Sequential(stack, data_format="channels_first", dtype="float64")
    for got, row in zip(model.predict([row.T for row in X]), X, strict=True):
        assert_allclose(got, alone(stack, row.T)[0], rtol=1e-10)


def test_short_and_empty_sequences_pool_to_zero_and_train():
    steps = bf.Input((None, 2))
    windows = layers.Conv1D(2, 4, bias_initializer="ones")(steps)
    pools = [layers.GlobalMaxPooling1D(), layers.GlobalAveragePooling1D(), layers.LSTM(2)]
    joined = layers.concatenate([*[pool(windows) for pool in pools], windows[:, -1]])
    model = bf.Model(steps, joined).compile("sgd", "mse")
    rows = [X[0][:3], X[0], [], X[1][:1]]
    assert model.predict(rows).any(1).tolist() == [False, True, False, False]
    assert not model.predict([[], X[0][:2], [], []]).any()
    history = model.fit(rows, np.ones((4, 8)), batch_size=1, epochs=2, verbose=0)
    assert history.history["loss"][1] < history.history["loss"][0]


def test_batch_statistics_ignore_padding():
    norm = layers.BatchNormalization(momentum=0.5, epsilon=1e-9)
    model = bf.Sequential([bf.Input((None, 2)), norm], dtype="float64")
    steps = np.concatenate(X)
    outputs = np.concatenate(model(X, training=True))
    assert_allclose(outputs, (steps - steps.mean(0)) / steps.std(0), rtol=1e-7)
    assert_allclose(norm.get_weights()[2:], [steps.mean(0) / 2, (1 + steps.var(0)) / 2])


def test_normalization_adapts_to_real_steps():
    norm = layers.Normalization()
    norm.adapt(X)
    steps = np.concatenate(X)
    outputs = np.concatenate(bf.Sequential([norm]).predict(X))
    assert_allclose(outputs, (steps - steps.mean(0)) / steps.std(0), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x - np.mean(x, 0), "mixes different rows"),
        (lambda x: x[::-1], "mixes different rows"),
        (lambda x: np.swapaxes(x, 1, 2).reshape(x.shape[0], -1)[:, :4].sum(1), "a reshape moves"),
        (lambda x: np.swapaxes(x, 0, 1).reshape(x.shape), "a reshape moves"),
        (lambda x: x[:, x.shape[1] - x.shape[1] % 4 :], "gets shorter"),
        (
            lambda x: ops.scan(lambda c, v: (c + v.sum(0), None), x[:, 0], x.swapaxes(0, 1))[0],
            "scan",
        ),
    ],
)
def test_what_cannot_be_followed_is_an_error_that_names_the_layer(function, message):
    model = build([layers.Dense(2), layers.Lambda(function, name="culprit")])
    with pytest.raises(
        ValueError, match=f"Padding would change the result of culprit: .*{message}"
    ):
        model.predict(X)


def test_a_masked_sequence_cannot_be_flattened():
    model = build([layers.Flatten(), layers.Dense(1)], 13, [layers.Masking()])
    with pytest.raises(ValueError, match="After a mask, time has no fixed size"):
        model.predict(scattered(X, 13, 0.0))
