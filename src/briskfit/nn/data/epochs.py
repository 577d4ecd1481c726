"""What an epoch consists of: rows that a sampler draws, or the batches of an iterable."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.batching import BatchConfig, BatchSampler, BatchStatistics
from briskfit.batching.config import as_config
from briskfit.errors import ArgumentError, DataError, ShapeError
from briskfit.nn.arguments import one_of
from briskfit.nn.arrays import chunks
from briskfit.nn.data import streams
from briskfit.nn.data.datasets import Dataset, Part, bucket, in_turn, one_batch
from briskfit.nn.data.sequences import Column, Sequences

#: Bytes of arrays that may be copied, to bring each row's values together.
_COPY_BUDGET = 64 << 20
#: An iterable's batches enter the statistics this many at a time: one costs as much as a step.
_COUNTED_TOGETHER = 1000


def config_of(batching: Any, batch_size: int | None, shuffle: Any) -> BatchConfig:
    """`fit`'s arguments as one config."""
    one_of("shuffle", shuffle, True, False)
    if batching is None:
        sampling = None if shuffle else "sequential"
        return BatchConfig(32 if batch_size is None else batch_size, sampling=sampling)
    if batch_size is not None or not shuffle:
        raise ArgumentError("batching takes the place of batch_size and shuffle. Leave those out.")
    config = as_config(batching)
    if config.collation not in (None, "stack", "pad"):
        raise ArgumentError(
            f"fit makes its batches in native code, so it cannot use collation={config.collation}. "
            "Collate them yourself, and pass an iterable of (x, y) batches."
        )
    return config


def limited(data: Dataset, config: BatchConfig) -> Dataset:
    """The data within `max_length`. A target for each step is cut where its input is."""
    cuts = []
    for column in data.inputs:
        if not isinstance(column, Sequences):
            if config.max_length and column.ndim > 1 and column.shape[1] > config.max_length:
                raise ShapeError(
                    f"x has shape {column.shape}, but max_length is {config.max_length}. Only a "
                    "list of sequences is truncated; cut an array with x[:, :max_length]."
                )
            continue
        kept = config.kept_lengths(column.lengths, "In x, row")
        if not config.may_pad and (uneven := kept != kept[0]).any():
            row = np.argmax(uneven)
            raise ShapeError(
                f"Row {row} of x has {kept[row]} steps, and row 0 has {kept[0]}. To pad them, "
                'leave out collation="stack" and padding="none".'
            )
        cuts.append((column.lengths, kept))

    def cut(column: Column) -> Column:
        for full, kept in cuts if isinstance(column, Sequences) else ():
            if isinstance(column, Sequences) and np.array_equal(column.lengths, full):
                return dataclasses.replace(column, lengths=kept)
        return column

    return data.mapped(cut) if config.truncate else data


class Sampled:
    """Epochs over a data set. `classes` gives the class of each row, if a sampler needs it.

    An epoch is one pass, or the next `steps` batches from passes that follow each other.
    `may_change` says that the arrays may be changed in place between epochs.
    """

    def __init__(
        self,
        data: Dataset,
        config: BatchConfig,
        seed: int,
        classes: Callable[[], Values | None],
        steps: int | None = None,
        may_change: bool = False,
    ) -> None:
        self.statistics, self.batch_size = BatchStatistics(), config.batch_size
        # Within one batch, the order changes nothing but rounding.
        sampling = config.sampling or ("shuffle" if data.rows > self.batch_size else "sequential")
        seed = seed if config.seed is None else config.seed
        self._config = dataclasses.replace(config, sampling=sampling, seed=seed)
        self._sampler = _sampler(data, self._config, classes)
        self.steps = steps or len(self._sampler)
        if sampling == "weighted":
            data = data.weighted([None] * len(data.targets))
        #: Pairs of a copy and the array that it must keep up with.
        self._copies: list[tuple[Values, Values]] = []
        if self.steps >= len(self._sampler):
            data, copies = _with_rows_together(data)
            self._copies = copies if may_change else []
        self._data, self.arrays = data, data.arrays
        self._latest: tuple[int, Values] | None = None

    def _order(self, number: int) -> Values:
        """The rows of that pass, which several short epochs may share."""
        if self._latest is None or self._latest[0] != number:
            self._latest = None  # Two orders are never held at once.
            order, chosen = self._sampler.order(number), self._data.chosen
            self._latest = (number, order if chosen is None else chosen[order])
        return self._latest[1]

    def parts(self, epoch: int) -> Iterator[Part]:
        for copy, original in self._copies:
            _copy_rows(copy, original)
        size, batches, first = self.batch_size, len(self._sampler), epoch * self.steps
        passes = range(first // batches, (first + self.steps - 1) // batches + 1)
        for number in passes:
            order, start = self._order(number), first - number * batches
            typical = size if len(order) > size else bucket(len(order))
            order = order[max(start, 0) * size : (start + self.steps) * size]
            share = None if len(passes) == 1 else min(1, (batches - start) / self.steps)
            part = Part(self._data, order, size, typical, self._config.padded_lengths, share)
            yield part
            self.statistics.record_sizes(_batch_sizes(len(order), size), *_elements(part, order))


def _sampler(
    data: Dataset, config: BatchConfig, classes: Callable[[], Values | None]
) -> BatchSampler:
    sampling, labels, weights, lengths = config.sampling, None, None, None
    if sampling in ("stratified", "balanced") and (labels := classes()) is None:
        raise ArgumentError(f"sampling={sampling!r} needs y to have one class for each row.")
    if sampling == "weighted":
        weights = _row_weights(data)
    if sampling == "bucket":
        lengths = data.total_lengths()
    chosen = slice(None) if data.chosen is None else data.chosen
    columns = [None if x is None else x[chosen] for x in (labels, weights, lengths)]
    sampler = BatchSampler(data.rows, config, *columns)
    if not len(sampler):
        raise DataError(
            f"drop_last leaves no batch of {config.batch_size} from {data.rows} rows. "
            "Use a smaller batch_size."
        )
    return sampler


def _row_weights(data: Dataset) -> Values:
    given: list[Any] = [weights for weights in data.sample_weights if weights is not None]
    if not given or not all(
        isinstance(each, np.ndarray) and each.size == len(each) and np.array_equal(each, given[0])
        for each in given
    ):
        raise ArgumentError(
            'sampling="weighted" needs weights: one sample_weight for each row, or class_weight.'
        )
    return given[0].reshape(-1)


def _with_rows_together(data: Dataset) -> tuple[Dataset, list[tuple[Values, Values]]]:
    """The data with small column-major arrays copied into C order, and each copy with its source.

    A shuffled row of such an array, as most data frames give, costs a cache line for each value.
    """
    copies: list[tuple[Values, Values]] = []

    def together(column: Column) -> Column:
        if isinstance(column, Sequences) or not _is_column_major(column):
            return column
        if column.nbytes + sum(copy.nbytes for copy, _ in copies) > _COPY_BUDGET:
            return column
        copies.append((np.empty(column.shape, column.dtype), column))
        return _copy_rows(*copies[-1])

    return data.mapped(together) if any(map(_is_column_major, data.arrays)) else data, copies


def _is_column_major(array: Values) -> bool:
    if array.flags.c_contiguous:
        return False
    first, *others = map(abs, array.strides)
    return any(step > first for step, size in zip(others, array.shape[1:], strict=True) if size > 1)


def _copy_rows(copy: Values, original: Values) -> Values:
    """NumPy transposes faster in pieces that fit the cache."""
    for start, chunk in chunks(original):
        copy[start : start + len(chunk)] = chunk
    return copy


def _batch_sizes(rows: int, batch_size: int) -> Values:
    return np.minimum(np.arange(rows, 0, -batch_size), batch_size)


def _elements(part: Part, order: Values) -> tuple[int, int]:
    """The numbers in the part's batches, padding included, and how many of them are padding."""
    if not part.data.sequences:
        first = part.data.arrays[0]
        return len(order) * (first.size // len(first)), 0
    starts, elements, padding = np.arange(0, len(order), part.batch_size), 0, 0
    for column in part.data.inputs:
        if isinstance(column, Sequences):
            lengths, step = column.lengths[order], column.values[:1].size
            widths = part.widths(column, np.maximum.reduceat(lengths, starts))
            cells = int(_batch_sizes(len(order), part.batch_size) @ widths)
            elements += cells * step
            padding += (cells - int(lengths.sum())) * step
    return elements, padding


class Streamed:
    """Epochs over an iterable. `read` makes a data set of one batch's (x, y, sample_weight)."""

    def __init__(self, stream: streams.Stream, read: Callable[..., Dataset]) -> None:
        self._stream, self._read, self._typical = stream, read, 0
        self.statistics, self.steps = BatchStatistics(), stream.steps
        #: No array lasts from batch to batch.
        self.arrays: list[Values] = []

    def _parts(self, make: Callable[[Dataset], Part]) -> Iterator[Part]:
        for number, item in enumerate(self._stream):
            try:
                data, order, size, typical, padded, _ = make(self._read(*streams.unpacked(item)))
            except ValueError as error:
                error.args = (f"In batch {number}: {error}",)
                raise
            # A short batch runs on the first one's program.
            self._typical = self._typical or typical
            share = min(1, (number + 1) / self.steps) if self.steps else 0
            yield Part(data, order, size, self._typical, padded, share)

    def parts(self, epoch: int) -> Iterator[Part]:
        """The batches, for training."""
        counts: list[tuple[int, int, int]] = []
        try:
            for part in self._parts(one_batch):
                yield part
                counts.append((part.batch_size, *_elements(part, part.order)))
                if len(counts) == _COUNTED_TOGETHER:
                    self._record(counts)
        finally:
            self._record(counts)

    def _record(self, counts: list[tuple[int, int, int]]) -> None:
        if counts:
            sizes, elements, padding = zip(*counts, strict=True)
            self.statistics.record_sizes(sizes, sum(elements), sum(padding))
            counts.clear()

    def __iter__(self) -> Iterator[Part]:
        """The batches, for evaluation."""
        return self._parts(lambda data: in_turn(data, data.rows))
