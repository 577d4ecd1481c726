"""A model with an objective: `compile`, and matching targets and weights to its outputs."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from briskfit.backends import get_backend
from briskfit.errors import ArgumentError, ArgumentTypeError, StateError
from briskfit.graph import trees
from briskfit.nn import optimizers
from briskfit.nn.arguments import reject, whole
from briskfit.nn.arrays import by_columns
from briskfit.nn.data import classes, datasets, sequences
from briskfit.nn.data.datasets import Dataset
from briskfit.nn.models.predictor import Predictor
from briskfit.nn.objective import Head, Objective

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
        """The data, matched to the model, with every shape and value checked."""
        _ = self.optimizer  # It raises if the model is not compiled.
        inputs, dtype = self._named_inputs(x, remember), np.dtype(self.dtype)
        heads, outputs = self._heads, self.outputs
        names, sample_weight = [head.name for head in heads], datasets.nest_of(sample_weight)
        timed = [column for column in inputs.values() if isinstance(column, sequences.Sequences)]
        # Beside a list of one sequence, a list of one array is that row's, not the whole batch's.
        one_row = any(len(column) == 1 and not column.even for column in timed)
        ranks = [max(1, outputs[0].ndim - 1) + one_row]
        if not isinstance(sample_weight, list | tuple | dict):
            sample_weight = dict.fromkeys(names, sample_weight)
        everything, targets, weights = dict(inputs), [], []
        for head, output, target, weight in zip(
            heads,
            outputs,
            datasets.per_name(y, names, ranks, "y"),
            datasets.per_name(sample_weight, names, [1 + one_row], "sample_weight"),
            strict=True,
        ):
            label = datasets.label("y", head.name, len(names))
            axis = sequences.time_axis(output.shape) if timed else None
            if not head.targets:
                target = weight = None
            elif target is None:
                raise ArgumentError(f"{label} is missing: the loss or a metric needs targets.")
            else:
                target = self._in_fitted_order(target, label, remember)
                everything[label] = sequences.as_steps(target, label, axis)
                datasets.check_rows(everything)
                target = datasets.fit_targets(everything[label], head, output, label, dtype)
            if weight is not None:
                label = datasets.label("sample_weight", head.name, len(names))
                everything[label] = weight = sequences.as_weights(weight, label, axis)
                datasets.check_rows(everything)
                datasets.check_column(
                    weight, label, "weights must be finite and not negative", 0, 3e38
                )
            targets.append(target)
            weights.append(weight)
        for (label, array), wanted in zip(inputs.items(), self._sockets[1], strict=True):
            datasets.check_numbers(array, label, dtype, whole=wanted.dtype.kind in "iu")
        data = Dataset(list(inputs.values()), targets, weights)
        self._check_lookups(data, list(inputs))
        return data

    def _in_fitted_order(self, target: Any, label: str, remember: bool) -> Any:
        """A frame of targets with its columns as they first came, if they are the same ones."""
        if not hasattr(target, "columns"):
            return target
        columns = list(target.columns)
        known = self._columns.setdefault(label, columns) if remember else self._columns.get(label)
        return by_columns(target, known, label) if known and set(known) == set(columns) else target

    def _weighted(self, data: Dataset, class_weight: Any) -> Dataset:
        if class_weight is None:
            return data
        return classes.weigh_classes(data, self.outputs[0], class_weight, np.dtype(self.dtype))
