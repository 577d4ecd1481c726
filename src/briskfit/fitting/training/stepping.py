"""How a trainer moves: by a line search or by an optimizer, within its constraints."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from briskfit.errors import ShapeError
from briskfit.fitting.arguments import UNBOUNDED, real_array
from briskfit.fitting.traced import Values
from briskfit.fitting.training.compiled import CompiledCost
from briskfit.fitting.training.problem import Batch
from briskfit.fitting.training.updates import Updater
from briskfit.fitting.trust_region import Bounds
from briskfit.nn.optimizers import Optimizer

_SHRINK, _SHORTEST, _LONGEST = 0.7, 1e-10, 1e30
#: By the width of a float, how far two ways of summing a cost can differ.
_ROUNDING = {4: 5e-7, 8: 1e-14}


class Constraints(NamedTuple):
    bounds: Bounds
    project: Callable[[Values, Values], Any] | None

    def move(self, params: Values, step: Values) -> Values:
        return self.confine(params, params + step, step)

    def confine(self, params: Values, moved: Values, step: Values | None = None) -> Values:
        """Where a move from `params` ends. The bounds have the last word."""
        if self.project is not None:
            given = self.project(params.copy(), moved - params if step is None else step)
            moved = np.array(real_array(given, "The result of project"), params.dtype)
            if moved.shape != params.shape:
                raise ShapeError(
                    f"project(params, step) must return new parameters of shape {params.shape}, "
                    f"but returned shape {moved.shape}."
                )
        if self.bounds is None:
            return moved
        return np.minimum(np.maximum(moved, self.bounds[0]), self.bounds[1])

    def unblocked(self, params: Values, gradient: Values) -> Values:
        """The gradient, less what only presses against a bound and would dwarf the rest."""
        if self.bounds is None:
            return gradient
        lower, upper = self.bounds
        return np.where(np.where(gradient > 0, params <= lower, params >= upper), 0, gradient)


class Move(NamedTuple):
    params: Values
    #: The cost before and after. They are NaN where nobody asked for them.
    before: float
    cost: float
    gradient: Values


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
        before, gradient = batch.value_and_gradient(params)
        if judge is not batch:
            before = judge.value(params) if known is None else known
        if not math.isfinite(before):
            raise judge.diverged("The cost", "Start from parameters at which the model is finite.")
        # Two programs may round one cost differently, which must not pass for progress.
        unchanged = abs(before - self._cost) <= _ROUNDING[params.itemsize] * abs(before)
        before = self._cost if unchanged else before
        direction = _unit(self._constraints.unblocked(params, gradient))
        found = self._search(params, direction, judge, before, self._first)
        if found is None and not unchanged and self._first < 1:
            # The last step suited other data, and may be too short to change this cost at all.
            found = self._search(params, direction, judge, before, 1.0)
        moved, self._cost = found or (params, before)
        return Move(moved, before, self._cost, gradient)

    def _search(
        self, params: Values, direction: Values | None, judge: Batch, before: float, size: float
    ) -> tuple[Values, float] | None:
        while direction is not None and size >= _SHORTEST:
            trial = self._constraints.move(params, direction * -size)
            cost = judge.value(trial)
            if -math.inf < cost < before:
                self._first = min(2 * size, _LONGEST)
                return trial, cost
            size *= _SHRINK
        return None


def _unit(gradient: Values) -> Values | None:
    square = float(np.vdot(gradient, gradient))
    if not 1e-30 < square < 1e30:
        # Infinite slopes, as of a square root at 0, are all that counts; NaN shows no way.
        gradient = np.nan_to_num(gradient)
        largest = np.max(np.abs(gradient))
        return _unit(gradient / largest) if largest else None
    return gradient / math.sqrt(square)


class Descent:
    """An optimizer's steps are always taken, since momentum has to climb at times."""

    def __init__(self, constraints: Constraints, optimizer: Optimizer, params: Values) -> None:
        self._constraints, self._updater = constraints, Updater(optimizer, params)
        sides = constraints.bounds or UNBOUNDED
        self._bounds = np.stack([np.full_like(params, side) for side in sides])

    def reset(self) -> None:
        """The optimizer keeps its slots."""

    def step(
        self, params: Values, batch: Batch, judge: Batch | None, known: float | None = None
    ) -> Move:
        """Step on `batch`. If that is also the `judge`, find its cost after the step."""
        rule, inputs = self._updater.prepare()
        if isinstance(batch.cost, CompiledCost) and self._constraints.project is None:
            build = rule.step if judge is None else rule.judged_step
            outputs = batch.cost.run(build, params, batch.x, batch.y, self._bounds, *inputs)
            costs, gradient, moved, *slots = outputs
            before, cost = costs.tolist()
        else:
            before, gradient = batch.value_and_gradient(params)
            moved, *slots = rule.alone(params, gradient, *inputs)
            cost = 0 if np.isfinite(moved).all() else math.nan
            if not cost:
                moved = self._constraints.confine(params, moved)
                cost = 0 if judge is None else judge.value(moved)
        if not (math.isfinite(before) and math.isfinite(cost)):
            remedy = "Lower the learning rate, or set bounds."
            raise batch.diverged("The cost or its update", remedy)
        self._updater.commit(slots)
        return Move(moved, before, math.nan if judge is None else cost, gradient)
