"""Callbacks that act on whether one number of the logs has improved."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentError
from briskfit.nn.arguments import one_of, real, snake_case, whole
from briskfit.nn.callbacks.base import Callback
from briskfit.nn.programs.totals import Logs

#: Words in the name of a metric, or of its class, that say which way is better.
_WORDS = {
    "min": "loss error mse mae mape msle rmse crossentropy huber poisson quantile false",
    "max": "acc accuracy auc precision recall r2 f1 true",
}


@functools.lru_cache(maxsize=256)
def _mode_in(name: str) -> str | None:
    words = {*name.lower().split("_"), *snake_case(name).split("_")}
    return next((mode for mode, known in _WORDS.items() if words.intersection(known.split())), None)


class Monitor(Callback):
    """Keeps the best value of `monitor`. A value must beat it by more than `min_delta`."""

    def __init__(self, monitor: str, mode: str, verbose: int, min_delta: float = 0.0) -> None:
        self.monitor, self.mode = monitor, one_of("mode", mode, "auto", "min", "max")
        self.verbose, self.min_delta = verbose, abs(real("min_delta", min_delta))
        self.best: float | None = None
        #: Whether higher is better. It is found with each value.
        self._rises = False

    def _say(self, epoch: int, message: str) -> None:
        if self.verbose:
            print(f"Epoch {epoch + 1}: {message}", flush=True)

    def _value(self, logs: Logs) -> float | None:
        """The monitored value, or `None` in an epoch that `validation_freq` leaves without it."""
        if self.monitor not in logs:
            validated = self.monitor.startswith("val_")
            if validated and self._validation_skipped:
                return None
            lacking = validated and not any(name.startswith("val_") for name in logs)
            remedy = "give fit validation_data or validation_split" if lacking else "compile it in"
            raise ArgumentError(
                f"{type(self).__name__} monitors {self.monitor!r}, but the logs have {list(logs)}. "
                f"Monitor one of those, or {remedy}."
            )
        value = logs[self.monitor]
        if type(value) is not float:
            if np.size(value) != 1:
                raise ArgumentError(f"{self.monitor} has several values. Monitor a single number.")
            value = float(np.asarray(value).item())
        self._rises = self._direction() == "max"
        return value

    def _direction(self) -> str:
        if self.mode != "auto":
            return self.mode
        key = self.monitor.removeprefix("val_")
        found = [head.metrics[key][0] for head in self.model._heads if key in head.metrics]
        for name in [type(found[0]).__name__, found[0].name] if found else [key]:
            if mode := _mode_in(name):
                return mode
        raise ArgumentError(
            f"{type(self).__name__} cannot tell whether {self.monitor} should rise or fall. "
            'Pass mode="min" or mode="max".'
        )

    def _beats(self, value: float, reference: float | None) -> bool:
        if reference is None:
            return not math.isnan(value)
        gain = value - reference if self._rises else reference - value
        return gain > self.min_delta


class EarlyStopping(Monitor):
    """Stop when `monitor` has not improved, or not passed `baseline`, for `patience` epochs.

    With `restore_best_weights`, the model ends with the weights of its best epoch, whether or not
    it stopped early.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, verbose, min_delta)
        self.patience = whole("patience", patience, 0)
        self.baseline = None if baseline is None else real("baseline", baseline)
        self.restore_best_weights = restore_best_weights
        self.start_from_epoch = whole("start_from_epoch", start_from_epoch, 0)
        self._reset()

    def _reset(self) -> None:
        self.wait = self.stopped_epoch = self.best_epoch = 0
        self.best = None
        self.best_weights: list[Values] | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._reset()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        value = self._value(logs)
        if value is None or epoch < self.start_from_epoch:
            return
        self.wait += 1
        if self._beats(value, self.best):
            self.best, self.best_epoch = value, epoch
            if self.restore_best_weights:
                self.best_weights = self.model.get_weights()
            if self._beats(value, self.baseline):
                self.wait = 0
        elif self.wait >= self.patience and epoch > 0:
            self.stopped_epoch, self.model.stop_training = epoch, True

    def on_train_end(self, logs: Any = None) -> None:
        if self.stopped_epoch:
            self._say(self.stopped_epoch, f"stopped early, as {self.monitor} no longer improves")
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)
            self._say(self.best_epoch, "this was the best one, and its weights are restored")
