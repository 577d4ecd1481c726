"""A model's data: arrays matched to its inputs and outputs, and checked."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentError, DataError, ShapeError
from briskfit.graph.nodes import DType
from briskfit.nn.arrays import as_array, as_nest, check_labels, check_values, same_but_for_last_axis
from briskfit.nn.objective import Head, by_name
from briskfit.nn.symbolic import OpenShape, Symbolic

_LIMITS = {4: float(np.finfo(np.float32).max), 8: float(np.finfo(np.float64).max)}


class Dataset(NamedTuple):
    """Arrays with equal numbers of rows, in the user's own types and memory."""

    inputs: list[Values]
    #: For each output; `None` where it has none.
    targets: list[Values | None]
    sample_weights: list[Values | None]
    #: The int32 numbers of the rows to use, if not all are.
    chosen: Values | None = None

    @property
    def arrays(self) -> list[Values]:
        return [x for x in (*self.inputs, *self.targets, *self.sample_weights) if x is not None]

    @property
    def rows(self) -> int:
        return len(self.inputs[0] if self.chosen is None else self.chosen)

    @property
    def signature(self) -> Hashable:
        """What a program that reads this data depends on."""
        arrays = (*self.inputs, *self.targets, *self.sample_weights)
        return tuple([None if x is None else (x.shape[1:], x.dtype) for x in arrays])

    def part(self, rows: slice) -> Dataset:
        groups: Any = [[None if x is None else x[rows] for x in group] for group in self[:3]]
        return Dataset(*groups)


def per_name(given: Any, names: Sequence[str], ranks: Sequence[int], argument: str) -> list[Any]:
    """Take apart a list or dict of arrays. For one name, a list is of rows unless its rank says."""
    if len(names) == 1 and not isinstance(given, dict):
        listed = isinstance(given, list | tuple) and len(given) == 1
        return [given[0] if listed and getattr(given[0], "ndim", -1) >= ranks[0] else given]
    return by_name(as_nest(given), names, argument)


def label(argument: str, name: str, count: int) -> str:
    """How an error names one of `count` arrays."""
    return argument if count == 1 else f"{argument}[{name!r}]"


def fits(shape: tuple[int, ...], wanted: OpenShape) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(b is None or a == b for a, b in pairs)


def _reshaped(array: Values, wanted: OpenShape) -> Values | None:
    """The array in that shape, if adding or dropping a last axis of 1 is enough."""
    if fits(array.shape, wanted):
        return array
    if wanted[-1] == 1 and fits(array.shape, wanted[:-1]):
        return array[..., None]
    return array[..., 0] if array.shape[-1:] == (1,) and fits(array.shape[:-1], wanted) else None


def fit_input(value: Any, wanted: OpenShape, name: str) -> Values:
    """An array of the shape that a model's input has."""
    if value is None:
        raise ArgumentError(f"{name} is missing.")
    array = as_array(value, name)
    if array.ndim and not len(array):
        raise DataError(f"{name} has no rows.")
    fitted = _reshaped(array, wanted)
    if fitted is None:
        hint = " For one row, pass x[None]." if fits(array.shape, wanted[1:]) else ""
        raise ShapeError(f"The model takes {name} of shape {wanted}, got {array.shape}.{hint}")
    return fitted


def check_rows(arrays: Mapping[str, Values]) -> None:
    """Check that the arrays, by their names in errors, are equally long."""
    (first, reference), *others = arrays.items()
    for name, array in others:
        if array.shape[:1] != reference.shape[:1]:
            rows = len(array) if array.ndim else "no"
            raise ShapeError(f"{first} has {len(reference)} rows, but {name} has {rows}.")
    if len(reference) >= 2**31:
        raise DataError(f"{first} has {len(reference)} rows; the limit for one call is 2**31 - 1.")


def check_numbers(array: Values, name: str, dtype: DType, whole: bool = False) -> None:
    """Check that all values are finite in the model's float width."""
    limit = _LIMITS[dtype.itemsize]
    kind = "whole numbers" if whole else f"finite in float{8 * dtype.itemsize}"
    check_values(array, name, f"values must be {kind}", -limit, limit, whole)


def fit_targets(array: Values, head: Head, output: Symbolic, name: str, dtype: DType) -> Values:
    """Targets in the shape that the head's loss and metrics take, with their values checked."""
    shape, kinds = output.shape, head.targets
    if not shape:
        raise ShapeError(f"The output {head.name} is one number, but must have a row for each row.")
    for kind in dict.fromkeys(kinds):
        wanted = shape[:-1] if kind == "labels" and len(shape) > 1 else shape
        fitted = _reshaped(array, wanted)
        if fitted is None and kind != "any":
            raise ShapeError(
                f"The model's output has shape {shape}, so {name} must have shape {wanted}; "
                f"got {array.shape}.{_shape_hint(array, shape, kind)}"
            )
        if fitted is not None and kind == kinds[0]:
            array = fitted
    classes = shape[-1] or 0
    if "labels" in kinds and classes > 1:
        check_labels(array, name, classes)
    elif "binary" in kinds:
        check_values(array, name, "binary targets must lie from 0 to 1", -1e-6, 1 + 1e-6)
    elif "one_hot" in kinds:
        check_values(array, name, "one-hot targets must be finite and not negative", 0, _LIMITS[4])
    else:
        check_numbers(array, name, dtype)
    return array


def _shape_hint(array: Values, shape: OpenShape, kind: str) -> str:
    if kind == "labels" and fits(array.shape, shape):
        return ' For one-hot targets, use "categorical_crossentropy".'
    if kind == "one_hot" and same_but_for_last_axis(array.shape[1:], shape[1:-1]):
        return ' For class numbers, use "sparse_categorical_crossentropy".'
    return ""
