"""Mistakes that other libraries have made in training."""

import numpy as np
import pytest

import briskfit as bf
from briskfit import layers, optimizers
from briskfit.errors import ArgumentError, DataError, ShapeError, StateError
from briskfit.nn.activations import NAMES
from nn.support import (
    SPARSE,
    assert_all_close,
    assert_same_bits,
    central_differences,
    classifier,
    identity,
    labelled,
    normal,
    regressor,
)


@pytest.mark.parametrize("steepness", [1.0, 0.5, -2.0])
@pytest.mark.parametrize("name", NAMES)
def test_gradients_match_finite_differences(name, steepness):
    stack = [layers.Dense(units, name, steepness=steepness) for units in (3, 2)]
    model = bf.Sequential([bf.Input((2,)), *stack], seed=1, dtype="float64")
    for layer in stack:
        layer.bias.assign(np.linspace(-0.2, 0.3, layer.units))
    x, change = normal(5, 2, dtype="float64") / 2, normal(5, 2, seed=1, dtype="float64")

    def output(x, kernel):
        hidden = NAMES[name](steepness * (x @ kernel + stack[0].bias))
        return np.sum(change * NAMES[name](steepness * (hidden @ stack[1].kernel + stack[1].bias)))

    kernel = stack[0].kernel.numpy()
    for_input, for_weights = model.backward(x, change)
    expected = [
        central_differences(lambda x: output(x, kernel), x),
        central_differences(lambda kernel: output(x, kernel), kernel),
    ]
    assert_all_close([for_input, for_weights[0]], expected, 1e-6, 1e-8)


def test_compiled_gradients_of_every_last_activation_match_finite_differences():
    inputs = bf.Input((2,))
    hidden = layers.Dense(3, "tanh")(inputs)
    ends = [layers.Dense(2, name, steepness=0.7)(hidden) for name in NAMES]
    model = bf.Model(inputs, layers.concatenate(ends), seed=0, dtype="float64")
    model.compile("sgd", "mse")
    x, y = normal(4, 2, dtype="float64"), normal(4, 2 * len(ends), seed=1, dtype="float64")
    gradients = model.gradients(x, y)
    for weight, gradient in zip(model.trainable_weights, gradients, strict=True):

        def loss(values, weight=weight):
            weight.assign(values)
            return model.evaluate(x, y, verbose=0)

        values = weight.numpy()
        assert_all_close([gradient], [central_differences(loss, values)], 1e-5, 1e-9)
        weight.assign(values)


def test_activations_from_fann_follow_its_formulas():
    z = np.linspace(-3, 3, 13)[None]
    u = 0.5 * z
    formulas = {
        "gaussian": np.exp(-(u**2)),
        "gaussian_symmetric": 2 * np.exp(-(u**2)) - 1,
        "elliott": u / (2 * (1 + abs(u))) + 0.5,
        "elliott_symmetric": u / (1 + abs(u)),
        "linear_piece": np.clip(u, 0, 1),
        "linear_piece_symmetric": np.clip(u, -1, 1),
        "sin": np.sin(u),
        "cos": np.cos(u),
    }
    ours = [layers.Activation(name, steepness=0.5)(z) for name in formulas]
    assert_all_close(ours, list(formulas.values()))


def test_the_epoch_loss_weighs_a_short_batch_by_its_rows():
    history = identity(1, "mae").fit([[10], [10], [9]], [0, 0, 0], batch_size=2, shuffle=False)
    assert history.history["loss"] == [pytest.approx(29 / 3)]


def test_a_short_batch_has_the_gradient_of_its_own_mean():
    x, y = normal(3, 4), normal(3, 1, seed=1)
    model = regressor(optimizers.SGD(0.1))
    kernel, bias = model.get_weights()
    for rows in (slice(2), slice(2, 3)):
        error = x[rows] @ kernel + bias - y[rows]
        kernel, bias = kernel - 0.2 * x[rows].T @ error / len(error), bias - 0.2 * error.mean(0)
    model.fit(x, y, batch_size=2, shuffle=False, verbose=0)
    assert_all_close(model.get_weights(), [kernel, bias])


def test_batch_normalization_takes_a_last_batch_of_one_row():
    x, y = normal(33, 4) + 3, normal(33, 1)
    norm = layers.BatchNormalization(momentum=0.5)
    model = bf.Sequential([norm, layers.Dense(1)]).compile("adam", "mse")
    model.fit(x, y, shuffle=False, verbose=0)
    expected = [0.25 * x[:32].mean(0) + 0.5 * x[32], 0.25 + 0.25 * x[:32].var(0)]
    assert_all_close(norm.get_weights()[2:], expected)


@pytest.mark.parametrize("make", [regressor, classifier])
def test_a_trailing_axis_of_one_changes_nothing(make):
    x, y = labelled(40)
    flat, column = make(), make()
    assert flat.fit(x, y, verbose=0).history == column.fit(x, y[:, None], verbose=0).history
    assert_same_bits(flat.get_weights(), column.get_weights())


def test_a_users_loss_never_broadcasts_a_column_against_a_row():
    x, y = normal(10, 4), normal(10)
    model = regressor(loss=lambda y_true, y_pred: np.mean((y_true - y_pred) ** 2))
    expected = np.mean((model.predict(x)[:, 0] - y) ** 2)
    assert model.evaluate(x, y, verbose=0) == pytest.approx(expected, rel=1e-5)


def test_a_users_loss_may_take_other_shapes_but_not_broadcast_them():
    x, y = normal(10, 3), normal(10, 1)
    for careless in (lambda t, p: np.mean((t - p) ** 2), lambda t, p: np.mean(t - p[:, 0])):
        with pytest.raises(ShapeError, match="broadcasts y_true"):
            identity(3, careless).evaluate(x, y)
    careful = [
        lambda t, p: np.abs(np.broadcast_to(t, p.shape) - p),
        lambda t, p: t[:, 0] * p[:, 1] + (t - p[:, :1])[:, 0],
        lambda t, p: np.sign(t - t.T) * (p[:, :1] - p[:, 0]),
    ]
    scores = identity(3, careful[0], metrics=careful[1:]).evaluate(x, y, verbose=0)
    assert_all_close(scores, [np.mean(function(y, x)) for function in careful])


@pytest.mark.parametrize(
    ("loss", "shape", "hint"),
    [
        ("mse", (6,), r"must have shape \(None, 3\)"),
        ("mse", (6, 1), r"got \(6, 1\)"),
        ("binary_crossentropy", (6, 1, 3), "must have shape"),
        ("categorical_crossentropy", (6,), 'use "sparse_categorical_crossentropy"'),
        (SPARSE, (6, 3), 'use "categorical_crossentropy"'),
    ],
)
def test_other_mismatches_of_targets_are_errors(loss, shape, hint):
    with pytest.raises(ShapeError, match=hint):
        identity(3, loss).fit(normal(6, 3), np.zeros(shape))


def test_data_frames_are_matched_by_name(need):
    pandas = need("pandas")
    x, y = labelled()
    frame = pandas.DataFrame(x, columns=list("abcd")).assign(d=lambda f: f.d > 0)
    model = classifier()
    model.fit(frame, pandas.Series(y), verbose=0)
    expected = model.predict(frame.to_numpy(float))
    assert_same_bits([model.predict(frame[list("dbca")].assign(extra="text"))], [expected])
    with pytest.raises(DataError, match=r"lacks columns .*'b'"):
        model.predict(frame.drop(columns="b"))
    with pytest.raises(DataError, match=r"Column 'c' of x .* row 0 has '1'"):
        model.predict(frame.assign(c="1"))


def test_normalization_must_be_adapted():
    norm = layers.Normalization()
    model = bf.Sequential([bf.Input((4,)), norm]).compile("sgd", "mse")
    x = normal(8, 4)
    for call in (lambda: model.predict(x), lambda: model.fit(x, x), lambda: norm(x)):
        with pytest.raises(StateError, match="adapt"):
            call()
    for seen in (x, 3 * x + 1):
        norm.adapt(seen)
        assert_all_close([model.predict(x)], [(x - seen.mean(0)) / seen.std(0)])


def test_softmax_over_one_unit_is_an_error():
    with pytest.raises(ShapeError, match=r"In last: .* one unit"):
        bf.Sequential([bf.Input((4,)), layers.Dense(1, "softmax", name="last")])
    with pytest.raises(ShapeError, match="binary_crossentropy"):
        identity(1, SPARSE).fit(normal(4, 1), [0, 1, 0, 1])


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_timestamps_are_centred_before_they_are_rounded(dtype):
    x = np.stack([1.7e9 + np.arange(50), np.full(50, 1.7e9 + 1)], axis=1).astype(dtype)
    norm = layers.Normalization()
    norm.adapt(x)
    outputs = bf.Sequential([layers.Flatten(), norm]).predict(x)
    assert outputs.dtype == np.float32
    expected = (np.arange(50) - 24.5) / np.arange(50).std()
    assert_all_close(outputs.T, [expected, np.zeros(50)])


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    moved = np.frombuffer(bytearray(x.nbytes + 1), x.dtype, offset=1).reshape(x.shape)
    moved[...] = x
    return moved


FORMS = {
    **{name: lambda x, name=name: x.astype(name) for name in ("f8", "i8", "u1", "?", "f2", ">f4")},
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(np.repeat(x[::-1], 2, 0), 3, 1)[::-2, ::3],
    "read-only": read_only,
    "unaligned": unaligned,
    "lists": np.ndarray.tolist,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_input_gives_the_same_result(form):
    x, y = labelled(50)
    x = (x > 0).astype("float32")
    clean, other, given = classifier(), classifier(), FORMS[form](x)
    clean.fit(x, y, verbose=0)
    other.fit(given, y, verbose=0)
    assert_all_close(other.get_weights(), clean.get_weights(), 1e-6, 1e-7)
    assert_all_close([other.predict(given)], [clean.predict(x)], 1e-6, 1e-7)
    np.testing.assert_array_equal(given, x)


def spoilt(array, place, value):
    array = array.astype(type(value))
    array[place] = array[-1] = value
    return array


X, Y = labelled(70_000)
BAD_DATA = [
    ({"x": X[:0], "y": Y[:0]}, "x has no rows"),
    ({"y": Y[:-1]}, "x has 70000 rows, but y has 69999"),
    ({"y": None}, "y is missing"),
    ({"x": X[:, :3]}, r"x of shape \(None, 4\), got \(70000, 3\)"),
    ({"x": spoilt(X, (40_007, 2), np.nan)}, "x has the value nan in row 40007"),
    ({"x": spoilt(X, (3, 0), -np.inf)}, "x has the value -inf in row 3"),
    ({"x": spoilt(X, (5, 0), 1e39)}, "row 5; values must be finite in float32"),
    ({"x": np.ma.masked_equal(X, X[9, 1])}, "x has a masked value in row 9"),
    ({"x": X.astype(complex)}, "x must hold real numbers"),
    ({"y": spoilt(Y, 11, 3)}, "y has the value 3 in row 11; labels must be .* 0 to 2"),
    ({"y": spoilt(Y, 12, -1)}, "y has the value -1 in row 12"),
    ({"y": spoilt(Y, 13, 0.5)}, "y has the value 0.5 in row 13"),
    ({"y": spoilt(Y, 14, np.nan)}, "y has the value nan in row 14"),
    ({"y": np.array(["cat"] * len(X))}, "y must hold real numbers, but row 0 has .*cat"),
    ({"sample_weight": spoilt(Y, 15, -1)}, "sample_weight has the value -1 in row 15"),
    ({"sample_weight": np.ones(3)}, "sample_weight has 3"),
    ({"validation_data": (X, spoilt(Y, 16, 7))}, "In validation_data: y .* row 16"),
    ({"class_weight": {0: 1.0, 3: 2.0}}, "class_weight has the key 3"),
    ({"class_weight": {"0": 1.0}}, "class_weight has the key '0'"),
]


@pytest.mark.parametrize(("change", "message"), BAD_DATA, ids=[case[1] for case in BAD_DATA])
def test_bad_data_is_named_before_anything_is_compiled(compilations, change, message):
    with pytest.raises(bf.BriskfitError, match=message) as caught:
        classifier().fit(**{"x": X, "y": Y, **change})
    assert isinstance(caught.value, ValueError)
    assert not compilations


def test_binary_targets_must_be_probabilities():
    with pytest.raises(DataError, match="value -1 in row 1"):
        identity(1, "binary_crossentropy").fit(normal(2, 1), [1, -1])


@pytest.mark.parametrize("name", ["adam", "rmsprop", "rprop", "quickprop"])
def test_a_batch_whose_weights_are_all_zero_moves_nothing(name):
    optimizer = type(optimizers.get(name))(clipnorm=1.0)
    loss = bf.losses.MeanSquaredError(reduction="mean_with_sample_weight")
    model = regressor(optimizer, loss, weighted_metrics=["mae"])
    before = model.get_weights()
    assert model.train_on_batch(normal(4, 4), normal(4), np.zeros(4)) == [0, 0]
    assert_same_bits(model.get_weights(), before)


@pytest.mark.parametrize("squashed", [True, False])
@pytest.mark.parametrize(
    ("loss", "activation", "y", "expected", "slopes"),
    [
        (SPARSE, "softmax", [1], 2e4, [1, -1]),
        ("categorical_crossentropy", "softmax", [[0, 1]], 2e4, [1, -1]),
        ("binary_crossentropy", "sigmoid", [[0, 1]], 1e4, [0.5, -0.5]),
    ],
)
def test_huge_logits(squashed, loss, activation, y, expected, slopes):
    model = bf.Sequential([bf.Input((1,)), layers.Dense(2, activation if squashed else None)])
    model.compile(optimizers.SGD(1.0), loss).set_weights([[[1e4, -1e4]], [0, 0]])
    assert model.train_on_batch([[1.0]], y) == pytest.approx(expected)
    assert_all_close([-model.get_weights()[1]], [slopes])


def test_binary_crossentropy_has_the_right_slope_at_a_logit_of_zero():
    model = bf.Sequential([bf.Input((1,)), layers.Dense(2, "sigmoid", kernel_initializer="zeros")])
    slopes = model.compile("sgd", "binary_crossentropy").gradients([[1.0]], [[0, 1]])
    assert_all_close([slopes[1]], [[0.25, -0.25]])


def test_activations_far_from_zero():
    inputs, names = bf.Input((4,)), ["tanh", "gelu", "sigmoid", "softplus", "elu", "silu"]
    model = bf.Model(inputs, [layers.Activation(name)(inputs) for name in names])
    x = np.array([[-1000, -100, -14, 1000]], "float32")
    tail = 1 / (1 + np.exp(14.0))
    expected = [
        [-1, -1, -1, 1],
        [0, 0, 0, 1000],
        [0, 0, tail, 1],
        [0, 0, np.log1p(np.exp(-14.0)), 1000],
        [-1, -1, np.expm1(-14.0), 1000],
        [0, 0, -14 * tail, 1000],
    ]
    assert_all_close(np.concatenate(model.predict(x)), expected, 1e-5, 1e-37)
    assert np.isfinite(model.backward(x, [np.ones((1, 4))] * len(names))[0]).all()


def test_validation_split_takes_the_last_rows():
    windows = np.lib.stride_tricks.sliding_window_view(np.arange(11.0), 2)
    history = identity(2, "mae").fit(windows, windows * 0, validation_split=0.2, verbose=0)
    assert history.history == {"loss": [4.0], "val_loss": [9.0]}


def test_validation_split_of_sorted_labels_must_be_shuffled():
    y = np.repeat([2, 0, 1], [50, 30, 20])
    x = np.eye(3)[y]
    shares = [lambda t, p, c=c: p[:, c] for c in range(3)]
    model = identity(3, SPARSE, metrics=shares)
    with pytest.raises(DataError, match="validation_shuffle=True"):
        model.fit(x, y, validation_split=0.2)
    logs = model.fit(x, y, validation_split=0.2, validation_shuffle=True, verbose=0).history
    for prefix in ("", "val_"):
        seen = [logs[f"{prefix}<lambda>{suffix}"][0] for suffix in ("", "_1", "_2")]
        assert seen == pytest.approx([0.3, 0.2, 0.5])
    with pytest.raises(ArgumentError, match="needs a validation_split"):
        model.fit(x, y, validation_shuffle=True)


def test_a_seed_fixes_every_bit_on_any_number_of_threads():
    x, y = labelled(1000)

    def trained(seed, threads):
        middle = [layers.Dense(300, "relu"), layers.Dropout(0.3), layers.Dense(200, "relu")]
        model = classifier(*middle, seed=seed, threads=threads)
        model.fit(x, y, batch_size=128, epochs=2, verbose=0)
        return model.get_weights()

    assert_same_bits(trained(7, 1), trained(7, 2))
    assert not np.array_equal(trained(7, 1)[0], trained(8, 1)[0])
    assert not np.array_equal(trained(None, 1)[0], trained(None, 1)[0])


def test_a_changed_python_variable_is_used_without_a_recompile(compilations):
    numbers = {"scale": 1.0, "shift": np.zeros(2), "weight": 1.0}

    class Shift(layers.Layer):
        def call(self, inputs):
            return inputs + numbers["shift"]

    model = bf.Sequential([Shift(), layers.Activation(lambda z: z * numbers["scale"])])
    model.compile("sgd", lambda y, p: numbers["weight"] * np.abs(y - p).sum(-1))
    x = np.ones((3, 2), "float32")

    def results():
        return model.predict(x)[0].tolist(), model.fit(x, x * 0, verbose=0).history["loss"]

    assert results() == ([1, 1], [2])
    numbers.update(scale=3.0, shift=np.array([1.0, 2.0]), weight=10.0)
    assert results() == ([6, 9], [150])
    assert len(compilations) == 2
