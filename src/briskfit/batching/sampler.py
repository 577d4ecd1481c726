"""Batches of row numbers, epoch after epoch."""

from __future__ import annotations

import hashlib
import random
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from briskfit.batching.config import BatchConfig, as_config
from briskfit.batching.orders import STRATEGIES, Indices
from briskfit.batching.sizes import as_lengths, num_batches
from briskfit.checks import whole
from briskfit.errors import ArgumentError, DataError, ShapeError

_of_thread = threading.local()


def _generator(seed: int, epoch: int) -> np.random.Generator:
    """This thread's generator, set for that epoch. A new one would cost as much as a tiny epoch."""
    if not hasattr(_of_thread, "generator"):
        _of_thread.generator = np.random.Generator(np.random.PCG64(0))
    digest = hashlib.blake2b(b"%x %x" % (seed, epoch), digest_size=32).digest()
    position, increment = divmod(int.from_bytes(digest), 1 << 128)
    _of_thread.generator.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": position, "inc": increment | 1},
        "has_uint32": 0,
        "uinteger": 0,
    }
    return _of_thread.generator


class BatchSampler:
    """An iterable of index arrays over `n` rows. It can be a `DataLoader`'s `batch_sampler`.

    Each pass is a new epoch, whose order depends only on the seed and on the epoch's number.
    "stratified" and "balanced" need `labels`, "weighted" `weights`, and "bucket" `lengths`.

    Attributes:
        epoch: The number of the present epoch, from 0.
        batch_index: How many of its batches have been given out.
    """

    def __init__(
        self,
        n: int,
        config: BatchConfig | None = None,
        labels: Any = None,
        weights: Any = None,
        lengths: Any = None,
    ) -> None:
        self.config = config = as_config(config)
        if whole("n", n, 0) == 0:
            raise DataError("There are no rows to sample: n is 0.")
        self.n, self._batches = int(n), num_batches(n, config.batch_size, config.drop_last)
        given = {"labels": labels, "weights": weights, "lengths": lengths}
        for name, column in given.items():
            if column is not None and np.shape(column)[:1] != (n,):
                raise ShapeError(f"{name} needs {n} rows, got shape {np.shape(column)}.")
        kind, column = STRATEGIES[config.sampling or "sequential"], None
        if kind.needs is not None:
            if given[kind.needs] is None:
                raise ArgumentError(f"sampling={config.sampling!r} needs {kind.needs}. Pass them.")
            column = (as_lengths if kind.needs == "lengths" else np.asarray)(given[kind.needs])
        self._strategy = kind(self.n, config.batch_size, column)
        self._seed = random.SystemRandom().getrandbits(63) if config.seed is None else config.seed
        self._move_to(0)

    def _move_to(self, epoch: int, batch_index: int = 0) -> None:
        self.epoch, self.batch_index = epoch, batch_index
        self._order: Indices | None = None
        #: Whether the epoch's end was seen, and whether the next pass goes on with this epoch.
        self._finished = self._resuming = False

    def __len__(self) -> int:
        return self._batches

    def order(self, epoch: int) -> Indices:
        """All the batches of an epoch, end to end. The sampler's position does not change."""
        generator = _generator(self._seed, whole("epoch", epoch, 0))
        return self._strategy.draw(generator)[: self._batches * self.config.batch_size]

    def _present_order(self) -> Indices:
        if self._order is None:
            self._order = self.order(self.epoch)
        return self._order

    def next_batch(self) -> Indices | None:
        """The next batch, or `None` from the epoch's end until `reset`."""
        self._resuming = False
        if self.batch_index == self._batches:
            self._finished = True
            return None
        start = self.batch_index * self.config.batch_size
        self.batch_index += 1
        return self._present_order()[start : start + self.config.batch_size]

    def __iter__(self) -> Iterator[Indices]:
        # Nothing happens before the first batch is asked for: loaders make iterators to spare.
        if self.batch_index and not self._resuming:
            self.reset()
        self._resuming = False
        order, size, done = self._present_order(), self.config.batch_size, self.batch_index
        full = order[: len(order) - len(order) % size].reshape(-1, size)
        for self.batch_index, batch in enumerate(full[done:], done + 1):
            yield batch
        while (last := self.next_batch()) is not None:
            yield last

    def reset(self) -> None:
        """Start a new epoch."""
        self._move_to(self.epoch + 1)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of that epoch."""
        self._move_to(whole("epoch", epoch, 0))

    def _settings(self) -> dict[str, Any]:
        names = ("batch_size", "drop_last", "sampling")
        return {"n": self.n} | {name: getattr(self.config, name) for name in names}

    def state_dict(self) -> dict[str, Any]:
        """The seed and the position, as a few plain values."""
        position = {"epoch": self.epoch, "batch_index": self.batch_index}
        return self._settings() | position | {"seed": self._seed, "finished": self._finished}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state: the next pass gives the rest of its epoch."""
        if missing := [key for key in self.state_dict() if key not in state]:
            raise ArgumentError(f"The state lacks {missing}. Pass what state_dict() returned.")
        for name, value in self._settings().items():
            if state[name] != value:
                raise ArgumentError(
                    f"The state is of a sampler with {name}={state[name]!r}, but this one has "
                    f"{value!r}. Make the sampler as it was made then."
                )
        seed, epoch, done = (whole(key, state[key], 0) for key in ("seed", "epoch", "batch_index"))
        if done > self._batches:
            raise ArgumentError(f"batch_index is {done}, but an epoch has {len(self)} batches.")
        self._seed = seed
        self._move_to(epoch, done)
        self._finished, self._resuming = bool(state["finished"]), not state["finished"]
