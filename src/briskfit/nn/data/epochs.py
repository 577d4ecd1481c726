"""Epochs over arrays: the rows that a sampler draws, under `fit`'s config."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.batching import BatchConfig, BatchSampler, BatchStatistics
from briskfit.batching.config import as_config
from briskfit.errors import ArgumentError, DataError, ShapeError
from briskfit.nn.arguments import one_of
from briskfit.nn.data.datasets import Dataset, Part, step_bucket
from briskfit.nn.data.row_major import RowMajor
from briskfit.nn.data.sequences import Column, Sequences

#: The most rows, over all their passes, that epochs which share a native call may draw.
_MOST_DRAWS = 1 << 18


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
        # An epoch over a part of the rows would not repay a copy of them all.
        copies = RowMajor(data) if self.steps >= len(self._sampler) else None
        self._stale = copies if may_change else None
        self._data = copies.data if copies else data
        self.arrays = self._data.arrays
        drawn = min(data.rows, len(self._sampler) * self.batch_size)
        self._typical = self.batch_size if drawn > self.batch_size else step_bucket(drawn)
        #: How many epochs `whole_passes` may be asked for at once.
        self.most_together = _MOST_DRAWS // drawn if self.steps == len(self._sampler) else 1
        self._latest: tuple[int, Values] | None = None

    def _order(self, number: int) -> Values:
        """The rows of that pass, which several short epochs may share."""
        number = 0 if self._config.sampling == "sequential" else number
        if self._latest is None or self._latest[0] != number:
            self._latest = None  # Two orders are never held at once.
            order, chosen = self._sampler.order(number), self._data.chosen
            self._latest = (number, order if chosen is None else chosen[order])
        return self._latest[1]

    def parts(self, epoch: int) -> Iterator[Part]:
        """The epoch of that number, counted over the model's life: a part from each pass."""
        if self._stale is not None:
            self._stale.refresh()
        size, batches, first = self.batch_size, len(self._sampler), epoch * self.steps
        passes = range(first // batches, (first + self.steps - 1) // batches + 1)
        for number in passes:
            start = first - number * batches
            order = self._order(number)[max(start, 0) * size : (start + self.steps) * size]
            share = None if len(passes) == 1 else min(1, (batches - start) / self.steps)
            part = self._part(order, share)
            yield part
            part.count_in(self.statistics)

    def _part(self, order: Values, share: float | None = None) -> Part:
        padded = self._config.padded_lengths
        return Part(self._data, order, self.batch_size, self._typical, padded, share)

    def whole_passes(self, epochs: range) -> list[Part]:
        """The one part of each of those epochs. `count` enters them in the statistics."""
        if self._config.sampling == "sequential":
            return [self._part(self._order(0))] * len(epochs)
        return [self._part(self._order(epoch)) for epoch in epochs]

    def count(self, parts: Sequence[Part]) -> None:
        # Without sequences, the order of the rows changes no count.
        for part in parts if self._data.sequences else parts[:1]:
            part.count_in(self.statistics, 1 if self._data.sequences else len(parts))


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
