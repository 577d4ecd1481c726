"""Models from `.net` files compute what libfann does, and go on learning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import briskfit as bf
from briskfit import fann
from fann.nets import BARE, FORMULAS, random_layered, run, text_of

NETS = "cascade_two-spiral dui ocr_float pathfinder_float shortcut_diabetes sparse_diabetes"
X = np.random.default_rng(1).normal(size=(40, 2))


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8", **options):
        (tmp_path / "made.net").write_bytes(text.encode(encoding))
        return fann.load(tmp_path / "made.net", **options)

    return from_text


@pytest.mark.parametrize("name", [*NETS.split(), "xor_float"])
def test_libfanns_outputs(name, shared_data):
    recorded = np.load(shared_data / "fann" / "libfann_outputs.npz")
    outputs = fann.load(shared_data / "fann" / "nets" / f"{name}.net").predict(
        recorded[f"{name}_x"]
    )
    # libfann's own rounding shows in the net with the longest sums.
    tolerance = 2e-4 if name == "ocr_float" else 2e-5
    assert_allclose(outputs, recorded[f"{name}_y"], rtol=0, atol=tolerance)


def test_every_activation_in_one_layer_with_sums_that_get_clipped(load):
    neurons = [(number, 0.5 + number / 8, [(2, 0.3), (0, 1.0), (1, -0.5)]) for number in FORMULAS]
    layers = [[BARE] * 3, [*neurons, BARE]]
    x = np.concatenate([X, 3 * X, 1000 * X])
    model = load(text_of(layers), dtype="float64")
    assert_allclose(model.predict(x), run(layers, x), rtol=1e-12, atol=1e-12)


def test_shortcuts_repeated_sources_and_a_neuron_without_connections(load):
    layers = [
        [BARE] * 3,
        [(3, 1.0, [(0, 0.7), (2, 0.1), (0, 0.4)]), (7, 0.0, [])],
        [(14, 2.0, [(3, 1.1), (4, 0.5)])],
        [(0, 1.0, [(5, 0.9), (1, -0.3), (2, 0.2)]), (5, 0.25, [(3, 2.0)])],
    ]
    model = load(text_of(layers, shortcut=True))
    assert_allclose(model.predict(X), run(layers, X, shortcut=True), atol=1e-6)


def test_scaling_is_applied_unless_declined(load):
    layers = random_layered([2, 3, 2])
    keys = {"mean": "10 4", "deviation": "2 0", "new_min": "-1 3", "factor": "0.5 7"}
    lines = [f"scale_{key}_{side}={text} " for side in ("in", "out") for key, text in keys.items()]
    text = text_of(layers, extra="\n".join(["scale_included=1", *lines]))
    assert_allclose(load(text, scale=False).predict(X), run(layers, X), atol=1e-6)
    inner = run(layers, np.column_stack([((X[:, 0] - 10) / 2 + 1) * 0.5 - 1, X[:, 1]]))
    inner[:, 0] = ((inner[:, 0] + 1) / 0.5 - 1) * 2 + 10
    assert_allclose(load(text).predict(X), inner, atol=1e-5)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(load, encoding):
    text = text_of(random_layered([2, 3, 2]))
    weights = load(text.replace("\n", "\r\n"), encoding).get_weights()
    for found, expected in zip(weights, load(text).get_weights(), strict=True):
        assert_array_equal(found, expected)


def test_training_keeps_absent_connections_absent(load):
    model = load(text_of(random_layered([2, 8, 1], share=0.6)), seed=0)
    before = [weight.numpy() for weight in model.trainable_weights]
    losses = model.compile(bf.optimizers.AdamW(0.02), "mse").fit(
        X, np.tanh(X[:, 0] - X[:, 1]), epochs=60, verbose=0
    )
    assert losses.history["loss"][-1] < losses.history["loss"][0] / 10
    assert any((old == 0).any() for old in before)
    for old, weight in zip(before, model.trainable_weights, strict=True):
        assert_array_equal(weight.numpy() == old, old == 0)


def test_rprop_on_thyroid(load, shared_data):
    x, y = fann.read_train(shared_data / "fann" / "thyroid.train")
    model = load(text_of(random_layered([21, 16, 3], activation=3))).compile("rprop", "mse")
    model.fit(x, y, batch_size=len(x), epochs=1000, verbose=0)
    x, y = fann.read_train(shared_data / "fann" / "thyroid.test")
    assert np.mean(model.predict(x).argmax(1) == y.argmax(1)) >= 0.97


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("FANN_FLO_2.1", "FANN_FIX_2.0", "Fixed-point"),
        ("FANN_FLO_2.1", "4 2 1", "must start with FANN_FLO_2.1"),
        ("(3, 5,", "(3, 9,", r"layer 1 .* got \[9\]"),
        ("(3, 5,", "(3, 4.5,", "whole numbers"),
        ("(3, 5,", "(2000000000, 5,", "must list 2000000000 connections"),
        ("(0, 0.25)", "(3, 0.25)", "earlier layer"),
        ("(0, 0.25)", "(-1, 0.25)", "earlier layer"),
        ("(0, 0.25)", "(0, nan)", "line 7: expected a finite number, got 'nan'"),
        ("(0, 0.25)", "(0, 0,25)", "of 2 numbers each"),
        ("(2, 0.75) \n", "(2, 0.7", "must list 3 connections"),
        ("layer_sizes=3 2", "layer_sizes=3 2000000000", "must list 2000000003 neurons"),
        ("layer_sizes=3 2", "layer_sizes=4 1", "no neurons"),
        ("layer_sizes", "sizes", "no line that starts with layer_sizes="),
        ("num_layers=2", "num_layers=3", "needs 3 values"),
        ("network_type=0", "network_type=2", "0 or 1"),
        ("scale_included=0", "scale_included=1", "scale_mean_in"),
    ],
)
def test_damaged_files(load, old, new, message):
    text = text_of([[BARE] * 3, [(5, 0.5, [(0, 0.25), (1, 0.5), (2, 0.75)]), BARE]])
    with pytest.raises(ValueError, match=message) as caught:
        load(text.replace(old, new))
    assert isinstance(caught.value, bf.BriskfitError)
    assert "made.net" in str(caught.value)


def test_a_small_file_cannot_ask_for_huge_layers(load):
    with pytest.raises(MemoryError, match="absent connections"):
        load(text_of([[BARE] * 12_000] * 2))


def test_a_saved_net_predicts_the_same_and_stays_sparse(load, tmp_path):
    keys = ("mean", "deviation", "new_min", "factor")
    lines = [f"scale_{key}_{side}=0.5 2" for key in keys for side in ("in", "out")]
    layers = random_layered([2, 8, 2], share=0.6, activation=6)
    model = load(text_of(layers, extra="\n".join(["scale_included=1", *lines])))
    model.compile("adam", "mse").save(tmp_path / "net.safetensors")
    loaded = bf.load(tmp_path / "net.safetensors")
    assert_array_equal(loaded.predict(X), model.predict(X))
    loaded.fit(X, X, verbose=0)
    assert (loaded.predict(X) != model.predict(X)).any()
    for new, old in zip(loaded.get_weights(), model.get_weights(), strict=True):
        assert_array_equal(new == 0, old == 0)
