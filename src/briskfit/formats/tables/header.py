"""Telling titles, the header and the data apart, from the first records of a text file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from briskfit.formats.tables.spellings import GAPS, is_value
from briskfit.formats.tables.table import name_key

Record = Sequence[str]

#: Columns that have a say in where the data starts. More would only cost time.
_VOTERS = 64


class Layout(NamedTuple):
    #: The number of fields in a row of data.
    width: int
    #: The place of the header among the records.
    header: int | None
    #: The place of the first record below the titles and the header.
    start: int


def find_layout(
    records: Sequence[Record], expected: Collection[str], header: bool | None
) -> Layout:
    """`expected` has names that a header may hold, and `header` says if there is one, if known."""
    filled = [place for place, record in enumerate(records) if any(record)]
    lengths = Counter(len(records[place]) for place in filled)
    # Weighed by cells, so that a short table outvotes the many lines above it.
    width = max(lengths, key=lambda length: length * lengths[length])
    full = [records[place] for place in filled if len(records[place]) == width]
    used = sum(any(cells) for cells in zip(*full[len(full) // 2 :], strict=True))
    rows = [place for place in filled if not _is_title(records[place], width, used)] or filled
    if header is False:
        return Layout(width, None, rows[0])

    ballot = _Ballot(full)
    first = next((place for place in rows if ballot.is_data(records[place])), len(records))
    # A position is no evidence, since the data is full of numbers too.
    names = {name_key(name) for name in expected if not is_value(name)}
    matches = {
        place: len(names.intersection(map(name_key, records[place])))
        for place in filled
        if place <= first and (place in rows or len(records[place]) >= width)
    }
    above = [place for place in rows if place < first] or rows[: bool(header)]
    if any(matches.values()):
        found = max(matches, key=lambda place: (matches[place], len(set(records[place]))))
    elif above:
        # Headings for groups of columns, and units, both repeat themselves or leave gaps.
        found = max(above, key=lambda place: len(set(records[place]) - {""}))
    else:
        return Layout(width, None, rows[0])
    # Rows may end in a separator that the header lacks, or the other way round.
    shared = min(width, len(records[found]))
    padded = not any(any(cells[shared:]) for cells in (*full, records[found]))
    return Layout(width if padded else len(records[found]), found, found + 1)


def _is_title(record: Record, width: int, used: int) -> bool:
    """Whether it is a title or a comment, above rows of `width` fields that fill `used` columns."""
    if record[0].startswith(("```", "sep=")) or (record[0][:1] == "#" and len(record) != width):
        return True
    # A spreadsheet pads a title to the table's width.
    padded = len(record) == width and bool(record[0]) and not is_value(record[0])
    return sum(map(bool, record)) <= used / 2 and (len(record) != width or padded)


class _Ballot:
    """Lets each column say whether a record looks like the rows below."""

    def __init__(self, rows: Sequence[Record]) -> None:
        self._width = len(rows[0])
        self._columns = []
        places = range(self._width)
        for place in sorted({*places[: _VOTERS // 2], *places[-_VOTERS // 2 :]}):
            cells = [row[place] for row in rows]
            lower = [cell for cell in cells[len(cells) // 2 :] if cell.lower() not in GAPS][-15:]
            numeric = 2 * sum(map(is_value, lower)) > len(lower)
            self._columns.append((place, numeric, Counter(cells)))

    def is_data(self, record: Record) -> bool:
        votes = 0
        for place, numeric, counts in self._columns:
            if place < len(record) and record[place].lower() not in GAPS:
                cell = record[place]
                votes += (1 if is_value(cell) else -1) if numeric else counts[cell] > 1
        return votes > 0
