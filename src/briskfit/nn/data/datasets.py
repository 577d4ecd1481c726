"""A model's data: arrays matched to its inputs and outputs, and checked."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.batching import Batch
from briskfit.errors import DataError, ShapeError
from briskfit.graph.nodes import DType
from briskfit.nn.arrays import as_nest, check_values, label_rule, same_but_for_last_axis
from briskfit.nn.data.sequences import (
    Column,
    Sequences,
    as_column,
    differ_in_length,
    listed_rows,
    time_names,
)
from briskfit.nn.objective import Head, by_name
from briskfit.nn.tracing.symbolic import OpenShape, Symbolic, open_shape

_LIMITS = {4: float(np.finfo(np.float32).max), 8: float(np.finfo(np.float64).max)}


class Dataset(NamedTuple):
    """Arrays with equal numbers of rows, in the user's own types and memory."""

    inputs: list[Column]
    #: For each output; `None` where it has none.
    targets: list[Column | None]
    sample_weights: list[Column | None]
    #: The int32 numbers of the rows to use, if not all are.
    chosen: Values | None = None

    @property
    def arrays(self) -> list[Values]:
        """What a program reads: each array, or the three that make up `Sequences`."""
        arrays: list[Values] = []
        for x in (*self.inputs, *self.targets, *self.sample_weights):
            if x is not None:
                arrays += (x.values, x.starts, x.lengths) if isinstance(x, Sequences) else (x,)
        return arrays

    @property
    def rows(self) -> int:
        return len(self.inputs[0] if self.chosen is None else self.chosen)

    @property
    def signature(self) -> Hashable:
        """What a program that reads this data depends on."""
        columns = (*self.inputs, *self.targets, *self.sample_weights)
        forms = [None if x is None else (x.shape[1:], x.dtype) for x in columns]
        even = [x.even for x in self.inputs if isinstance(x, Sequences)]
        return (*forms, *even, *time_names(self.inputs)) if even else tuple(forms)

    @property
    def sequences(self) -> dict[str, Sequences]:
        """For the symbol of each time axis, an input that has it."""
        pairs = zip(time_names(self.inputs), self.inputs, strict=True)
        return {str(name): x for name, x in pairs if isinstance(x, Sequences)}

    @property
    def lengths(self) -> dict[str, Values]:
        return {name: column.lengths for name, column in self.sequences.items()}

    def rulers(self) -> list[Values]:
        """Arrays as long as the longest rows, by which a single call is told those lengths."""
        return [np.zeros(lengths.max(initial=1), np.int32) for lengths in self.lengths.values()]

    def total_lengths(self) -> Values:
        """Each row's steps over all inputs, chosen or not."""
        return sum(self.lengths.values(), np.zeros(len(self.inputs[0]), np.int32))

    def by_length(self) -> Values:
        """The rows from shortest to longest."""
        rows = np.arange(self.rows, dtype=np.int32) if self.chosen is None else self.chosen
        return rows[np.argsort(self.total_lengths()[rows], kind="stable")]

    def mapped(self, function: Callable[[Column], Column]) -> Dataset:
        groups: Any = [[None if x is None else function(x) for x in group] for group in self[:3]]
        return Dataset(groups[0], groups[1], groups[2], self.chosen)

    def part(self, rows: slice | Values) -> Dataset:
        return self.mapped(lambda column: column[rows])


def nest_of(given: Any) -> Any:
    """`as_nest`, except that lists of different lengths stay lists."""
    try:
        return as_nest(given)
    except ShapeError:
        return given


def per_name(given: Any, names: Sequence[str], ranks: Sequence[int], argument: str) -> list[Any]:
    """Take apart a list or dict of arrays. For one name, a list is of rows unless its rank says."""
    given = given.unpadded() if isinstance(given, Batch) else given
    if len(names) == 1 and not isinstance(given, dict):
        listed = isinstance(given, list | tuple) and len(given) == 1
        return [given[0] if listed and getattr(given[0], "ndim", -1) >= ranks[0] else given]
    return by_name(nest_of(given), names, argument)


def first_shapes(x: Any, several: bool, time: int) -> Any:
    """The shapes to build a model for. One axis alone is read as one feature.

    With `several`, a list of arrays that are equally long is one for each input.
    """

    def shape(value: Any) -> Any:
        sizes = open_shape(as_column(value, "x", None, time))
        return sizes if len(sizes) > 1 else (None, 1)

    x = nest_of(x.unpadded() if isinstance(x, Batch) else x)
    if isinstance(x, dict):
        return {name: shape(value) for name, value in x.items()}
    listed = isinstance(x, list | tuple) and (len(x) == 1 or several) and not differ_in_length(x)
    if listed and x and all(listed_rows(each) or np.ndim(each) > 1 for each in x):
        return [shape(each) for each in x] if len(x) > 1 else shape(x[0])
    return shape(x)


def label(argument: str, name: str, count: int) -> str:
    """How an error names one of `count` arrays."""
    return argument if count == 1 else f"{argument}[{name!r}]"


def fits(shape: tuple[int, ...], wanted: OpenShape) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(b is None or a == b for a, b in pairs)


def reshaped(array: Column, wanted: OpenShape) -> Column | None:
    """The array in that shape, if adding or dropping a last axis of 1 is enough."""
    if fits(array.shape, wanted):
        return array
    if wanted[-1] == 1 and fits(array.shape, wanted[:-1]):
        return array[..., None]
    return array[..., 0] if array.shape[-1:] == (1,) and fits(array.shape[:-1], wanted) else None


def fit_input(array: Column, wanted: OpenShape, name: str) -> Column:
    """The array in the shape that a model's input has."""
    if array.ndim and not len(array):
        raise DataError(f"{name} has no rows.")
    fitted = reshaped(array, wanted)
    if fitted is None:
        hint = " For one row, pass x[None]." if fits(array.shape, wanted[1:]) else ""
        if isinstance(array, Sequences) and None not in wanted[1:]:
            hint = " Its rows differ in shape. For sequences, give Input None as their length."
        raise ShapeError(f"The model takes {name} of shape {wanted}, got {array.shape}.{hint}")
    return fitted


def check_rows(arrays: Mapping[str, Column]) -> None:
    """Check that the arrays, by their names in errors, are equally long."""
    (first, reference), *others = arrays.items()
    for name, array in others:
        if array.shape[:1] != reference.shape[:1]:
            rows = len(array) if array.ndim else "no"
            raise ShapeError(f"{first} has {len(reference)} rows, but {name} has {rows}.")
    if len(reference) >= 2**31:
        raise DataError(f"{first} has {len(reference)} rows; the limit for one call is 2**31 - 1.")


def check_column(
    column: Column, name: str, wanted: str, low: float, high: float, whole: bool = False
) -> None:
    """`check_values`, for sequences too."""
    if isinstance(column, Sequences):
        check_values(column.values, name, wanted, low, high, whole, column.row_of)
    else:
        check_values(column, name, wanted, low, high, whole)


def check_numbers(array: Column, name: str, dtype: DType, whole: bool = False) -> None:
    """Check that all values are finite in the model's float width."""
    limit = _LIMITS[dtype.itemsize]
    kind = "whole numbers" if whole else f"finite in float{8 * dtype.itemsize}"
    check_column(array, name, f"values must be {kind}", -limit, limit, whole)


def fit_targets(array: Column, head: Head, output: Symbolic, name: str, dtype: DType) -> Column:
    """Targets in the shape that the head's loss and metrics take, with their values checked."""
    shape, kinds = output.shape, head.targets
    if not shape:
        raise ShapeError(f"The output {head.name} is one number, but must have a row for each row.")
    for kind in dict.fromkeys(kinds):
        wanted = shape[:-1] if kind == "labels" and len(shape) > 1 else shape
        fitted = reshaped(array, wanted)
        if fitted is None and kind != "any":
            raise ShapeError(
                f"The model's output has shape {shape}, so {name} must have shape {wanted}; "
                f"got {array.shape}.{_shape_hint(array, shape, kind)}"
            )
        if fitted is not None and kind == kinds[0]:
            array = fitted
    classes = shape[-1] or 0
    if "labels" in kinds and classes > 1:
        check_column(array, name, label_rule(classes), 0, classes - 1, whole=True)
    elif "binary" in kinds:
        check_column(array, name, "binary targets must lie from 0 to 1", -1e-6, 1 + 1e-6)
    elif "one_hot" in kinds:
        check_column(array, name, "one-hot targets must be finite and not negative", 0, _LIMITS[4])
    else:
        check_numbers(array, name, dtype)
    return array


def _shape_hint(array: Column, shape: OpenShape, kind: str) -> str:
    if kind == "labels" and fits(array.shape, shape):
        return ' For one-hot targets, use "categorical_crossentropy".'
    if kind == "one_hot" and same_but_for_last_axis(array.shape[1:], shape[1:-1]):
        return ' For class numbers, use "sparse_categorical_crossentropy".'
    return ""
