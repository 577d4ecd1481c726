"""A compiled program with all that it takes to call it, and the loop that runs it over data."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from briskfit import limits
from briskfit.backends.protocol import Backend, Queued, Values
from briskfit.errors import DivergenceError
from briskfit.graph import primitives
from briskfit.graph.integers import static
from briskfit.graph.nodes import Node, Op, replace, walk
from briskfit.graph.program import Program
from briskfit.nn.metrics.base import as_result
from briskfit.nn.objective import Report
from briskfit.nn.programs import interrupts
from briskfit.nn.programs.feeds import Feed
from briskfit.nn.tracing.forward import KEY, Pass

Logs = dict[str, Any]

#: Native code returns about this often, in seconds, so that Ctrl-C and progress get their turn.
_SLICE_TIME = 0.05
#: A limit on the numbers that come back from one slice.
_SLICE_VALUES = 1 << 18


class Device(NamedTuple):
    backend: Backend
    threads: int | None


class Plan:
    """The program for a traced pass. It takes the feed's inputs, and then `arguments`."""

    def __init__(
        self,
        device: Device,
        forward: Pass,
        feed: Feed,
        outputs: Sequence[Node],
        rows: int,
        updates: bool = False,
        **options: Any,
    ) -> None:
        self.feed, self._recordings, self._dtype = feed, forward.recordings, forward.dtype
        self._settings = list(forward.settings.values())
        self._is_random = forward.draws > 0
        changed = forward.updates if updates else {}
        # The hyper-parameters travel as one array.
        packed = primitives.placeholder((len(self._settings),), forward.dtype, "settings")
        entries = {
            node: primitives.reshape(primitives.along(Op.SLICE, packed, 0, place, 1), ())
            for place, node in enumerate(forward.settings)
        }
        roots = replace([*outputs, *changed.values()], entries)
        extras = [capture for recording in self._recordings for capture in recording.captures]
        extras += [packed] * bool(self._settings) + [KEY] * self._is_random
        self.program = Program(
            [*feed.inputs, *extras],
            roots[: len(outputs)],
            list(forward.weights),
            dict(zip(changed, roots[len(outputs) :], strict=True)),
            hints=feed.hints(rows),
            **options,
        )
        remedy = "Use fewer layers, or ops.scan for a loop."
        limits.check_count("operations", len(list(walk(roots))), limits.OPERATIONS, remedy)
        sizes = [math.prod(w.shape) * w.dtype.itemsize for w in forward.weights.values()]
        limits.check_memory("The weights, with any slots of their optimizer,", sum(sizes))
        state = [weight.tensor(device.backend) for weight in forward.weights.values()]
        self.executable = device.backend.compile(self.program, state, device.threads)
        #: Whether the data is all that it takes.
        self.is_closed = not (extras or self._recordings)

    def arguments(self, key: int, retrace: bool = True) -> list[Values] | None:
        """Today's run-time arguments, or `None` if a user's function now gives another graph."""
        values: list[Values] = []
        for recording in self._recordings:
            captured = recording.refresh() if retrace else recording.values
            if captured is None:
                return None
            values += captured
        if self._settings:
            values.append(np.array([read() for read in self._settings], self._dtype))
        if self._is_random:
            values.append(np.array(key, KEY.dtype))
        return values

    def refreshed(self, arrays: Sequence[Values]) -> Sequence[Values]:
        """A call's arrays with today's arguments at their end, if the graph is still the same."""
        fresh = self.arguments(int(arrays[-1]) if self._is_random else 0)
        return [*arrays[: -len(fresh)], *fresh] if fresh else arrays


class Totals:
    """Sums of a program's reports over steps, in float64.

    They are added strictly in order, so that how the steps were sliced cannot change a bit.
    """

    def __init__(self) -> None:
        self._reports: Sequence[Report] = ()
        self._sums: list[list[Values]] = []
        self._rows = 0

    def add(self, reports: Sequence[Report], outputs: Sequence[Values], rows: Values) -> None:
        self._reports, remaining, sums = reports, iter(outputs), []
        for place, report in enumerate(self._reports):
            steps: Sequence[Values] = [next(remaining).astype(np.float64) for _ in report.nodes]
            steps = report.widen(steps, rows)
            if self._sums:
                for step, total in zip(steps, self._sums[place], strict=True):
                    step[0] += total
            sums.append([np.add.accumulate(step)[-1] for step in steps])
        self._sums, self._rows = sums, self._rows + int(rows.sum())

    def logs(self) -> Logs:
        return {
            report.name: as_result(report.finish(sums, self._rows))
            for report, sums in zip(self._reports, self._sums, strict=True)
        }


class Counter:
    """Anything that counts steps, as an optimizer does."""

    iterations = 0


class Hooks(Protocol):
    """Python code that runs around every step, and may end the pass."""

    @property
    def stopped(self) -> bool: ...

    def begin(self) -> None: ...

    def end(self, logs: Logs) -> None: ...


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
        self.reports = reports
        #: The rows in a step, if they are not the caller's to choose.
        self.own_batch = None if fixed_batch else rows
        size = sum(math.prod(static(node.shape)) for node in outputs)
        self._most_steps = max(1, _SLICE_VALUES // size)
        self._rows_per_slice = 0.0
        # A GPU is fed from Python as it goes, and each slice would cost it a read-back.
        self._queue = self.executable if isinstance(self.executable, Queued) else None

    def run(
        self,
        arrays: Sequence[Values],
        rows: int,
        batch_size: int,
        counter: Any,
        watch: Callable[[float, Callable[[], Logs]], None] | None = None,
        lengths: Mapping[str, Values] | None = None,
        totals: Totals | None = None,
        hooks: Hooks | None = None,
    ) -> Logs:
        """Pass once over `rows` rows. `watch` is told the share that is done, between slices.

        `lengths` has, for each time symbol, the length that each row in turn must be padded to.
        """
        batch_size = min(batch_size if hooks else self.own_batch or batch_size, rows)
        totals, done = totals or Totals(), 0

        def handed_over(first: int, steps: int) -> None:
            if watch is not None:
                watch(min(1, (done + steps * batch_size) / rows), dict)
            counter.iterations = first + steps

        while done < rows:
            count = min(max(1, int(self._rows_per_slice / batch_size)), self._most_steps)
            count = self._most_steps if self._queue else count
            if hooks:
                hooks.begin()
                count, arrays = 1, self.refreshed(arrays)
            starts = np.arange(done, min(rows, done + count * batch_size), batch_size)
            sizes, first = np.minimum(rows - starts, batch_size), counter.iterations
            steps = {"start": starts, "rows": sizes, "step": np.arange(first, first + len(starts))}
            for name, each in (lengths or {}).items():
                steps[name] = np.maximum.reduceat(each[: starts[-1] + sizes[-1]], starts)
            began = time.perf_counter()
            if self._queue:
                progress = functools.partial(handed_over, first)
                outputs, diverged = self._queue.run_queued(arrays, steps, progress)
            else:
                # The first slice is one step, and mostly compiling, which may be interrupted.
                with interrupts.postponed(self.program.guarded and self._rows_per_slice > 0):
                    outputs, diverged = self.executable.run(arrays, steps)
                    counter.iterations = first + len(outputs[0])
            elapsed = time.perf_counter() - began
            if diverged:
                counter.iterations = first + len(outputs[0])
                raise _divergence(outputs[0][-1], counter.iterations)
            taken = min(rows - done, count * batch_size)
            if len(starts) == count or elapsed > _SLICE_TIME:
                self._rows_per_slice = taken * _SLICE_TIME / max(elapsed, 1e-6)
            done += taken
            totals.add(self.reports, outputs, sizes)
            if hooks:
                hooks.end(totals.logs())
            if watch is not None:
                watch(done / rows, totals.logs)
            if hooks and hooks.stopped:
                break
        return totals.logs()


def _divergence(loss: float, step: int) -> DivergenceError:
    what = "an update was not finite" if math.isfinite(loss) else f"the loss was {loss}"
    return DivergenceError(
        f"Training diverged: at step {step}, {what}. The weights are still finite. Lower the "
        "learning rate, scale the data (layers.Normalization), or clip gradients (clipnorm=1)."
    )
