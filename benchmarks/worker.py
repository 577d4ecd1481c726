"""The process in which one library is timed. It answers pickled calls on its standard input."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import contenders
from benchmarks.description import Workload

_FIRST_BATCHES = 4


class Bench:
    """The set-ups of one library, on the workload that was loaded last."""

    def __init__(self, library: str) -> None:
        self.module = contenders.load(library)

    def variants(self, workload: Workload) -> list[str]:
        return self.module.variants(workload)

    def load(self, workload: Workload, folder: Path) -> None:
        self.workload = workload
        self.x, self.y = (np.load(folder / f"{name}.npy") for name in "xy")
        self.runners: dict[str, contenders.Runner] = {}
        #: For each variant, the rows and the repeats that fill a round.
        self.sizes: dict[str, tuple[int, int]] = {}

    def once(self, variant: str) -> None:
        """Build the model and train for one epoch, as a short script would."""
        self.module.Runner(self.workload, variant, self.x, self.y).train(len(self.x), 1)

    def memory(self) -> float:
        """The most megabytes that this process has held, apart from the data."""
        # `getrusage` would report the parent's peak if that is higher.
        status = Path("/proc/self/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
        return (peak - self.x.nbytes - self.y.nbytes) / 1e6

    def probe(self, variant: str) -> Any:
        """Outputs at the starting weights, from a model of its own."""
        x, y = self.x[: self.workload.batch], self.y[: self.workload.batch]
        outputs = self.module.Runner(self.workload, variant, x, y).predictor(x)()
        return None if outputs is None else np.reshape(outputs, (len(x), -1))

    def warm_up(self, variant: str, seconds: float) -> float:
        """Find how much work fills a round. Returns the seconds to build and make a first call."""
        batch, most = self.workload.batch, len(self.x)
        rows = min(_FIRST_BATCHES * batch, most)
        start = time.perf_counter()
        self.runners[variant] = self.module.Runner(self.workload, variant, self.x, self.y)
        self._time(variant, rows, 1)
        first_call = time.perf_counter() - start
        # A slow library gets shorter epochs, not longer rounds. Smaller data can only help it.
        repeats, taken = 1, 0.0
        while taken < seconds / 8:
            # The better of two, since a one-off cost would make every round far too short.
            taken = min(self._time(variant, rows, repeats) for _ in range(2))
            wanted = rows * repeats * seconds / taken
            longer = min(max(int(wanted) // batch * batch, rows), most)
            if longer != rows and self.workload.task != "predict":
                self._time(variant, longer, 1)  # A new length may need compiling.
            rows, repeats = longer, max(round(wanted / longer), 1)
        self.sizes[variant] = rows, repeats
        return first_call

    def rate(self, variant: str) -> float:
        """Samples a second, over one round."""
        rows, repeats = self.sizes[variant]
        return rows * repeats / self._time(variant, rows, repeats)

    def _time(self, variant: str, rows: int, repeats: int) -> float:
        runner = self.runners[variant]
        predict = runner.predictor(self.x) if self.workload.task == "predict" else None
        start = time.perf_counter()
        if predict:
            for _ in range(repeats):
                predict()
        else:
            runner.train(rows, repeats)
        return time.perf_counter() - start


def serve(library: str) -> None:
    # Whatever a library prints must stay out of the replies.
    with os.fdopen(os.dup(1), "wb") as replies, contextlib.suppress(EOFError):
        os.dup2(2, 1)
        bench = None
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            try:
                bench = bench or Bench(library)
                reply = True, getattr(bench, name)(*arguments)
            except Exception:
                reply = False, traceback.format_exc(-3)
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
