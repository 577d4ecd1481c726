"""Less common relatives of Adam and RMSprop, with Keras's formulas."""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit.graph.tracer import Array
from briskfit.nn.arguments import positive, real, reject
from briskfit.nn.optimizers.base import Optimizer, Rule
from briskfit.nn.optimizers.stochastic import Adam


class Adamax(Adam):
    """u = max(beta_2 · u, |g|); p -= rate · m̂ / (u + ε), with Adam's m̂."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **options: Any,
    ) -> None:
        reject("Adamax", {"amsgrad": options.pop("amsgrad", None)})
        super().__init__(learning_rate, beta_1, beta_2, epsilon, **options)

    def rule(self, rate: Array, step: Array) -> Rule:
        rate = rate / self._correction("beta_1", step)
        share, decay = self._rest("beta_1"), self._number("beta_2")
        epsilon = self._number("epsilon")

        def update(gradient: Array, mean: Array, peak: Array) -> tuple[Array, ...]:
            mean = mean + share * (gradient - mean)
            peak = np.maximum(decay * peak, np.abs(gradient))
            return rate * mean / (peak + epsilon), mean, peak

        return update


class Adadelta(Optimizer):
    """d = g · √(s + ε) / √(c + ε); p -= rate · d, for running means c of g² and s of d²."""

    def __init__(
        self, learning_rate: Any = 0.001, rho: float = 0.95, epsilon: float = 1e-7, **options: Any
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho, self.epsilon = real("rho", rho, 0, 1), positive("epsilon", epsilon)

    def initial_slots(self) -> tuple[float, ...]:
        return (0.0, 0.0)

    def rule(self, rate: Array, step: Array) -> Rule:
        share, epsilon = self._rest("rho"), self._number("epsilon")

        def update(gradient: Array, square: Array, moves: Array) -> tuple[Array, ...]:
            square = square + share * (gradient * gradient - square)
            move = gradient * np.sqrt((moves + epsilon) / (square + epsilon))
            return rate * move, square, moves + share * (move * move - moves)

        return update
