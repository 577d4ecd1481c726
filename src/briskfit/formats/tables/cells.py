"""Reading whole columns as numbers, dates or categories. Every row has a say in the spelling."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from briskfit.formats.phrases import counted, listed
from briskfit.formats.tables.spellings import UNREADABLE, category_key, read_date, read_number
from briskfit.formats.tables.table import Column, Table

Floats = NDArray[np.float64]
#: The values of a column's cells under each convention.
Readings = dict[str, Floats]

#: For each kind: its reader, its two conventions, and the signs without which they agree.
_CONVENTIONS: dict[str, tuple[Callable[[str, str], float], tuple[str, str], str]] = {
    "number": (read_number, (".", ","), "[.,．，]"),
    "date": (read_date, ("dmy", "mdy"), r"(?m)^[A-Za-z, ]*\d\d?[-/ ／] ?\d\d?[-/ ／]"),
}


@dataclass(frozen=True)
class Spelling:
    """What a file may leave open. `None` leaves it to the evidence."""

    #: "." or ",".
    decimal: str | None = None
    #: "dmy" or "mdy".
    dates: str | None = None
    #: More words that mean a missing value.
    missing: Sequence[str] = ()


class Categories(NamedTuple):
    """Row i is in category `codes[i]`. Keys are sorted, and the key of a missing value is ""."""

    keys: list[str]
    #: The most common spelling of each.
    labels: list[str]
    codes: NDArray[Any]


class Cells:
    """Reads a table's columns. `given` overrules the evidence; `habit` stands in for it."""

    def __init__(
        self, table: Table, given: Spelling | None = None, habit: Spelling | None = None
    ) -> None:
        self.table, self.given, self._habit = table, given or Spelling(), habit or Spelling()
        self.missing = {word.casefold() for word in (*self.given.missing, *self._habit.missing)}
        self._readings: dict[tuple[Column, str], Readings] = {}
        #: The convention that each column was read by, if the choice made a difference.
        self._chosen: dict[Column, str] = {}

    @property
    def spelling(self) -> Spelling:
        """The conventions found so far, as a habit for later files from the same source."""
        found = set(self._chosen.values())
        marks, orders = found & {".", ","}, found & {"dmy", "mdy"}
        agreed = [group.pop() if len(group) == 1 else None for group in (marks, orders)]
        return Spelling(agreed[0], agreed[1], sorted(self.missing))

    def _read(self, column: Column, kind: str) -> Readings:
        if (column, kind) not in self._readings:
            self._readings[column, kind] = self._best_readings(column, kind)
        return self._readings[column, kind]

    def _best_readings(self, column: Column, kind: str) -> Readings:
        """Those that leave the fewest rows unread. If the convention is moot, its key is ""."""
        read, (first, second), signs = _CONVENTIONS[kind]
        words, codes = column.words
        if self.missing:
            words = ["" if word.casefold() in self.missing else word for word in words]
        given = self.given.decimal if kind == "number" else self.given.dates
        values = np.array([read(word, given or first) for word in words])
        if given or not re.search(signs, "\n".join(words)):
            return {given or "": values}
        both = {first: values, second: np.array([read(word, second) for word in words])}
        if np.array_equal(both[first], both[second], equal_nan=True):
            return {"": values}
        unread = {way: np.isinf(both[way])[codes].sum() for way in both}
        return {way: both[way] for way in both if unread[way] == min(unread.values())}

    def glance(self, column: Column, kind: str) -> Floats:
        """Each row as a "number" or a "date" in any convention, or as `UNREADABLE`."""
        if kind == "number" and isinstance(column.cells, np.ndarray):
            values = column.cells.astype(np.float64)
            values[np.isin(values, [read_number(word, ".") for word in self.missing])] = np.nan
            return values.take(column.codes)
        return next(iter(self._read(column, kind).values()))[column.words[1]]

    def numbers(self, column: Column) -> Floats:
        """Each row's number, or NaN where it is missing."""
        values = self.glance(column, "number")
        advice = "Correct it, leave it empty, or pass --missing with that text."
        self._check(column, values, "a finite number", advice)
        if isinstance(column.cells, np.ndarray):
            return values
        return self._settle(column, "number", self._decimal)

    def dates(self, column: Column) -> Floats:
        """Each row's seconds since 1970, or NaN where it is missing."""
        advice = "Write dates like 2024-01-31, and not as a spreadsheet's serial numbers."
        self._check(column, self.glance(column, "date"), "a date", advice)
        return self._settle(column, "date", self._order)

    def _check(self, column: Column, values: Floats, wanted: str, advice: str) -> None:
        bad = np.flatnonzero(np.abs(values) == UNREADABLE)
        if len(bad):
            if bad.tolist() == [0]:
                advice += " If the row gives units or headings, delete it."
            others = (
                f", and likewise in {counted(len(bad) - 1, 'more row')}" if bad[1:].size else ""
            )
            problem = f"expected {wanted}, got {listed([column.text(bad[0])])}{others}. {advice}"
            raise self.table.error(bad[0], column, problem)

    def _settle(self, column: Column, kind: str, decide: Callable[[Column, int], str]) -> Floats:
        """Each row's value. If two conventions fit, `decide` is given a row where they differ."""
        readings, codes = self._read(column, kind), column.words[1]
        way, *other = readings
        if other:
            differs = np.abs(readings[way] - readings[other[0]])[codes] > 0
            way = decide(column, int(differs.argmax()))
        self._chosen[column] = way
        return readings[way][codes]

    def _proven(self, kind: str) -> str | None:
        """The convention that other columns can only be read by, if they agree."""
        texts = [column for column in self.table.columns if isinstance(column.cells, list)]
        found = {
            way
            for readings in (self._read(column, kind) for column in texts)
            for way, values in readings.items()
            if way and len(readings) == 1 and not np.isinf(values).any()
        }
        return found.pop() if len(found) == 1 else None

    @cached_property
    def _proven_decimal(self) -> str | None:
        return self._proven("number")

    def _decimal(self, column: Column, row: int) -> str:
        word, separator = column.text(row), self.table.separator
        # Semicolons part the fields where the comma is the decimal mark.
        usual = separator == "," or (separator != ";" and "," not in word)
        mark = self._proven_decimal or ("." if usual else self._habit.decimal)
        if mark is None:
            either = " or ".join(f"{read_number(word, mark):g}" for mark in ".,")
            advice = "Pass --decimal . or --decimal , to say which is the decimal mark."
            raise self.table.error(row, column, f"{word!r} could be {either}. {advice}")
        plain = mark == "." and "," not in word
        if not plain and not (self._proven_decimal and separator == ";"):
            self._assume(column, f"{word!r} as {read_number(word, mark):g}", "--decimal")
        return mark

    def _order(self, column: Column, row: int) -> str:
        word, order = column.text(row), self._proven("date") or self._habit.dates
        if order is None:
            advice = "Pass --dates dmy or --dates mdy."
            problem = f"{word!r} could start with the day or with the month. {advice}"
            raise self.table.error(row, column, problem)
        first = "day" if order == "dmy" else "month"
        self._assume(column, f"{word!r} with the {first} first", "--dates")
        return order

    def _assume(self, column: Column, reading: str, option: str) -> None:
        if column not in self._chosen:
            self.table.notes.append(f"Column {column.name!r}: read {reading} (see {option}).")

    def categories(self, column: Column) -> Categories:
        """Each row's category, under which all its spellings go."""
        words, codes = column.words
        keyed = ["" if word.casefold() in self.missing else category_key(word) for word in words]
        counts = np.bincount(codes, minlength=len(words))
        # Later entries win, so the most common spelling comes last.
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)][::-1]
        labels = {keyed[place]: words[place] for place in order.tolist()}
        places = {key: place for place, key in enumerate(sorted(labels))}
        recoded = np.array([places.get(key, 0) for key in keyed], np.int32)[codes]
        if twin := next((key for key in places if key and key + "." in places), None):
            self.table.notes.append(
                f"Column {column.name!r}: {labels[twin]!r} and {labels[twin + '.']!r} count as "
                "different values. If they are one, spell them alike."
            )
        return Categories(list(places), [labels[key] for key in places], recoded)
