"""Samplers, iterables of batches and memory maps in `fit`."""

import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import briskfit as bf
from briskfit import layers
from briskfit.batching import BatchConfig, BatchSampler, Collator
from nn.support import assert_all_close, assert_same_bits, classifier, labelled, normal

X, Y = labelled(70)
WEIGHTS = np.random.default_rng(0).random(70)
BATCHES = [(X[start : start + 16], Y[start : start + 16]) for start in range(0, 70, 16)]


@pytest.mark.parametrize("sampling", ["random", "shuffle", "stratified", "balanced", "weighted"])
def test_fit_takes_the_samplers_batches(sampling):
    config = BatchConfig(16, drop_last=sampling == "shuffle", seed=3, sampling=sampling)
    fitted, stepped = classifier(), classifier()
    weights = WEIGHTS if sampling == "weighted" else None
    history = fitted.fit(X, Y, batching=config, sample_weight=weights, epochs=2, verbose=0)
    sampler = BatchSampler(70, config, Y, weights)
    batches = [*sampler, *sampler]
    for batch in batches:
        stepped.train_on_batch(X[batch], Y[batch])
    assert_all_close(fitted.get_weights(), stepped.get_weights())
    statistics = history.batching
    assert (statistics.total_batches, statistics.efficiency) == (len(batches), 1)
    assert statistics.total_samples == sum(map(len, batches))
    assert statistics.min_batch_size == len(batches[-1])


def test_the_default_is_the_sampler_with_the_models_seed():
    plain, configured, explicit = (classifier(seed=5) for _ in range(3))
    plain.fit(X, Y, batch_size=16, epochs=2, verbose=0)
    configured.fit(X, Y, batching=BatchConfig(16), epochs=2, verbose=0)
    for _ in range(2):
        explicit.fit(X, Y, batching=BatchConfig(16, seed=5, sampling="shuffle"), verbose=0)
    assert_same_bits(plain.get_weights(), configured.get_weights())
    assert_same_bits(plain.get_weights(), explicit.get_weights())


def test_held_out_rows_are_never_drawn():
    model = bf.Sequential([bf.Input((70,)), layers.Dense(3, use_bias=False)], seed=0)
    (before,) = model.compile("sgd", "sparse_categorical_crossentropy").get_weights()
    split = {"validation_split": 0.2, "validation_shuffle": True}
    model.fit(np.eye(70), Y, batching=BatchConfig(8, sampling="balanced"), epochs=20, **split)
    assert (model.get_weights()[0] == before).all(1).sum() == 14


class Indexed:
    """In the manner of Keras's PyDataset, with no IndexError at its end."""

    def __len__(self):
        return 5

    def __getitem__(self, place):
        return BATCHES[place % 5]


@pytest.mark.parametrize(
    "source",
    [
        lambda: {"x": BATCHES},
        lambda: {"x": Indexed()},
        lambda: {"x": itertools.cycle(BATCHES), "steps_per_epoch": 5},
    ],
)
def test_an_iterable_trains_as_the_arrays_do(source):
    streamed, whole = classifier(metrics=["accuracy"]), classifier(metrics=["accuracy"])
    ours = streamed.fit(**source(), validation_data=BATCHES, epochs=2, verbose=0)
    theirs = whole.fit(X, Y, batch_size=16, shuffle=False, validation_data=(X, Y), epochs=2)
    assert_same_bits(streamed.get_weights(), whole.get_weights())
    assert ours.history.keys() == theirs.history.keys() and ours.batching == theirs.batching
    assert_all_close(list(ours.history.values()), list(theirs.history.values()))


def test_steps_go_on_through_the_training_data_and_start_anew_for_validation():
    model, twin = classifier(), classifier()
    steps = {"steps_per_epoch": 3, "validation_steps": 1}
    history = model.fit(BATCHES, validation_data=BATCHES, epochs=2, **steps)
    twin.fit([*BATCHES, BATCHES[0]])
    assert_same_bits(model.get_weights(), twin.get_weights())
    assert history.history["val_loss"][-1] == pytest.approx(twin.evaluate(*BATCHES[0]))


def test_evaluating_and_predicting_over_an_iterable():
    model = classifier()
    weighted = ((x, y, WEIGHTS[16 * i :][: len(x)]) for i, (x, y) in enumerate(BATCHES))
    assert_allclose(model.evaluate(weighted), model.evaluate(X, Y, sample_weight=WEIGHTS), 1e-6)
    assert_allclose(model.predict(BATCHES), model.predict(X), 1e-5)
    assert_allclose(model.predict((x for x, _ in BATCHES), steps=2), model.predict(X)[:32], 1e-5)


def test_a_loaders_batches_keep_their_lengths(need):
    torch = need("torch")
    rows = [normal(length, 2, seed=length) for length in (3, 9, 1, 4, 4, 4, 7)]
    targets = [np.cumsum(row, 0) for row in rows]
    collator = Collator(BatchConfig(padding="multiple", pad_value=99))
    loader = torch.utils.data.DataLoader(
        list(zip(rows, targets, strict=True)), 3, collate_fn=collator
    )
    streamed, whole = (
        bf.Sequential([layers.Conv1D(2, 3, padding="same")], seed=0).compile("sgd", "mse")
        for _ in range(2)
    )
    ours = streamed.fit(loader, epochs=2, verbose=0)
    theirs = whole.fit(rows, targets, batch_size=3, shuffle=False, epochs=2, verbose=0)
    assert_allclose(ours.history["loss"], theirs.history["loss"], 1e-5)
    assert_all_close(streamed.predict(loader), whole.predict(rows))

    tensors = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    model, loader = classifier(), torch.utils.data.DataLoader(tensors, 16)
    assert_allclose(model.evaluate(loader), model.evaluate(X, Y), 1e-6)
    assert_allclose(model.predict(loader), model.predict(X), 1e-5)


@pytest.mark.parametrize("length", [64, None])
def test_a_memory_map_is_not_copied(tmp_path, length):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (40_000, 64, 4))
    y = np.arange(len(x)) % 2
    x[:, 0, 0] = y
    stack = [bf.Input((length, 4)), layers.GlobalMaxPooling1D(), layers.Dense(1, "sigmoid")]
    model = bf.Sequential(stack, seed=0).compile("adam", "binary_crossentropy")
    config = BatchConfig(sampling="stratified")
    first = model.fit(x[:99], y[:99], batching=config, verbose=0)
    tracemalloc.start()
    history = model.fit(x, y, batching=config, verbose=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10 and history.history["loss"] < first.history["loss"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X, "y": Y, "batching": BatchConfig(), "batch_size": 8}, "takes the place"),
        ({"x": X, "y": Y, "batching": 8}, "Expected a BatchConfig"),
        ({"x": X, "y": Y, "batching": BatchConfig(sampling="weighted")}, "needs weights"),
        ({"x": X, "y": Y, "batching": BatchConfig(99, drop_last=True)}, "leaves no batch"),
        ({"x": X, "y": Y, "batching": BatchConfig(collation="concatenate")}, "native code"),
        ({"x": X, "y": Y, "validation_steps": 2}, "needs validation_data"),
        ({"x": iter(BATCHES), "epochs": 2}, "A generator is spent"),
        ({"x": iter(BATCHES), "y": Y}, "y cannot be used"),
        ({"x": BATCHES, "batch_size": 8}, "batch_size cannot be used"),
        ({"x": BATCHES, "validation_split": 0.2}, "validation_split cannot be used"),
        ({"x": [BATCHES[0], (X, Y + 1)]}, "In batch 1: y has the value 3"),
        ({"x": iter([X])}, r"must be \(x, y\)"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(bf.BriskfitError, match=message):
        classifier().fit(**arguments, verbose=0)
