"""The network that `briskfit train` builds, and how it is trained when the user does not say."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from briskfit import callbacks, initializers, layers, optimizers
from briskfit.backends.protocol import Values
from briskfit.nn.arrays import chunks
from briskfit.nn.callbacks.history import History
from briskfit.nn.models.sequential import Sequential
from briskfit.tabular import TRAINING
from briskfit.tabular.model import TableModel
from briskfit.tabular.preparing import Prepared, is_blurred
from briskfit.tabular.targets import Classes

#: Training stops after this many steps without a better loss, within these bounds in epochs.
_PATIENCE_STEPS, _PATIENCE_EPOCHS = 1500, (6, 150)


@dataclass(frozen=True)
class Settings:
    """The command's options for training. `None` leaves one to the size of the data."""

    hidden: Sequence[int] = (128, 64)
    epochs: int = 1000
    rate: float = 0.003
    dropout: float = 0.0
    batch_size: int | None = None
    patience: int | None = None
    device: str = "cpu"
    threads: int | None = None
    seed: int = 0


class _Goal(NamedTuple):
    """What differs between predicting classes and quantities."""

    y: Values
    last: layers.Layer
    loss: str
    metrics: list[str]
    dtype: str
    #: Joins the network after training, to undo the standardising of `y`.
    to_units: layers.Layer | None = None


def train(
    data: Prepared, settings: Settings, watchers: Sequence[callbacks.Callback] = ()
) -> tuple[TableModel, History]:
    """A model at its best weights. Its network's `extras[TRAINING]` record how it went."""
    rows, target = data.training, data.preprocessing.target
    x, validated = data.x, rows < len(data.x)
    target.remember(data.y[:rows])
    goal = _classification(data.y, target) if isinstance(target, Classes) else _regression(data)
    network, y = _network(x[:rows], goal, settings), goal.y

    batch_size = settings.batch_size or _batch_size(rows)
    stopping, slowing = _watch_for_stalls(math.ceil(rows / batch_size), validated, settings)
    history = network.fit(
        x[:rows],
        y[:rows],
        batch_size=batch_size,
        epochs=settings.epochs,
        validation_data=(x[rows:], y[rows:]) if validated else None,
        validation_batch_size=1024,
        callbacks=[stopping, slowing, *watchers],
        verbose=0,
    )
    if goal.to_units is not None:
        network.add(goal.to_units)
    scored = slice(rows if validated else 0, None)
    network.extras[TRAINING] = {
        "training_rows": rows,
        "validation_rows": len(x) - rows,
        "split": data.split,
        "input_type": x.dtype.name,
        "hidden": list(settings.hidden),
        "rate": settings.rate,
        "batch_size": batch_size,
        "seed": settings.seed,
        "epochs": len(history.epoch),
        "best_epoch": stopping.best_epoch + 1,
        "stopped_early": bool(stopping.stopped_epoch),
        "scores": target.score(data.y[scored], network.predict(x[scored])),
    }
    return TableModel(network, data.preprocessing), history


def _classification(y: Values, target: Classes) -> _Goal:
    last = layers.Dense(len(target.labels), "softmax", name="probabilities")
    return _Goal(y, last, "sparse_categorical_crossentropy", ["accuracy"], "float32")


def _regression(data: Prepared) -> _Goal:
    seen = data.y[: data.training]
    mean, deviation = seen.mean(axis=0), seen.std(axis=0)
    deviation[deviation == 0] = 1
    extreme = is_blurred(data.y) or not ((deviation > 1e-30) & (deviation < 1e30)).all()
    dtype = "float64" if extreme else "float32"
    y = ((data.y - mean) / deviation).astype(dtype)
    to_units = layers.Rescaling(deviation, mean, name="prediction")
    return _Goal(y, layers.Dense(y.shape[1]), "mse", [], dtype, to_units)


def _network(x: Values, goal: _Goal, settings: Settings) -> Sequential:
    """A compiled network that scales its inputs by the statistics of `x`."""
    start = [layers.Input(x.shape[1:], name="inputs"), *_scaling(x)]
    network = Sequential(start, seed=settings.seed, dtype=goal.dtype)
    for size in settings.hidden:
        # With biases of 0 every unit would bend at the mean, and curves would be learnt slowly.
        biases = initializers.RandomUniform(-0.3, 0.3)
        network.add(layers.Dense(size, "relu", bias_initializer=biases))
        if settings.dropout:
            network.add(layers.Dropout(settings.dropout))
    return network.add(goal.last).compile(
        optimizers.Adam(settings.rate),
        goal.loss,
        metrics=goal.metrics,
        device=settings.device,
        threads=settings.threads,
    )


def _watch_for_stalls(
    steps: int, validated: bool, settings: Settings
) -> tuple[callbacks.EarlyStopping, callbacks.ReduceLROnPlateau]:
    """For epochs of that many steps: what ends the training, and what first lowers its rate."""
    patience = settings.patience or int(np.clip(_PATIENCE_STEPS // steps, *_PATIENCE_EPOCHS))
    # The loss on the training rows falls for ever, so there a gain must be worth having.
    monitor, gain = ("val_loss", 1e-6) if validated else ("loss", 1e-4)
    return (
        callbacks.EarlyStopping(monitor, gain, patience, restore_best_weights=True),
        callbacks.ReduceLROnPlateau(monitor, 0.3, math.ceil(patience / 3), min_delta=gain),
    )


def _batch_size(rows: int) -> int:
    """About the root of the rows: small tables need many steps, and large ones quick epochs."""
    return int(np.clip(2 ** round(math.log2(rows) / 2), 32, 512))


def _scaling(x: Values) -> list[layers.Layer]:
    """Layers that standardise each column, or all of an image's pixels alike."""
    if x.ndim > 2:
        whole = layers.Normalization(axis=None)
        whole.adapt(x)
        return [whole, layers.Flatten()]
    mean = x.mean(axis=0, dtype=np.float64)
    variance = sum(np.square(part - mean).sum(axis=0) for _, part in chunks(x)) / len(x)
    low, high = x.min(axis=0), x.max(axis=0)
    # Standardised, the mark of a rare category would be huge.
    marks = (low == 0) & (high == 1)
    mean, variance = np.where(marks, 0, mean), np.where(marks | (low == high), 1, variance)
    return [layers.Normalization(mean=mean, variance=variance)]
