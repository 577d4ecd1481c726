"""What a model predicts: one of several classes, or quantities. Each knows its scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import DataError
from briskfit.formats.phrases import counted, listed
from briskfit.formats.tables import Cells, Column
from briskfit.formats.tables.spellings import category_key
from briskfit.formats.tables.table import spell
from briskfit.limits import check_count
from briskfit.tabular.kinds import FEW, kind_of

MOST_CLASSES = 10_000

Scores = dict[str, Any]


@dataclass
class Classes:
    """The network has an output for each label."""

    name: str
    labels: list[str]
    #: The class that most training rows have, if that is known.
    usual: int | None = None
    task = "classification"

    def read(self, cells: Cells, columns: Sequence[Column]) -> tuple[Values, Values]:
        """Each row's class, and whether it has one."""
        keys, labels, codes = cells.categories(columns[0])
        places = {category_key(label): place for place, label in enumerate(self.labels)} | {"": -1}
        classes = np.array([places.get(key, -2) for key in keys], np.int32)[codes]
        unknown = [label for key, label in zip(keys, labels, strict=True) if key not in places]
        if unknown:
            raise cells.table.error(
                int(np.argmax(classes == -2)),
                columns[0],
                f"unknown label{'s' * (len(unknown) > 1)} {listed(unknown)} in "
                f"{counted(np.count_nonzero(classes == -2), 'row')}. The model was trained on "
                f"{listed(self.labels)}. Correct the labels, or train with them.",
            )
        return classes, classes >= 0

    def remember(self, truth: Values) -> None:
        """Keep the best constant answer to the training rows, as a baseline for scores."""
        self.usual = int(np.bincount(truth).argmax())

    def score(self, truth: Values, outputs: Values) -> Scores:
        right = outputs.argmax(axis=1) == truth
        scores: Scores = {"rows": len(truth), "accuracy": float(right.mean())}
        if self.usual is not None:
            scores["baseline_accuracy"] = float(np.mean(truth == self.usual))
        counts, hits = np.bincount(truth).tolist(), np.bincount(truth, right).tolist()
        scores["classes"] = {
            self.labels[place]: {"rows": counts[place], "recall": hits[place] / counts[place]}
            for place in np.flatnonzero(counts)
        }
        return scores

    def typed_labels(self) -> Values:
        """The labels as a data frame would hold them: truth values, numbers or text."""
        keys = [category_key(label) for label in self.labels]
        if set(keys) == {"false", "true"}:
            return np.array([key == "true" for key in keys])
        try:
            numbers = np.array(self.labels, np.float64)
        except ValueError:
            return np.array(self.labels, object)
        if [x.removesuffix(".0") for x in self.labels] != list(map(spell, numbers)):
            return np.array(self.labels, object)
        return numbers if (numbers % 1).any() else numbers.astype(np.int64)


@dataclass
class Quantities:
    """The network has an output for each quantity, in its own units."""

    name: str
    width: int = 1
    #: The mean of each in the training rows, if that is known.
    usual: list[float] | None = None
    task = "regression"

    def read(self, cells: Cells, columns: Sequence[Column]) -> tuple[Values, Values]:
        """Each row's quantities, and whether it has them all."""
        if len(columns) != self.width:
            raise DataError(
                f"The model predicts {counted(self.width, 'number')} for each row, but "
                f"{cells.table.source} has {len(columns)}."
            )
        values = np.stack([cells.numbers(column) for column in columns], axis=1)
        return values, ~np.isnan(values.sum(axis=1))

    def remember(self, truth: Values) -> None:
        self.usual = truth.mean(axis=0).tolist()

    def score(self, truth: Values, outputs: Values) -> Scores:
        errors, variance = np.mean(np.square(outputs - truth), axis=0), truth.var(axis=0)
        # As in scikit-learn, a constant target scores 1 if it is met exactly, and 0 otherwise.
        unexplained = np.divide(errors, variance, out=np.sign(errors), where=variance > 0)
        scores: Scores = {
            "rows": len(truth),
            "rmse": float(np.sqrt(errors.mean())),
            "r2": float(1 - unexplained.mean()),
            "mae": float(np.abs(outputs - truth).mean()),
        }
        if self.usual is not None:
            scores["baseline_rmse"] = float(np.sqrt(np.mean(np.square(truth - self.usual))))
        return scores


Target = Classes | Quantities


def _looks_like_classes(cells: Cells, column: Column) -> bool:
    kind = kind_of(cells, column)
    if kind == "date":
        raise DataError(
            f"{cells.table.source}, column {column.name!r}: dates cannot be predicted. "
            "Convert them to numbers of days, or pass --task classification."
        )
    if kind == "category":
        return True
    values = cells.numbers(column)
    distinct = np.unique(values[~np.isnan(values)])
    few = len(distinct) <= min(FEW, len(values) / 3)
    return len(distinct) <= 2 or (few and not (distinct % 1).any())


def choose_target(cells: Cells, columns: Sequence[Column], name: str, task: str | None) -> Target:
    """Words, two values, or a few whole numbers that repeat are classes, unless `task` says."""
    column, place = columns[0], f"{cells.table.source}, column {name!r}"
    if len(columns) > 1 and task == Classes.task:
        raise DataError(f"{place}: classes need one label a row, or one-hot rows; got neither.")
    if len(columns) > 1 or task == Quantities.task:
        return Quantities(name, len(columns))
    if task is None and not _looks_like_classes(cells, column):
        return Quantities(name)
    keys, spelt, _ = cells.categories(column)
    labels = [label for key, label in zip(keys, spelt, strict=True) if key]
    if len(labels) < 2:
        got = f"only {listed(labels)}" if labels else "no values"
        raise DataError(f"{place}: a target needs two or more values, got {got}.")
    if task is None and len(labels) > max(FEW, len(cells.table) / 2):
        raise DataError(
            f"{place}: {len(labels):,} different labels in {len(cells.table):,} rows look like "
            f"identifiers: {listed(labels, 3)}. Check --target, or pass --task classification."
        )
    check_count("classes", len(labels), MOST_CLASSES, "Check --target and --task.")
    # Numbers in their own order, so that output 2 is class 2 and not class 10.
    return Classes(name, sorted(labels, key=_natural_order))


def _natural_order(label: str) -> tuple[float, str]:
    key = category_key(label)
    return float(key) if key.removeprefix("-").isdecimal() else np.inf, key
