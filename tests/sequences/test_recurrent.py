"""Recurrent layers, their wrappers and Embedding, against Keras and PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import briskfit as bf
from briskfit import layers

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 5, 4)).astype(np.float32)

KERAS_CASES = {
    "simple": lambda k: k.SimpleRNN(3, "relu", return_sequences=True, go_backwards=True),
    "gru": lambda k: k.GRU(3, return_state=True),
    "gru_reset_before": lambda k: k.GRU(3, "elu", "hard_sigmoid", reset_after=False),
    "gru_no_bias": lambda k: k.GRU(3, use_bias=False, go_backwards=True),
    "lstm": lambda k: k.LSTM(3, return_sequences=True, return_state=True),
    "both_ways": lambda k: k.Bidirectional(k.LSTM(2, return_sequences=True, return_state=True)),
    "summed": lambda k: k.Bidirectional(k.GRU(2), "sum"),
    "averaged": lambda k: k.Bidirectional(k.SimpleRNN(2), merge_mode="ave"),
    "flipped": lambda k: k.Bidirectional(
        k.SimpleRNN(2, return_sequences=True, go_backwards=True),
        "mul",
        backward_layer=k.SimpleRNN(2, return_sequences=True),
    ),
    "two_kinds": lambda k: k.Bidirectional(
        k.GRU(2), None, backward_layer=k.LSTM(3, go_backwards=True)
    ),
    "distributed": lambda k: k.TimeDistributed(k.Dense(2, "tanh")),
}


def listed(outputs):
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def randomise(*models):
    weights = [RNG.normal(0, 0.5, weight.shape) for weight in models[0].get_weights()]
    for model in models:
        model.set_weights(weights)


@pytest.mark.parametrize("case", KERAS_CASES)
def test_weights_and_outputs_match_keras(need, case):
    theirs, ours = KERAS_CASES[case](need("keras").layers), KERAS_CASES[case](layers)
    theirs.build(X.shape), ours(X)
    randomise(theirs, ours)
    for got, wanted in zip(listed(ours(X)), listed(theirs(X)), strict=True):
        assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*mask attached")
def test_masks_with_holes_match_keras(need):
    keras = need("keras")
    tokens = np.array([[0, 0, 3, 1, 2], [4, 0, 2, 0, 0], [1, 2, 3, 4, 1]])
    models = []
    for library in (keras, bf):
        k = library.layers
        stack = [
            library.Input((5,), dtype="int32"),
            k.Embedding(5, 3, mask_zero=True),
            k.Bidirectional(k.GRU(2, return_sequences=True)),
            k.Dense(3, "softmax"),
        ]
        models.append(library.Sequential(stack))
    randomise(*models)
    theirs, ours = (model.predict(tokens, verbose=0) for model in models)
    assert_allclose(ours[tokens > 0], theirs[tokens > 0], rtol=1e-4)
    assert not ours[tokens == 0].any()


def as_torch(kind, kernel, recurrent_kernel, bias):
    """PyTorch's four arrays for one direction. Its GRU has the first two gates swapped."""
    arrays = [kernel.T, recurrent_kernel.T, *(bias if kind == "GRU" else (bias, 0 * bias))]
    order = {"GRU": [1, 0, 2], "LSTM": [0, 1, 2, 3], "SimpleRNN": [0]}[kind]
    return [np.concatenate([np.split(x, len(order))[i] for i in order]) for x in arrays]


@pytest.mark.parametrize("kind", ["SimpleRNN", "GRU", "LSTM"])
def test_gradients_on_uneven_rows_match_packed_pytorch(need, kind):
    torch = need("torch")
    x = [RNG.normal(size=(length, 4)) for length in RNG.integers(1, 9, 19)]
    y = [RNG.normal(size=(len(row), 6)) for row in x]
    recurrent = getattr(layers, kind)(3, return_sequences=True)
    model = bf.Sequential([bf.Input((None, 4)), layers.Bidirectional(recurrent)], dtype="float64")
    randomise(model.compile("sgd", "mse"))

    def both_ways(arrays):
        return as_torch(kind, *arrays[:3]) + as_torch(kind, *arrays[3:])

    peer = getattr(torch.nn, kind.removeprefix("Simple"))(4, 3, bidirectional=True).double()
    for parameter, values in zip(peer.parameters(), both_ways(model.get_weights()), strict=True):
        parameter.data = torch.tensor(values)
    inputs, targets = (
        torch.nn.utils.rnn.pack_sequence(list(map(torch.tensor, rows)), enforce_sorted=False)
        for rows in (x, y)
    )
    loss = torch.nn.functional.mse_loss(peer(inputs)[0].data, targets.data)
    loss.backward()
    pairs = zip(peer.named_parameters(), both_ways(model.gradients(x, y)), strict=True)
    for (name, parameter), ours in pairs:
        if kind == "GRU" or "bias_hh" not in name:
            assert_allclose(ours, parameter.grad, rtol=1e-9, atol=1e-13)


def test_a_sequence_continues_from_returned_states():
    lstm = layers.LSTM(3, return_state=True)
    _, *states = lstm(X[:, :2])
    assert_allclose(lstm(X[:, 2:], initial_state=states), lstm(X), rtol=1e-5)


def test_an_empty_sequence_gives_the_initial_state():
    steps, state = bf.Input((None, 4)), bf.Input((3,))
    model = bf.Model([steps, state], layers.GRU(3)(steps, initial_state=state))
    first = RNG.normal(size=(2, 3)).astype(np.float32)
    outputs = model.predict([[X[0], X[0, :0]], first])
    assert_array_equal(outputs[1], first[1])
    assert (outputs[0] != first[0]).all()


def test_first_weights():
    lstm = layers.LSTM(3)
    lstm(X)
    _, recurrent, bias = lstm.get_weights()
    assert_allclose(recurrent @ recurrent.T, np.eye(3), atol=1e-6)
    assert bias.tolist() == [0] * 3 + [1] * 3 + [0] * 6


@pytest.mark.parametrize("argument", ["dropout", "recurrent_dropout"])
def test_dropout_keeps_one_mask_for_all_steps(argument):
    fed_back = argument == "recurrent_dropout"
    rnn = layers.SimpleRNN(8, None, False, return_sequences=True, **{argument: 0.25})
    x, state = np.ones((500, 3, 8), np.float32), np.ones((500, 8), np.float32)
    rnn(x)
    rnn.set_weights([np.eye(8) * (not fed_back), np.eye(8) * fed_back])
    assert (rnn(x, state) == 1).all()
    outputs = rnn(x, state, training=True)
    kept = outputs[:, :1] > 0
    scales = (4 / 3) ** (np.arange(1, 4) if fed_back else np.ones(3))
    assert_allclose(outputs, kept * scales[:, None], rtol=1e-6)
    assert abs(kept.mean() - 0.75) < 0.03


def test_repeat_vector():
    assert_array_equal(layers.RepeatVector(2)(X[:, 0]), X[:, [0, 0]])


def test_an_embedding_adds_the_gradients_of_repeated_tokens():
    table = RNG.normal(size=(5, 2)).astype(np.float32)
    model = bf.Sequential([layers.Embedding(5, 2, weights=[table])]).compile("sgd", "mse")
    tokens = np.array([[1, 3, 1], [4, 1, 0]])
    wanted = np.zeros_like(table)
    np.add.at(wanted, tokens, 2 * table[tokens] / 12)
    assert_allclose(model.gradients(tokens, np.zeros((2, 3, 2)))[0], wanted, rtol=1e-6)


def embedder(*before):
    stack = [*before, layers.Embedding(5, 2), layers.GlobalAveragePooling1D()]
    return bf.Sequential(stack).compile("sgd", "mse")


@pytest.mark.parametrize("wrong", [5, -1, 1.5, np.nan, 2**32 + 1])
def test_a_wrong_token_is_an_error_that_names_its_row(wrong):
    even, uneven = np.array([[1, 2], [3, 4], [0, wrong]]), [[1], [], [0, 2, wrong]]
    for x in (even, uneven):
        with pytest.raises(ValueError, match=r"x has the value .* in row 2"):
            embedder().fit(x, np.zeros((3, 2)))
        with pytest.raises(ValueError, match=r"in row 2; embedding\w* takes .* 0 to 4"):
            embedder().predict(x)
    with pytest.raises(ValueError, match="in row 2"):
        layers.Embedding(5, 2)(even)


def test_tokens_are_checked_at_every_call():
    model = embedder()
    first = model.predict(np.array([[1, 2]]))
    assert_array_equal(model.predict(np.array([[2, 1]])), first)
    with pytest.raises(ValueError, match="x has the value 5"):
        model.predict(np.array([[1, 5]]))


def test_computed_tokens_are_checked_but_not_their_padding():
    model = embedder(layers.Lambda(lambda tokens: tokens - 1))
    assert model.predict([[1], [5, 2, 3]]).shape == (2, 2)
    with pytest.raises(ValueError, match="Row 1 of x leads to a wrong index"):
        model.predict([[1], [5, 0, 3]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.GRU(0), "units"),
        (lambda: layers.LSTM(2, stateful=True), "stateful"),
        (lambda: layers.LSTM(2, time_major=True), "time_major"),
        (lambda: layers.GRU(2, dropout=1), "dropout"),
        (lambda: layers.GRU(2)(X[0]), "return_sequences=True"),
        (lambda: layers.LSTM(2)(X, initial_state=X[:, 0, :2]), "must be 2 array"),
        (lambda: layers.Bidirectional(layers.Dense(2)), "takes a SimpleRNN"),
        (lambda: layers.Bidirectional(layers.GRU(2), backward_layer=layers.GRU(2)), "opposite"),
        (lambda: layers.RepeatVector(2)(X), "batch, features"),
        (lambda: layers.TimeDistributed(layers.Dense(2))(X[0]), "3 axes"),
    ],
)
def test_errors(call, message):
    with pytest.raises(bf.BriskfitError, match=message):
        call()
