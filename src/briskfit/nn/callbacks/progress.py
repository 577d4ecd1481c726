"""What `fit` shows: a bar on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from briskfit.nn.arguments import one_of
from briskfit.nn.programs.loops import Watcher
from briskfit.nn.programs.totals import Logs

#: Seconds before a pass gets a bar. Drawing one would cost a shorter pass more than its work.
_PATIENCE = 0.1


def check_verbose(verbose: Any) -> int:
    """0 for silence, 1 for a bar where one can be shown, and 2 for lines only."""
    return 1 if one_of("verbose", verbose, "auto", 0, 1, 2) == "auto" else int(verbose)


def describe(logs: Logs) -> str:
    def number(value: Any) -> str:
        mean = value if type(value) is float else float(np.mean(value))
        return f"{mean:.4f}" if mean == 0 or 1e-3 <= abs(mean) < 1e6 else f"{mean:.4e}"

    return " - ".join(f"{name}: {number(value)}" for name, value in logs.items())


class Display:
    """Prints a line for each epoch. On a terminal, an epoch that takes a while also gets a bar."""

    def __init__(self, verbose: Any) -> None:
        self.level = check_verbose(verbose)
        self._began = time.perf_counter()
        self._on_terminal = self.level == 1 and getattr(sys.stdout, "isatty", bool)()
        self._bar: Any = None
        self._title = ""

    def stage(self, title: str) -> Self:
        """A context that times one pass over the data, and gives what reports its progress."""
        self._title = title
        return self

    def __enter__(self) -> Watcher | None:
        self._began = time.perf_counter()
        return self._draw if self._on_terminal else None

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def _draw(self, share: float, logs: Callable[[], Logs]) -> None:
        if self._bar is None:
            if share == 1 or time.perf_counter() - self._began < _PATIENCE:
                return
            from rich import progress

            columns = (progress.BarColumn(20), progress.TimeRemainingColumn(compact=True))
            # A thread that redraws would take a core from training.
            self._bar = progress.Progress(
                self._title, *columns, "{task.description}", auto_refresh=False, transient=True
            )
            self._bar.add_task("", total=1)
            self._bar.start()
        task = self._bar.task_ids[0]
        self._bar.update(task, completed=share, description=describe(logs()), refresh=True)

    def line(self, title: str, logs: Logs) -> None:
        if self.level:
            self.lines([(title, logs)], time.perf_counter() - self._began)

    def lines(self, entries: Iterable[tuple[str, Logs]], seconds: float) -> None:
        """A line for each title and its logs, of passes that took that long each."""
        if self.level:
            lines = [f"{title} - {seconds:.2f}s - {describe(logs)}\n" for title, logs in entries]
            print(end="".join(lines), flush=True)
