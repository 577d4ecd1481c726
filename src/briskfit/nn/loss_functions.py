"""Losses as functions of (y_true, y_pred). Each removes the last axis, as Keras's do."""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit import ops
from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph.tracer import Array, is_traced
from briskfit.nn.activations import below_maximum, log_softmax, softmax
from briskfit.nn.arrays import same_but_for_last_axis
from briskfit.nn.rules import check_labels
from briskfit.nn.tracing import analysis
from briskfit.nn.tracing.symbolic import open_shape

#: How near to 0 and 1 Keras's formulas let a probability come.
EPSILON = 1e-7


def paired(y_true: Any, y_pred: Any, sparse: bool = False) -> tuple[Array, Array]:
    """Targets in the shape of the predictions, or labels in that shape less its last axis."""
    y_true, y_pred = (x if is_traced(x) else np.asarray(x) for x in (y_true, y_pred))
    if y_pred.dtype.kind != "f":
        y_pred = y_pred.astype(float)
    shape = y_pred.shape[:-1] if sparse else y_pred.shape
    if not same_but_for_last_axis(y_true.shape, shape):
        shapes = [open_shape(x) if is_traced(x) else x.shape for x in (y_true, y_pred)]
        raise ShapeError("Targets of shape {} do not fit predictions of shape {}.".format(*shapes))
    if sparse and not is_traced(y_true):
        check_labels(np.atleast_1d(y_true), "y_true", y_pred.shape[-1])
    return y_true.reshape(shape).astype(np.int32 if sparse else y_pred.dtype), y_pred


def row_mean(values: Array) -> Array:
    """The mean over the last axis, unless that is the batch's."""
    return values if is_traced(values) and values.ndim == 1 else np.mean(values, -1)


def mean_squared_error(y_true: Array, y_pred: Array) -> Array:
    """The mean of (y_pred - y_true)²."""
    y_true, y_pred = paired(y_true, y_pred)
    return row_mean(np.square(y_pred - y_true))


def mean_absolute_error(y_true: Array, y_pred: Array) -> Array:
    """The mean of |y_pred - y_true|."""
    y_true, y_pred = paired(y_true, y_pred)
    return row_mean(np.abs(y_pred - y_true))


def mean_absolute_percentage_error(y_true: Array, y_pred: Array) -> Array:
    """The mean of 100 · |y_pred - y_true| / |y_true|."""
    y_true, y_pred = paired(y_true, y_pred)
    return 100 * row_mean(np.abs(y_pred - y_true) / np.maximum(np.abs(y_true), EPSILON))


def mean_squared_logarithmic_error(y_true: Array, y_pred: Array) -> Array:
    """The mean of (log(1 + y_pred) - log(1 + y_true))², with negative values taken as 0."""
    y_true, y_pred = (np.log1p(np.maximum(x, EPSILON)) for x in paired(y_true, y_pred))
    return row_mean(np.square(y_pred - y_true))


def huber(y_true: Array, y_pred: Array, delta: float = 1.0) -> Array:
    """Half the squared error up to `delta`, and a straight line beyond."""
    y_true, y_pred = paired(y_true, y_pred)
    size = np.abs(y_pred - y_true)
    return row_mean(np.where(size <= delta, 0.5 * np.square(size), delta * (size - 0.5 * delta)))


def poisson(y_true: Array, y_pred: Array) -> Array:
    """The mean of y_pred - y_true · log(y_pred). Predictions must be positive."""
    y_true, y_pred = paired(y_true, y_pred)
    return row_mean(y_pred - y_true * np.log(y_pred + EPSILON))


def quantile(y_true: Array, y_pred: Array, quantile: Any = 0.5) -> Array:
    """The pinball loss, which is least at that quantile of the targets."""
    y_true, y_pred = paired(y_true, y_pred)
    excess = y_true - y_pred
    return row_mean(np.where(excess > 0, quantile * excess, (quantile - 1) * excess))


def are_logits(y_pred: Array, from_logits: bool | None) -> bool:
    """Whether a cross-entropy is to read these predictions as logits."""
    if from_logits is None:
        return analysis.is_linear(y_pred)
    squashed = (analysis.before_sigmoid(y_pred), analysis.before_softmax(y_pred))
    if from_logits and any(logits is not None for logits in squashed):
        raise ArgumentError(
            "from_logits=True, but the model ends in a softmax or sigmoid, so its outputs are "
            "probabilities. Remove either that activation or from_logits."
        )
    return from_logits


def as_probabilities(y_pred: Array, from_logits: bool | None, binary: bool) -> Array:
    """The predictions, after a sigmoid or softmax if they are to be read as logits."""
    if not are_logits(y_pred, from_logits):
        return y_pred
    return ops.sigmoid(y_pred) if binary else softmax(y_pred)


def _clipped(probabilities: Array) -> Array:
    return np.clip(probabilities, EPSILON, 1 - EPSILON)


def binary_crossentropy(
    y_true: Array, y_pred: Array, from_logits: bool | None = None, label_smoothing: float = 0.0
) -> Array:
    """The mean of -y·log(p) - (1 - y)·log(1 - p). A final sigmoid is folded in."""
    y_true, y_pred = paired(y_true, y_pred)
    if label_smoothing:
        y_true = y_true * (1 - label_smoothing) + 0.5 * label_smoothing
    logits = y_pred if are_logits(y_pred, from_logits) else analysis.before_sigmoid(y_pred)
    if logits is None:
        clipped = _clipped(y_pred)
        return -row_mean(y_true * np.log(clipped) + (1 - y_true) * np.log(1 - clipped))
    # One condition for both terms gives the right slope at 0, and nothing large cancels.
    above = logits > 0
    tail = np.log1p(np.exp(np.where(above, -logits, logits)))
    return row_mean(logits * np.where(above, 1 - y_true, -y_true) + tail)


def _class_logits(y_pred: Array, from_logits: bool | None) -> Array | None:
    if y_pred.shape[-1] == 1 or (is_traced(y_pred) and y_pred.ndim == 1):
        raise ShapeError(
            "A categorical cross-entropy needs a unit for each class, but the model has one. "
            'For two classes and one unit, use "binary_crossentropy".'
        )
    return y_pred if are_logits(y_pred, from_logits) else analysis.before_softmax(y_pred)


def _log_shares(y_pred: Array) -> Array:
    return np.log(_clipped(y_pred / np.sum(y_pred, -1, keepdims=True)))


def categorical_crossentropy(
    y_true: Array, y_pred: Array, from_logits: bool | None = None, label_smoothing: float = 0.0
) -> Array:
    """-Σ y·log(p), for one-hot or soft targets. A final softmax is folded in."""
    y_true, y_pred = paired(y_true, y_pred)
    if label_smoothing:
        y_true = y_true * (1 - label_smoothing) + label_smoothing / y_pred.shape[-1]
    logits = _class_logits(y_pred, from_logits)
    if logits is None:
        return -np.sum(y_true * _log_shares(y_pred), -1)
    return -np.sum(y_true * log_softmax(logits), -1)


def at_labels(values: Array, labels: Array) -> Array:
    """Each row's value at its label. A comparison vectorises where a gather would not."""
    return np.sum(np.where(labels[..., None] == ops.arange(values.shape[-1]), values, 0), -1)


def sparse_categorical_crossentropy(
    y_true: Array, y_pred: Array, from_logits: bool | None = None
) -> Array:
    """-log(p[label]), for labels that count classes from 0. A final softmax is folded in."""
    labels, y_pred = paired(y_true, y_pred, sparse=True)
    logits = _class_logits(y_pred, from_logits)
    if logits is None:
        return -at_labels(_log_shares(y_pred), labels)
    shifted = below_maximum(logits)
    return np.log(np.sum(np.exp(shifted), -1)) - at_labels(shifted, labels)
