"""Lists of sequences through fit, evaluate and predict."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import briskfit as bf
from briskfit import BatchConfig, layers
from nn.support import SPARSE, assert_all_close, assert_same_bits

RNG = np.random.default_rng(0)
LENGTHS = RNG.integers(1, 30, 150)
TOKENS = [RNG.integers(1, 9, length) for length in LENGTHS]
TAGS = [row % 3 for row in TOKENS]
LABELS = np.array([row[-1] % 3 for row in TOKENS])


def tagger(length=None, per_step=True, optimizer="adam", device="cpu", threads=None, **options):
    stack = [
        bf.Input((length,)),
        layers.Embedding(9, 4, mask_zero=length is not None),
        layers.GRU(4, return_sequences=per_step, **options),
        layers.Dense(3, "softmax"),
    ]
    return bf.Sequential(stack, seed=0).compile(
        optimizer, SPARSE, weighted_metrics=["accuracy"], device=device, threads=threads
    )


def test_loss_and_metrics_are_means_over_real_steps():
    model, weights = tagger(), [RNG.random(length) for length in LENGTHS]
    outputs = model.predict(TOKENS)
    assert list(map(len, outputs)) == LENGTHS.tolist()
    scores, tags, each = map(np.concatenate, (outputs, TAGS, weights))
    losses = -np.log(scores[np.arange(len(tags)), tags])
    wanted = [np.mean(losses * each), np.average(scores.argmax(1) == tags, weights=each)]
    assert_allclose(model.evaluate(TOKENS, TAGS, 7, 0, weights), wanted, rtol=1e-5)
    per_row = np.arange(150.0)[:, None]
    loss, _ = model.evaluate(TOKENS, TAGS, 7, 0, per_row)
    assert_allclose(loss, np.mean(losses * np.repeat(per_row, LENGTHS)), rtol=1e-5)
    model.compile(bf.optimizers.SGD(0.0), SPARSE)
    history = model.fit(TOKENS, TAGS, batch_size=7, verbose=0)
    assert_allclose(history.history["loss"], losses.mean(), rtol=1e-5)


def test_predictions_come_in_the_callers_order():
    model = tagger(per_step=False)
    wanted = np.concatenate([model.predict(row[None]) for row in TOKENS])
    assert_allclose(model.predict(TOKENS), wanted, rtol=1e-5)
    as_objects = np.array([row.tolist() for row in TOKENS], object)
    assert_allclose(model.predict(as_objects), wanted, rtol=1e-5)


@pytest.mark.parametrize("side", ["pre", "post"])
def test_a_masked_array_trains_as_the_list_does(side):
    listed, masked = tagger(optimizer="sgd"), tagger(33, optimizer="sgd")
    x, y = (bf.utils.pad_sequences(rows, 33, padding=side) for rows in (TOKENS, TAGS))
    ours = listed.fit(TOKENS, TAGS, epochs=2, validation_split=0.2, verbose=0).history
    theirs = masked.fit(x, y, epochs=2, validation_split=0.2, verbose=0).history
    assert_all_close(list(ours.values()), list(theirs.values()))
    assert_all_close(listed.get_weights(), masked.get_weights())


def test_padding_strategies_change_only_the_statistics():
    results = []
    for padding in ("longest", "multiple", "fixed"):
        model = tagger(optimizer="sgd")
        config = BatchConfig(50, sampling="sequential", padding=padding, max_length=40)
        statistics = model.fit(TOKENS, TAGS, batching=config, verbose=0).batching
        longest = LENGTHS.reshape(3, 50).max(1)
        width = {"longest": longest.mean(), "multiple": 32, "fixed": 40}[padding]
        assert statistics.efficiency == pytest.approx(LENGTHS.mean() / width)
        results.append(model.get_weights())
        assert_all_close(results[0], results[-1])


def test_truncation_cuts_targets_too():
    cut, whole = tagger(), tagger()
    cut.fit([row[:9] for row in TOKENS], [row[:9] for row in TAGS], verbose=0)
    whole.fit(TOKENS, TAGS, batching=BatchConfig(max_length=9, truncate=True), verbose=0)
    assert_same_bits(cut.get_weights(), whole.get_weights())


def test_new_lengths_do_not_recompile(compilations):
    model = tagger()
    for repeats in (1, 7):
        x, y = ([np.tile(row, repeats) for row in rows] for rows in (TOKENS, TAGS))
        model.fit(x, y, verbose=0), model.evaluate(x, y, verbose=0), model.predict(x)
        model.predict(np.ones((2, 3 * repeats), int))
        assert len(compilations) == 4


def test_a_batch_costs_its_own_longest_length(monkeypatch):
    model, config = tagger(), BatchConfig(sampling="bucket", seed=1)
    model.fit(TOKENS, TAGS, batching=config, verbose=0)
    (plan,), widths = model._plans.values(), []
    kind, run = type(plan.executable), type(plan.executable).run

    def watched(self, inputs, steps, counter):
        widths.extend(steps["time"])
        return run(self, inputs, steps, counter)

    monkeypatch.setattr(kind, "run", watched)
    tagger().fit(TOKENS, TAGS, batching=config, verbose=0)
    sampler = bf.batching.BatchSampler(150, config, lengths=LENGTHS)
    assert widths == [LENGTHS[batch].max() for batch in sampler]


def test_the_same_bits_on_any_thread_count_with_dropout():
    models = [tagger(threads=threads, dropout=0.2, recurrent_dropout=0.2) for threads in (1, 2)]
    for model in models:
        model.fit(TOKENS, TAGS, batch_size=64, verbose=0)
    assert_same_bits(*[model.get_weights() for model in models])


@pytest.mark.parametrize("length", [None, 33])
def test_webgpu_agrees_with_the_cpu(gpu, length):
    x, y = (bf.utils.pad_sequences(rows, length) if length else rows for rows in (TOKENS, TAGS))
    models = [tagger(length, optimizer="sgd", device=device) for device in ("cpu", "webgpu")]
    for model in models:
        model.fit(x, y, batch_size=64, verbose=0)
    assert_all_close(*[model.get_weights() for model in models], rtol=1e-4)
    assert_all_close(*[model.predict(x) for model in models], rtol=1e-4)


def test_saving_and_pickling(tmp_path):
    stack = [
        layers.Embedding(9, 3, mask_zero=True),
        layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
        layers.TimeDistributed(layers.Dense(2)),
        layers.GlobalMaxPooling1D(),
    ]
    model = bf.Sequential(stack)
    wanted = model.predict(TOKENS)
    model.save(tmp_path / "model.safetensors")
    for twin in (bf.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.predict(TOKENS), wanted)


def test_a_model_built_by_rows_of_one_length_takes_others():
    rows = [RNG.normal(size=(length, 2)) for length in (4, 4, 7)]
    model = bf.Sequential([layers.SimpleRNN(2)])
    first = model.predict(rows[:2])
    assert_allclose(model.predict(rows)[:2], first, rtol=1e-5)


def test_two_inputs_with_lengths_of_their_own():
    sides = [bf.Input((None,)), bf.Input((None,))]
    table = layers.Embedding(9, 2)
    joined = layers.Concatenate(axis=1)([table(side) for side in sides])
    outputs = bf.Model(sides, joined).predict([TOKENS[:5], TOKENS[5:10]])
    for output, *pair in zip(outputs, TOKENS[:5], TOKENS[5:10], strict=True):
        assert_array_equal(output, table.get_weights()[0][np.concatenate(pair)])


def test_targets_follow_a_window_that_shortens_the_rows():
    model = bf.Sequential([bf.Input((None, 1)), layers.Conv1D(1, 3)]).compile("sgd", "mse")
    x, y = [np.ones((5, 1)), np.ones((3, 1))], [np.zeros(3), np.zeros(1)]
    wanted = model.get_weights()[0].sum() ** 2
    assert model.evaluate(x, y, verbose=0) == pytest.approx(wanted, rel=1e-5)
    assert model.evaluate(x[:1], [np.zeros((3, 1))], verbose=0) == pytest.approx(wanted, rel=1e-5)
    with pytest.raises(ValueError, match="Row 0 of y has 5 steps, but the model gives 3"):
        model.evaluate(x, x)


def spoiled(rows, row, value):
    return [np.append(each[1:], value) if place == row else each for place, each in enumerate(rows)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": spoiled(TAGS, 17, 3)}, "y has the value 3 in row 17"),
        ({"x": spoiled(TOKENS, 149, np.nan)}, "x has the value nan in row 149"),
        ({"y": TAGS[::-1]}, "Row 0 of y has"),
        ({"y": TAGS[1:]}, "150 rows, but y has 149"),
        ({"y": LABELS}, "y must have shape"),
        ({"x": [*TOKENS[1:], np.ones((2, 2))]}, "row 149 is"),
        ({"batching": BatchConfig(max_length=9)}, "row 0 has 25 steps"),
        ({"batching": BatchConfig(padding="none")}, "Row 1 of x has"),
        ({"batching": BatchConfig(sampling="balanced")}, "one class for each row"),
        ({"class_weight": {0: 2}}, "one class for each row"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(ValueError, match=message):
        tagger().fit(**{"x": TOKENS, "y": TAGS} | arguments)


def test_japanese_vowels(shared_data):
    data = np.load(shared_data / "sequences" / "JapaneseVowels.npz")
    train, test = (
        (
            np.split(data[f"values_{part}"], np.cumsum(data[f"lengths_{part}"])[:-1]),
            np.unique(data[f"labels_{part}"], return_inverse=True)[1],
        )
        for part in ("train", "test")
    )
    model = bf.Sequential([layers.GRU(64), layers.Dense(9, "softmax")], seed=0)
    model.compile(bf.optimizers.Adam(3e-3), SPARSE, metrics=["accuracy"])
    model.fit(*train, batch_size=16, epochs=60, verbose=0)
    assert model.evaluate(*test, verbose=0)[1] >= 0.93
