"""Running a program that is one step over the parts of an epoch, in slices of many steps."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from briskfit.backends.protocol import Counter, Queued, Run, Values, run_counted
from briskfit.errors import DivergenceError
from briskfit.graph.integers import static
from briskfit.nn.data.datasets import Part
from briskfit.nn.programs.feeds import Feed
from briskfit.nn.programs.plans import Device, Plan
from briskfit.nn.programs.scores import Report
from briskfit.nn.programs.totals import Logs, Totals, logs_by_epoch
from briskfit.nn.tracing.forward import Pass

#: It is told the share of the work that is done, and given a function for the logs so far.
Watcher = Callable[[float, Callable[[], Logs]], None]
#: A program and its run-time arguments.
Ready = tuple["Loop", list[Values]]

#: Native code returns about this often, in seconds, so that Ctrl-C and progress get their turn.
SLICE_TIME = 0.05
#: A limit on the numbers that come back from one slice.
_SLICE_VALUES = 1 << 18
#: Each step of a slice takes about 100 bytes, so a fast machine must not make slices of any length.
_SLICE_STEPS = 1 << 14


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
    loop_for: Callable[[Part], Ready],
    counter: Counter,
    watch: Watcher | None = None,
    hooks: Hooks | None = None,
) -> Logs:
    """The logs over all parts."""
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
        #: Numbers of rows, in all, that would repay a program of their own.
        self.ill_suited = range(0)
        size = sum(math.prod(static(node.shape)) for node in outputs)
        #: The most steps in one native call.
        self.most_steps = max(1, _SLICE_VALUES // size)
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
        part, arrays, lengths = self._inputs(part)
        rows = part.rows
        size, done = part.batch_size if hooks else self._own_batch or part.batch_size, 0
        while done < rows:
            if hooks:
                hooks.begin()
                arguments = self.refreshed(arguments)
            wanted = size if hooks or rows <= size else self._steps_in_slice(size) * size
            stop = min(rows, done + wanted)
            batches = _few_batches if stop - done <= 256 * size else _batches
            steps = _steps(*batches(done, stop, size), counter.iterations, lengths, stop)
            began = time.perf_counter()
            if self._queue:
                progress = _progress(watch, range(done, stop, size), rows)
                run = run_counted(self._queue, [*arrays, *arguments], steps, counter, progress)
            else:
                run = self.executable.run([*arrays, *arguments], steps, counter)
            elapsed, taken, done = time.perf_counter() - began, stop - done, stop
            if run.diverged:
                raise _divergence(run, counter.iterations)
            # A short last slice is mostly overhead, and says little of the pace.
            if taken == wanted or elapsed > SLICE_TIME:
                self._rows_per_slice = taken * SLICE_TIME / (elapsed + 1e-6)
            totals.add(self._reports, run.outputs, steps["rows"], taken)
            if hooks:
                hooks.end(totals.logs())
            if watch is not None:
                watch(done / rows, totals.logs)
            if hooks and hooks.stopped:
                break

    def run_epochs(
        self, parts: Sequence[Part], arguments: Sequence[Values], counter: Counter
    ) -> tuple[list[Logs], DivergenceError | None]:
        """Run epochs in one call. Each is a part, and those differ only in their orders' values.

        It returns the logs of the epochs that finished, and any error that ended the next.
        """
        orders: Any = [part.order for part in parts]
        rows, size = parts[0].rows, parts[0].batch_size
        whole, arrays, lengths = self._inputs(parts[0]._replace(order=np.concatenate(orders)))
        starts, sizes = map(np.asarray, _batches(0, rows, size))
        starts = np.add.outer(np.arange(0, whole.rows, rows), starts).ravel()
        steps = _steps(starts, np.tile(sizes, len(parts)), counter.iterations, lengths, whole.rows)
        run = self.executable.run([*arrays, *arguments], steps, counter)
        finished = (len(run.outputs[0]) - run.diverged) // len(sizes)
        outputs = [output[: finished * len(sizes)] for output in run.outputs]
        error = _divergence(run, counter.iterations) if run.diverged else None
        return logs_by_epoch(self._reports, outputs, sizes), error

    def _steps_in_slice(self, batch_size: int) -> int:
        if self._queue:
            return self.most_steps
        return min(max(1, int(self._rows_per_slice / batch_size)), self.most_steps, _SLICE_STEPS)

    def _inputs(self, part: Part) -> tuple[Part, list[Values], dict[str, Values]]:
        """The part, sorted if it may be; its arrays; and by symbol, what each row is padded to."""
        lengths = {}
        if self.feed.times:
            self.feed.check(part.data)
            if part.order is not None and self._own_batch:
                part = part._replace(order=part.data.by_length())
            for name, column in part.data.sequences.items():
                lengths[name] = np.maximum(part.widths(column, part.lengths(column)), 1)
        arrays = part.data.arrays
        return part, arrays if part.order is None else [*arrays, part.order], lengths


def _batches(start: int, stop: int, size: int) -> tuple[Any, Any]:
    """Where each batch of those rows starts, and its rows."""
    if stop - start <= size:  # Arrays would take longer to read than a small step takes to run.
        return (start,), (stop - start,)
    starts = np.arange(start, stop, size)
    return starts, np.minimum(stop - starts, size)


#: Short epochs ask again and again. Long ones would only hold on to memory.
_few_batches = functools.lru_cache(maxsize=8)(_batches)


def _steps(
    starts: Any, sizes: Any, first: int, lengths: Mapping[str, Values], stop: int
) -> dict[str, Any]:
    """The stepped symbols for batches that end at row `stop`, counted from step `first`."""
    numbers = (first,) if len(starts) == 1 else np.arange(first, first + len(starts))
    steps = {"start": starts, "rows": sizes, "step": numbers}
    for name, each in lengths.items():
        steps[name] = np.maximum.reduceat(each[:stop], starts)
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
