"""Copies of small column-major arrays, such as most data frames give, with each row together.

To read a shuffled row of a column-major array costs a cache line for each of its values.
"""

from __future__ import annotations

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.nn.arrays import chunks
from briskfit.nn.data.datasets import Dataset
from briskfit.nn.data.sequences import Column, Sequences

#: Bytes that the copies may take together. Larger data is read where it lies.
BUDGET = 64 << 20


class RowMajor:
    """`data` is the data set given, with a copy in place of each such array that fits."""

    def __init__(self, data: Dataset) -> None:
        self._copies: list[tuple[Values, Values]] = []
        self.data = data.mapped(self._place) if any(map(_is_column_major, data.arrays)) else data
        self.refresh()

    def _place(self, column: Column) -> Column:
        if isinstance(column, Sequences) or not _is_column_major(column):
            return column
        if column.nbytes + sum(copy.nbytes for copy, _ in self._copies) > BUDGET:
            return column
        copy = np.empty(column.shape, column.dtype)
        self._copies.append((copy, column))
        return copy

    def refresh(self) -> None:
        """Bring the copies up to date. NumPy transposes faster in chunks that fit the cache."""
        for copy, original in self._copies:
            for start, chunk in chunks(original):
                copy[start : start + len(chunk)] = chunk


def _is_column_major(array: Values) -> bool:
    """Whether the next row is nearer than the next value along some other axis."""
    if array.flags.c_contiguous:
        return False
    first, *others = map(abs, array.strides)
    return any(step > first for step, size in zip(others, array.shape[1:], strict=True) if size > 1)
