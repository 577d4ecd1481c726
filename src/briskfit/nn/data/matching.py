"""Matching what users pass to a model's inputs and outputs, and the rules for its values."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.batching import Batch
from briskfit.errors import ArgumentError, DataError, ShapeError
from briskfit.graph.nodes import DType
from briskfit.nn.arguments import by_name
from briskfit.nn.arrays import as_nest, same_but_for_last_axis
from briskfit.nn.data import sequences
from briskfit.nn.data.datasets import Dataset
from briskfit.nn.data.sequences import Column, Sequences, as_column, differ_in_length, listed_rows
from briskfit.nn.objective import Head
from briskfit.nn.rules import Rule, check_values, label_rule, number_rule
from briskfit.nn.tracing.symbolic import OpenShape, Symbolic, open_shape

_MOST = float(np.finfo(np.float32).max)
_WEIGHTS = Rule("weights must be finite and not negative", 0, _MOST)
_BINARY = Rule("binary targets must lie from 0 to 1", -1e-6, 1 + 1e-6)
_ONE_HOT = Rule("one-hot targets must be finite and not negative", 0, _MOST)


def nest_of(given: Any) -> Any:
    """`as_nest`, except that lists of different lengths stay lists."""
    try:
        return as_nest(given)
    except ShapeError:
        return given


def per_name(given: Any, names: Sequence[str], rank: int, argument: str) -> list[Any]:
    """An entry for each name. For one name, a list is of rows, or of one array of `rank`."""
    given = given.unpadded() if isinstance(given, Batch) else given
    if len(names) == 1 and not isinstance(given, dict):
        listed = isinstance(given, list | tuple) and len(given) == 1
        return [given[0] if listed and getattr(given[0], "ndim", -1) >= rank else given]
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
            theirs = f"has {len(array)}" if array.ndim else "is one number"
            raise ShapeError(f"{first} has {len(reference)} rows, but {name} {theirs}.")
    if len(reference) >= 2**31:
        raise DataError(f"{first} has {len(reference)} rows; the limit for one call is 2**31 - 1.")


class Ruled(NamedTuple):
    """A column whose values are yet to be checked."""

    column: Column
    name: str
    rule: Rule

    def check(self) -> None:
        if isinstance(self.column, Sequences):
            check_values(self.column.values, self.name, *self.rule, row_of=self.column.row_of)
        else:
            check_values(self.column, self.name, *self.rule)


def fit_truth(
    inputs: Mapping[str, Column],
    head: Head,
    output: Symbolic,
    targets: tuple[str, Any],
    weights: tuple[str, Any],
    dtype: DType,
) -> tuple[Ruled | None, Ruled | None]:
    """One output's targets and sample weights, each of which comes with its name in errors."""
    if not head.targets:
        return None, None
    timed = any(isinstance(column, Sequences) for column in inputs.values())
    axis = sequences.time_axis(output.shape) if timed else None
    name, given = targets
    if given is None:
        raise ArgumentError(f"{name} is missing: the loss or a metric needs targets.")
    column = sequences.as_steps(given, name, axis)
    check_rows({**inputs, name: column})
    column = _fit_targets(column, head, output.shape, name)
    truth = Ruled(column, name, _target_rule(head, output.shape, dtype))
    name, given = weights
    if given is None:
        return truth, None
    column = sequences.as_weights(given, name, axis)
    check_rows({**inputs, name: column})
    return truth, Ruled(column, name, _WEIGHTS)


def _fit_targets(array: Column, head: Head, shape: OpenShape, name: str) -> Column:
    """Targets in the shape that the head's loss and metrics take."""
    if not shape:
        raise ShapeError(f"The output {head.name} is one number, but must have a row for each row.")
    kinds = head.targets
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
    return array


def _target_rule(head: Head, shape: OpenShape, dtype: DType) -> Rule:
    kinds, classes = head.targets, shape[-1] or 0
    if "labels" in kinds and classes > 1:
        return label_rule(classes)
    if "binary" in kinds:
        return _BINARY
    return _ONE_HOT if "one_hot" in kinds else number_rule(dtype)


def _shape_hint(array: Column, shape: OpenShape, kind: str) -> str:
    if kind == "labels" and fits(array.shape, shape):
        return ' For one-hot targets, use "categorical_crossentropy".'
    if kind == "one_hot" and same_but_for_last_axis(array.shape[1:], shape[1:-1]):
        return ' For class numbers, use "sparse_categorical_crossentropy".'
    return ""


def form_of(given: Sequence[Any]) -> Hashable | None:
    """All that matching reads of (x, y, sample_weight), if each is a plain array or absent."""
    form: tuple[Any, ...] = ()
    for array in given:
        if type(array) is np.ndarray and array.flags.aligned:
            form += (array.shape, array.dtype)
        elif array is None:
            form += (None,)
        else:
            return None
    return form


class Match:
    """How arrays of one form fitted a model. Others of that form need only their values checked."""

    def __init__(self, ruled: Sequence[Ruled]) -> None:
        self._columns = [(each.column.shape, (each.name, *each.rule)) for each in ruled]

    @staticmethod
    def is_enough(given: Sequence[Any], data: Dataset) -> bool:
        """Whether the data set is those arrays as they are, but for a last axis of 1."""
        columns = [column for group in data.groups for column in group]
        return len(columns) == len(given) and all(
            column is array or (type(column) is np.ndarray and column.dtype == array.dtype)
            for array, column in zip(given, columns, strict=True)
        )

    def dataset(self, given: Sequence[Values]) -> Dataset:
        columns: list[Any] = list(given)
        for place, (shape, arguments) in enumerate(self._columns):
            array = columns[place]
            check_values(array, *arguments)
            if array.shape != shape:
                columns[place] = array.reshape(shape)
        return Dataset(columns[:1], columns[1:2], columns[2:])
