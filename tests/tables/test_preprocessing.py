"""What is decided about a table's columns and rows, and how they are encoded."""

import json

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from briskfit import BriskfitError
from briskfit.formats.tables import Cells, Table
from briskfit.tabular.features import MOST_CATEGORIES
from briskfit.tabular.preparing import Choices, prepare_table
from briskfit.tabular.preprocessing import Preprocessing
from briskfit.tabular.targets import Classes

ROWS = 200
NOISE = np.random.default_rng(0).normal(size=ROWS)
DAYS = np.datetime64("2023-01-01") + 3 * np.arange(ROWS)


def prepare(columns, **choices):
    table = Table.from_frame({"noise": NOISE, "y": NOISE * 2} | columns)
    return prepare_table(Cells(table), Choices("y", **choices))


def encode(preprocessing, frame):
    cells = preprocessing.cells(Table.from_frame(frame))
    return preprocessing.encode(preprocessing.read(cells), np.arange(len(cells.table)), np.float64)


def repeated(*values):
    return np.resize(np.array(values, object), ROWS)


KINDS = [
    ("code", [f"u{n}" for n in range(ROWS)], "identifier"),
    ("line", np.arange(ROWS)[::-1], "row number"),
    ("every fifth gone", np.delete(np.arange(250), slice(0, None, 5)), "row number"),
    ("CustomerId", np.arange(ROWS) ** 2, "identifier"),
    ("shop_id", repeated(3, 17, 900), "3 categories"),
    ("fluid", np.arange(ROWS) ** 2, "number"),
    ("same", repeated("a", "A ".lower()), "constant"),
    ("blank", repeated("", None, np.nan), "empty"),
    ("children", repeated("0", "1", "2", "3+"), "4 categories"),
    ("sex", repeated("male", "MALE", "female", "?"), "2 categories, or missing"),
    ("letter", repeated("a", "A"), "2 categories"),
    ("ticket", [f"{'A' * (n % 3 == 0)}{n * 7}" for n in range(ROWS)], "identifier"),
    ("day", DAYS, "date: trend, time of year, time of week"),
    ("compact", [int(str(day).replace("-", "")) for day in DAYS], "date"),
    ("large", 19_500_000 + np.arange(ROWS) ** 2, "number"),
    ("year", 1800 + np.arange(ROWS), "number"),
    ("clock", repeated("08:30", "21:15"), "date: trend"),
]


@pytest.mark.parametrize(("name", "values", "decision"), KINDS, ids=[kind[0] for kind in KINDS])
def test_what_a_column_is_taken_for(name, values, decision):
    made = prepare({name: values}).preprocessing
    decisions = made.set_aside | {x.name: x.describe() for x in made.features}
    assert decisions[name].startswith(decision)


def test_options_overrule_the_decisions():
    columns = {"line": np.arange(ROWS), "zip": repeated(10, 20), "junk": repeated("a", "b")}
    made = prepare(columns, numeric=["LINE"], categorical=["zip"], drop=["-1"]).preprocessing
    assert made.inputs == ["noise", "line", "zip is 10", "zip is 20"]
    assert prepare({"line": np.arange(ROWS)}, drop=["noise"]).preprocessing.inputs == ["line"]
    with pytest.raises(BriskfitError, match="no column to predict 'y' from"):
        prepare({}, drop=["noise"])


def test_a_frequent_word_among_numbers_is_not_taken_for_a_category():
    ages = [str(n) if n % 3 else "unknown" for n in range(ROWS)]
    with pytest.raises(BriskfitError, match=r"row 0, column 'age'.*66 more rows.*--missing"):
        prepare({"age": ages})


@pytest.mark.parametrize(
    ("values", "task", "labels"),
    [
        (repeated("b", "a"), None, ["a", "b"]),
        (repeated(10, 2, -1), None, ["-1", "2", "10"]),
        (repeated(0.5, 1.5), None, ["0.5", "1.5"]),
        (repeated(0.5, 1.5, 2.5), None, None),
        (np.arange(ROWS) % 50, None, None),
        (repeated(1, 2, 3), "regression", None),
        (np.arange(ROWS) % 50, "classification", list(map(str, range(50)))),
    ],
)
def test_the_task_is_told_from_the_target(values, task, labels):
    assert getattr(prepare({"y": values}, task=task).preprocessing.target, "labels", None) == labels


@pytest.mark.parametrize(
    ("values", "message"),
    [(repeated("a"), "two or more"), ([f"u{n}" for n in range(ROWS)], "identifiers")],
)
def test_a_target_that_cannot_be_learnt_is_refused(values, message):
    with pytest.raises(BriskfitError, match=message):
        prepare({"y": values})


def test_labels_come_back_in_the_type_of_a_data_frame():
    for labels, kind in (["1", "2.0"], "i"), (["False", "True"], "b"), (["01", "02"], "O"):
        assert Classes("y", labels).typed_labels().dtype.kind == kind


@pytest.mark.parametrize("direction", [1, -1])
def test_a_table_in_date_order_is_validated_on_its_latest_rows(direction):
    prepared = prepare({"day": DAYS[::direction], "y": np.arange(ROWS)[::direction] + 0.5})
    assert_array_equal(prepared.y[prepared.training :, 0], np.arange(170, ROWS) + 0.5)


def test_validation_rows_have_the_shares_of_sorted_classes_and_spare_a_lone_row():
    prepared = prepare({"y": ["a"] * 139 + ["b"] * 60 + ["c"]})
    assert np.bincount(prepared.y[prepared.training :]).tolist() == [21, 9]
    assert_array_equal(np.sort(prepared.x[:, 0]), np.sort(NOISE.astype(np.float32)))


def test_validation_rows_do_not_shape_the_encoding():
    late = np.where(np.arange(ROWS) < 170, np.arange(ROWS) % 3, 1000)
    made = prepare({"day": DAYS, "late": late, "word": [f"w{n}" for n in late]}).preprocessing
    assert (made.features[2].median, made.features[3].keys) == (1, ["w0", "w1", "w2"])


def test_the_encoding_survives_json_and_takes_columns_by_name():
    columns = {"size": repeated(1, 2, 9, None), "colour": repeated("red", "red", "red", "blue")}
    made = prepare(columns, validation=0).preprocessing
    restored = Preprocessing.from_dict(json.loads(json.dumps(made.to_dict())))
    frame = pandas.DataFrame(
        {"Colour": ["RED", "green"], "other": 0, "size": pandas.array([7, None]), "noise": 0.5}
    )
    assert_allclose(encode(restored, frame), [[0.5, 7, 0, 0, 1], [0.5, 2, 1, 0.25, 0.75]])
    with pytest.raises(BriskfitError, match="no column 'size'"):
        encode(restored, frame.drop(columns="size"))


def test_dates_encode_alike_as_text_and_as_timestamps():
    made = prepare({"day": DAYS}).preprocessing
    days = pandas.to_datetime(["2024-03-20", "2024-03-27", None])
    typed = encode(made, {"noise": [0] * 3, "day": days})
    assert_array_equal(
        typed, encode(made, {"noise": [0] * 3, "day": ["20.3.2024", "27 Mar 24", ""]})
    )
    assert typed[1, 1] - typed[0, 1] == 7
    assert_allclose(typed[0, -6:], typed[1, -6:])


def test_wide_offsets_stay_in_float64_and_categories_are_bounded():
    assert prepare({}).x.dtype == np.float32
    assert prepare({"stamp": 1.7e9 + NOISE}).x.dtype == np.float64
    many = {"noise": np.arange(3000.0) % 7, "y": np.arange(3000) % 2}
    made = prepare(many | {"town": [f"t{n % 1000}" for n in range(3000)]}).preprocessing
    assert len(made.inputs) == 1 + MOST_CATEGORIES


@pytest.mark.parametrize(
    ("form", "noted"), [("{}.5 mm", True), ("-{}kg", True), ("A{}", False), ("{0}x{0}", False)]
)
def test_a_note_says_that_a_unit_in_the_cells_makes_them_text(form, noted):
    sizes = repeated(None, *map(form.format, range(30)))
    table = Table.from_frame({"noise": NOISE, "y": NOISE * 2, "size": sizes})
    prepare_table(Cells(table), Choices("y"))
    assert any("'size'" in note and "unit" in note for note in table.notes) == noted
