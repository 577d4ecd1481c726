"""Deciding, from all of its rows, what a column holds and whether a model should see it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import DataError
from briskfit.formats.tables import Cells, Column
from briskfit.tabular.features import Category, Date, Feature, Number

#: Up to this many distinct values can be a scale of grades, or a set of classes.
FEW = 20

_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^unnamed: ?0$)|[a-z]I[dD]$")
_MEASURE = re.compile(r"[-+]?[\d.,]*\d ?([^\d\s.,]\S{0,11})")
#: Columns of such names count rows too, but they also carry a trend.
_TIME = re.compile(r"(^|[\W_])(year|month|week|day|hour|minute|time|step|age|t)s?($|[\W_])", re.I)


def kind_of(cells: Cells, column: Column) -> str:
    """One of "number", "date" and "category". A few stray words do not make a category."""
    numbers = cells.glance(column, "number")
    known = numbers[~np.isnan(numbers)]
    # Dates such as 20240131 read as numbers too.
    if len(known) and known.min() >= 19000101 and known.max() <= 20991231:
        return "number" if np.isinf(cells.glance(column, "date")).any() else "date"
    if isinstance(column.cells, np.ndarray):
        return "number"
    for kind in ("number", "date"):
        values = cells.glance(column, kind)
        stray = np.isinf(values)
        if not stray.any():
            return kind
        read = values[np.isfinite(values)]
        strays, words = np.count_nonzero(stray), len(np.unique(column.codes[stray]))
        distinct = len(np.unique(read))
        rare = strays < len(read) and strays <= max(1, len(read) // 100)
        # Such as "unknown" among ages, but neither "3+" among 0, 1 and 2 nor codes like "A21".
        placeholders = distinct > FEW and (words <= 5 or strays <= len(read) // 10)
        if rare or placeholders:
            return kind
    return "category"


def _counts_rows(values: Values) -> bool:
    """Whether the values number the rows, even if some rows have since been removed."""
    if len(values) < FEW or (values != np.floor(values)).any():
        return False
    ordered = np.sort(values)
    dense = ordered[-1] - ordered[0] < 1.5 * len(values)
    return bool(dense and (np.diff(ordered) > 0).all())


def _choose(cells: Cells, column: Column, rows: Values, forced: str | None) -> Feature | str:
    """A feature fitted on `rows`, or the reason for having none."""
    kind = forced or kind_of(cells, column)
    if not forced and _IDENTIFIER.search(column.name):
        # Few values, as in "shop id", name groups of rows and have no order.
        numbers = cells.glance(column, "number")
        kind = kind if (numbers[np.isfinite(numbers)] % 1).any() else "category"
    if kind == "category":
        return _as_category(cells, column, rows, bool(forced))
    return _as_quantity(cells, column, rows, kind, bool(forced))


def _as_category(cells: Cells, column: Column, rows: Values, forced: bool) -> Category | str:
    keys, _, codes = cells.categories(column)
    feature = Category.fit(column.name, keys, codes[rows])
    if len(feature.keys) == 1:
        return "constant" if feature.keys[0] else "empty"
    distinct = sum(map(bool, keys))
    if not forced and distinct > FEW / 2 and (unit := _shared_unit(keys)):
        cells.table.notes.append(
            f"Column {column.name!r}: its cells end in {unit!r}, so they count as text. "
            "To use them as numbers, move that unit to the header."
        )
    # If any value is missing, that is category 0.
    filled = len(codes) if keys[0] else np.count_nonzero(codes)
    mostly_unique = distinct > max(FEW, filled / 2) or distinct == len(codes) > FEW / 2
    return "identifier or free text" if mostly_unique and not forced else feature


def _shared_unit(keys: Sequence[str]) -> str | None:
    """The unit, if every category is a number and then that, as in "12.5 mm"."""
    units = {match and match[1] for match in map(_MEASURE.fullmatch, filter(None, keys))}
    return units.pop() if len(units) == 1 else None


def _as_quantity(
    cells: Cells, column: Column, rows: Values, kind: str, forced: bool
) -> Number | str:
    maker, read = (Date, cells.dates) if kind == "date" else (Number, cells.numbers)
    name, every = column.name, read(column)
    values = every[rows]
    known = values[~np.isnan(values)]
    if not len(known):
        return "empty"
    if known.min() == known.max():
        # A mark that is either there or not still says something.
        return maker(name, float(known[0]), True) if len(known) < len(values) else "constant"
    if kind == "number" and not forced and not _TIME.search(name) and _counts_rows(every):
        return "row number"
    return maker.fit(name, values)


def choose_features(
    cells: Cells, columns: Sequence[Column], rows: Values, forced: Mapping[str, str]
) -> tuple[list[Feature], dict[str, str]]:
    """The features, fitted on `rows`, and why each other column is set aside."""
    chosen = {column: _choose(cells, column, rows, forced.get(column.name)) for column in columns}
    if all(isinstance(choice, str) for choice in chosen.values()):
        # With nothing else to go by, 1, 2, 3, ... is the input.
        counters = [column for column in columns if chosen[column] == "row number"]
        chosen |= {column: _choose(cells, column, rows, "number") for column in counters}
    features = [choice for choice in chosen.values() if not isinstance(choice, str)]
    return features, {x.name: choice for x, choice in chosen.items() if isinstance(choice, str)}


def date_order(cells: Cells, columns: Sequence[Column]) -> tuple[str, int] | None:
    """A column of dates that the rows are sorted by, with 1 if they rise and -1 if they fall."""
    for column in columns:
        if kind_of(cells, column) == "date":
            # Even a column that the user dropped gives the order, so its faults must not raise.
            with contextlib.suppress(DataError):
                dates = cells.dates(column)
                steps = np.sign(np.diff(dates[~np.isnan(dates)]))
                if abs(steps.sum()) == np.count_nonzero(steps) > 1:
                    return column.name, int(np.sign(steps.sum()))
    return None
