"""A model with an objective: `compile`, and matching targets and weights to its outputs."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from briskfit.backends import get_backend
from briskfit.errors import ArgumentTypeError, StateError
from briskfit.graph import trees
from briskfit.nn import optimizers, revisions
from briskfit.nn.arguments import reject, whole
from briskfit.nn.arrays import by_columns, columns_of
from briskfit.nn.data import classes, matching
from briskfit.nn.data.datasets import Dataset
from briskfit.nn.data.matching import Match, Ruled
from briskfit.nn.data.sequences import Sequences
from briskfit.nn.models.predictor import Predictor
from briskfit.nn.models.runnable import Frames, keep
from briskfit.nn.objective import Head, Objective
from briskfit.nn.rules import number_rule

#: Keras calls these if a subclass has them. Here they would be passed over in silence.
_HOOKS = ("train_step", "test_step", "predict_step", "compute_loss", "compute_metrics")


class Supervised(Predictor):
    """The part of a model that knows what to minimise, and what data that takes."""

    def __init__(self, inputs: Any = None, outputs: Any = None, **options: Any) -> None:
        for hook in _HOOKS:
            if hasattr(type(self), hook):
                raise ArgumentTypeError(
                    f"{type(self).__name__} defines {hook}, which is not supported. Pass a loss "
                    "to compile, or use self.add_loss in call."
                )
        self._optimizer: optimizers.Optimizer | None = None
        self._objective: Objective | None = None
        #: The arguments of `compile` as they were given, since names are the best thing to save.
        self._compiled_with: dict[str, Any] = {}
        self._matched: tuple[Any, list[Head]] = (None, [])
        super().__init__(inputs, outputs, **options)

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        *,
        device: str = "cpu",
        threads: int | None = None,
        **options: Any,
    ) -> Self:
        """Choose how to train. Native code is made later, when the data's shape and type are known.

        With several outputs, `loss`, `loss_weights` and the metrics may be lists or dicts. Only
        `weighted_metrics` use sample weights. `threads` is an upper limit, and changes no result.
        """
        reject("compile", options)
        get_backend(device)
        limit = None if threads is None else whole("threads", threads)
        objective = Objective(loss, loss_weights, metrics, weighted_metrics)
        if self._outputs is not None:
            objective.heads(self.output_names)
        self._optimizer, self._objective = optimizers.get(optimizer), objective
        given = {"loss": loss, "loss_weights": loss_weights, "metrics": metrics}
        given["weighted_metrics"] = weighted_metrics
        self._compiled_with = trees.map_leaves(lambda value: value, given)
        self._device_name, self._threads, self._matched = device, limit, (None, [])
        self._revise()
        return self

    @property
    def optimizer(self) -> optimizers.Optimizer:
        if self._optimizer is None:
            raise StateError('Call compile first, as in model.compile("adam", "mse").')
        return self._optimizer

    @property
    def metrics_names(self) -> list[str]:
        """The names of what `evaluate` returns."""
        heads = self._heads
        parts = [f"{head.name}_loss" for head in heads if head.loss and len(heads) > 1]
        return ["loss", *parts, *[name for head in heads for name in head.metrics]]

    def _watched(self) -> list[Any]:
        return [*super()._watched(), *(self._objective.parts if self._objective else ())]

    @property
    def _heads(self) -> list[Head]:
        if self._objective is not None and self._matched[0] is not self._outputs:
            self._matched = (self._outputs, self._objective.heads(self.output_names))
        return self._matched[1]

    def _dataset(self, x: Any, y: Any, sample_weight: Any, remember: bool = False) -> Dataset:
        """The data, matched to the model, with every shape and value checked.

        With `remember`, the columns of data frames become those that later frames must have.
        """
        given = (x, y, sample_weight)
        form = matching.form_of(given)
        if self._checked == revisions.latest and (match := self._matches.get(form)):
            data, names = match.dataset(given), ["x"]
        else:
            frames: Frames = {}
            data, ruled = self._match(x, y, sample_weight, frames)
            for each in ruled:
                each.check()
            for name, frame in frames.items() if remember else ():
                self._columns.setdefault(name, columns_of(frame))
            if form is not None and Match.is_enough(given, data):
                keep(self._matches, form, Match(ruled))
            names = [each.name for each in ruled]
        if self._lookups is not None:
            self._check_lookups(data, names)
        return data

    def _match(
        self, x: Any, y: Any, sample_weight: Any, frames: Frames
    ) -> tuple[Dataset, list[Ruled]]:
        """The data, with its shapes checked, and the rules for its values, the inputs' first."""
        _ = self.optimizer  # It raises if the model is not compiled.
        inputs, dtype = self._named_inputs(x, frames), np.dtype(self.dtype)
        ruled = [
            Ruled(column, name, number_rule(dtype, whole=wanted.dtype.kind in "iu"))
            for (name, column), wanted in zip(inputs.items(), self._sockets[1], strict=True)
        ]
        heads, outputs = self._heads, self.outputs
        names, sample_weight = [head.name for head in heads], matching.nest_of(sample_weight)
        if not isinstance(sample_weight, list | tuple | dict):
            sample_weight = dict.fromkeys(names, sample_weight)
        # Beside a list of one sequence, a list of one array is that row's, not the whole batch's.
        timed = [column for column in inputs.values() if isinstance(column, Sequences)]
        one_row = any(len(column) == 1 and not column.even for column in timed)
        targets = matching.per_name(y, names, max(1, outputs[0].ndim - 1) + one_row, "y")
        weights = matching.per_name(sample_weight, names, 1 + one_row, "sample_weight")
        truths = []
        for head, output, target, weight in zip(heads, outputs, targets, weights, strict=True):
            label = matching.label("y", head.name, len(names))
            if hasattr(target, "columns"):
                frames[label] = target = self._in_fitted_order(target, label)
            weight = (matching.label("sample_weight", head.name, len(names)), weight)
            truths.append(matching.fit_truth(inputs, head, output, (label, target), weight, dtype))
        ruled += [each for pair in truths for each in pair if each is not None]
        groups = [[each and each.column for each in group] for group in zip(*truths, strict=True)]
        return Dataset(list(inputs.values()), groups[0], groups[1]), ruled

    def _in_fitted_order(self, frame: Any, label: str) -> Any:
        """A frame of targets with its columns as they first came, if they are the same ones."""
        known = self._columns.get(label)
        if known and set(known) == set(columns_of(frame)):
            return by_columns(frame, known, label)
        return frame

    def _weighted(self, data: Dataset, class_weight: Any) -> Dataset:
        if class_weight is None:
            return data
        return classes.weigh_classes(data, self.outputs[0], class_weight, np.dtype(self.dtype))
