"""Where a model's batches come from, and the loops that train and evaluate on them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.batching import BatchConfig
from briskfit.errors import ArgumentError, ArgumentTypeError
from briskfit.nn.arguments import real, whole
from briskfit.nn.data import classes, epochs, streams
from briskfit.nn.data.datasets import BUCKETS, Dataset, Part, bucket, in_turn
from briskfit.nn.data.epochs import Sampled
from briskfit.nn.data.streams import Stream, Streamed
from briskfit.nn.models.saved import Saved
from briskfit.nn.programs import builders
from briskfit.nn.programs.loops import Hooks, Ready, Tally, Watcher, run_epoch
from briskfit.nn.programs.totals import Logs
from briskfit.nn.seeds import key_of

#: A stream of random numbers from the model's seed. Its weights take 0, and its sampler 1.
_SPLITTING = 2


class Training(NamedTuple):
    """`fit`'s arguments that say what to train on."""

    x: Any
    y: Any
    sample_weight: Any
    class_weight: Any
    config: BatchConfig
    steps: int | None
    #: Whether the arrays may be changed in place between epochs, as a callback can do.
    may_change: bool


class Validation(NamedTuple):
    """`fit`'s arguments whose names start with `validation_`."""

    data: Any
    split: float
    shuffle: bool
    batch_size: int | None
    steps: int | None

    def held_share(self) -> float:
        """The share of the training rows to hold out. It raises if the arguments do not agree."""
        share = real("validation_split", self.split or 0.0, 0, 1)
        share = share if self.data is None else 0.0
        if self.shuffle and not share:
            raise ArgumentError(
                "validation_shuffle needs a validation_split, and no validation_data."
            )
        if self.steps is not None and not share and self.data is None:
            raise ArgumentError("validation_steps needs validation_data or a validation_split.")
        return share

    def over(self, data: Dataset, config: BatchConfig) -> list[Part]:
        rows = _count("validation_batch_size", self.batch_size) or config.batch_size
        return [in_turn(data, rows, _count("validation_steps", self.steps))]


class Sources(NamedTuple):
    train: Sampled | Streamed
    #: What to validate on, if anything. It can be iterated over again and again.
    held: Iterable[Part] | None

    @property
    def arrays(self) -> list[Values]:
        """Those that every epoch reads."""
        parts = self.held if isinstance(self.held, list) else []
        return [*self.train.arrays, *[array for part in parts for array in part.data.arrays]]


class Trainable(Saved):
    """The part of a model that runs over data."""

    def _training_loop(self, part: Part) -> Ready:
        optimizer, data, rows = self.optimizer, part.data, part.typical
        return self._plan(
            ("train", rows, data.signature, optimizer.structure()),
            lambda device: builders.training(device, self, self._heads, optimizer, data, rows),
            key_of(self._random_seed),
        )

    def _evaluation_loop(self, part: Part, most: int = BUCKETS[-1]) -> Ready:
        data, rows = part.data, part.typical
        ready = self._plan(
            ("evaluate", rows, most, data.signature, data.chosen is None),
            lambda device: builders.evaluation(device, self, self._heads, data, rows, most),
            key_of(self._random_seed),
        )
        # An iterable's short last batch is not worth a program.
        count = part.rows if part.share is None else rows
        if count in ready[0].ill_suited and bucket(count) < most:
            return self._evaluation_loop(part, bucket(count))
        return ready

    def _evaluate(
        self, parts: Iterable[Part], watch: Watcher | None = None, hooks: Hooks | None = None
    ) -> Logs:
        return run_epoch(parts, self._evaluation_loop, Tally(), watch, hooks)

    def _sources(self, training: Training, validation: Validation) -> Sources:
        """What `fit` runs over."""
        share, config = validation.held_share(), training.config
        if streams.is_stream(training.x, training.y):
            streams.refuse("x", validation_split=share or None)
            return Sources(self._streamed(training), self._held(validation, config))
        steps = _count("steps_per_epoch", training.steps)
        data = self._dataset(training.x, training.y, training.sample_weight, remember=True)
        data, held = epochs.limited(data, config), self._held(validation, config)
        if share:
            seed = (self._random_seed, _SPLITTING)
            generator = np.random.default_rng(seed) if validation.shuffle else None
            data, rest = classes.split(data, self._heads, self.outputs, share, generator)
            held = validation.over(rest, config)
        data = self._weighted(data, training.class_weight)

        def labels() -> Values | None:
            return classes.sampling_classes(data, self._heads, self.outputs)

        sampled = Sampled(data, config, self._random_seed, labels, steps, training.may_change)
        return Sources(sampled, held)

    def _streamed(self, training: Training) -> Streamed:
        streams.refuse("x", y=training.y, sample_weight=training.sample_weight)
        # An iterable keeps its own order, with or without `shuffle`.
        if training.config not in (BatchConfig(), BatchConfig(sampling="sequential")):
            streams.refuse("x", **{"batching or batch_size": training.config})

        def read(x: Any, y: Any, sample_weight: Any) -> Dataset:
            data = self._dataset(x, y, sample_weight, remember=True)
            return self._weighted(data, training.class_weight)

        return Streamed(Stream(training.x, training.steps, "steps_per_epoch"), read)

    def _held(self, validation: Validation, config: BatchConfig) -> Iterable[Part] | None:
        """The parts of `validation_data`, if there is any."""
        given = validation.data
        if given is None:
            return None
        if not isinstance(given, tuple) and streams.is_stream(given):
            streams.refuse("validation_data", validation_batch_size=validation.batch_size)
            stream = Stream(given, validation.steps, "validation_steps", resume=False)
            return Streamed(stream, self._dataset)
        if not isinstance(given, tuple | list) or not 1 <= len(given) <= 3:
            raise ArgumentTypeError(
                "validation_data must be (x, y), (x, y, sample_weight), or a list or other "
                "iterable of those."
            )
        try:
            data = epochs.limited(self._dataset(*streams.unpacked(given)), config)
        except ValueError as error:
            error.args = (f"In validation_data: {error}",)
            raise
        return validation.over(data, config)

    def _to_evaluate(
        self, x: Any, y: Any, sample_weight: Any, batch_size: int | None, steps: int | None
    ) -> Iterable[Part]:
        if streams.is_stream(x, y):
            streams.refuse("x", y=y, sample_weight=sample_weight, batch_size=batch_size)
            return Streamed(Stream(x, steps), self._dataset)
        rows, steps = _count("batch_size", batch_size) or 32, _count("steps", steps)
        return [in_turn(self._dataset(x, y, sample_weight), rows, steps)]


def _count(name: str, given: int | None) -> int | None:
    return None if given is None else whole(name, given)
