"""Data that comes as an iterable of batches."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.batching import Batch, BatchStatistics
from briskfit.errors import ArgumentError, ArgumentTypeError, DataError
from briskfit.nn.arguments import reject, whole
from briskfit.nn.data.datasets import Dataset, Part, in_turn, one_batch


class PyDataset:
    """A base for batches made in Python. Define `__len__`, and `__getitem__` for one batch."""

    def __init__(self, **options: Any) -> None:
        reject(type(self).__name__, options)

    def on_epoch_begin(self) -> None:
        """Called before each pass."""

    def on_epoch_end(self) -> None:
        """Called after each pass, which is the time to shuffle."""


def is_stream(x: Any, y: Any = None) -> bool:
    """Whether `x` gives batches, rather than being the rows themselves."""
    if type(x) is np.ndarray:
        return False
    if isinstance(x, list | tuple):
        first = x[0] if x else None
        pair = isinstance(first, tuple) and first and not np.isscalar(first[0])
        return y is None and (bool(pair) or isinstance(first, Batch))
    if isinstance(x, Mapping | str | bytes | Batch | range | set):
        return False
    is_table = any(hasattr(x, name) for name in ("__array__", "columns", "toarray"))
    return not is_table and (hasattr(x, "__iter__") or hasattr(x, "__getitem__"))


def _iterate(source: Any) -> Iterator[Any]:
    # A class in the manner of Keras's PyDataset need not raise IndexError at its end.
    if hasattr(source, "__iter__") or not hasattr(source, "__len__"):
        return iter(source)
    return map(source.__getitem__, range(len(source)))


class Stream:
    """Passes over an iterable. With `steps`, each takes that many batches.

    It takes them from where the last pass stopped, or without `resume`, from the start.
    """

    def __init__(
        self, source: Any, steps: int | None = None, name: str = "steps", resume: bool = True
    ) -> None:
        self._source, self._limit = source, None if steps is None else whole(name, steps)
        self._resume = resume
        self._rest: Iterator[Any] = iter(())
        # PyTorch's loader has a `__len__` that raises, if its data set has none.
        self.steps = self._limit or operator.length_hint(source) or None

    def _whole_pass(self) -> Iterator[Any]:
        empty = True
        getattr(self._source, "on_epoch_begin", bool)()
        for item in _iterate(self._source):
            empty = False
            yield item
        if empty:
            raise DataError(
                "The iterable gave no batches. A generator is spent after one pass: for several "
                "epochs, pass an object that can be iterated again, such as a list."
            )
        getattr(self._source, "on_epoch_end", bool)()

    def __iter__(self) -> Iterator[Any]:
        if self._limit is None:
            yield from self._whole_pass()
            return
        taken, self._rest = 0, self._rest if self._resume else iter(())
        while taken < self._limit:
            for item in itertools.islice(self._rest, self._limit - taken):
                taken += 1
                yield item
            if taken < self._limit:
                self._rest = self._whole_pass()


def unpacked(item: Any, rank: int | None = None) -> tuple[Any, Any, Any]:
    """One batch as (x, y, sample_weight). Given x's `rank`, the batch may also be x alone."""
    if type(item) is tuple and len(item) == 2:
        return *item, None
    if isinstance(item, Batch):
        item = item.unpadded()
        item = item if isinstance(item, tuple) else (item,)
    elif rank is not None and not isinstance(item, tuple):
        # PyTorch's loader gives [x, y] as a list, whose entries have an axis more than rows do.
        listed = isinstance(item, list) and item and getattr(item[0], "ndim", 0) >= rank
        item = item if listed else (item,)
    if not isinstance(item, tuple | list) or not 1 <= len(item) <= 3:
        raise ArgumentTypeError(
            f"Each batch must be (x, y) or (x, y, sample_weight), got {item!r:.60}."
        )
    x, y, sample_weight = [*item, None, None][:3]
    return x, y, sample_weight


def refuse(iterable: str, **arguments: Any) -> None:
    """Raise for an argument that means nothing when the batches are made already."""
    for name, value in arguments.items():
        if value is not None:
            raise ArgumentError(
                f"{name} cannot be used when {iterable} is an iterable of batches, which must hold "
                "their own rows, targets and weights. Leave it out, or pass arrays."
            )


class Streamed:
    """Epochs over an iterable. `read` makes a data set of one batch's (x, y, sample_weight)."""

    def __init__(self, stream: Stream, read: Callable[..., Dataset]) -> None:
        self._stream, self._read, self._typical = stream, read, 0
        self.statistics, self.steps = BatchStatistics(), stream.steps
        #: No array lasts from batch to batch.
        self.arrays: list[Values] = []

    def _parts(self, make: Callable[[Dataset], Part]) -> Iterator[Part]:
        for number, item in enumerate(self._stream):
            try:
                data, order, size, typical, padded, _ = make(self._read(*unpacked(item)))
            except ValueError as error:
                error.args = (f"In batch {number}: {error}",)
                raise
            # A short batch runs on the first one's program.
            self._typical = self._typical or typical
            share = min(1, (number + 1) / self.steps) if self.steps else 0
            yield Part(data, order, size, self._typical, padded, share)

    def parts(self, epoch: int) -> Iterator[Part]:
        """The batches, for training."""
        for part in self._parts(one_batch):
            yield part
            part.count_in(self.statistics)

    def __iter__(self) -> Iterator[Part]:
        """The batches, for evaluation."""
        return self._parts(lambda data: in_turn(data, data.rows))
