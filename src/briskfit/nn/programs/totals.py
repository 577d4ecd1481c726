"""The loss and the metrics of an epoch, from what each of its steps reports."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.nn.metrics.base import as_result
from briskfit.nn.programs.scores import Report

Logs = dict[str, Any]

#: Single steps wait to be added up until there are this many.
_MOST_WAITING = 64


class Totals:
    """Sums of a program's reports over steps, in float64.

    They are added strictly in order, so that how the steps were sliced cannot change a bit.
    """

    def __init__(self) -> None:
        self._reports: Sequence[Report] = ()
        #: For each report, its sums.
        self._sums: list[Sequence[Any]] = []
        self._rows = 0
        #: The outputs and the rows of runs that are not yet in the sums.
        self._waiting: list[tuple[Sequence[Values], Any]] = []

    def add(
        self, reports: Sequence[Report], outputs: Sequence[Values], rows: Any, total: int
    ) -> None:
        """Take in the stacked outputs of steps whose batches had those rows, `total` in all."""
        if self._waiting and reports is not self._reports:
            self._catch_up()
        self._reports, self._rows = reports, self._rows + total
        self._waiting.append((outputs, rows))
        if len(rows) > 1 or len(self._waiting) == _MOST_WAITING:
            self._catch_up()

    def _catch_up(self) -> None:
        waiting, self._waiting = self._waiting, []
        outputs, rows = waiting[0]
        if len(waiting) > 1:
            runs, sizes = zip(*waiting, strict=True)
            outputs, rows = (
                list(map(np.concatenate, zip(*runs, strict=True))),
                np.concatenate(sizes),
            )
        if len(rows) == 1:  # NumPy's scalars take a tenth of the time of its arrays.
            values = [x.astype(float)[0] if x.ndim > 1 else np.float64(x.item()) for x in outputs]
            terms = _widened(self._reports, values, int(rows[0]))
            self._sums = _each(operator.add, self._sums, terms) if self._sums else terms
            return
        terms = _widened(self._reports, [x.astype(float) for x in outputs], rows)
        if self._sums:
            terms = _each(lambda total, stack: np.concatenate([[total], stack]), self._sums, terms)
        # `np.sum` would add the steps in pairs.
        self._sums = [[np.add.accumulate(stack)[-1] for stack in each] for each in terms]

    def logs(self) -> Logs:
        if self._waiting:
            self._catch_up()
        logs = {}
        for place, report in enumerate(self._reports):
            logs[report.name] = as_result(report.finish(self._sums[place], self._rows))
        return logs


def logs_by_epoch(reports: Sequence[Report], outputs: Sequence[Values], rows: Values) -> list[Logs]:
    """What `Totals` would give for each epoch in `outputs`, whose batches had those rows."""
    epochs, total = len(outputs[0]) // len(rows), int(rows.sum())
    entries: list[Logs] = [{} for _ in range(epochs)]
    widened = _widened(reports, [x.astype(float) for x in outputs], np.tile(rows, epochs))
    for report, terms in zip(reports, widened, strict=True):
        stacks = [np.reshape(term, (epochs, len(rows), *term.shape[1:])) for term in terms]
        sums = [np.add.accumulate(stack, 1)[:, -1] for stack in stacks]
        for logs, *own in zip(entries, *sums, strict=True):
            logs[report.name] = as_result(report.finish(own, total))
    return entries


def _widened(reports: Sequence[Report], values: Sequence[Any], rows: Any) -> list[Sequence[Any]]:
    """Each report's terms, from the values of all their nodes."""
    terms, start = [], 0
    for report in reports:
        stop = start + len(report.nodes)
        terms.append(report.widen(values[start:stop], rows))
        start = stop
    return terms


def _each(add: Callable[[Any, Any], Any], sums: Any, terms: Any) -> list[Sequence[Any]]:
    return [list(map(add, *pair)) for pair in zip(sums, terms, strict=True)]
