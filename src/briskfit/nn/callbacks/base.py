"""The base of callbacks, and the list through which a model calls them."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from briskfit.errors import ArgumentTypeError
from briskfit.nn.programs.totals import Logs

#: The hooks that need Python between the batches of each stage.
_BATCH_HOOKS = {
    "train": ("on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end"),
    "test": ("on_test_batch_begin", "on_test_batch_end"),
}


class Callback:
    """Subclass it and define the hooks that you need. To stop, set `self.model.stop_training`.

    `logs` has the loss and the metrics so far, by name. What `on_epoch_end` adds to it goes into
    the history. `self.params` has "verbose", "epochs" and "steps".
    """

    model: Any = None
    params: Any = None
    #: Whether this epoch went without validation, although others have it.
    _validation_skipped = False

    def set_model(self, model: Any) -> None:
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params

    def _defines(self, hook: str) -> bool:
        return hook in vars(self) or getattr(type(self), hook) is not getattr(Callback, hook)

    def on_train_begin(self, logs: Any = None) -> None:
        """Before the first epoch."""

    def on_train_end(self, logs: Any = None) -> None:
        """After the last epoch, with its logs. It is not called if `fit` raises."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Before each epoch, counted from 0."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """After each epoch and its validation."""

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        """Before each step. A number that is changed here, such as the rate, applies to it."""
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        """After each step, with the means over the epoch so far."""
        self.on_batch_end(batch, logs)

    def on_batch_begin(self, batch: int, logs: Any = None) -> None:
        """The older name of `on_train_batch_begin`."""

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        """The older name of `on_train_batch_end`."""

    def on_test_begin(self, logs: Any = None) -> None:
        """Before validation or `evaluate`."""

    def on_test_end(self, logs: Any = None) -> None:
        """After validation or `evaluate`."""

    def on_test_batch_begin(self, batch: int, logs: Any = None) -> None:
        """Before each batch of validation or `evaluate`."""

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        """After each batch of validation or `evaluate`."""


class LambdaCallback(Callback):
    """A callback from functions, each given by the name of its hook."""

    def __init__(
        self,
        on_epoch_begin: Callable[..., Any] | None = None,
        on_epoch_end: Callable[..., Any] | None = None,
        on_train_begin: Callable[..., Any] | None = None,
        on_train_end: Callable[..., Any] | None = None,
        on_train_batch_begin: Callable[..., Any] | None = None,
        on_train_batch_end: Callable[..., Any] | None = None,
        **others: Callable[..., Any] | None,
    ) -> None:
        hooks = others | {
            "on_epoch_begin": on_epoch_begin,
            "on_epoch_end": on_epoch_end,
            "on_train_begin": on_train_begin,
            "on_train_end": on_train_end,
            "on_train_batch_begin": on_train_batch_begin,
            "on_train_batch_end": on_train_batch_end,
        }
        for name, function in hooks.items():
            if not (name.startswith("on_") and hasattr(Callback, name)):
                raise ArgumentTypeError(f"There is no hook {name}. See Callback for the names.")
            if function is not None:
                setattr(self, name, function)


class CallbackList:
    """The callbacks of one call of `fit` or `evaluate`."""

    def __init__(self, given: Any, model: Any, params: dict[str, Any]) -> None:
        listed = [] if given is None else given if isinstance(given, list | tuple) else [given]
        self.model, self._callbacks = model, list(listed)
        for callback in self._callbacks:
            if not isinstance(callback, Callback):
                hint = f" Make one: {callback.__name__}()." if isinstance(callback, type) else ""
                raise ArgumentTypeError(
                    f"callbacks takes instances of callbacks.Callback, got {callback!r:.60}.{hint}"
                )
            callback.set_model(model)
            callback.set_params(params)
        #: For each stage that has begun, whether a callback has a hook for its batches.
        self._hooked: dict[str, bool] = {}

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    def call(self, hook: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, hook)(*arguments)

    def end_epoch(self, epoch: int, logs: Logs, validation_skipped: bool) -> None:
        for callback in self._callbacks:
            callback._validation_skipped = validation_skipped
            callback.on_epoch_end(epoch, logs)

    def batch_hooks(self, stage: str) -> BatchHooks | None:
        """The hooks for one pass, or `None` if it may stay in native code."""
        if self._callbacks and stage not in self._hooked:
            hooks = itertools.product(self._callbacks, _BATCH_HOOKS[stage])
            self._hooked[stage] = any(callback._defines(hook) for callback, hook in hooks)
        return BatchHooks(self, stage) if self._hooked.get(stage) else None


class BatchHooks:
    """Numbers the batches of one pass, and tells the callbacks of each."""

    def __init__(self, callbacks: CallbackList, stage: str) -> None:
        self._callbacks, self._stage, self._batch = callbacks, stage, 0

    @property
    def stopped(self) -> bool:
        return self._stage == "train" and self._callbacks.model.stop_training

    def begin(self) -> None:
        self._callbacks.call(f"on_{self._stage}_batch_begin", self._batch, {})

    def end(self, logs: Logs) -> None:
        self._callbacks.call(f"on_{self._stage}_batch_end", self._batch, logs)
        self._batch += 1
