"""A model's data, and the runs of its rows that one native loop goes over."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.batching import BatchStatistics
from briskfit.nn.data.sequences import Column, Sequences, time_names

#: The numbers of rows that programs are made for, where a batch's size is not fixed.
BUCKETS = (1, 4, 16, 32, 64, 128, 256, 4096)


def bucket(rows: int) -> int:
    """A typical number of rows that stands for all those near it, so that they share a program."""
    for size in BUCKETS:
        if rows <= size:
            return size
    return BUCKETS[-1]


def step_bucket(rows: int) -> int:
    """`bucket` for training, which repays a closer fit: the next power of two."""
    return min(1 << (rows - 1).bit_length(), BUCKETS[-1])


@dataclasses.dataclass(eq=False)
class Dataset:
    """Arrays with equal numbers of rows, in the user's own types and memory. It never changes.

    Attributes:
        targets, sample_weights: For each output; `None` where it has none.
        chosen: The int32 numbers of the rows to use, if not all are.
        arrays: What a program reads: each array, or the three that make up `Sequences`.
        signature: What a program that reads this data depends on.
        sequences: For the symbol of each time axis, an input that has it.
    """

    inputs: list[Column]
    targets: list[Column | None]
    sample_weights: list[Column | None]
    chosen: Values | None = None

    def __post_init__(self) -> None:
        self.arrays: list[Values] = []
        self.sequences: dict[str, Sequences] = {}
        forms: list[Hashable] = []
        for x in (*self.inputs, *self.targets, *self.sample_weights):
            if x is None:
                forms.append(None)
            elif isinstance(x, Sequences):
                self.arrays += (x.values, x.starts, x.lengths)
                forms.append((x.shape[1:], x.dtype, x.even))
            else:
                self.arrays.append(x)
                forms.append((x.shape[1:], x.dtype))
        if Sequences in map(type, self.inputs):
            forms += (names := time_names(self.inputs))
            pairs = zip(names, self.inputs, strict=True)
            self.sequences = {str(name): x for name, x in pairs if isinstance(x, Sequences)}
        self.signature: Hashable = tuple(forms)

    @property
    def rows(self) -> int:
        return len(self.inputs[0] if self.chosen is None else self.chosen)

    @property
    def groups(self) -> list[list[Any]]:
        return [self.inputs, self.targets, self.sample_weights]

    @property
    def lengths(self) -> dict[str, Values]:
        return {name: column.lengths for name, column in self.sequences.items()}

    def rulers(self) -> list[Values]:
        """Arrays as long as the longest rows, by which a single call is told those lengths."""
        return [np.zeros(x.lengths.max(initial=1), np.int32) for x in self.sequences.values()]

    def total_lengths(self) -> Values:
        """Each row's steps over all inputs, chosen or not."""
        return sum(self.lengths.values(), np.zeros(len(self.inputs[0]), np.int32))

    def by_length(self) -> Values:
        """The rows from shortest to longest."""
        rows = np.arange(self.rows, dtype=np.int32) if self.chosen is None else self.chosen
        return rows[np.argsort(self.total_lengths()[rows], kind="stable")]

    def mapped(self, function: Callable[[Column], Column]) -> Dataset:
        groups: Any = [[None if x is None else function(x) for x in each] for each in self.groups]
        return Dataset(groups[0], groups[1], groups[2], self.chosen)

    def take(self, rows: slice | Values) -> Dataset:
        return self.mapped(lambda column: column[rows])

    def choosing(self, chosen: Values) -> Dataset:
        return Dataset(self.inputs, self.targets, self.sample_weights, chosen)

    def weighted(self, sample_weights: list[Column | None]) -> Dataset:
        return Dataset(self.inputs, self.targets, sample_weights, self.chosen)


class Part(NamedTuple):
    """Rows that one native loop runs over."""

    data: Dataset
    #: The rows in turn, or `None` for all of them as they come.
    order: Values | None
    batch_size: int
    #: The rows in a batch that the program is made for.
    typical: int
    #: The length that a batch is padded to, given its longest row's.
    padded: Callable[[Any], Any] | None = None
    #: If it is one part of several, the share of the epoch that is done with it; 0 if unknown.
    share: float | None = None

    def widths(self, column: Sequences, longest: Values) -> Values:
        """The lengths that batches of that column are padded to, given their longest rows'."""
        return longest if column.even or self.padded is None else self.padded(longest)

    @property
    def rows(self) -> int:
        return self.data.rows if self.order is None else len(self.order)

    def count_in(self, statistics: BatchStatistics, times: int = 1) -> None:
        """Enter the batches. `record_sizes` would take longer than a small step does."""
        rows, size, (elements, padding) = self.rows, self.batch_size, self._elements()
        least, most = rows % size or size, min(rows, size)
        statistics.total_batches += -(-rows // size) * times
        statistics.total_samples += rows * times
        statistics.total_elements += elements * times
        statistics.padding_elements += padding * times
        statistics.min_batch_size = min(least, statistics.min_batch_size or least)
        statistics.max_batch_size = max(most, statistics.max_batch_size or most)

    def _elements(self) -> tuple[int, int]:
        """How many numbers the batches' inputs hold, and how many of those are padding."""
        if not self.data.sequences:
            first = self.data.arrays[0]
            return self.rows * (first.size // len(first)), 0
        starts, elements, padding = np.arange(0, self.rows, self.batch_size), 0, 0
        sizes = np.minimum(self.rows - starts, self.batch_size)
        for column in self.data.inputs:
            if isinstance(column, Sequences):
                lengths, step = self.lengths(column), column.values[:1].size
                longest = np.maximum.reduceat(lengths, starts)
                cells = int(sizes @ self.widths(column, longest))
                elements += cells * step
                padding += (cells - int(lengths.sum())) * step
        return elements, padding

    def lengths(self, column: Sequences) -> Values:
        """The length of each row in turn."""
        return column.lengths if self.order is None else column.lengths[self.order]


def in_turn(data: Dataset, batch_size: int, steps: int | None = None) -> Part:
    """The rows, or their first `steps` batches. Sequences get an order, so they may be sorted."""
    if data.chosen is None and (data.sequences or steps):
        data = data.choosing(np.arange(data.rows, dtype=np.int32))
    if steps and data.chosen is not None:
        data = data.choosing(data.chosen[: steps * batch_size])
    return Part(data, data.chosen, batch_size, bucket(batch_size))


def one_batch(data: Dataset) -> Part:
    """All the rows as one training step. It has an order, so that it shares `fit`'s program."""
    rows = data.rows
    return Part(data, np.arange(rows, dtype=np.int32), rows, step_bucket(rows))
