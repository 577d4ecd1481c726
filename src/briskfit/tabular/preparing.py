"""From raw data to the arrays that a network trains and is validated on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentError, DataError
from briskfit.formats.arrays import Arrays
from briskfit.formats.phrases import listed
from briskfit.formats.tables import Cells
from briskfit.tabular.kinds import choose_features, date_order
from briskfit.tabular.preprocessing import Preprocessing, is_one_hot, target_cells
from briskfit.tabular.targets import Classes, Quantities, choose_target

#: With fewer rows than this, a score on a share of them would be noise, and each is needed.
_ENOUGH_TO_HOLD_OUT = 20


@dataclass(frozen=True)
class Choices:
    """What a user may decide in place of us. Columns go by name or by position."""

    target: str | None = None
    task: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    validation: float = 0.15
    seed: int = 0


class Prepared(NamedTuple):
    """The first `training` rows are to train on, and the rest to validate on."""

    preprocessing: Preprocessing
    x: Values
    y: Values
    training: int
    #: How the validation rows were chosen.
    split: str


def prepare_arrays(arrays: Arrays, choices: Choices) -> Prepared:
    """Choose the task and split the rows. The inputs need no encoding."""
    if choices.drop or choices.categorical or choices.numeric:
        raise ArgumentError(
            f"--drop, --categorical and --numeric choose columns of a table, but {arrays.source} "
            "holds arrays. Leave them out."
        )
    one_hot = choices.task != Quantities.task and is_one_hot(arrays.y)
    task = Classes.task if one_hot else choices.task
    cells = target_cells(arrays, task == Classes.task)
    target = choose_target(cells, cells.table.columns, arrays.target_name, task)
    if one_hot and arrays.y is not None:
        # An output for every column, even one that no training row has set.
        target = Classes(target.name, [str(place) for place in range(arrays.y.shape[1])])
    preprocessing = Preprocessing(target)
    truth, rows = preprocessing.truth(arrays)
    order, training, split = _split(truth, rows, choices, None)
    return Prepared(preprocessing, arrays.x[order], truth[order], training, split)


def prepare_table(cells: Cells, choices: Choices) -> Prepared:
    """Choose the task, split the rows, and fit the features on those to train on."""
    table = cells.table
    if choices.target is None:
        raise ArgumentError(
            f"Say which column to predict, with --target: {listed(table.names, 30)}."
        )
    aim = table.choose(choices.target)
    dropped = {table.choose(name).name: "dropped" for name in choices.drop}
    forced = {table.choose(name).name: "category" for name in choices.categorical}
    forced |= {table.choose(name).name: "number" for name in choices.numeric}
    if aim.name in dropped | forced:
        raise ArgumentError(
            f"{aim.name!r} is the target, so it cannot be dropped or given a kind. "
            "To say what it holds, use --task."
        )
    target = choose_target(cells, [aim], aim.name, choices.task)
    made = Preprocessing(target, [], table.names, {}, table.has_header, table.separator)
    truth, rows = made.truth(cells)

    columns = [x for x in table.columns if x is not aim and x.name not in dropped]
    timeline = date_order(cells, [x for x in table.columns if x is not aim])
    order, training, split = _split(truth, rows, choices, timeline)
    made.features, set_aside = choose_features(cells, columns, order[:training], forced)
    made.set_aside, made.spelling = dropped | set_aside, cells.spelling
    if not made.features:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in list(made.set_aside.items())[:10])
        raise DataError(
            f"{table.source} has no column to predict {aim.name!r} from. "
            + (f"Set aside: {reasons}. See --categorical." if reasons else "Check --separator.")
        )

    noted = len(table.notes)
    values = made.read(cells)
    # What only validation rows hold is no news to the user.
    del table.notes[noted:]
    dtype = np.float64 if any(map(is_blurred, values)) else np.float32
    return Prepared(made, made.encode(values, order, dtype), truth[order], training, split)


def is_blurred(values: Values) -> bool:
    """Whether float32 would lose much of the differences between these values."""
    if values.dtype.kind != "f":
        return False
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    return bool(np.any((high > low) & (np.abs(high) > 1e4 * (high - low))))


def _split(
    truth: Values, rows: Values, choices: Choices, timeline: tuple[str, int] | None
) -> tuple[Values, int, str]:
    """The rows with those to train on first, how many those are, and how they were chosen."""
    if not choices.validation:
        return rows, len(rows), "as asked"
    if len(rows) < _ENOUGH_TO_HOLD_OUT:
        return rows, len(rows), f"with under {_ENOUGH_TO_HOLD_OUT} rows"
    training = len(rows) - min(max(1, round(choices.validation * len(rows))), len(rows) - 2)
    if timeline is not None:
        # A random choice would let the model see the future of each row that it is scored on.
        name, direction = timeline
        end = "last" if direction > 0 else "first"
        return rows[::direction], training, f"the {end} ones, which are the latest by {name!r}"
    rows = np.random.default_rng(choices.seed).permutation(rows)
    if truth.ndim > 1:
        return rows, training, "chosen at random"
    # Sorted by how far through its class each row is, every stretch has the classes' shares.
    rows = rows[np.argsort(truth[rows], kind="stable")]
    classes = truth[rows]
    ranks = np.arange(len(rows)) - np.searchsorted(classes, classes)
    progress = np.where(ranks, (ranks + 0.5) / np.bincount(classes)[classes], 0)
    return rows[np.argsort(progress, kind="stable")], training, "chosen at random from each class"
