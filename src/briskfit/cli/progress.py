"""The progress of `briskfit train`, on standard error."""

from __future__ import annotations

import sys
import time
from typing import Any

import typer

from briskfit.callbacks import Callback
from briskfit.nn.callbacks.progress import describe

_SHOWN = ("loss", "val_loss", "val_accuracy")


class Progress(Callback):
    """One line that is redrawn on a terminal. Elsewhere, a new line every few seconds."""

    def __init__(self) -> None:
        self._redraws = sys.stderr.isatty()
        self._interval = 0.1 if self._redraws else 5.0
        self._began = self._shown = time.perf_counter()

    def __enter__(self) -> Progress:
        self._redraw("Compiling...")
        return self

    def __exit__(self, *_: object) -> None:
        self._redraw("")

    def _redraw(self, line: str) -> None:
        if self._redraws:
            # With wrapping off, a narrow terminal cannot leave half of the last line behind.
            typer.echo(f"\r\x1b[K\x1b[?7l{line}\x1b[?7h", nl=False, err=True)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        now = time.perf_counter()
        if now - self._shown >= self._interval:
            self._shown = now
            shown = {name: logs[name] for name in _SHOWN if name in logs}
            line = f"Epoch {epoch + 1} - {now - self._began:.1f}s - {describe(shown)}"
            if self._redraws:
                self._redraw(line)
            else:
                typer.echo(line, err=True)
