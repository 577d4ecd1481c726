"""What `fit` returns: the logs of each epoch, and a picture of them."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from briskfit.batching import BatchStatistics
from briskfit.errors import ArgumentError, StateError
from briskfit.extras import needs_extra
from briskfit.nn.callbacks.base import Callback
from briskfit.nn.programs.totals import Logs

_COLUMNS = 3


class History(Callback):
    """`history` has a list of values, one an epoch, for the loss and each metric.

    `fit` returns a new one. One that is passed as a callback goes on from fit to fit.
    """

    def __init__(self, params: dict[str, Any] | None = None) -> None:
        self.params = params
        self.epoch: list[int] = []
        #: The sizes and the padding of the training batches, over all epochs.
        self.batching = BatchStatistics()
        self.history: dict[str, list[Any]] = {}
        #: The epochs of each name's values, since validation may skip some.
        self._recorded_in: dict[str, list[int]] = {}

    def record(self, epoch: int, logs: Logs) -> None:
        self.epoch.append(epoch)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)
            self._recorded_in.setdefault(name, []).append(epoch)

    def record_all(self, epochs: range, entries: Sequence[Logs]) -> None:
        """`record`, for logs with the same names, from the first of those epochs on."""
        numbers = list(epochs[: len(entries)])
        self.epoch += numbers
        for name in entries[0] if entries else ():
            self.history.setdefault(name, []).extend([logs[name] for logs in entries])
            self._recorded_in.setdefault(name, []).extend(numbers)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.record(epoch, logs)

    def plot(self, path: Any = None) -> Any:
        """Draw the curves with matplotlib, save them to `path` if given, and return the figure."""
        return _plot_curves(self._recorded_in, self.history, path)


def _plot_curves(
    epochs: Mapping[str, Sequence[int]], curves: Mapping[str, Sequence[Any]], path: Any
) -> Any:
    """A matplotlib figure with a panel for each measure, saved to `path` unless that is `None`.

    `epochs` has, counted from 0, the epoch of each of a curve's values.
    """
    with needs_extra("plot", "Plotting"):
        # A figure made without pyplot needs no display, and leaves the user's own figures alone.
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator
    if not curves:
        raise StateError("There is nothing to plot, as no epoch has finished. Train for longer.")
    measures = list(dict.fromkeys(name.removeprefix("val_") for name in curves))
    columns, rows = min(len(measures), _COLUMNS), math.ceil(len(measures) / _COLUMNS)
    figure = Figure(figsize=(4.5 * columns, 3.5 * rows), layout="constrained")
    for index, measure in enumerate(measures):
        panel = figure.add_subplot(rows, columns, index + 1, xlabel="epoch", title=measure)
        for label, name in (("training", measure), ("validation", f"val_{measure}")):
            if name in curves:
                # A metric with a value for each class or threshold is shown by their mean.
                values = [np.mean(value) for value in curves[name]]
                marker = "o" if len(values) <= 30 else None
                panel.plot(np.add(epochs[name], 1), values, marker=marker, label=label)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panel.grid(alpha=0.3)
        panel.legend()
    if path is not None:
        _save(figure, path)
    return figure


def _save(figure: Any, path: Any) -> None:
    formats = figure.canvas.get_supported_filetypes()
    if os.path.splitext(path)[1][1:].lower() not in formats:
        raise ArgumentError(
            f"The picture's name must end in one of {', '.join(formats)}; got {str(path)!r}."
        )
    figure.savefig(path)
