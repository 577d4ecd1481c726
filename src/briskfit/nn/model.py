"""The model that users train."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from briskfit.backends import holding
from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentError, ArgumentTypeError
from briskfit.nn import classes, programs
from briskfit.nn.arguments import one_of, real, reject, whole
from briskfit.nn.datasets import Dataset
from briskfit.nn.plans import Counter, Logs
from briskfit.nn.progress import Display, History, Watcher
from briskfit.nn.saved import Saved
from briskfit.nn.seeds import key_of

# Streams of random numbers that come from the model's seed. Its weights take stream 0.
_SHUFFLING, _SPLITTING = 1, 2


class Model(Saved):
    """Layers from symbolic `inputs` to `outputs`, or a subclass with a `call` of its own.

    `seed` fixes the first weights, the shuffling and dropout. `dtype` is "float32" or "float64".
    """

    def __init__(self, inputs: Any = None, outputs: Any = None, **options: Any) -> None:
        self._history: History | None = None
        super().__init__(inputs, outputs, **options)

    @property
    def history(self) -> History | None:
        """What the last `fit` recorded, even if it was interrupted."""
        return self._history

    def _train(self, data: Dataset, order: Values, batch_size: int, watch: Watcher | None) -> Logs:
        optimizer, rows = self.optimizer, len(order)
        typical = batch_size if rows > batch_size else programs.bucket(rows)
        loop, arguments = self._plan(
            ("train", typical, data.signature, optimizer.structure()),
            lambda device: programs.training(device, self, self._heads, optimizer, data, typical),
            key_of(self._random_seed),
        )
        return loop.run([*data.arrays, order, *arguments], rows, batch_size, optimizer, watch)

    def _evaluate(self, data: Dataset, batch_size: int, watch: Watcher | None = None) -> Logs:
        typical, order = programs.bucket(batch_size), [] if data.chosen is None else [data.chosen]
        loop, arguments = self._plan(
            ("evaluate", typical, data.signature, len(order)),
            lambda device: programs.evaluation(device, self, self._heads, data, typical),
            key_of(self._random_seed),
        )
        arrays = [*data.arrays, *order, *arguments]
        return loop.run(arrays, data.rows, batch_size, Counter(), watch)

    def fit(
        self,
        x: Any,
        y: Any = None,
        *unnamed: Any,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        validation_split: float = 0.0,
        validation_shuffle: bool = False,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        validation_batch_size: int | None = None,
        validation_freq: int = 1,
        **options: Any,
    ) -> History:
        """Train from `initial_epoch` up to `epochs`, in batches of 32 rows by default.

        `validation_data` is (x, y) or (x, y, sample_weight). Without it, `validation_split` holds
        out that share: the last rows, or with `validation_shuffle`, random ones from each class.
        """
        if unnamed:
            raise ArgumentTypeError("Give fit's arguments after y by name: fit(x, y, epochs=3).")
        reject("fit", options)
        display, batch_size = Display(verbose), _batch_size(batch_size)
        held_batch = _batch_size(validation_batch_size, batch_size)
        span = range(whole("initial_epoch", initial_epoch, 0), whole("epochs", epochs, 0))
        period = whole("validation_freq", validation_freq)
        one_of("shuffle", shuffle, True, False)
        data = self._dataset(x, y, sample_weight, remember=True)
        data, held = self._hold_out(data, validation_data, validation_split, validation_shuffle)
        data = self._weighted(data, class_weight)
        steps = math.ceil(data.rows / batch_size)
        self._history = history = History({"verbose": verbose, "epochs": epochs, "steps": steps})
        with holding(*data.arrays, *(held.arrays if held else ())):
            for epoch in span:
                order = np.arange(data.rows, dtype=np.int32) if data.chosen is None else data.chosen
                if shuffle and steps > 1:
                    order = order if data.chosen is None else order.copy()
                    stream = (self._random_seed, _SHUFFLING, self._epochs)
                    np.random.default_rng(stream).shuffle(order)
                self._epochs += 1
                title = f"Epoch {epoch + 1}/{epochs}"
                with display.stage(title) as watch:
                    logs = self._train(data, order, batch_size, watch)
                    del order
                    if held is not None and (epoch + 1) % period == 0:
                        scores = self._evaluate(held, held_batch)
                        logs |= {f"val_{name}": value for name, value in scores.items()}
                history.record(epoch, logs)
                display.line(title, logs)
        return history

    def _hold_out(
        self, data: Dataset, given: Any, share: float, shuffled: bool
    ) -> tuple[Dataset, Dataset | None]:
        """The data to train on, and any to validate on."""
        share = real("validation_split", share or 0.0, 0, 1)
        if share and given is None:
            generator = np.random.default_rng((self._random_seed, _SPLITTING)) if shuffled else None
            return classes.split(data, self._heads, self.outputs, share, generator)
        if shuffled:
            raise ArgumentError(
                "validation_shuffle needs a validation_split, and no validation_data."
            )
        if given is None:
            return data, None
        if not isinstance(given, tuple | list) or not 1 <= len(given) <= 3:
            raise ArgumentTypeError("validation_data must be (x, y) or (x, y, sample_weight).")
        x, y, sample_weight = [*given, None, None][:3]
        try:
            return data, self._dataset(x, y, sample_weight)
        except ValueError as error:
            error.args = (f"In validation_data: {error}",)
            raise

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        *,
        return_dict: bool = False,
        **options: Any,
    ) -> Any:
        """The loss, or a list of it and the metrics, or with `return_dict`, those by name.

        `batch_size` matters only if a layer, loss or metric lets rows affect each other.
        """
        reject("evaluate", options)
        display, batch_size = Display(verbose), _batch_size(batch_size)
        data = self._dataset(x, y, sample_weight)
        with display.stage("Evaluating") as watch:
            logs = self._evaluate(data, batch_size, watch)
        display.line(f"{data.rows} rows", logs)
        return _results(logs, return_dict)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Take one step, and return what `evaluate` would for the batch as it was before it."""
        data = self._weighted(self._dataset(x, y, sample_weight, remember=True), class_weight)
        order = np.arange(data.rows, dtype=np.int32)
        return _results(self._train(data, order, data.rows, None), return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """`evaluate`, for one batch."""
        data = self._dataset(x, y, sample_weight)
        return _results(self._evaluate(data, data.rows), return_dict)

    def gradients(
        self, x: Any, y: Any = None, sample_weight: Any = None, *, training: bool = True
    ) -> list[Values]:
        """The gradient of the batch's loss for each trainable weight. Nothing changes.

        They are those that `train_on_batch` would use next, with its dropout masks.
        """
        data = self._dataset(x, y, sample_weight)
        options = (programs.bucket(data.rows), bool(training))
        plan, arguments = self._plan(
            ("gradients", data.signature, *options),
            lambda device: programs.differentiation(device, self, self._heads, data, *options),
            key_of(self._random_seed, self.optimizer.iterations),
        )
        return plan.executable.call(*data.arrays, *arguments)


def _batch_size(given: Any, default: int = 32) -> int:
    return default if given is None else whole("batch_size", given)


def _results(logs: Logs, return_dict: bool) -> Any:
    if return_dict:
        return logs
    return list(logs.values()) if len(logs) > 1 else logs["loss"]
