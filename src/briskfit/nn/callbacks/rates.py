"""Callbacks that set the learning rate between epochs."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from briskfit.errors import ArgumentError, ArgumentTypeError
from briskfit.nn.arguments import positive, real, whole
from briskfit.nn.callbacks.base import Callback
from briskfit.nn.callbacks.monitors import Monitor


def _check_plain_rate(callback: Callback) -> None:
    if callable(callback.model.optimizer._rate):
        raise ArgumentError(
            f"{type(callback).__name__} sets the learning rate, but the optimizer has a schedule. "
            "Give the optimizer a number, or leave out the callback."
        )


def _takes_two(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    return True


class ReduceLROnPlateau(Monitor):
    """Multiply the learning rate by `factor` when `monitor` has stalled for `patience` epochs.

    It then rests for `cooldown` epochs. The rate never goes below `min_lr`.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, verbose, min_delta)
        self.factor = real("factor", positive("factor", factor), 0, 1)
        self.patience = whole("patience", patience, 0)
        self.cooldown = whole("cooldown", cooldown, 0)
        self.min_lr = real("min_lr", min_lr, 0)
        self.wait = self.cooldown_counter = 0

    def on_train_begin(self, logs: Any = None) -> None:
        _check_plain_rate(self)
        self.best, self.wait, self.cooldown_counter = None, 0, 0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        optimizer = self.model.optimizer
        logs["learning_rate"] = rate = optimizer.learning_rate
        value = self._value(logs)
        if value is None:
            return
        if self.cooldown_counter:
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self._beats(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            # The margin keeps rounding from leaving the rate a hair above its floor.
            if self.wait >= self.patience and rate > self.min_lr * (1 + 1e-9):
                optimizer.learning_rate = max(rate * self.factor, self.min_lr)
                self.cooldown_counter, self.wait = self.cooldown, 0
                self._say(epoch, f"the learning rate is now {optimizer.learning_rate:.4g}")


class LearningRateScheduler(Callback):
    """Set the rate before each epoch to `schedule(epoch, rate)`, or to `schedule(epoch)`."""

    def __init__(self, schedule: Callable[..., float], verbose: int = 0) -> None:
        if not callable(schedule):
            raise ArgumentTypeError(f"schedule must be a function, got {schedule!r:.60}.")
        self.schedule, self.verbose = schedule, verbose
        self._takes_rate = _takes_two(schedule)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        _check_plain_rate(self)
        arguments = (epoch, self.model.optimizer.learning_rate) if self._takes_rate else (epoch,)
        rate = real("The rate that schedule returns", self.schedule(*arguments), 0)
        self.model.optimizer.learning_rate = rate
        if self.verbose:
            print(f"Epoch {epoch + 1}: the learning rate is {rate:.4g}", flush=True)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs["learning_rate"] = self.model.optimizer.learning_rate
