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
from briskfit.nn.data.datasets import Dataset, Part, in_turn
from briskfit.nn.data.epochs import Sampled, Streamed
from briskfit.nn.programs import builders
from briskfit.nn.programs.loops import Hooks, Loop, Tally, Watcher, run_epoch
from briskfit.nn.programs.totals import Logs
from briskfit.nn.saved import Saved
from briskfit.nn.seeds import key_of

#: A stream of random numbers from the model's seed. Its weights take 0, and its sampler 1.
_SPLITTING = 2


class Validation(NamedTuple):
    """`fit`'s arguments whose names start with `validation_`."""

    data: Any
    split: float
    shuffle: bool
    batch_size: int | None
    steps: int | None

    def over(self, data: Dataset, config: BatchConfig) -> list[Part]:
        rows = _rows(self.batch_size, config.batch_size)
        return [in_turn(data, rows, _steps("validation_steps", self.steps))]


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

    def _train(
        self, parts: Iterable[Part], watch: Watcher | None = None, hooks: Hooks | None = None
    ) -> Logs:
        optimizer = self.optimizer
        structure, random_key = optimizer.structure(), key_of(self._random_seed)

        def loop_for(part: Part) -> tuple[Loop, list[Values]]:
            data, rows = part.data, part.typical
            return self._plan(
                ("train", rows, data.signature, structure),
                lambda device: builders.training(device, self, self._heads, optimizer, data, rows),
                random_key,
            )

        return run_epoch(parts, loop_for, optimizer, watch, hooks)

    def _evaluate(
        self, parts: Iterable[Part], watch: Watcher | None = None, hooks: Hooks | None = None
    ) -> Logs:
        def loop_for(part: Part) -> tuple[Loop, list[Values]]:
            data, rows = part.data, part.typical
            return self._plan(
                ("evaluate", rows, data.signature, data.chosen is None),
                lambda device: builders.evaluation(device, self, self._heads, data, rows),
                key_of(self._random_seed),
            )

        return run_epoch(parts, loop_for, Tally(), watch, hooks)

    def _sources(
        self,
        given: tuple[Any, Any, Any],
        class_weight: Any,
        config: BatchConfig,
        steps: int | None,
        validation: Validation,
        may_change: bool,
    ) -> Sources:
        """What `fit` runs over, given (x, y, sample_weight)."""

        def read(x: Any, y: Any, sample_weight: Any) -> Dataset:
            return self._weighted(self._dataset(x, y, sample_weight, remember=True), class_weight)

        share = real("validation_split", validation.split or 0.0, 0, 1)
        splits = bool(share) and validation.data is None
        if validation.shuffle and not splits:
            raise ArgumentError(
                "validation_shuffle needs a validation_split, and no validation_data."
            )
        if validation.steps is not None and not splits and validation.data is None:
            raise ArgumentError("validation_steps needs validation_data or a validation_split.")
        x, y, sample_weight = given
        if streams.is_stream(x, y):
            streams.refuse(y=y, sample_weight=sample_weight, validation_split=splits or None)
            # An iterable keeps its own order, with or without `shuffle`.
            if config not in (BatchConfig(), BatchConfig(sampling="sequential")):
                streams.refuse(**{"batching or batch_size": config})
            train = Streamed(streams.Stream(x, steps, "steps_per_epoch"), read)
            return Sources(train, self._held(validation, config))
        steps = _steps("steps_per_epoch", steps)
        data = epochs.limited(self._dataset(x, y, sample_weight, remember=True), config)
        held = self._held(validation, config)
        if splits:
            seed = (self._random_seed, _SPLITTING)
            generator = np.random.default_rng(seed) if validation.shuffle else None
            data, rest = classes.split(data, self._heads, self.outputs, share, generator)
            held = validation.over(rest, config)
        data = self._weighted(data, class_weight)

        def labels() -> Values | None:
            return classes.sampling_classes(data, self._heads, self.outputs)

        return Sources(Sampled(data, config, self._random_seed, labels, steps, may_change), held)

    def _held(self, validation: Validation, config: BatchConfig) -> Iterable[Part] | None:
        given = validation.data
        if streams.is_stream(given) and not isinstance(given, tuple):
            return Streamed(
                streams.Stream(given, validation.steps, "validation_steps", resume=False),
                self._dataset,
            )
        if given is None:
            return None
        if not isinstance(given, tuple | list) or not 1 <= len(given) <= 3:
            raise ArgumentTypeError(
                "validation_data must be (x, y), (x, y, sample_weight) or an iterable of those."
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
            streams.refuse(y=y, sample_weight=sample_weight, batch_size=batch_size)
            return Streamed(streams.Stream(x, steps), self._dataset)
        rows, steps = _rows(batch_size, 32), _steps("steps", steps)
        return [in_turn(self._dataset(x, y, sample_weight), rows, steps)]


def _rows(given: int | None, default: int) -> int:
    return default if given is None else whole("batch_size", given)


def _steps(name: str, given: int | None) -> int | None:
    return None if given is None else whole(name, given)
