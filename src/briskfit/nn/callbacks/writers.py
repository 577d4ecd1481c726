"""Callbacks that write files. A path that cannot work fails before training starts."""

from __future__ import annotations

import csv
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from briskfit.errors import ArgumentError
from briskfit.files import FilePath, accessing, as_path
from briskfit.formats.model_file import checked_path
from briskfit.nn.arguments import whole
from briskfit.nn.callbacks.base import Callback
from briskfit.nn.callbacks.monitors import Monitor
from briskfit.nn.programs.totals import Logs


def _prepare_folder(path: Path) -> None:
    with accessing(path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()


class ModelCheckpoint(Monitor):
    """Save the model after each epoch, or every `save_freq` batches, or only when it is the best.

    `filepath` may have fields for the epoch and the batch, counted from 1, and for the logs, as in
    "run/{epoch:02d}-{val_loss:.3f}.safetensors". The best value is kept from one `fit` to the next.
    """

    def __init__(
        self,
        filepath: FilePath,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: int | str = "epoch",
        initial_value_threshold: float | None = None,
    ) -> None:
        super().__init__(monitor, mode, verbose)
        self.filepath = str(checked_path(filepath))
        self.save_best_only, self.save_weights_only = save_best_only, save_weights_only
        self.save_freq = save_freq if save_freq == "epoch" else whole("save_freq", save_freq)
        self.best = initial_value_threshold
        self._epoch = self._unsaved_batches = 0

    def _defines(self, hook: str) -> bool:
        inherited = getattr(type(self), hook) is ModelCheckpoint.on_train_batch_end
        return super()._defines(hook) and not (inherited and self.save_freq == "epoch")

    def on_train_begin(self, logs: Any = None) -> None:
        self._validation_skipped = False
        # As much of the path as is known by now.
        _prepare_folder(Path(self.filepath.partition("{")[0] + "_"))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._unsaved_batches += 1
        if self._unsaved_batches == self.save_freq:
            self._unsaved_batches = 0
            self._save(logs | {"batch": batch + 1})

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.save_freq == "epoch":
            self._save(logs)

    def _save(self, logs: Logs) -> None:
        value = self._value(logs) if self.save_best_only else None
        if self.save_best_only and (value is None or not self._beats(value, self.best)):
            return
        try:
            path = Path(self.filepath.format_map(logs | {"epoch": self._epoch + 1}))
        except (KeyError, IndexError, ValueError) as error:
            if self._validation_skipped and "{val_" in self.filepath:
                return
            raise ArgumentError(
                f"Cannot fill in {self.filepath!r}: {error!r}. It may use {['epoch', *logs]}."
            ) from None
        _prepare_folder(path)
        (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        self.best = self.best if value is None else value
        self._say(self._epoch, f"saved {path}")


class CSVLogger(Callback):
    """Write a row of the logs for each epoch, as soon as it ends. A missing value is NA."""

    def __init__(self, filename: FilePath, separator: str = ",", append: bool = False) -> None:
        if not isinstance(separator, str) or len(separator) != 1:
            raise ArgumentError(f"separator must be one character, got {separator!r}.")
        self.filename, self.sep, self.append = as_path(filename), separator, append
        self._columns: list[str] = []

    def on_train_begin(self, logs: Any = None) -> None:
        _prepare_folder(self.filename)
        self._columns = []
        if self.append and self.filename.exists():
            with accessing(self.filename, "read"), self._open("r") as file:
                self._columns = next(csv.reader(file, delimiter=self.sep), [])

    def _open(self, mode: str) -> Any:
        return open(self.filename, mode, newline="", encoding="utf-8")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        row = {name: np.asarray(value).tolist() for name, value in logs.items()} | {"epoch": epoch}
        is_new = not self._columns
        if is_new:
            later = self.model.metrics_names if self._validation_skipped else []
            self._columns = ["epoch", *sorted({*logs, *[f"val_{name}" for name in later]})]
        if unknown := [name for name in row if name not in self._columns]:
            raise ArgumentError(
                f"{self.filename} has no columns for {unknown}. "
                "Write to a new file, and log the same names from the first epoch on."
            )
        with accessing(self.filename, "write"), self._open("w" if is_new else "a") as file:
            writer = csv.DictWriter(file, self._columns, "NA", delimiter=self.sep)
            if is_new:
                writer.writeheader()
            writer.writerow(row)
