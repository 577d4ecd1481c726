"""A model that was saved, pickled or copied goes on as the original does."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import briskfit as bf
from briskfit import layers
from nn.support import assert_all_close, assert_same_bits, labelled, regressor
from persistence.support import COPIES, X, in_numpy, reloaded, restless, small, varied, varied_data
from process.support import python

OPTIONS = {"batch_size": 16, "verbose": 0}


def test_three_epochs_and_two_in_a_new_process_give_the_bits_of_five(tmp_path):
    whole, halted = restless(seed=1), restless(seed=1)
    losses = whole.fit(*labelled(), epochs=5, **OPTIONS).history["loss"]
    halted.fit(*labelled(), epochs=3, **OPTIONS)
    halted.save(path := tmp_path / "model.safetensors")
    printed = python(f"""
        model = bf.load({str(path)!r})
        history = model.fit(*labelled(), initial_epoch=model.epochs_trained, epochs=5, **{OPTIONS})
        model.save({str(path)!r})
        print(history.history["loss"])
        # This process has never named a layer, so a new one could take a loaded one's name.
        bf.Sequential([*model.layers, *[layers.Dense(3) for _ in range(9)]])
    """)
    assert printed == str(losses[3:])
    assert_same_bits(bf.load(path).get_weights(), whole.get_weights())


@pytest.mark.parametrize("copy_of", COPIES)
def test_a_copy_of_a_model_with_no_seed_trains_alike_and_apart(copy_of, tmp_path):
    model = restless()
    model.fit(*labelled(), epochs=2, **OPTIONS)
    twin, before = COPIES[copy_of](model, tmp_path), model.get_weights()
    history = twin.fit(*labelled(), **OPTIONS).history
    assert_same_bits(model.get_weights(), before)
    assert model.fit(*labelled(), **OPTIONS).history == history
    assert_same_bits(twin.get_weights(), model.get_weights())


@pytest.mark.parametrize("copy_of", COPIES)
def test_sequences_of_other_lengths_and_a_sampler_after_a_copy(copy_of, tmp_path):
    model = bf.Sequential([layers.Embedding(9, 3), layers.GRU(4), layers.Dense(1)])
    model.compile("adam", "mse").fit(np.ones((8, 5), int), np.ones(8), verbose=0)
    twin, tokens = COPIES[copy_of](model, tmp_path), [np.arange(n % 9 + 1) for n in range(30)]
    for each in (model, twin):
        each.fit(tokens, np.arange(30), batching=bf.BatchConfig(4, sampling="bucket"), verbose=0)
    assert_same_bits(twin.get_weights(), model.get_weights())


@pytest.mark.parametrize("name", ["sgd", "adam", "rmsprop", "adagrad", "rprop", "quickprop"])
def test_every_optimizer_keeps_its_slots_and_its_changed_numbers(name, tmp_path):
    def step(model):
        weights = model.trainable_weights
        model.optimizer.apply_gradients((np.sin(3 * w.numpy() + 1), w) for w in weights)

    model = regressor(name)
    model.optimizer.learning_rate, model.optimizer.weight_decay = 0.03, 0.1
    if hasattr(model.optimizer, "momentum"):
        model.optimizer.momentum = 0.5
    step(model)
    twin = reloaded(model, tmp_path)
    for each in (model, twin):
        step(each)
    assert_same_bits(twin.get_weights(), model.get_weights())


def test_a_model_unpickled_in_a_younger_process_notices_changes(tmp_path):
    model = small(layers.Rescaling(2.0), layers.ReLU())
    for _ in range(1000):
        model.layers[1].threshold = 0.0
    (path := tmp_path / "model.pickle").write_bytes(pickle.dumps(model))
    printed = python(f"""
        import pickle
        model, x = pickle.load(open({str(path)!r}, "rb")), np.ones((1, 4), "float32")
        print(model.predict(x)[0, 0])
        model.layers[0].scale = 3.0
        print(model.predict(x)[0, 0])
    """)
    assert printed.split() == ["2.0", "3.0"]


def test_joblib_trains_models_with_lambdas_in_other_processes(need):
    joblib = need("joblib")

    def trained(model):
        model.fit(X, X[:, 0], epochs=2, verbose=0)
        return model

    model = small(layers.Dense(1, lambda x: x * 2)).compile("sgd", "mse")
    twins = joblib.Parallel(2)(joblib.delayed(trained)(model) for _ in range(2))
    assert model.epochs_trained == 0
    assert_same_bits(twins[1].get_weights(), trained(model).get_weights())


def test_columns_are_still_matched_by_name(need, tmp_path):
    frame, model = need("pandas").DataFrame(X, columns=["a", "b", 3, "é"]), regressor()
    model.fit(frame, X[:, 0], verbose=0)
    assert_same_bits(
        [reloaded(model, tmp_path).predict(frame.iloc[:, ::-1])], [model.predict(frame)]
    )


def test_a_model_goes_from_the_gpu_to_the_cpu_and_back(gpu, tmp_path):
    model = regressor("adam", device="webgpu")
    model.fit(X, X[:, 0], verbose=0)
    twins = [reloaded(model, tmp_path, device=device) for device in ("cpu", "webgpu")]
    for each in (model, *twins):
        each.fit(X, X[:, 0], verbose=0)
    assert_all_close(twins[0].get_weights(), model.get_weights())
    assert_same_bits(twins[1].get_weights(), model.get_weights())


def test_weights_alone_go_into_a_like_model_or_change_nothing(tmp_path):
    model, path = small(layers.Dense(3), layers.Dense(2)), tmp_path / "weights.safetensors"
    for save in (model.save, model.save_weights):
        save(path)
        like = bf.Sequential([bf.Input((4,)), layers.Dense(3), layers.Dense(2)])
        like.load_weights(path)
        assert_same_bits(like.get_weights(), model.get_weights())
    other = bf.Sequential([bf.Input((4,)), layers.Dense(3), layers.Dense(5)])
    before = other.get_weights()
    with pytest.raises(ValueError, match=r"\(3, 5\), got values of \(3, 2\)"):
        other.load_weights(path)
    assert_same_bits(other.get_weights(), before)
    other.load_weights(path, skip_mismatch=True)
    assert_same_bits(other.get_weights(), model.get_weights()[:2] + before[2:])
    with pytest.raises(ValueError, match="Build it first"):
        bf.Sequential([layers.Dense(3)]).load_weights(path)
    with pytest.raises(ValueError, match="load_weights"):
        bf.load(path)


def test_the_file_of_version_1_opens():
    """The file was written once, after two steps, and must never be written again."""
    model = bf.models.load_model(Path(__file__).with_name("version_1.safetensors"))
    recorded, (x, y) = model.extras.pop("recorded"), varied_data()
    np.testing.assert_equal(model.extras, varied().extras)
    assert (model.optimizer.iterations, model.epochs_trained) == (2, 2)
    assert len(model.non_trainable_weights) == 3
    assert_all_close(list(in_numpy(model, x).values()), recorded["outputs"])
    assert model.evaluate(x, y, verbose=0, return_dict=True) == pytest.approx(
        recorded["logs"], 1e-4
    )
    model.optimizer.apply_gradients((np.ones(w.shape), w) for w in model.trainable_weights)
    assert_all_close(model.get_weights(), recorded["after_a_step"])
