"""Rows whose lengths are known only at run time, kept end to end with no padding."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import DataError, ShapeError
from briskfit.graph.nodes import DType
from briskfit.nn.arrays import as_array
from briskfit.nn.tracing.symbolic import OpenShape

_MOST_STEPS = 2**31 - 1


@dataclasses.dataclass(frozen=True, eq=False)
class Sequences:
    """It stands for an array of `shape`, which has `None` for the time axis.

    Attributes:
        values: The steps of all rows, on axis 0.
        starts, lengths: For each row, where its steps are, as int32.
        axis: Where time is in the batches that the model sees.
        even: Whether the rows came as one array, so that there is never any padding.
    """

    values: Values
    starts: Values
    lengths: Values
    axis: int = 1
    even: bool = False

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def shape(self) -> tuple[Any, ...]:
        step = self.values.shape[1:]
        return (len(self), *step[: self.axis - 1], None, *step[self.axis - 1 :])

    @property
    def ndim(self) -> int:
        return self.values.ndim + 1

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    def __getitem__(self, key: Any) -> Sequences:
        """Some of the rows, or for `[..., index]`, part of each step."""
        if isinstance(key, tuple):
            return dataclasses.replace(self, values=self.values[key])
        return dataclasses.replace(self, starts=self.starts[key], lengths=self.lengths[key])

    def row_of(self, step: int) -> int:
        return int(np.searchsorted(self.starts, step, "right")) - 1


#: One input or target of a data set.
Column: TypeAlias = Values | Sequences


def time_axis(shape: OpenShape) -> int | None:
    """The axis, other than the batch's, whose size is open, if there is just one."""
    return shape.index(None, 1) if shape[1:].count(None) == 1 else None


def listed_rows(value: Any) -> Sequence[Any] | None:
    """The items of a list, a series or an array of objects, if they are arrays or lists."""
    if not isinstance(value, list | tuple):
        if getattr(value, "ndim", 0) != 1 or getattr(value, "dtype", None) != np.dtype(object):
            return None
        value = list(value)
    has_steps = value and (isinstance(value[0], list | tuple) or getattr(value[0], "ndim", 0))
    return value if has_steps else None


def differ_in_length(value: Any, axis: int = 1) -> bool:
    rows = listed_rows(value) or ()
    try:
        return len(set(map(len, rows) if axis == 1 else map(np.shape, rows))) > 1
    except (TypeError, ValueError):
        return False


def as_column(value: Any, name: str, axis: int | None, guess: int = 1) -> Column:
    """Listed rows become `Sequences` if the model has a time `axis`, or their lengths differ."""
    rows = listed_rows(value)
    if rows is None or (axis is None and not differ_in_length(rows, guess)):
        return as_array(value if rows is None else rows, name)
    arrays = [as_array(row, f"{name}[{place}]") for place, row in enumerate(rows)]
    # An empty list says nothing of the shape or the type of its steps.
    model = next((array for array in arrays if array.size), arrays[0])
    axis = min((axis or guess) % (model.ndim + 1), max(model.ndim, 1))
    if axis > 1:
        arrays = [np.moveaxis(x, axis - 1, 0) if x.ndim == model.ndim else x for x in arrays]
        model = np.moveaxis(model, axis - 1, 0)
    for place, array in enumerate(arrays):
        if array.shape != (0,) and (not array.ndim or array.shape[1:] != model.shape[1:]):
            raise ShapeError(
                f"The rows of {name} differ in shape: row {place} is {np.shape(rows[place])}, but "
                f"others have steps of shape {model.shape[1:]}. Only their lengths may differ."
            )
    lengths = np.fromiter(map(len, arrays), np.int64, len(arrays))
    if lengths.sum() > _MOST_STEPS:
        raise DataError(f"{name} has {lengths.sum()} steps; the limit for one call is 2**31 - 1.")
    # With no steps at all, one that no row owns keeps back ends clear of empty buffers.
    filled = [array for array in arrays if len(array)] or [np.zeros((1, *model.shape[1:]))]
    values = as_array(np.concatenate(filled), name)
    starts = np.cumsum(lengths) - lengths
    return Sequences(values, starts.astype(np.int32), lengths.astype(np.int32), axis)


def is_viewable(array: Values, axis: int) -> bool:
    """Whether `as_even` needs no copy."""
    return axis == 1 and array.flags.c_contiguous and 0 < array.size <= _MOST_STEPS


def as_even(array: Values, axis: int) -> Sequences:
    """An array as sequences, so that one program serves every length."""
    array = np.moveaxis(array, axis, 1) if axis != 1 else array
    rows, steps, *step = array.shape
    starts, lengths = np.arange(rows, dtype=np.int32) * steps, np.full(rows, steps, np.int32)
    return Sequences(array.reshape(rows * steps, *step), starts, lengths, axis, even=True)


def as_steps(value: Any, name: str, axis: int | None) -> Column:
    """Targets or weights for an output that has time on `axis`, or for `None`, has no time."""
    column = as_array(value, name) if axis is None else as_column(value, name, axis)
    if isinstance(column, Sequences) or axis is None or column.ndim <= axis:
        return column
    return as_even(column, axis)


def as_weights(value: Any, name: str, axis: int | None) -> Column:
    """The same, except that a column of numbers is a weight for each row."""
    is_column = getattr(value, "shape", ())[1:] == (1,)
    return as_steps(value, name, None if is_column else axis)


def with_open_time(columns: Sequence[Column], shapes: Sequence[OpenShape]) -> list[Column]:
    """The inputs, as `Sequences` wherever the model leaves time open.

    Arrays that would have to be copied, such as sliding windows, keep their fixed length instead.
    """
    axes = list(map(time_axis, shapes))
    pairs = [(x, axis) for x, axis in zip(columns, axes, strict=True) if axis is not None]
    if not any(isinstance(x, Sequences) for x, _ in pairs) and not all(
        isinstance(x, np.ndarray) and is_viewable(x, axis) for x, axis in pairs
    ):
        return list(columns)
    return [
        x if axis is None or isinstance(x, Sequences) else as_even(x, axis)
        for x, axis in zip(columns, axes, strict=True)
    ]


def time_names(inputs: Sequence[Column]) -> list[str | None]:
    """The symbol of each input's length. Inputs whose rows are equally long share one."""
    firsts: dict[str, Sequences] = {}

    def name(column: Sequences) -> str:
        for known, first in firsts.items():
            if np.array_equal(first.lengths, column.lengths):
                return known
        firsts[fresh := f"time{len(firsts) or ''}"] = column
        return fresh

    return [name(column) if isinstance(column, Sequences) else None for column in inputs]
