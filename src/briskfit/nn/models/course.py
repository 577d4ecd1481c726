"""The epochs of one call of `fit`, with the validation, callbacks and reports around each."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import numpy as np

from briskfit.backends import holding
from briskfit.nn.callbacks.base import CallbackList
from briskfit.nn.callbacks.history import History
from briskfit.nn.callbacks.progress import Display
from briskfit.nn.data.datasets import Part
from briskfit.nn.data.epochs import Sampled
from briskfit.nn.interrupts import interrupts_deferred
from briskfit.nn.models.trainable import Sources
from briskfit.nn.programs import loops
from briskfit.nn.programs.loops import Ready, Watcher, run_epoch
from briskfit.nn.programs.totals import Logs

if TYPE_CHECKING:
    from briskfit.nn.models.model import Model


class Course:
    """Short epochs share a native call where nothing needs Python between them.

    That changes no result. `period` is `validation_freq`.
    """

    def __init__(
        self,
        model: Model,
        sources: Sources,
        callbacks: CallbackList,
        display: Display,
        history: History,
        period: int,
    ) -> None:
        self._model, self._sources, self._callbacks = model, sources, callbacks
        self._display, self._history, self._period = display, history, period
        self._arrays = sources.arrays
        #: The last program and its arguments, and whether those will serve all later epochs.
        self._ready: Ready | None = None
        self._settled = False

    def run(self, span: range) -> Logs:
        """Train for those epochs, unless told to stop, and return the last one's logs."""
        logs: Logs = {}
        epoch, room = span.start, 1
        # A GPU keeps its copy of the data from epoch to epoch, unless a callback could change it.
        with holding(*(() if self._callbacks else self._arrays)):
            while epoch < span.stop:
                began = time.perf_counter()
                count = min(room, span.stop - epoch, self._most_together(epoch))
                if count > 1:
                    logs = self._run_together(range(epoch, epoch + count), span.stop)
                else:
                    count, logs = 1, self._run_one(epoch, span.stop)
                if self._model.stop_training:
                    break
                epoch += count
                room = int(count * loops.SLICE_TIME / (time.perf_counter() - began + 1e-6))
        return logs

    def _run_one(self, epoch: int, epochs: int) -> Logs:
        self._callbacks.call("on_epoch_begin", epoch, {})
        title, held = _title(epoch, epochs), self._sources.held
        skips = held is not None and (epoch + 1) % self._period != 0
        with self._display.stage(title) as watch, holding(*self._arrays):
            logs = self._train(watch)
            if held is not None and not skips:
                for name, value in self._model._test(held, self._callbacks).items():
                    logs[f"val_{name}"] = value
        self._display.line(title, logs)
        try:
            self._callbacks.end_epoch(epoch, logs, skips)
        finally:
            self._history.record(epoch, logs)
        return logs

    def _train(self, watch: Watcher | None) -> Logs:
        model, train = self._model, self._sources.train
        parts, hooks = train.parts(model._epochs), self._callbacks.batch_hooks("train")
        model._epochs += 1
        # The code of a callback or of an iterable may change anything at any time.
        may_settle = isinstance(train, Sampled) and not self._callbacks
        loop_for = self._settling_loop if may_settle else model._training_loop
        return run_epoch(parts, loop_for, model.optimizer, watch, hooks)

    def _settling_loop(self, part: Part) -> Ready:
        """Users' functions are traced again until they capture the same values twice running."""
        if self._ready is None or not self._settled:
            last, self._ready = self._ready, self._model._training_loop(part)
            loop, arguments = self._ready
            self._settled = not loop.retraces or (
                last is not None
                and last[0] is loop
                and all(map(np.array_equal, last[1], arguments))
            )
        return self._ready

    def _most_together(self, epoch: int) -> int:
        """How many epochs from this one could share a call."""
        train = self._sources.train
        if not (self._settled and self._ready and isinstance(train, Sampled)):
            return 1
        most = min(train.most_together, self._ready[0].most_steps // train.steps)
        before_validation = -(epoch + 1) % self._period
        return most if self._sources.held is None else min(most, before_validation)

    def _run_together(self, span: range, epochs: int) -> Logs:
        model, train, began = self._model, self._sources.train, time.perf_counter()
        assert self._ready and isinstance(train, Sampled)
        loop, arguments = self._ready
        parts = train.whole_passes(range(model._epochs, model._epochs + len(span)))
        # Else Ctrl-C would leave the history many epochs behind the weights.
        with interrupts_deferred():
            finished, error = loop.run_epochs(parts, arguments, model.optimizer)
            model._epochs += len(finished) + (error is not None)
            train.count(parts[: len(finished)])
            self._history.record_all(span, finished)
        titles = (_title(epoch, epochs) for epoch in span)
        seconds = (time.perf_counter() - began) / len(span)
        self._display.lines(zip(titles, finished, strict=False), seconds)
        if error is not None:
            raise error
        return finished[-1]


def _title(epoch: int, epochs: int) -> str:
    return f"Epoch {epoch + 1}/{epochs}"
