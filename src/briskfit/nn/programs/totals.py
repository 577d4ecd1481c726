"""The loss and the metrics of an epoch, from what each of its steps reports."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.nn.metrics.base import as_result
from briskfit.nn.objective import Report

Logs = dict[str, Any]


class Totals:
    """Sums of a program's reports over steps, in float64.

    They are added strictly in order, so that how the steps were sliced cannot change a bit.
    """

    def __init__(self) -> None:
        self._reports: Sequence[Report] = ()
        #: For each report, its sums.
        self._sums: list[Sequence[Any]] = []
        self._rows = 0

    def add_step(self, reports: Sequence[Report], outputs: Sequence[Values], rows: int) -> None:
        """`add`, for one step. NumPy's scalars take a tenth of the time of its arrays."""
        values: list[Any] = [
            x.astype(float)[0] if x.ndim > 1 else np.float64(x.item()) for x in outputs
        ]
        sums: list[Sequence[Any]] = []
        start = 0
        for report in reports:
            stop = start + len(report.nodes)
            terms, start = report.widen(values[start:stop], rows), stop
            if self._sums:
                terms = list(map(operator.add, self._sums[len(sums)], terms))
            sums.append(terms)
        self._reports, self._sums, self._rows = reports, sums, self._rows + rows

    def add(self, reports: Sequence[Report], outputs: Sequence[Values], rows: Values) -> None:
        """Take in the stacked outputs of steps whose batches had those numbers of rows."""
        sums: list[Sequence[Any]] = []
        remaining = iter(outputs)
        for place, report in enumerate(reports):
            stacks = report.widen([next(remaining).astype(float) for _ in report.nodes], rows)
            earlier = self._sums[place] if self._sums else [None] * len(stacks)
            sums.append(list(map(_add_in_order, earlier, stacks)))
        self._reports, self._sums, self._rows = reports, sums, self._rows + int(rows.sum())

    def logs(self) -> Logs:
        logs = {}
        for place, report in enumerate(self._reports):
            logs[report.name] = as_result(report.finish(self._sums[place], self._rows))
        return logs


def _add_in_order(total: Any, stack: Values) -> Any:
    """The total, if there is one yet, plus each step in turn. `np.sum` would add them in pairs."""
    return np.add.accumulate(stack if total is None else np.concatenate([[total], stack]))[-1]
