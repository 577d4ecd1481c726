"""Helpers that prepare labels and sequences."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import DataError, ShapeError
from briskfit.nn.arguments import one_of, whole
from briskfit.nn.arrays import as_array
from briskfit.nn.rules import check_labels, check_values


def to_categorical(x: Any, num_classes: int | None = None) -> Values:
    """One-hot rows for class numbers, on a new last axis or in place of a last axis of 1."""
    labels = as_array(x, "x")
    if labels.ndim > 1 and labels.shape[-1] == 1:
        labels = labels[..., 0]
    limit = 2**31 if num_classes is None else whole("num_classes", num_classes)
    check_labels(np.atleast_1d(labels), "x", limit)
    if num_classes is None and not labels.size:
        raise DataError("x has no labels to count the classes from. Pass num_classes.")
    return (labels[..., None] == np.arange(num_classes or int(labels.max()) + 1)).astype(float)


def pad_sequences(
    sequences: Iterable[Any],
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> Values:
    """One array of sequences, padded or cut to `maxlen` at their start ("pre") or end ("post")."""
    one_of("padding", padding, "pre", "post")
    one_of("truncating", truncating, "pre", "post")
    arrays = [np.asarray(sequence) for sequence in sequences]
    step = next((array.shape[1:] for array in arrays if array.size), ())
    for place, array in enumerate(arrays):
        if not array.ndim or (array.size and array.shape[1:] != step):
            raise ShapeError(
                f"Sequence {place} has shape {array.shape}, but each must be a list of steps "
                f"of shape {step}."
            )
    length = max(map(len, arrays), default=0) if maxlen is None else whole("maxlen", maxlen, 0)
    _check_fits(np.atleast_1d(value), "value", dtype)
    padded = np.full((len(arrays), length, *step), value, dtype)
    for place, (row, array) in enumerate(zip(padded, arrays, strict=True)):
        if count := min(length, len(array)):
            kept = array[-count:] if truncating == "pre" else array[:count]
            _check_fits(kept, f"Sequence {place}", dtype)
            row[slice(-count, None) if padding == "pre" else slice(count)] = kept
    return padded


def _check_fits(values: Values, name: str, dtype: Any) -> None:
    """NumPy would turn a number that an integer type cannot hold into another."""
    if np.dtype(dtype).kind in "iu" and values.dtype.kind in "iuf":
        span = np.iinfo(dtype)
        wanted = f"it does not fit {span.dtype}, so pass another dtype"
        check_values(values, name, wanted, span.min, span.max)
