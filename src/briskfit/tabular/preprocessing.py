"""All that lies between raw data and a network. It is saved with the model, as plain values."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import DataError, ShapeError
from briskfit.formats.arrays import Arrays
from briskfit.formats.phrases import counted, listed
from briskfit.formats.tables import Cells, Column, Spelling, Table
from briskfit.limits import check_memory
from briskfit.tabular.features import KINDS, Feature
from briskfit.tabular.targets import Classes, Quantities, Target

#: Each feature writes a few columns of every row, so rows go in blocks that stay in the cache.
_ROWS_AT_ONCE = 1 << 12

#: What a model reads: a table, or arrays that need no encoding.
Data = Cells | Arrays


@dataclass
class Preprocessing:
    """A model for tables has `features`. One for arrays has none."""

    target: Target
    features: list[Feature] = field(default_factory=list)
    #: Every column of the training table, in order, and why some are not features.
    columns: list[str] = field(default_factory=list)
    set_aside: dict[str, str] = field(default_factory=dict)
    has_header: bool = True
    #: How the training table was written.
    separator: str | None = None
    spelling: Spelling = field(default_factory=Spelling)

    def to_dict(self) -> dict[str, Any]:
        kinds = {kind: name for name, kind in KINDS.items()}
        return asdict(self) | {
            "target": {"task": self.target.task, **asdict(self.target)},
            "features": [{"kind": kinds[type(x)], **asdict(x)} for x in self.features],
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Preprocessing:
        def make(kinds: dict[str, Any], tag: str, entry: dict[str, Any]) -> Any:
            return kinds[entry[tag]](**{key: entry[key] for key in entry if key != tag})

        tasks = {Classes.task: Classes, Quantities.task: Quantities}
        made = {
            "target": make(tasks, "task", saved["target"]),
            "features": [make(KINDS, "kind", entry) for entry in saved["features"]],
            "spelling": Spelling(**saved["spelling"]),
        }
        return cls(**(saved | made))

    @property
    def inputs(self) -> list[str]:
        """What each input of the network means."""
        return [meaning for feature in self.features for meaning in feature.inputs]

    def cells(self, table: Table, given: Spelling | None = None) -> Cells:
        """A reader that falls back on the training table's spelling."""
        # Another separator means another program or locale, whose decimal mark may differ too.
        decimal = self.spelling.decimal if table.separator == self.separator else None
        return Cells(table, given, Spelling(decimal, self.spelling.dates, self.spelling.missing))

    def locate(self, table: Table, names: list[str]) -> list[Column]:
        """Columns by name; or by position, if either this table or the training one has none."""
        if table.has_header and self.has_header:
            found = {name: table.find(name) for name in names}
        else:
            found = self._by_position(table)
        missing = [name for name in names if found.get(name) is None]
        if missing and table.has_header and self.has_header:
            raise table.lacks(missing)
        if missing:
            raise DataError(f"{table.source} lacks the target, column {missing[0]!r}.")
        return [column for name in names if (column := found[name])]

    def _by_position(self, table: Table) -> dict[str, Column | None]:
        without_target = [name for name in self.columns if name != self.target.name]
        for names in (self.columns, without_target):
            if len(names) == len(table.columns):
                if table.has_header != self.has_header:
                    seen = (
                        f"the header {listed(table.names, 3)}" if table.has_header else "no header"
                    )
                    table.notes.append(f"Found {seen}, unlike in training, so went by position.")
                return dict(zip(names, table.columns, strict=True))
        whose = "The training table had" if table.has_header else "It seems to have"
        raise DataError(
            f"{table.source} has {counted(len(table.columns), 'column')}. {whose} no header, so "
            f"they go by position, and there must be {len(self.columns)}, or "
            f"{len(without_target)} without the target: {listed(self.columns)}."
        )

    def read(self, cells: Cells) -> list[Values]:
        """Each feature's value in every row."""
        columns = self.locate(cells.table, [feature.name for feature in self.features])
        return [x.read(cells, column) for x, column in zip(self.features, columns, strict=True)]

    def encode(self, values: list[Values], rows: Values, dtype: Any) -> Values:
        """The network's inputs, (rows, inputs), for some rows of what `read` returned."""
        edges = np.cumsum([0, *[len(feature.inputs) for feature in self.features]]).tolist()
        size = len(rows) * edges[-1] * np.dtype(dtype).itemsize
        check_memory("The encoded table", size, "Use fewer rows, or --drop some columns.")
        encoded = np.zeros((len(rows), edges[-1]), dtype)
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            block = slice(first, first + _ROWS_AT_ONCE)
            for feature, column, span in zip(self.features, values, pairwise(edges), strict=True):
                feature.encode(column.take(rows[block]), encoded[block, slice(*span)])
        return encoded

    def truth(self, data: Data, name: str | None = None) -> tuple[Values, Values]:
        """Each row's target, and the rows that have one. A note counts the others."""
        if isinstance(data, Arrays):
            cells = target_cells(data, isinstance(self.target, Classes))
            columns = cells.table.columns
        elif name is not None:
            cells, columns = data, [data.table.choose(name)]
        else:
            cells, columns = data, self.locate(data.table, [self.target.name])
        table, (values, present) = cells.table, self.target.read(cells, columns)
        if not present.any():
            raise DataError(f"{table.source}: no row has a value for {self.target.name!r}.")
        absent = table.row_numbers[~present]
        if len(absent):
            table.notes.append(
                f"Left out {counted(len(absent), 'row')} with no {self.target.name!r}: "
                f"{listed(absent.tolist())}."
            )
        return values, np.flatnonzero(present)


def target_cells(arrays: Arrays, classes: bool) -> Cells:
    """The targets as a table. If `classes` are wanted, one-hot rows become one column."""
    y, name = arrays.y, arrays.target_name
    if y is None:
        raise DataError(f"{arrays.source} has no targets. Name their array with --target.")
    if classes and y.shape[1] > 1:
        if not is_one_hot(y):
            raise ShapeError(
                f"{arrays.source}: classes need one label a row, or one-hot rows; "
                f"got other targets of shape {y.shape}."
            )
        y = y.argmax(axis=1)[:, None]
    columns = [Column.of(name, values) for values in y.T]
    return Cells(Table(arrays.source, columns, np.arange(len(y)), notes=arrays.notes))


def is_one_hot(y: Values | None) -> bool:
    """Whether each row has one high value among low ones: 0 and 1, or FANN's -1 and 1."""
    if y is None or y.shape[1] < 2 or y.dtype.kind not in "biuf":
        return False
    high = y == y.max()
    return bool((high.sum(axis=1) == 1).all() and (high | (y == y.min())).all())
