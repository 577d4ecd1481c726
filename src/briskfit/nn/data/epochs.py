"""What an epoch consists of: rows that a sampler draws, or the batches of an iterable."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.batching import BatchConfig, BatchSampler, BatchStatistics
from briskfit.batching.config import as_config
from briskfit.errors import ArgumentError, DataError, ShapeError
from briskfit.nn.arguments import one_of
from briskfit.nn.callbacks.progress import Watcher
from briskfit.nn.data import streams
from briskfit.nn.data.datasets import Dataset
from briskfit.nn.data.sequences import Column, Sequences
from briskfit.nn.programs.builders import bucket
from briskfit.nn.programs.plans import Hooks, Logs, Loop, Totals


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

    def run(
        self,
        loop: Loop,
        arguments: list[Values],
        counter: Any,
        watch: Watcher | None,
        totals: Totals,
        hooks: Hooks | None,
    ) -> None:
        data, order = self.data, self.order
        loop.feed.check(data)
        if order is not None and loop.own_batch and loop.feed.times:
            order = data.by_length()
        lengths = {}
        for name, column in data.sequences.items():
            each = column.lengths if order is None else column.lengths[order]
            lengths[name] = np.maximum(self.widths(column, each), 1)
        arrays = [*data.arrays, *([] if order is None else [order]), *arguments]
        rows = data.rows if order is None else len(order)
        inner = watch if self.share is None else None
        loop.run(arrays, rows, self.batch_size, counter, inner, lengths, totals, hooks)
        if watch is not None and self.share is not None:
            watch(self.share, totals.logs)

    def widths(self, column: Sequences, longest: Values) -> Values:
        return longest if column.even or self.padded is None else self.padded(longest)


def run(
    parts: Iterable[Part],
    loop_for: Callable[[Part], tuple[Loop, list[Values]]],
    counter: Any,
    watch: Watcher | None,
    hooks: Hooks | None,
) -> Logs:
    """The logs over all parts. `loop_for` gives a part's program and its arguments."""
    totals = Totals()
    for part in parts:
        part.run(*loop_for(part), counter, watch, totals, hooks)
        if hooks and hooks.stopped:
            break
    return totals.logs()


def in_turn(data: Dataset, batch_size: int, steps: int | None = None) -> Part:
    """The rows, or their first `steps` batches. Sequences get an order, so they may be sorted."""
    if data.chosen is None and (data.sequences or steps):
        data = data._replace(chosen=np.arange(data.rows, dtype=np.int32))
    if steps and data.chosen is not None:
        data = data._replace(chosen=data.chosen[: steps * batch_size])
    return Part(data, data.chosen, batch_size, bucket(batch_size))


def one_batch(data: Dataset) -> Part:
    rows = data.rows
    return Part(data, np.arange(rows, dtype=np.int32), rows, bucket(rows))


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
    """

    def __init__(
        self,
        data: Dataset,
        config: BatchConfig,
        seed: int,
        classes: Callable[[], Values | None],
        steps: int | None = None,
    ) -> None:
        self.statistics, self.batch_size = BatchStatistics(), config.batch_size
        # Within one batch, the order changes nothing but rounding.
        sampling = config.sampling or ("shuffle" if data.rows > self.batch_size else "sequential")
        seed = seed if config.seed is None else config.seed
        self._config = config = dataclasses.replace(config, sampling=sampling, seed=seed)
        labels = weights = lengths = None
        if sampling in ("stratified", "balanced") and (labels := classes()) is None:
            raise ArgumentError(f"sampling={sampling!r} needs y to have one class for each row.")
        if sampling == "weighted":
            weights = _row_weights(data)
            data = data._replace(sample_weights=[None] * len(data.targets))
        if sampling == "bucket":
            lengths = data.total_lengths()
        chosen = slice(None) if data.chosen is None else data.chosen
        columns = [None if x is None else x[chosen] for x in (labels, weights, lengths)]
        self._data, self._sampler = data, BatchSampler(data.rows, config, *columns)
        self.steps, self.arrays = steps or len(self._sampler), data.arrays
        self._latest: tuple[int, Values] | None = None
        if not len(self._sampler):
            raise DataError(
                f"drop_last leaves no batch of {self.batch_size} from {data.rows} rows. "
                "Use a smaller batch_size."
            )

    def _order(self, number: int) -> Values:
        """The rows of that pass, which several short epochs may share."""
        if self._latest is None or self._latest[0] != number:
            self._latest = None  # Two orders are never held at once.
            order, chosen = self._sampler.order(number), self._data.chosen
            self._latest = (number, order if chosen is None else chosen[order])
        return self._latest[1]

    def parts(self, epoch: int) -> Iterator[Part]:
        size, batches, first = self.batch_size, len(self._sampler), epoch * self.steps
        passes = range(first // batches, (first + self.steps - 1) // batches + 1)
        for number in passes:
            order, start = self._order(number), first - number * batches
            typical = size if len(order) > size else bucket(len(order))
            order = order[max(start, 0) * size : (start + self.steps) * size]
            share = None if len(passes) == 1 else min(1, (batches - start) / self.steps)
            part = Part(self._data, order, size, typical, self._config.padded_lengths, share)
            yield part
            _record(self.statistics, part, order)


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


def _record(statistics: BatchStatistics, part: Part, order: Values) -> None:
    starts = np.arange(0, len(order), part.batch_size)
    sizes, elements, padding = np.minimum(len(order) - starts, part.batch_size), 0, 0
    sequences = [column for column in part.data.inputs if isinstance(column, Sequences)]
    for column in sequences:
        lengths, step = column.lengths[order], column.values[:1].size
        widths = np.maximum.reduceat(lengths, starts)
        cells = int(sizes @ part.widths(column, widths))
        elements, padding = elements + cells * step, padding + (cells - int(lengths.sum())) * step
    if not sequences:
        elements = len(order) * part.data.arrays[0][:1].size
    statistics.record_sizes(sizes, elements, padding)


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
                part = make(self._read(*streams.unpacked(item)))
            except ValueError as error:
                error.args = (f"In batch {number}: {error}",)
                raise
            # A short batch runs on the first one's program.
            self._typical = self._typical or part.typical
            share = min(1, (number + 1) / self.steps) if self.steps else 0
            yield part._replace(typical=self._typical, share=share)

    def parts(self, epoch: int) -> Iterator[Part]:
        """The batches, for training."""
        for part in self._parts(one_batch):
            yield part
            _record(self.statistics, part, np.arange(part.data.rows))

    def __iter__(self) -> Iterator[Part]:
        """The batches, for evaluation."""
        return self._parts(lambda data: in_turn(data, data.rows))
