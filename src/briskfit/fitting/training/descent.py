"""Steps by one of the networks' optimizers."""

from __future__ import annotations

import math

import numpy as np

from briskfit.fitting.calls import Values
from briskfit.fitting.training.compiled import CompiledCost
from briskfit.fitting.training.constraints import Constraints
from briskfit.fitting.training.moves import Move, norm
from briskfit.fitting.training.problem import Batch
from briskfit.fitting.training.updates import Updater, compile_alone
from briskfit.nn.optimizers import Optimizer

#: One native call makes this many steps at most, and stacks about this many parameters or picks.
_MOST_STEPS, _MOST_NUMBERS = 512, 1 << 18


class Descent:
    """An optimizer's steps are always taken, since momentum has to climb at times."""

    def __init__(self, constraints: Constraints, optimizer: Optimizer, params: Values) -> None:
        self._constraints = constraints
        self._updater = Updater(optimizer, params, constraints.bounds or ())

    def reset(self) -> None:
        """The optimizer keeps its slots."""

    def step(
        self, params: Values, batch: Batch, judge: Batch | None, known: float | None = None
    ) -> Move:
        """Step on `batch`. If that is also the `judge`, find its cost after the step."""
        rule, inputs = self._updater.prepare()
        if isinstance(batch.cost, CompiledCost) and self._constraints.project is None:
            build = rule.step if judge is None else rule.judged_step
            x, y = batch.x, batch.y
            report, moved, *slots = batch.cost.run(build, len(x), params, x, y, *inputs)
            move = Move(moved, *report.tolist())
        else:
            before, gradient = batch.value_and_gradient(params)
            moved, *slots = compile_alone(rule)(params, gradient, *inputs)
            cost = math.nan
            if np.isfinite(moved).all():
                moved = self._constraints.confine(params, moved)
                cost = 0.0 if judge is None else judge.value(moved)
            move = Move(moved, norm(moved - params), norm(gradient), before, cost)
        if not (math.isfinite(move.before) and math.isfinite(move.cost)):
            remedy = "Lower the learning rate, or set bounds."
            raise batch.diverged("The cost or its update", remedy)
        self._updater.commit(slots)
        return move._replace(cost=math.nan) if judge is None else move

    def steps(self, params: Values, data: Batch, most: int) -> list[Move]:
        """From one to `most` steps on all the data."""
        if self._can_loop(data, len(data.x)):
            picks = np.broadcast_to(np.arange(len(data.x)), (most, len(data.x)))
            if looped := self._loop(params, data, picks):
                trail, reports = looped
                # The cost after a step is the cost before the next.
                reports[:, -1] = [*reports[1:, -2], data.value(trail[-1])]
                return list(map(Move, trail, *reports.T.tolist()))
        return [self.step(params, data, data)]

    def sweep(self, params: Values, data: Batch, order: Values, size: int) -> tuple[Move, int]:
        """Step on some batches of the samples in `order`. Gives the last move and their count."""
        size = min(size, len(order))
        if self._can_loop(data, size):
            picks = order[: len(order) - len(order) % size].reshape(-1, size)
            if looped := self._loop(params, data, picks):
                trail, reports = looped
                last = Move(trail[-1], *reports[-1].tolist())
                return last._replace(cost=math.nan), len(trail) * size
        return self.step(params, data.rows(order[:size]), None), size

    def _can_loop(self, data: Batch, rows: int) -> bool:
        """Whether steps on batches of that many rows should run many to a native call."""
        native = self._constraints.project is None
        return native and isinstance(data.cost, CompiledCost) and data.cost.is_brief(rows)

    def _loop(self, params: Values, data: Batch, picks: Values) -> tuple[Values, Values] | None:
        """Step on the first few of the batches `picks`, and stack the parameters and the reports.

        If anything is not finite, this changes nothing and returns `None`, so that single steps
        can find the place.
        """
        assert isinstance(data.cost, CompiledCost)
        steps = min(_MOST_STEPS, 1 + _MOST_NUMBERS // max(params.size, picks.shape[1]))
        picks = picks[:steps].astype(np.int32, order="C")
        rule, inputs = self._updater.prepare()
        arrays = (params, data.x, data.y, *inputs, picks)
        reports, trail, *slots = data.cost.run(rule.steps, picks.shape[1], *arrays)
        if not np.isfinite(reports[:, -2:]).all():
            return None
        self._updater.commit(slots, len(picks))
        return trail, reports
