"""What depends on the class of each row: class weights, and fair validation splits."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentError, ArgumentTypeError, DataError, ShapeError
from briskfit.graph.nodes import DType
from briskfit.nn.arguments import real
from briskfit.nn.arrays import map_rows
from briskfit.nn.data.datasets import Dataset
from briskfit.nn.data.matching import fits
from briskfit.nn.data.sequences import Column, Sequences
from briskfit.nn.objective import Head
from briskfit.nn.rules import check_values
from briskfit.nn.tracing.symbolic import Symbolic

_CLASSES = {"labels", "one_hot", "binary"}


def classes_of(targets: Column, output: Symbolic) -> Values | None:
    """The class of each row, if the targets can be read as one class a row."""
    if isinstance(targets, Sequences):
        return None
    if math.prod(targets.shape[1:]) == 1:
        return map_rows(_nearest_class, targets, np.int32)
    if targets.ndim == 2 and fits(targets.shape, output.shape):
        return map_rows(lambda rows: rows.argmax(1), targets, np.int32)
    return None


def _nearest_class(rows: Values) -> Values:
    # A value beyond 32 bits has no defined cast, and could land on a real class.
    return np.rint(rows.reshape(-1).astype(float)).clip(-(2**31), 2**31 - 1)


def weigh_classes(data: Dataset, output: Symbolic, class_weight: Any, dtype: DType) -> Dataset:
    """Turn `class_weight` into sample weights. A class that it leaves out has weight 1."""
    if not isinstance(class_weight, Mapping):
        raise ArgumentTypeError("class_weight must be a dict from class numbers to weights.")
    if len(data.targets) != 1 or data.sample_weights[0] is not None:
        raise ArgumentError(
            "class_weight needs a model with one output, and no sample_weight. "
            "Fold the classes' weights into sample_weight instead."
        )
    (targets,), count = data.targets, max(2, output.shape[-1] or 0)
    classes = None if targets is None else classes_of(targets, output)
    if classes is None:
        raise ShapeError("class_weight needs one class for each row. Use sample_weight instead.")
    check_values(classes, "y", f"class_weight needs classes from 0 to {count - 1}", 0, count - 1)
    table = np.ones(count, dtype)
    for key, weight in class_weight.items():
        if isinstance(key, str) or key not in range(count):
            raise ArgumentError(
                f"class_weight has the key {key!r}, but the classes are 0 to {count - 1}."
            )
        table[int(key)] = real(f"class_weight[{key}]", weight, 0)
    return data.weighted([map_rows(table.take, classes, dtype)])


def split(
    data: Dataset,
    heads: Sequence[Head],
    outputs: Sequence[Symbolic],
    share: float,
    generator: np.random.Generator | None,
) -> tuple[Dataset, Dataset]:
    """Hold out the last rows, or given a generator, a random share of each class."""
    kept = math.floor(data.rows * (1 - share))
    if not 0 < kept < data.rows:
        raise DataError(
            f"validation_split={share} of {data.rows} rows leaves none for training or validation."
        )
    classes = first_classes(data, heads, outputs)
    if generator is None:
        if classes is not None and _are_grouped(classes):
            raise DataError(
                "The rows are sorted by class, so the last ones, which validation_split holds out, "
                "are no fair sample. Pass validation_shuffle=True for a stratified random split."
            )
        return data.take(slice(kept)), data.take(slice(kept, None))
    order = generator.permutation(data.rows).astype(np.int32)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    # Evenly spaced picks from rows grouped by class take each class's share, to within one row.
    held = data.rows - kept
    picks = ((np.arange(held) + 0.5) * (data.rows / held)).astype(np.int64)
    parts = np.sort(np.delete(order, picks)), np.sort(order[picks])
    return data.choosing(parts[0]), data.choosing(parts[1])


def first_classes(
    data: Dataset, heads: Sequence[Head], outputs: Sequence[Symbolic]
) -> Values | None:
    """The classes of the first output that is a classification with one class a row."""
    for head, targets, output in zip(heads, data.targets, outputs, strict=True):
        classifies = _CLASSES.intersection(head.targets) or any(
            key.endswith(("accuracy", "acc")) for key in head.metrics
        )
        if classifies and targets is not None:
            return classes_of(targets, output)
    return None


def sampling_classes(
    data: Dataset, heads: Sequence[Head], outputs: Sequence[Symbolic]
) -> Values | None:
    """The same, or whatever the loss, the first targets if they are one whole number a row."""
    classes, targets = first_classes(data, heads, outputs), data.targets[0]
    if classes is None and isinstance(targets, np.ndarray) and targets.size == len(targets):
        return targets if (targets == np.rint(targets)).all() else None
    return classes


def _are_grouped(classes: Values) -> bool:
    starts = np.flatnonzero(classes[1:] != classes[:-1]) + 1
    return 0 < len(starts) == len(np.unique(classes[np.append(0, starts)])) - 1
