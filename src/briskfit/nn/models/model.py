"""The model that users train."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentTypeError
from briskfit.nn.arguments import reject, whole
from briskfit.nn.callbacks.base import CallbackList
from briskfit.nn.callbacks.history import History
from briskfit.nn.callbacks.progress import Display
from briskfit.nn.data.datasets import Part, in_turn, one_batch, step_bucket
from briskfit.nn.data.epochs import config_of
from briskfit.nn.models.course import Course
from briskfit.nn.models.trainable import Trainable, Training, Validation
from briskfit.nn.programs import builders
from briskfit.nn.programs.loops import Watcher, run_epoch
from briskfit.nn.programs.totals import Logs
from briskfit.nn.seeds import key_of


class Model(Trainable):
    """Layers from symbolic `inputs` to `outputs`, or a subclass with a `call` of its own.

    `seed` fixes the first weights, the shuffling and dropout. `dtype` is "float32" or "float64".
    """

    def __init__(self, inputs: Any = None, outputs: Any = None, **options: Any) -> None:
        self._history: History | None = None
        #: A callback sets this to end `fit`.
        self.stop_training = False
        super().__init__(inputs, outputs, **options)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("stop_training", "extras"):  # No program depends on them.
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    @property
    def history(self) -> History | None:
        """What the last `fit` recorded, even if it was interrupted."""
        return self._history

    def fit(
        self,
        x: Any,
        y: Any = None,
        *unnamed: Any,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_shuffle: bool = False,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        validation_batch_size: int | None = None,
        validation_freq: int = 1,
        batching: Any = None,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        **options: Any,
    ) -> History:
        """Train from `initial_epoch` up to `epochs`, in batches of 32 rows by default.

        `validation_data` is (x, y) or (x, y, sample_weight). Without it, `validation_split` holds
        out that share: the last rows, or with `validation_shuffle`, random ones from each class.

        `batching`, a `BatchConfig`, takes the place of `batch_size` and `shuffle`. `x` and
        `validation_data` may be iterables of batches. With `steps_per_epoch`, an epoch goes on
        where the last one stopped; `validation_steps` always takes the first batches.
        """
        if unnamed:
            raise ArgumentTypeError("Give fit's arguments after y by name: fit(x, y, epochs=3).")
        reject("fit", options)
        display, config = Display(verbose), config_of(batching, batch_size, shuffle)
        span = range(whole("initial_epoch", initial_epoch, 0), whole("epochs", epochs, 0))
        period = whole("validation_freq", validation_freq)
        validation = Validation(
            validation_data,
            validation_split,
            validation_shuffle,
            validation_batch_size,
            validation_steps,
        )
        training = Training(
            x, y, sample_weight, class_weight, config, steps_per_epoch, may_change=bool(callbacks)
        )
        sources = self._sources(training, validation)
        params = {"verbose": verbose, "epochs": epochs, "steps": sources.train.steps}
        self._history = history = History(params)
        history.batching = sources.train.statistics
        listed, self.stop_training = CallbackList(callbacks, self, params), False
        listed.call("on_train_begin", {})
        logs = Course(self, sources, listed, display, history, period).run(span)
        listed.call("on_train_end", logs)
        return history

    def _test(
        self, parts: Iterable[Part], callbacks: CallbackList, watch: Watcher | None = None
    ) -> Logs:
        callbacks.call("on_test_begin", {})
        logs = self._evaluate(parts, watch, callbacks.batch_hooks("test"))
        callbacks.call("on_test_end", logs)
        return logs

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **options: Any,
    ) -> Any:
        """The loss, or a list of it and the metrics, or with `return_dict`, those by name.

        `batch_size` matters only if a layer, loss or metric lets rows affect each other.
        """
        reject("evaluate", options)
        display = Display(verbose)
        parts = self._to_evaluate(x, y, sample_weight, batch_size, steps)
        listed = CallbackList(callbacks, self, {"verbose": verbose, "epochs": 1, "steps": steps})
        with display.stage("Evaluating") as watch:
            logs = self._test(parts, listed, watch)
        display.line(f"{parts[0].data.rows} rows" if isinstance(parts, list) else "Batches", logs)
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
        logs = run_epoch([one_batch(data)], self._training_loop, self.optimizer)
        return _results(logs, return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """`evaluate`, for one batch."""
        data = self._dataset(x, y, sample_weight)
        return _results(self._evaluate([in_turn(data, data.rows)]), return_dict)

    def gradients(
        self, x: Any, y: Any = None, sample_weight: Any = None, *, training: bool = True
    ) -> list[Values]:
        """The gradient of the batch's loss for each trainable weight. Nothing changes.

        They are those that `train_on_batch` would use next, with its dropout masks.
        """
        data = self._dataset(x, y, sample_weight)
        options = (step_bucket(data.rows), bool(training))
        plan, arguments = self._plan(
            ("gradients", data.signature, *options),
            lambda device: builders.differentiation(device, self, self._heads, data, *options),
            key_of(self._random_seed, self.optimizer.iterations),
        )
        plan.feed.check(data)
        return plan.executable.call(*data.arrays, *data.rulers(), *arguments)


def _results(logs: Logs, return_dict: bool) -> Any:
    if return_dict:
        return logs
    return list(logs.values()) if len(logs) > 1 else logs["loss"]
