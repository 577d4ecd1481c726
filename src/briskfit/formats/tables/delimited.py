"""CSV and its relatives. Arrow splits the text into fields, below whatever header it has."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow
import pyarrow.csv

from briskfit.errors import DataError
from briskfit.formats.phrases import counted, listed
from briskfit.formats.tables.arrow import from_arrow
from briskfit.formats.tables.header import Layout, find_layout
from briskfit.formats.tables.table import PADDING, Column, Table, distinct_names
from briskfit.formats.tables.text import TOP_LINES, find_separator, prepare_quotes
from briskfit.limits import available_threads

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def read_delimited(
    source: str, text: str, expected: Collection[str], header: bool | None, separator: str | None
) -> Table:
    """The table in a text that `decode` gave. `source` is its name in messages."""
    separator = separator or find_separator(text)
    text, quoted = prepare_quotes(source, text, separator)
    top = _top_records(text, separator, quoted)
    if not any(map(any, top)):
        raise DataError(f"{source} has no values in its first {TOP_LINES} rows.")
    layout = find_layout(top, expected, header)
    fields, row_numbers = _split(source, text, separator, quoted, layout)

    given = [] if layout.header is None else top[layout.header]
    given = [*given, *[""] * layout.width][: layout.width]
    columns = _columns(distinct_names(given), fields)
    # A separator at the end of each line makes no column, unless the model has one there.
    least = len(expected) if layout.header is None and 0 < len(expected) <= len(columns) else 1
    while len(columns) > least and not given[len(columns) - 1] and not _filled(columns[-1]).any():
        columns.pop()
    kept = _rows_of_data(columns)
    if not kept.any():
        raise DataError(f"{source} has a header, but no rows of data.")
    if not kept.all():
        for column in columns:
            column.codes = column.codes[kept]
    table = Table(source, columns, row_numbers[kept], layout.header is not None, separator)
    _note_skipped(table, top[: layout.start - table.has_header], layout)
    _refuse_totals(table)
    return table


def _top_records(text: str, separator: str, quoted: bool) -> list[list[str]]:
    """The first rows, which unlike those that Arrow splits may have any number of fields."""
    lines = (line[0] for line in re.finditer(r".*\n", text))
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    limit = csv.field_size_limit(len(text))
    try:
        records = itertools.islice(
            csv.reader(lines, delimiter=separator, quoting=quoting), TOP_LINES
        )
        return [[cell.strip(PADDING) for cell in record] for record in records]
    finally:
        csv.field_size_limit(limit)


def _split(source: str, text: str, separator: str, quoted: bool, layout: Layout) -> tuple[Any, Any]:
    """The fields below the header, all as text, and the number of each row."""
    blank, ragged = [], []

    def judge(row: Any) -> str:
        if row.number > layout.start and row.text.strip(PADDING + separator + "`"):
            ragged.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    names, encoded = [str(place) for place in range(layout.width)], text.encode()
    try:
        fields = pyarrow.csv.read_csv(
            pyarrow.BufferReader(encoded),
            # Rows are numbered only on one thread. In one block, no row is too long.
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(encoded) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=judge,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
        )
    except pyarrow.ArrowInvalid as error:
        raise DataError(
            _ragged(source, ragged[0], separator) if ragged else f"{source}: {error}"
        ) from None
    numbers = np.delete(np.arange(1, len(fields) + len(blank) + 1), np.array(blank, int) - 1)
    above = int(np.searchsorted(numbers, layout.start, "right"))
    return fields.slice(above), numbers[above:]


def _ragged(source: str, row: Any, separator: str) -> str:
    got, wanted = row.actual_columns, row.expected_columns
    advice = "Add the missing fields, or delete the row if it is not data."
    if got > wanted:
        advice = f"If a field holds {separator!r}, put it in quotes."
    return (
        f"{source}, row {row.number}, column {min(got, wanted) + 1}: expected "
        f"{counted(wanted, 'field')} separated by {separator!r}, got {got} in "
        f"{listed([row.text])}. {advice}"
    )


def _columns(names: list[str], fields: Any) -> list[Column]:
    # Arrow does most of this work, and without Python's lock.
    with ThreadPoolExecutor(available_threads()) as pool:
        return list(pool.map(from_arrow, names, fields.columns))


def _rows_of_data(columns: list[Column]) -> Any:
    """For each row, whether it counts: an empty one does not."""
    kept = np.zeros(len(columns[0].codes), bool)
    for column in columns:
        kept |= _filled(column)
        if kept.all():
            break
    if len(columns) == 1 and kept.any():
        # Here an empty row is the only way to write a missing value.
        kept[kept.argmax() : len(kept) - kept[::-1].argmax()] = True
    return kept


def _filled(column: Column) -> Any:
    """For each row, whether its cell holds anything."""
    cells = column.cells
    filled = np.array(list(map(bool, cells)), bool) if isinstance(cells, list) else ~np.isnan(cells)
    return filled[column.codes]


def _note_skipped(table: Table, titles: list[list[str]], layout: Layout) -> None:
    texts = [" ".join(filter(None, record)) for record in titles if any(record)]
    if texts:
        table.notes.append(
            f"Skipped {counted(len(texts), 'row')} above the table: {listed(texts, 3)}."
        )
    seen = np.zeros(table.row_numbers[-1] + 1, bool)
    seen[: layout.start + 1] = seen[table.row_numbers] = True
    empty = np.flatnonzero(~seen)
    if len(empty):
        table.notes.append(f"Skipped {counted(len(empty), 'empty row')}: {listed(empty.tolist())}.")


def _refuse_totals(table: Table) -> None:
    last = len(table) - 1
    column = next((column for column in table.columns if column.text(last)), table.columns[0])
    alone = np.count_nonzero(column.codes == column.codes[last]) == 1
    if last > 1 and alone and _TOTAL.fullmatch(column.text(last)):
        problem = f"{column.text(last)!r} seems to start a row of totals. Delete that row."
        raise table.error(last, column, problem)
