"""Losses as objects: a function for each row, and how a batch's values become one number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph.tracer import Array, is_traced
from briskfit.nn import loss_functions as functions
from briskfit.nn.arguments import look_up, one_of, positive, real, reject, snake_case
from briskfit.nn.configurable import Configurable
from briskfit.nn.revisions import Revised
from briskfit.nn.tracing.forward import apply

#: What a loss or metric takes as targets, by which data is checked before it is used.
#: "values" are shaped like the predictions, as are "binary" (in [0, 1]) and "one_hot" ones;
#: "labels" lack the last axis; of "any", nothing is known.
Targets = Literal["any", "values", "binary", "one_hot", "labels"]


def spread(weights: Array, values: Array) -> Array:
    """Sample weights in the shape of `values`, whose leading axes they must match."""
    weights = weights if is_traced(weights) else np.asarray(weights)
    if weights.ndim == values.ndim + 1 and weights.shape[-1] == 1:
        weights = weights[..., 0]
    pairs = zip(weights.shape, values.shape, strict=False)
    if weights.ndim > values.ndim or any(size not in (1, wanted) for size, wanted in pairs):
        raise ShapeError(
            f"Sample weights of shape {weights.shape} do not fit losses or metrics of shape "
            f"{values.shape}. A function that is to be weighted must return a value for each row."
        )
    padded = weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))
    return np.broadcast_to(padded.astype(values.dtype), values.shape)


def ratio(above: Array, below: Array) -> Array:
    """A quotient that is 0 where there is nothing to divide by."""
    return np.where(below == 0, 0, above / np.where(below == 0, 1, below))


class Loss(Revised, Configurable):
    """Subclass it and write `call` in NumPy, or give `compile` any `fn(y_true, y_pred)`.

    By default a batch's loss is the mean of its weighted values. `reduction` may also be "sum",
    "mean_with_sample_weight" (which divides by the weights' sum) or, outside a model, `None`.
    """

    targets: Targets = "any"

    def __init__(
        self, *, reduction: str | None = "sum_over_batch_size", name: str | None = None, **rest: Any
    ) -> None:
        reject(type(self).__name__, rest)
        kinds = ("sum_over_batch_size", "mean", "sum", "mean_with_sample_weight", "none", None)
        self.reduction = one_of("reduction", reduction, *kinds)
        self.name = name or snake_case(type(self).__name__)

    def call(self, y_true: Array, y_pred: Array) -> Array:
        """A value for each row."""
        raise NotImplementedError(f"{type(self).__name__} must define call(y_true, y_pred).")

    def probabilities(self, y_pred: Array) -> Array:
        """The predictions as metrics with a default threshold should see them."""
        return y_pred

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Array:
        y_true, y_pred = (x if is_traced(x) else np.asarray(x) for x in (y_true, y_pred))
        return self.reduce(self.values(y_true, y_pred), sample_weight)

    def values(self, y_true: Array, y_pred: Array) -> Array:
        """`call`, traced as a user's function if it is one."""
        values = apply(self.call, y_true, y_pred)
        if values is None or isinstance(values, tuple | dict):
            raise ArgumentError(f"{self.name} must return one array, with a value for each row.")
        return values if is_traced(values) else np.asarray(values)

    def reduce(self, values: Array, sample_weight: Array | None = None) -> Array:
        if sample_weight is not None:
            sample_weight = spread(sample_weight, values)
            values = values * sample_weight
        if self.reduction in (None, "none"):
            return values
        if self.reduction == "mean_with_sample_weight" and sample_weight is not None:
            return ratio(np.sum(values), np.sum(sample_weight))
        return np.sum(values) if self.reduction == "sum" else np.mean(values)


class FunctionLoss(Loss):
    """A function of (y_true, y_pred). The attributes named in `options` are passed on to it."""

    targets: Targets = "values"
    function: Callable[..., Array]
    options: tuple[str, ...] = ()

    def call(self, y_true: Array, y_pred: Array) -> Array:
        options = {name: getattr(self, name) for name in self.options}
        return apply(self.function, y_true, y_pred, **options)


class MeanSquaredError(FunctionLoss):
    function = staticmethod(functions.mean_squared_error)


class MeanAbsoluteError(FunctionLoss):
    function = staticmethod(functions.mean_absolute_error)


class MeanAbsolutePercentageError(FunctionLoss):
    function = staticmethod(functions.mean_absolute_percentage_error)


class MeanSquaredLogarithmicError(FunctionLoss):
    function = staticmethod(functions.mean_squared_logarithmic_error)


class Poisson(FunctionLoss):
    function = staticmethod(functions.poisson)


class Huber(FunctionLoss):
    function, options = staticmethod(functions.huber), ("delta",)

    def __init__(self, delta: float = 1.0, **rest: Any) -> None:
        super().__init__(**rest)
        self.delta = positive("delta", delta)


class Quantile(FunctionLoss):
    function, options = staticmethod(functions.quantile), ("quantile",)

    def __init__(self, quantile: float = 0.5, **rest: Any) -> None:
        super().__init__(**rest)
        self.quantile = real("quantile", positive("quantile", quantile), 0, 1)


class _Crossentropy(FunctionLoss):
    """With `from_logits` left out, the outputs of a final linear layer are read as logits."""

    options: tuple[str, ...] = ("from_logits", "label_smoothing")

    def __init__(
        self, from_logits: bool | None = None, label_smoothing: float = 0.0, **rest: Any
    ) -> None:
        super().__init__(**rest)
        self.from_logits = one_of("from_logits", from_logits, True, False, None)
        self.label_smoothing = real("label_smoothing", label_smoothing, 0, 1)

    def probabilities(self, y_pred: Array) -> Array:
        return functions.as_probabilities(y_pred, self.from_logits, self.targets == "binary")


class BinaryCrossentropy(_Crossentropy):
    function, targets = staticmethod(functions.binary_crossentropy), "binary"


class CategoricalCrossentropy(_Crossentropy):
    function, targets = staticmethod(functions.categorical_crossentropy), "one_hot"


class SparseCategoricalCrossentropy(_Crossentropy):
    function, targets = staticmethod(functions.sparse_categorical_crossentropy), "labels"
    options = ("from_logits",)

    def __init__(self, from_logits: bool | None = None, **rest: Any) -> None:
        reject(type(self).__name__, {"label_smoothing": rest.pop("label_smoothing", None)})
        super().__init__(from_logits, **rest)


_ERRORS: dict[str, type[FunctionLoss]] = {
    "mse": MeanSquaredError,
    "mae": MeanAbsoluteError,
    "mape": MeanAbsolutePercentageError,
    "msle": MeanSquaredLogarithmicError,
}
_OTHERS: list[type[FunctionLoss]] = [Huber, Poisson, Quantile, *_Crossentropy.__subclasses__()]
NAMES = _ERRORS | {snake_case(kind.__name__): kind for kind in (*_ERRORS.values(), *_OTHERS)}


def get(identifier: Any) -> Loss:
    """A loss from its name, an instance or a function."""
    if isinstance(identifier, Loss):
        return identifier
    if isinstance(identifier, type):
        raise ArgumentError(f"Pass an instance as the loss: {identifier.__name__}().")
    if not callable(identifier):
        return look_up("loss", identifier, NAMES)()
    for kind in NAMES.values():
        if kind.function is identifier:
            return kind()
    loss = FunctionLoss(name=getattr(identifier, "__name__", snake_case(type(identifier).__name__)))
    loss.function, loss.targets = identifier, "any"
    return loss
