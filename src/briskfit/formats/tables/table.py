"""A table whose cells are as they were written, and which knows where each came from."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from briskfit.errors import ArgumentTypeError, DataError, ShapeError
from briskfit.formats.phrases import listed

#: What exports leave around a cell: spaces of several kinds, NULs and byte-order marks.
PADDING = " \t\r\n\0\u00a0\u200b\u3000\ufeff"


def spell(number: float) -> str:
    """The shortest text for a number, with no ".0". NaN is an empty cell."""
    return "" if np.isnan(number) else repr(float(number) + 0.0).removesuffix(".0")


def name_key(name: str) -> str:
    """What is left of a column's name without its letter case and its choice of spacing."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


@dataclass(eq=False)
class Column:
    """Row i holds `cells[codes[i]]`, so that work on a cell is done once however often it comes.

    `cells` is a list of texts, or an array if the source leaves no doubt that they are numbers.
    """

    name: str
    cells: list[str] | NDArray[Any]
    codes: NDArray[Any]
    #: Where `cells` are numbers from a file: gives their texts, which takes time.
    read_texts: Callable[[], list[str]] | None = None

    @classmethod
    def of(cls, name: str, values: Any) -> Column:
        """A column from an array or a list of anything."""
        array = np.asarray(values, object if isinstance(values, list) else None)
        if array.ndim != 1:
            raise ShapeError(f"Column {name!r} must have one value a row, got shape {array.shape}.")
        if array.dtype.kind in "iuf":
            return cls(name, array, np.arange(len(array), dtype=np.int32))
        known: dict[str, int] = {}
        texts = array.astype(str) if array.dtype.kind in "MS" else array
        words = ("" if cell is None else str(cell).strip(PADDING) for cell in texts.tolist())
        codes = np.fromiter((known.setdefault(word, len(known)) for word in words), np.int32)
        return cls(name, list(known), codes)

    @cached_property
    def words(self) -> tuple[list[str], NDArray[Any]]:
        """The cells as texts, and each row's place among them."""
        if isinstance(self.cells, list):
            return self.cells, self.codes
        numbers, places = np.unique(self.cells, return_inverse=True)
        whole = numbers.dtype.kind != "f"
        return list(map(str if whole else spell, numbers.tolist())), places[self.codes]

    def as_written(self) -> Column:
        """The column with its cells as the file has them: "1.50" and "+44", not 1.5 and 44."""
        return self if self.read_texts is None else Column(self.name, self.read_texts(), self.codes)

    def text(self, row: SupportsIndex) -> str:
        cell = self.cells[self.codes[row]]
        return cell if isinstance(cell, str) else spell(cell)


@dataclass(eq=False)
class Table:
    """Columns of equal length. Without a header, their names are "1", "2" and so on."""

    source: str
    columns: list[Column]
    #: How messages count each row. In a text file, that is as a spreadsheet does.
    row_numbers: NDArray[Any]
    has_header: bool = True
    separator: str | None = None
    #: What the user should know about how the table was read.
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_frame(cls, frame: Any) -> Table:
        """From a data frame, or a dict of columns. Rows are counted from 0, as `iloc` does."""
        if not (isinstance(frame, Mapping) or hasattr(frame, "columns")):
            raise ArgumentTypeError(
                "This model was trained on a table, so it takes a data frame or a dict of "
                f"columns; got {type(frame).__name__}."
            )
        keys = list(frame if isinstance(frame, Mapping) else frame.columns)
        has_header = not all(isinstance(key, int | np.integer) for key in keys)
        names = distinct_names([str(key) if has_header else "" for key in keys])
        columns = [Column.of(name, frame[key]) for name, key in zip(names, keys, strict=True)]
        lengths = sorted({len(column.codes) for column in columns})
        if len(lengths) != 1 or not lengths[0]:
            raise ShapeError(f"The columns must have one length, above 0; got {lengths}.")
        return cls("the data frame", columns, np.arange(lengths[0]), has_header)

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def error(self, row: SupportsIndex, column: Column, problem: str) -> DataError:
        place = f"{self.source}, row {self.row_numbers[row]}, column {column.name!r}"
        return DataError(f"{place}: {problem}")

    @cached_property
    def _by_name(self) -> dict[str, list[Column]]:
        found: dict[str, list[Column]] = {}
        for column in self.columns:
            found.setdefault(name_key(column.name), []).append(column)
        return found

    def find(self, name: str) -> Column | None:
        """The column of that name. Letter case and spacing count only where two would match."""
        similar = self._by_name.get(name_key(name), [])
        matches = similar if len(similar) == 1 else [x for x in similar if x.name == name]
        return matches[0] if matches else None

    def choose(self, wanted: str) -> Column:
        """The column that a user means: a name, or a position from 1, or from -1 at the end."""
        column, count = self.find(wanted), len(self.columns)
        position = re.fullmatch(r"(?:col(?:umn)? ?)?(-?\d{1,9})", name_key(wanted))
        if column is None and position and 1 <= abs(place := int(position[1])) <= count:
            column = self.columns[place - (place > 0)]
        if column is None:
            raise self.lacks([wanted])
        return column

    def lacks(self, names: Sequence[str]) -> DataError:
        message = f"{self.source} has no column {listed(names)}."
        if not self.has_header:
            return DataError(
                f"{message} It seems to have no header, so its columns go by position, from 1 "
                f"to {len(self.columns)}. If its first row does name them, pass --header."
            )
        close = difflib.get_close_matches(names[0], self.names, 1, 0.75)
        guess = f" Is it {close[0]!r}?" if close else ""
        return DataError(f"{message}{guess} Its columns are {listed(self.names, 30)}.")


def distinct_names(header: Sequence[str]) -> list[str]:
    """A blank name becomes the column's position, and a repeated one gets ".1", as in pandas."""
    names: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for position, cell in enumerate(header, 1):
        name = stem = cell.strip(PADDING) or str(position)
        while name in names:
            repeats[stem] = repeats.get(stem, 0) + 1
            name = f"{stem}.{repeats[stem]}"
        names[name] = None
    return list(names)
