"""A table reads the same however it was saved, or the error says where and why it cannot."""

import csv
import gzip
import io
import tempfile
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pyarrow import parquet

from briskfit import BriskfitError
from briskfit.formats import tables
from briskfit.formats.tables import Cells, Column, Spelling, read_table
from briskfit.formats.tables.writing import csv_chunks
from briskfit.tabular.kinds import kind_of

HEADER = ["when", "kind", "size", "label"]
ROWS = [
    ["2024-01-13", "Café, noir", "1234.5", "yes"],
    ["2024-02-03", "pear", "-2.25", "no"],
    ["2024-03-25", "pear", "", "yes"],
    ["2024-04-05", "Größe", "10.125", "no"],
]
DAYS = [date(2024, 1, 13), date(2024, 2, 3), date(2024, 3, 25), date(2024, 4, 5)]
VALUES = [
    [datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp() for day in DAYS],
    ["café, noir", "pear", "pear", "grösse"],
    [1234.5, -2.25, np.nan, 10.125],
    ["yes", "no", "yes", "no"],
]


def written(rows=(HEADER, *ROWS), **options):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | options).writerows(rows)
    return text.getvalue()


def with_column(place, cells, **options):
    rows = [[*row[:place], cell, *row[place + 1 :]] for row, cell in zip(ROWS, cells, strict=True)]
    return written([HEADER, *rows], **options)


def with_dates(form):
    return with_column(0, [day.strftime(form) for day in DAYS])


def values_of(table, spelling=None):
    cells, values = Cells(table, spelling), []
    for column in table.columns:
        kind = kind_of(cells, column)
        if kind == "category":
            keys, _, codes = cells.categories(column)
            values.append([keys[code] for code in codes])
        else:
            values.append((cells.numbers if kind == "number" else cells.dates)(column).tolist())
    return values


@pytest.fixture
def read(tmp_path):
    def save_and_read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return save_and_read


CLEAN = written()
SAME = {
    "clean": CLEAN,
    **{f"separator {sign!r}": written(delimiter=sign) for sign in ";\t|"},
    "aligned with spaces": written(delimiter=" ").replace("  ", " NA ").replace("\n2", " \n  2"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "windows lines": written(lineterminator="\r\n"),
    "mac lines": written(lineterminator="\r"),
    "no last line end": CLEAN.rstrip(),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "spaces after separators": CLEAN.replace(",", ", ").replace(",  ", ", "),
    "separators at the ends": CLEAN.replace("\n", ",\n"),
    "separators at the ends of rows only": written([HEADER, *[[*row, ""] for row in ROWS]]),
    "empty rows": CLEAN.replace("no\n", "no\n\n  \n,,,\n"),
    "title": "Fruit, by size\n\n" + CLEAN,
    "padded title": "Fruit,,,\nExported:,2024-05-01,,\n,,,\n" + CLEAN,
    "comments": "# from the shop\n" * 7 + CLEAN,
    "separator line": "sep=;\n" + written(delimiter=";"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "group headings": "About,About,Facts,Facts\n" + CLEAN,
    "letter case": with_column(3, ["YES", "No", "yes ", "no"]),
    "full width": CLEAN.replace("yes", "ｙｅｓ", 1).replace("10.125", "１０.１２５"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "padding with NULs": CLEAN.replace("pear", "pear\0\0"),
    "decimal comma": with_column(2, ["1.234,5", "-2,25", "NA", "10,125"], delimiter=";"),
    "grouped by spaces": with_column(2, ["1\u00a0234,5", "−2,25", "-", "10,125"]),
    "accounting": with_column(2, ["$1,234.50", "(2.25)", "n/a", "1.0125e1"]),
    **{
        form: with_dates(form)
        for form in (
            *("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"),
            *("%Y-%m-%dT01:00:00+01:00", "%m/%d/%Y 12:00:00 AM"),
        )
    },
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_every_way_of_saving_gives_the_same_values(read, content):
    table = read(content)
    assert table.names == HEADER
    np.testing.assert_equal(values_of(table), VALUES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("rows", [1, 3000])
@pytest.mark.parametrize("word", ["é", "–0.14", "€±§¶", "Köln"])
def test_rare_signs_survive_decoding(read, encoding, rows, word):
    table = read(("a,b\n" + "1,Köln\n" * rows + f"2,{word}\n").encode(encoding))
    assert [table.columns[1].text(row) for row in (0, -1)] == ["Köln", word]


def test_compressed_text_and_parquet(read, tmp_path):
    np.testing.assert_equal(values_of(read(gzip.compress(CLEAN.encode()), "a.CSV.GZ")), VALUES)
    kinds = pyarrow.array([row[1] for row in ROWS]).dictionary_encode()
    arrays = [DAYS, kinds, [1234.5, -2.25, None, 10.125], VALUES[3], [[1]] * 4]
    parquet.write_table(pyarrow.table(arrays, [*HEADER, "lists"]), tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet")
    np.testing.assert_equal(values_of(table), VALUES)
    assert "Skipped column 'lists'" in table.notes[0]


@pytest.mark.parametrize("title", ["", "|a comment\n"])
def test_without_a_header_no_row_is_lost(read, title):
    table = read(title + written(ROWS), expected=["4"])
    assert (table.names, table.has_header) == (["1", "2", "3", "4"], False)
    np.testing.assert_equal(values_of(table), VALUES)
    assert table.choose("-1") is table.choose("4") is table.columns[3]


def test_headers_that_look_like_data_and_data_that_looks_like_a_header(read):
    spectra = "400,410,420,plant\n1,2,3,oak\n4,5,6,elm\n7,8,9,oak\n"
    assert read(spectra, expected=["plant"]).names == ["400", "410", "420", "plant"]
    assert len(read(spectra, header=True)) == 3
    assert len(read("ham\tHello\nspam\tWin\nham\tLater\n")) == 3
    assert len(read("colour,shape\nred,box\nred,ball\n")) == 2
    assert len(read(CLEAN, header=False)) == 5
    assert read(",a,a\n0,1,2\n1,3,4\n").names == ["1", "a", "a.1"]


def test_skipped_rows_are_told_and_the_others_keep_their_numbers(read):
    table = read('Title\n\nx,y\n1,"two\nlines"\n\n,\n3,b\n\n')
    assert table.row_numbers.tolist() == [4, 7]
    assert table.notes == ["Skipped 1 row above the table: 'Title'.", "Skipped 2 empty rows: 5, 6."]
    assert read("x\n1\n\n3\n\n").row_numbers.tolist() == [2, 3, 4]


def test_quotes_in_a_tab_separated_file_may_be_plain_text(read):
    table = read('label\ttext\nham\t"Hi\nspam\tsay "no"\nham\t"a" or "b"\n', expected=["label"])
    assert table.columns[1].cells == ['"Hi', 'say "no"', '"a" or "b"']


LONG = "a,b\n" + "".join(f"{n}.5,{n % 3}\n" for n in range(6000))
REFUSED = {
    "short row": (CLEAN + "2024-05-05,fig\n", "row 6, column 3: expected 4 fields .* got 2"),
    "long row": (CLEAN + "2024-05-05,fig,1,no,extra\n", "row 6, column 5: .* in quotes"),
    "short first row": ("a,b,c\n1,2\n3,4,5\n6,7,8\n", "row 2, column 3"),
    "ragged with no header": ("1,2,3,4\n3,4,5\n6,7,8\n9,1,2\n", "row 1, column 4"),
    "open quote": ('a,b\n1,x\n2,"y\n3,z\n', "row 3, column 2: the field opens with a quote"),
    "stray word": (with_column(2, ["1", "2", "tall", "4"]), "row 4, column 'size': .*'tall'"),
    "late stray word": (LONG + "oops,1\n", "row 6002, column 'a': .*'oops'"),
    "infinity": (LONG + "inf,1\n", "row 6002, column 'a': expected a finite number"),
    "units": ("a,b\nkg,cm\n1,2\n3,4\n5,6\n", "row 2, column 'a': .* units"),
    "totals": ("a,b\nx,1\ny,2\nTotal,3\n", "row 4, column 'a': .* totals"),
    "impossible date": (CLEAN.replace("03-25", "02-30"), "row 4, column 'when': expected a date"),
    "day or month": ("a,b\n1/1/2024,1\n1/2/2024,2\n", "row 3, column 'a': .*--dates"),
    "decimal or thousands": ("a;b\n1;x\n1.234;y\n", "row 3, column 'a': .*1.234 or 1234"),
    "empty": ("\n \n", "is empty"),
    "only a header": ("a,b\n", "no rows of data"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_errors_give_the_file_the_row_and_the_column(read, content, message):
    with pytest.raises(BriskfitError, match=f"data.csv.*{message}"):
        values_of(read(content))


def test_other_columns_or_an_option_settle_what_is_ambiguous(read):
    assert values_of(read("a;b\n1.234;0,5\n2;1\n"))[0] == [1234, 2]
    assert values_of(read("a;b\n1.234;0.5\n2;1\n"))[0] == [1.234, 2]
    assert values_of(read("a;b\n1,234;x\n2;y\n"), Spelling(decimal=","))[0] == [1.234, 2]
    assert values_of(read("a,b\n1/2/1970,x\n"), Spelling(dates="mdy"))[0] == [86400]
    assert values_of(read("a,b\n1/2/1970,1/13/1970\n"))[0] == [86400]
    marked = values_of(read("a,b\n1,x\n-99,y\nLost,z\n"), Spelling(missing=["-99", "lost"]))
    assert_array_equal(marked[0], [1, np.nan, np.nan])


def test_long_columns_keep_every_digit_and_their_convention(read):
    numbers = np.random.default_rng(0).normal(size=5000).tolist()
    rows = [[repr(x), f"{1000 + n:,}".replace(",", ".")] for n, x in enumerate(numbers)]
    table = read(written([["a", "b"], ["NA", "5"], *rows], delimiter=";"))
    assert_array_equal(Cells(table).numbers(table.columns[0]), [np.nan, *numbers])
    assert Cells(table, Spelling(decimal=",")).numbers(table.columns[1])[-1] == 5999


def test_files_that_are_too_large_or_not_tables_are_refused(read, monkeypatch):
    for name in ("a.parquet", "a.csv.gz", "a.csv.xz", "a.xlsx"):
        with pytest.raises(BriskfitError, match=name):
            read(CLEAN, name)
    monkeypatch.setattr(tables, "TEXT_BYTES", 1000)
    with pytest.raises(BriskfitError, match="Convert it to Parquet"):
        read(gzip.compress(b"1,2\n" * 1000), "a.csv.gz")


@given(st.text('ab1.,;"\t\n /-', max_size=40))
def test_any_text_is_read_or_refused_with_a_message(text):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        path.write_text(text)
        try:
            table = read_table(path)
            assert {len(values) for values in values_of(table)} == {len(table)}
        except BriskfitError as error:
            assert "data.csv" in str(error)


def test_written_text_cannot_run_as_a_formula():
    texts = ["=1+1", "+cmd", "-x", "@sum", " =a", "a;=b", 'say "no"', "-1", "plain"]
    columns = [
        Column("=name", texts, np.arange(9)),
        Column.of("n", np.float32([-0.1, 2] * 4 + [3])),
    ]
    text = b"".join(csv_chunks(columns)).decode()
    cells, numbers = zip(*csv.reader(io.StringIO(text)), strict=True)
    assert cells == ("'=name", *["'" + text for text in texts[:5]], *texts[5:])
    assert numbers[1:3] == ("-0.1", "2")
    assert '"a;=b"' in text
