"""The default settings on public tables."""

import pytest


def test_adult(command, shared_data, tmp_path):
    folder, model = shared_data / "tabular", tmp_path / "m"
    command("train", folder / "adult.data", "--target", "15", "--out", model)
    assert "'<=50K.', '>50K.'" in command.fails("evaluate", model, folder / "adult.test")
    (tmp_path / "test").write_text((folder / "adult.test").read_text().replace("K.", "K"))
    scores = command("evaluate", model, tmp_path / "test", "--json").json
    assert scores["rows"] == 16_281
    assert scores["accuracy"] >= 0.85


@pytest.mark.parametrize(
    ("name", "target", "measure", "least"),
    [
        ("penguins.csv", "species", "accuracy", 0.97),
        ("penguins-raw.csv", "Species", "accuracy", 0.97),
        ("concrete.csv", "strength", "r2", 0.85),
    ],
)
def test_every_fifth_row(command, shared_data, tmp_path, name, target, measure, least):
    header, *rows = (shared_data / "tabular" / name).read_text().splitlines(keepends=True)
    (tmp_path / "test").write_text("".join([header, *rows[4::5]]))
    del rows[4::5]
    (tmp_path / "train").write_text("".join([header, *rows]))
    command("train", tmp_path / "train", "--target", target, "--out", tmp_path / "m")
    assert command("evaluate", tmp_path / "m", tmp_path / "test", "--json").json[measure] >= least
