"""Training on a table, and using the model from the command and from Python."""

import io
import os
import re
import subprocess
import sys

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import briskfit as bf


def predictions(result):
    return pandas.read_csv(io.StringIO(result.out))


def test_training_reports_its_decisions_and_a_baseline(orders):
    for expected in (
        r"speed: classification into 2 classes",
        r"city +3 categories",
        r"day +date",
        r"Set aside +order +identifier",
        r"1,275 to train; 225 to validate",
        r"stopped early",
        r"Baseline +\d\d\.\d% by always answering",
    ):
        assert re.search(expected, orders.report)
    record = orders.record
    assert record["task"] == "regression"
    assert record["rmse"] < record["baseline_rmse"] / 5
    assert record["best_epoch"] < record["epochs"]


def test_scores_are_those_of_the_predictions(command, orders):
    scores = command("evaluate", orders.speed, orders.test, "--json").json
    labels = predictions(command("predict", orders.speed, orders.test)).prediction
    assert set(labels) == {"slow", "'=fast"}
    assert scores["rows"] == 200
    assert scores["accuracy"] == np.mean(labels.str.lstrip("'") == orders.frame.speed) > 0.93

    scores = command("evaluate", orders.price, orders.test, "--json").json
    errors = (
        predictions(command("predict", orders.price, orders.test)).prediction - orders.frame.price
    )
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-2)
    assert scores["r2"] == pytest.approx(1 - scores["rmse"] ** 2 / np.var(orders.frame.price))
    assert scores["r2"] > 0.97


SAVED_AGAIN = {
    "other order, no target": lambda frame, path: (
        frame.iloc[:, 4::-1].assign(price=frame.price).to_csv(path)
    ),
    "no header": lambda frame, path: frame.to_csv(path, index=False, header=False),
    "no header, no target": lambda frame, path: frame.iloc[:, :-1].to_csv(
        path, index=False, header=False
    ),
    "capitals": lambda frame, path: path.write_text(frame.to_csv().upper(), "utf-16"),
    "german": lambda frame, path: frame.assign(day=pandas.to_datetime(frame.day)).to_csv(
        path, sep=";", decimal=",", date_format="%d.%m.%Y", encoding="cp1252"
    ),
}


@pytest.mark.parametrize("save", SAVED_AGAIN.values(), ids=SAVED_AGAIN)
def test_the_same_rows_saved_another_way_get_the_same_predictions(command, orders, tmp_path, save):
    save(orders.frame, tmp_path / "again.csv")
    again = command("predict", orders.speed, tmp_path / "again.csv")
    assert again.out == command("predict", orders.speed, orders.test).out


def test_parquet_gives_the_same_model_as_text(command, orders, tmp_path):
    pandas.read_csv(orders.train, parse_dates=["day"]).to_parquet(tmp_path / "a.parquet")
    arguments = ("train", tmp_path / "a.parquet", "--target", "price", "--out", tmp_path / "m")
    assert command(*arguments, "--json").json["rmse"] == orders.record["rmse"]
    assert command(*arguments, "--json", "--seed", 1).json["rmse"] != orders.record["rmse"]


def test_one_row_is_read_in_the_spelling_of_the_training_table(command, orders, tmp_path):
    def save(frame, name):
        frame = frame.assign(day=pandas.to_datetime(frame.day))
        frame.to_csv(tmp_path / name, index=False, date_format="%m/%d/%Y")
        return tmp_path / name

    model, one = tmp_path / "m", orders.frame[:1].assign(day="2024-03-02")
    training = save(pandas.read_csv(orders.train), "train.csv")
    command("train", training, "--target", "price", "--out", model, "--epochs", 3)
    result = command("predict", model, save(one, "one.csv"))
    assert "with the month first" in result.err
    assert_allclose(predictions(result).prediction, bf.load(model).predict(one), rtol=1e-6)
    assert "--dates" in command.fails("predict", orders.price, tmp_path / "one.csv")


def test_the_first_of_a_few_rows_of_words_is_not_taken_for_a_header(command, tmp_path):
    (tmp_path / "train.csv").write_text("red,box,yes\nblue,ball,no\n" * 5)
    (tmp_path / "new.csv").write_text("red,box\nblue,ball\n")
    command("train", tmp_path / "train.csv", "--target", "3", "--out", tmp_path / "m")
    written = predictions(command("predict", tmp_path / "m", tmp_path / "new.csv"))
    assert written.prediction.tolist() == ["yes", "no"]


def test_new_categories_and_gaps_get_a_prediction_and_a_note(command, orders, tmp_path):
    frame = orders.frame[:3].assign(city="Lima", weight=np.nan, speed=["slow", "", "slow"])
    frame.to_csv(tmp_path / "new.csv", index=False)
    out = tmp_path / "out.csv"
    options = ("--out", out, "--keep", "order", "--probabilities")
    notes = command("predict", orders.speed, tmp_path / "new.csv", *options).err
    assert "'Lima'" in notes
    assert "median for 3 missing values" in notes
    written = pandas.read_csv(out)
    assert written.order.tolist() == frame.order.tolist()
    assert_allclose(written["probability_=fast"] + written.probability_slow, 1, atol=1e-5)

    result = command("evaluate", orders.speed, tmp_path / "new.csv", "--json")
    assert (result.json["rows"], result.json["rows_without_target"]) == (2, 1)
    assert "Left out 1 row with no 'speed': 3." in result.err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.drop(columns="city"), r"bad.csv has no column 'city'"),
        (lambda x: x.drop(columns="speed"), r"bad.csv has no column 'speed'"),
        (lambda x: x.assign(weight="heavy"), r"bad.csv, row 2, column 'weight'.*'heavy'"),
        (lambda x: x.assign(weight=1e300), r"bad.csv, row 2, column 'weight'.*far beyond"),
        (lambda x: x.assign(day=45000), r"bad.csv, row 2, column 'day': expected a date"),
        (lambda x: x.assign(speed=x.speed + "."), r"column 'speed': unknown labels .*'slow\.'"),
    ],
)
def test_bad_data_gets_a_message(command, orders, tmp_path, change, message):
    change(orders.frame).to_csv(tmp_path / "bad.csv", index=False)
    assert re.search(message, command.fails("evaluate", orders.speed, tmp_path / "bad.csv"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "--target: 'order', 'weight'"),
        (("--target", "sped"), "Is it 'speed'?"),
        (("--target", "speed", "--drop", "city,town"), "no column 'town'"),
        (("--target", "speed", "--task", "regression"), "row 2, column 'speed'"),
        (("--target", "speed", "--hidden", "8,x"), "--hidden"),
        (("--target", "speed", "--rate", "0"), "--rate"),
        (("--target", "speed", "--rate", "1e30"), "diverged at --rate"),
        (("--target", "speed", "--device", "tpu"), "tpu"),
        (("--target", "speed", "--plot", "a.txt"), "--plot must end"),
        (("--target", "speed", "--out", "absent/m"), "no folder"),
        (("--target", "speed", "--out", "m.keras"), "Keras"),
        (("--target", "speed", "--out", "test.csv"), "another kind of file"),
    ],
)
def test_bad_options_get_a_message(command, orders, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    assert message in command.fails("train", orders.train, *options)
    assert not os.listdir(tmp_path)


def test_an_output_never_replaces_an_input(command, orders, tmp_path):
    before = [path.read_bytes() for path in (orders.test, orders.speed)]
    (tmp_path / "soft.png").symlink_to(orders.test)
    (tmp_path / "hard.onnx").hardlink_to(orders.speed)
    training = ("train", orders.test, "--target", "speed", "--out")
    for arguments in (
        (*training, orders.test),
        (*training, tmp_path / "m", "--plot", tmp_path / "soft.png"),
        (*training, tmp_path / "m.png", "--plot", tmp_path / "m.png"),
        ("predict", orders.speed, orders.test, "--out", tmp_path / "soft.png"),
        ("predict", orders.speed, orders.test, "--out", orders.speed),
        ("export", orders.speed, tmp_path / "hard.onnx"),
    ):
        assert "would overwrite" in command.fails(*arguments)
    assert [path.read_bytes() for path in (orders.test, orders.speed)] == before


def test_options_shape_the_network_and_the_plot_is_drawn(command, orders, tmp_path, need):
    options = ("--hidden", "7", "--epochs", 2, "--drop", "day,price", "--plot", tmp_path / "a.png")
    model, images = tmp_path / "m", need("matplotlib.image")
    result = command("train", orders.train, "--target", "speed", "--out", model, *options)
    assert "2 epochs, reached the limit" in result.out
    assert "6-7-2" in command("inspect", model).out
    assert command("inspect", model, "--json").json["set_aside"]["day"] == "dropped"
    assert images.imread(tmp_path / "a.png").std() > 0


def test_the_loaded_model_predicts_from_a_data_frame(command, orders, tmp_path):
    model = bf.load(orders.speed)
    frame = pandas.read_csv(orders.test, parse_dates=["day"]).iloc[:, ::-1]
    written = predictions(command("predict", orders.speed, orders.test))
    assert_array_equal(model.predict(frame), written.prediction.str.lstrip("'"))
    assert_allclose(model.predict_proba(frame).max(axis=1), written.probability, atol=1e-6)
    assert model.evaluate(frame) == command("evaluate", orders.speed, orders.test, "--json").json
    model.save(tmp_path / "again")
    assert_array_equal(bf.load(tmp_path / "again")(frame.to_dict("list")), model(frame))
    with pytest.raises(TypeError, match="data frame"):
        model.predict(np.zeros((1, 5)))


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-12, 0), (1, 1.7e9)])
def test_any_units_are_learnt_and_onnx_takes_them_raw(command, tmp_path, need, scale, offset):
    x = np.random.default_rng(0).normal(size=(400, 2))
    frame = pandas.DataFrame(np.c_[x, x[:, 0] - x[:, 1]] * scale + offset, columns=[*"abc"])
    frame.to_csv(tmp_path / "a.csv", index=False)
    options = ("--target", "c", "--out", tmp_path / "m", "--epochs", 30, "--json")
    assert command("train", tmp_path / "a.csv", *options).json["r2"] > 0.98
    assert bf.load(tmp_path / "m").evaluate(frame)["r2"] > 0.98
    if scale == 1:
        runtime = need("onnxruntime")
        assert re.search(r"0  a\s+1  b", command("export", tmp_path / "m", tmp_path / "m.onnx").out)
        raw = frame[["a", "b"]].to_numpy(np.float64 if offset else np.float32)
        [outputs] = runtime.InferenceSession(tmp_path / "m.onnx").run(None, {"inputs": raw})
        assert_allclose(outputs[:, 0], bf.load(tmp_path / "m").predict(frame), rtol=0, atol=1e-4)


def in_a_process(blocked, *arguments):
    start = f"import sys; sys.modules[{blocked!r}] = None; from briskfit.cli import main; main()"
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    line = [sys.executable, "-c", start, *arguments]
    return subprocess.run(line, capture_output=True, encoding="utf-8", env=environment)


def test_it_needs_neither_pandas_nor_a_unicode_locale(orders, tmp_path):
    options = ("--target", "city", "--out", tmp_path / "m", "--epochs", "1")
    assert in_a_process("pandas", "train", orders.train, *options).returncode == 0
    result = in_a_process("pandas", "predict", tmp_path / "m", orders.test, "--probabilities")
    assert (result.returncode, result.stderr) == (0, "")
    assert "probability_Köln" in result.stdout


def test_a_missing_extra_gives_the_command_that_installs_it(orders):
    result = in_a_process("pyarrow", "predict", orders.speed, orders.test)
    assert (result.returncode, result.stdout) == (1, "")
    assert 'pip install "briskfit[tables]"' in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_kept_columns_are_copied_as_written_however_many_values_they_have(
    suffix, command, orders, tmp_path
):
    frame = orders.frame.sample(5000, replace=True, random_state=0).assign(
        phone=[f"+44{row}" for row in range(5000)],
        version=[f"{row}.10" for row in range(5000)],
        share=np.float32(0.1),
    )
    path = tmp_path / f"many{suffix}"
    (frame.to_csv if suffix == ".csv" else frame.to_parquet)(path, index=False)
    lines = command("predict", orders.speed, path, "--keep", "phone,version", "--keep", "share").out
    assert lines.splitlines()[-1].startswith("+444999,4999.10,0.1,")


def test_labels_that_differ_by_a_full_stop_are_pointed_out(command, orders, tmp_path):
    orders.frame.assign(speed=["slow", "fast", "fast.", "slow"] * 50).to_csv(tmp_path / "stop.csv")
    options = ("--target", "speed", "--epochs", 1, "--out", tmp_path / "m", "--json")
    notes = command("train", tmp_path / "stop.csv", *options).json["notes"]
    assert sum("'fast' and 'fast.' count as different" in note for note in notes) == 1
