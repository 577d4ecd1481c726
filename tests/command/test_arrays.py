"""The command on `.npz` and FANN files, and on models that a script saved."""

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import briskfit as bf
from briskfit import layers
from briskfit.cli.demo import load_digits


def test_images_train_on_one_pair_of_arrays_and_are_scored_on_the_other(command, tmp_path):
    images, labels = load_digits()
    data, model, test = tmp_path / "a.npz", tmp_path / "m", np.arange(len(labels)) % 5 == 0
    pairs = {"x_train": images[~test], "y_train": labels[~test] + 1}
    np.savez(data, **pairs, x_test=images[test], y_test=labels[test] + 1)
    assert command("train", data, "--out", model, "--json").json["labels"][-2:] == ["9", "10"]
    scores = command("evaluate", model, data, "--json").json
    assert scores["rows"] == 360
    assert scores["accuracy"] > 0.95
    np.savez(data, X=images[:5].reshape(5, 64))
    written = [line.split(",")[0] for line in command("predict", model, data).out.split()[1:]]
    assert_array_equal(np.int64(written), bf.load(model).predict(images[:5]).argmax(axis=1) + 1)
    assert "has no targets" in command.fails("evaluate", model, data)
    np.savez(data, x=np.zeros((2, 3)))
    assert "takes rows of shape (8, 8)" in command.fails("predict", model, data)


def write_fann(path, x, y):
    rows = [" ".join(map(str, part)) for pair in zip(x, y, strict=True) for part in pair]
    path.write_text("\n".join([f"{len(x)} {x.shape[1]} {y.shape[1]}", *rows]))
    return path


def test_fann_files_give_classes_or_quantities(command, tmp_path):
    x, model = np.random.default_rng(0).normal(size=(400, 3)), tmp_path / "m"
    data = write_fann(tmp_path / "a.train", x, 2 * np.eye(3)[x.argmax(axis=1)] - 1)
    assert command("train", data, "--out", model, "--json").json["labels"] == ["0", "1", "2"]
    assert (
        command("evaluate", model, data.rename(tmp_path / "a.test"), "--json").json["accuracy"]
        > 0.95
    )

    data = write_fann(tmp_path / "b.train", x, x[:, :2] * [1, 100])
    assert command("train", data, "--out", model, "--epochs", 40, "--json").json["r2"] > 0.97
    assert command("predict", model, data).out.startswith("prediction,prediction_2\n")


def test_a_tiny_file_is_used_whole_and_the_report_says_so(command, tmp_path):
    x = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
    data = write_fann(tmp_path / "xor.data", x, -x[:, :1] * x[:, 1:])
    assert "100.0% on 4 training rows" in command("train", data, "--out", tmp_path / "m").out


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": [1], "b": [2]}, "arrays named x and y"),
        ({"x": [[1], [2]], "y": [1]}, "but the targets (1,)"),
        ({"x": [[1, 2], [3, np.nan]], "y": [0, 1]}, "row 1, column 1"),
        ({"x": np.array([{}, {}]), "y": [0, 1]}, "cannot be read"),
    ],
)
def test_bad_arrays_get_a_message(command, tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    assert message in command.fails("train", tmp_path / "a.npz", "--out", tmp_path / "m")


def test_a_model_from_a_script_takes_the_columns_that_it_was_fitted_on(command, tmp_path):
    frame = pandas.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["a", "b"])
    model = bf.Sequential([layers.Dense(1)], seed=0).compile("sgd", "mse")
    model.fit(frame, frame.a, verbose=0)
    model.save(tmp_path / "m")
    frame[["b", "a"]].to_csv(tmp_path / "a.csv")
    written = command("predict", tmp_path / "m", tmp_path / "a.csv").out.split()[1:]
    assert_allclose(np.float32(written), model.predict(frame)[:, 0], atol=1e-6)
    scores = command("evaluate", tmp_path / "m", tmp_path / "a.csv", "--target", "a", "--json").json
    assert scores["rmse"] ** 2 == pytest.approx(model.evaluate(frame, frame.a, verbose=0), rel=1e-4)
    assert "Total params: 3" in command("inspect", tmp_path / "m").out
    assert "not a safetensors file" in command.fails("inspect", tmp_path / "a.csv")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_fann_data_as_windows_saves_it(encoding, command, tmp_path):
    path = tmp_path / "or.data"
    path.write_text("4 2 1\n0 0\n0\n0 1\n1\n1 0\n1\n1 1\n1\n", encoding)
    assert (
        command("train", path, "--epochs", 1, "--out", tmp_path / "m", "--json").json["rows"] == 4
    )
