"""Steps along the unit gradient, by the first of ever shorter trials that lowers the cost."""

from __future__ import annotations

import math

from briskfit.fitting.calls import Values
from briskfit.fitting.training.constraints import Constraints
from briskfit.fitting.training.lines import SHRINK, Trials, line_from
from briskfit.fitting.training.moves import Move, norm
from briskfit.fitting.training.problem import Batch

_SHORTEST, _LONGEST = 1e-10, 1e30
#: By the width of a float, how far two ways of summing a cost can differ.
_ROUNDING = {4: 5e-7, 8: 1e-14}


class LineSearch:
    def __init__(self, constraints: Constraints) -> None:
        self._constraints = constraints
        #: The length of the next first trial, and the cost that the last search ended on.
        self._first, self._cost = 1.0, math.nan

    def reset(self) -> None:
        """After a jump, the last step says nothing about the next."""
        self._first = 1.0

    def step(self, params: Values, batch: Batch, judge: Batch, known: float | None = None) -> Move:
        """Go down the gradient of `batch`, as far as lowers the `known` cost of `judge`."""
        before, slope, trials = line_from(params, batch, judge, self._constraints, self._first)
        if judge is not batch:
            before = judge.value(params) if known is None else known
        if not math.isfinite(before):
            raise judge.diverged("The cost", "Start from parameters at which the model is finite.")
        # Two programs may round one cost differently, which must not pass for progress.
        unchanged = abs(before - self._cost) <= _ROUNDING[params.itemsize] * abs(before)
        before = self._cost if unchanged else before
        found = self._search(trials, before, self._first)
        if found is None and not unchanged and self._first < 1:
            # The last step suited other data, and may be too short to change this cost at all.
            found = self._search(trials, before, 1.0)
        moved, self._cost = found or (params, before)
        return Move(moved, norm(moved - params), slope, before, self._cost)

    def steps(self, params: Values, data: Batch, most: int) -> list[Move]:
        """One step on all the data."""
        return [self.step(params, data, data)]

    def sweep(self, params: Values, data: Batch, order: Values, size: int) -> tuple[Move, int]:
        """Step on the first batch of the samples in `order`. Gives the move and their count."""
        batch = data.rows(order[:size])
        return self.step(params, batch, batch), len(batch.x)

    def _search(self, trials: Trials, before: float, size: float) -> tuple[Values, float] | None:
        while size >= _SHORTEST:
            points, costs = trials(size)
            for index, cost in enumerate(costs):
                if -math.inf < cost < before and size >= _SHORTEST:
                    self._first = min(2 * size, _LONGEST)
                    return points[index], cost
                size *= SHRINK
            if not costs:
                break
        return None
