"""Turning what users pass into arrays that a back end can read."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentTypeError, DataError, ShapeError
from briskfit.graph.nodes import FLOAT32, FLOAT64, DType

#: Elements in a chunk of a scan: enough to hide Python's overhead, few enough to stay in cache.
_CHUNK = 1 << 17
#: Up to this many rows, a data frame is converted in less time than it takes to list its types.
_FEW_ROWS = 32


def as_nest(value: Any) -> Any:
    """Nested lists of numbers as one array. Lists and dicts of arrays are left as they are."""
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(value, list | tuple) and isinstance(first, numbers.Number | np.bool_):
        return as_array(value, "The input")
    if isinstance(value, dict):
        return {key: as_nest(item) for key, item in value.items()}
    return value


def as_array(value: Any, name: str) -> Values:
    """An array of real numbers. It is a copy only if no back end could read the original."""
    array = value if type(value) is np.ndarray else _converted(value, name)
    dtype = array.dtype
    if dtype.kind not in "biuf":
        array = _as_numbers(array, name)
    elif dtype.kind == "f" and dtype not in (FLOAT32, FLOAT64):
        with np.errstate(over="ignore"):
            array = array.astype(FLOAT32 if dtype.itemsize <= 4 else FLOAT64)
    elif not (dtype.isnative and array.flags.aligned):
        array = array.astype(dtype.newbyteorder("="))
    return array


def _converted(value: Any, name: str) -> Values:
    if hasattr(value, "columns"):
        return _from_frame(value, name)
    if hasattr(value, "toarray"):
        raise ArgumentTypeError(f"{name} is a sparse matrix. Pass its toarray().")
    if not (hasattr(value, "__array__") or isinstance(value, Sequence | numbers.Number)):
        raise ArgumentTypeError(
            f"{name} must be an array, a data frame or nested lists, got {type(value).__name__}."
        )
    if hasattr(value, "mask") and np.ma.is_masked(value):
        row = np.argwhere(np.atleast_1d(np.ma.getmaskarray(value)))[0, 0]
        raise DataError(f"{name} has a masked value in row {row}. Fill it in, or drop the row.")
    try:
        return np.asarray(value)
    except ValueError:
        raise ShapeError(f"The rows of {name} differ in shape. Pad them to one shape.") from None


def _from_frame(frame: Any, name: str) -> Values:
    if not hasattr(frame, "to_numpy"):
        array = np.asarray(frame)
    elif len(frame) > _FEW_ROWS and (common := _common_type(frame)) is not None:
        array = frame.to_numpy(common)
    else:
        array = frame.to_numpy()  # `np.asarray` takes twenty times as long to give the same.
    if array.dtype.kind in "biuf":
        return array
    columns = [
        _as_numbers(array[:, place], f"Column {column!r} of {name}")
        for place, column in enumerate(frame.columns)
    ]
    return np.stack(columns, axis=1)


def _common_type(frame: Any) -> DType | None:
    """The type for columns of numbers and booleans, of which pandas would make Python objects."""
    types = set(getattr(frame, "dtypes", ()))
    plain = all(isinstance(each, np.dtype) and each.kind in "biuf" for each in types)
    return np.result_type(*types) if plain and len(types) > 1 else None


def _as_numbers(array: Values, name: str) -> Values:
    """Floats for an array of Python objects. Text is refused, even if it spells a number."""
    kinds = set(map(type, array.flat)) if array.dtype == object else {str}
    if all(issubclass(kind, numbers.Real | np.bool_) for kind in kinds):
        return array.astype(FLOAT64)
    for row, values in enumerate(np.atleast_1d(array)):
        for value in values.flat if isinstance(values, np.ndarray) and array.ndim > 1 else [values]:
            if array.dtype != object or not isinstance(value, numbers.Real | np.bool_):
                raise DataError(
                    f"{name} must hold real numbers, but row {row} has {value!r:.60}. "
                    "Encode text and categories as numbers, and fill in missing values."
                )
    return np.zeros(array.shape)


def columns_of(frame: Any) -> list[Any]:
    # Iterating over a pandas index takes several times as long.
    return frame.columns.tolist() if hasattr(frame.columns, "tolist") else list(frame.columns)


def by_columns(frame: Any, columns: list[Any], name: str) -> Any:
    """The given columns of a data frame, in the given order."""
    present = columns_of(frame)
    if present == columns:
        return frame
    missing = [column for column in columns if column not in present]
    if missing:
        raise DataError(f"{name} lacks columns that the model was fitted on: {missing}.")
    return frame[columns]


def chunks(array: Values, size: int = _CHUNK) -> list[tuple[int, Values]]:
    """Runs of rows with about `size` elements, each with the number of its first."""
    if array.size <= size:
        return [(0, array)]
    rows = max(1, size * len(array) // array.size)
    return [(start, array[start : start + rows]) for start in range(0, len(array), rows)]


def map_rows(function: Callable[[Values], Values], array: Values, dtype: Any) -> Values:
    """One value for each row, found a chunk at a time."""
    result = np.empty(len(array), dtype)
    for start, chunk in chunks(array):
        result[start : start + len(chunk)] = function(chunk)
    return result


def same_but_for_last_axis(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """Whether two shapes are equal, or would be without a trailing axis of 1."""
    return first in (second, (*second, 1)) or second == (*first, 1)
