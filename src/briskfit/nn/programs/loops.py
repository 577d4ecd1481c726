"""Running a program that is one step over the parts of an epoch, in slices of many steps."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from briskfit.backends.protocol import Counter, Queued, Run, Values, run_counted
from briskfit.errors import DivergenceError
from briskfit.graph.integers import static
from briskfit.nn.data.datasets import Part
from briskfit.nn.objective import Report
from briskfit.nn.programs.feeds import Feed
from briskfit.nn.programs.plans import Device, Plan
from briskfit.nn.programs.totals import Logs, Totals
from briskfit.nn.tracing.forward import Pass

#: It is told the share of the work that is done, and given a function for the logs so far.
Watcher = Callable[[float, Callable[[], Logs]], None]

#: Native code returns about this often, in seconds, so that Ctrl-C and progress get their turn.
_SLICE_TIME = 0.05
#: A limit on the numbers that come back from one slice.
_SLICE_VALUES = 1 << 18


class Hooks(Protocol):
    """Python code that runs around every step, and may end the pass."""

    @property
    def stopped(self) -> bool: ...

    def begin(self) -> None: ...

    def end(self, logs: Logs) -> None: ...


class Tally:
    """The count of steps where there is no optimizer to keep it."""

    iterations = 0


def run_epoch(
    parts: Iterable[Part],
    loop_for: Callable[[Part], tuple[Loop, list[Values]]],
    counter: Counter,
    watch: Watcher | None = None,
    hooks: Hooks | None = None,
) -> Logs:
    """The logs over all parts. `loop_for` gives a part's program and its arguments."""
    totals = Totals()
    for part in parts:
        loop, arguments = loop_for(part)
        loop.run(part, arguments, counter, totals, watch if part.share is None else None, hooks)
        if watch is not None and part.share is not None:
            watch(part.share, totals.logs)
        if hooks and hooks.stopped:
            break
    return totals.logs()


class Loop(Plan):
    """A plan whose program is one step over the rows from `start`, with reports as outputs."""

    def __init__(
        self,
        device: Device,
        forward: Pass,
        feed: Feed,
        reports: Sequence[Report],
        rows: int,
        trains: bool,
        fixed_batch: bool = True,
    ) -> None:
        outputs = [node for report in reports for node in report.nodes]
        options = {"stepped": ("start", "rows", "step", *feed.times), "guarded": trains}
        super().__init__(device, forward, feed, outputs, rows, updates=trains, **options)
        self._reports = reports
        #: The rows in a step, if they are not the caller's to choose.
        self._own_batch = None if fixed_batch else rows
        size = sum(math.prod(static(node.shape)) for node in outputs)
        self._most_steps = max(1, _SLICE_VALUES // size)
        self._rows_per_slice = 0.0
        # A GPU is fed from Python as it goes, and each slice would cost it a read-back.
        self._queue = self.executable if isinstance(self.executable, Queued) else None

    def run(
        self,
        part: Part,
        arguments: Sequence[Values],
        counter: Counter,
        totals: Totals,
        watch: Watcher | None = None,
        hooks: Hooks | None = None,
    ) -> None:
        """Pass once over the part's rows, and add their reports to `totals`."""
        lengths: dict[str, Values] = {}
        if self.feed.times:
            part, lengths = self._with_lengths(part)
        arrays = part.data.arrays if part.order is None else [*part.data.arrays, part.order]
        rows = part.rows
        size, done = part.batch_size if hooks else self._own_batch or part.batch_size, 0
        while done < rows:
            if hooks:
                hooks.begin()
                arguments = self.refreshed(arguments)
            wanted = size if hooks or rows <= size else self._steps_in_slice(size) * size
            span = range(done, min(rows, done + wanted), size)
            steps = _steps(span, counter.iterations, lengths)
            began = time.perf_counter()
            if self._queue:
                progress = _progress(watch, span, rows)
                run = run_counted(self._queue, [*arrays, *arguments], steps, counter, progress)
            else:
                run = self.executable.run([*arrays, *arguments], steps, counter)
            elapsed, taken, done = time.perf_counter() - began, span.stop - done, span.stop
            if run.diverged:
                raise _divergence(run, counter.iterations)
            # A short last slice is mostly overhead, and says little of the pace.
            if taken == wanted or elapsed > _SLICE_TIME:
                self._rows_per_slice = taken * _SLICE_TIME / (elapsed + 1e-6)
            if taken <= size:
                totals.add_step(self._reports, run.outputs, taken)
            else:
                totals.add(self._reports, run.outputs, steps["rows"])
            if hooks:
                hooks.end(totals.logs())
            if watch is not None:
                watch(done / rows, totals.logs)
            if hooks and hooks.stopped:
                break

    def _steps_in_slice(self, batch_size: int) -> int:
        if self._queue:
            return self._most_steps
        return min(max(1, int(self._rows_per_slice / batch_size)), self._most_steps)

    def _with_lengths(self, part: Part) -> tuple[Part, dict[str, Values]]:
        """The part, sorted if it may be, and what each row is padded to, by time symbol."""
        self.feed.check(part.data)
        if part.order is not None and self._own_batch:
            part = part._replace(order=part.data.by_length())
        return part, {
            name: np.maximum(part.widths(column, part.lengths(column)), 1)
            for name, column in part.data.sequences.items()
        }


def _steps(span: range, first: int, lengths: Mapping[str, Values]) -> dict[str, Any]:
    """The stepped symbols for the batches that start at `span`, counted from step `first`."""
    steps: dict[str, Any]
    if len(span) == 1:  # Arrays would take longer to make than a small step takes to run.
        steps = {"start": [span.start], "rows": [span.stop - span.start], "step": [first]}
    else:
        starts = np.arange(span.start, span.stop, span.step)
        sizes = np.minimum(span.stop - starts, span.step)
        steps = {"start": starts, "rows": sizes, "step": np.arange(first, first + len(span))}
    for name, each in lengths.items():
        steps[name] = np.maximum.reduceat(each[: span.stop], steps["start"])
    return steps


def _progress(watch: Watcher | None, span: range, rows: int) -> Callable[[int], None]:
    """What a queue calls with the number of the span's steps that it has been handed."""

    def progress(steps: int) -> None:
        if watch is not None:
            watch(min(1, (span.start + steps * span.step) / rows), dict)

    return progress


def _divergence(run: Run, step: int) -> DivergenceError:
    loss = run.outputs[0][-1]
    what = "an update was not finite" if math.isfinite(loss) else f"the loss was {loss}"
    return DivergenceError(
        f"Training diverged: at step {step}, {what}. The weights are still finite. Lower the "
        "learning rate, scale the data (layers.Normalization), or clip gradients (clipnorm=1)."
    )
