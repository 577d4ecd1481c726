"""Optimizers that compare each gradient with the last one, and so want `batch_size=len(x)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit.graph.tracer import Array
from briskfit.nn.arguments import positive, real
from briskfit.nn.losses import ratio
from briskfit.nn.optimizers.base import Optimizer, Rule


class RProp(Optimizer):
    """iRPROP-: each weight moves against its gradient's sign, by a step of its own.

    The step starts at the learning rate. It is multiplied by `increase` while the sign holds and
    by `decrease` when it flips, and the weight then rests for a turn. A schedule scales all steps.
    """

    def __init__(
        self,
        learning_rate: Any = 0.01,
        increase: float = 1.2,
        decrease: float = 0.5,
        min_step: float = 1e-6,
        max_step: float = 50.0,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.increase = real("increase", increase, 1)
        self.decrease = real("decrease", positive("decrease", decrease), 0, 1)
        self.min_step = real("min_step", min_step, 0)
        self.max_step = real("max_step", max_step, self.min_step)

    def initial_slots(self) -> tuple[float, ...]:
        return (1.0, 0.0)

    def rule(self, rate: Array, step: Array) -> Rule:
        increase, decrease = self._number("increase"), self._number("decrease")
        # Steps are kept as multiples of the rate. At a rate of 0 they may only shrink.
        least = ratio(self._number("min_step"), rate)
        most = np.where(rate > 0, ratio(self._number("max_step"), rate), 1)

        def update(gradient: Array, multiple: Array, last_sign: Array) -> tuple[Array, ...]:
            sign = np.sign(gradient)
            agreement = sign * last_sign
            factor = np.where(agreement > 0, increase, np.where(agreement < 0, decrease, 1))
            multiple = np.clip(multiple * factor, least, most)
            sign = np.where(agreement < 0, 0, sign)
            return rate * multiple * sign, multiple, sign

        return update


class Quickprop(Optimizer):
    """Fahlman's method: each weight jumps to the least of the parabola through its last two slopes.

    A jump is at most `max_growth` times the last one. A plain gradient step is added at the start,
    and for as long as the slope still points the way that the weight last moved.
    """

    def __init__(self, learning_rate: Any = 0.1, max_growth: float = 1.75, **options: Any) -> None:
        super().__init__(learning_rate, **options)
        self.max_growth = positive("max_growth", max_growth)

    def initial_slots(self) -> tuple[float, ...]:
        return (0.0, 0.0)

    def rule(self, rate: Array, step: Array) -> Rule:
        limit = self._number("max_growth")
        shrink = limit / (1 + limit)

        def update(gradient: Array, last_change: Array, last_gradient: Array) -> tuple[Array, ...]:
            way = np.sign(last_change)
            secant = np.clip(ratio(gradient, last_gradient - gradient), -limit, limit)
            growth = np.where(way * gradient > shrink * way * last_gradient, limit, secant)
            descent = np.where(way * gradient >= 0, rate * gradient, 0)
            change = growth * last_change + descent
            return change, change, gradient

        return update
