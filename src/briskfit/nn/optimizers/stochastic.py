"""Optimizers for mini-batches. In the formulas, g is the gradient and p the weight."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from briskfit.graph.tracer import Array
from briskfit.nn.arguments import positive, real
from briskfit.nn.optimizers.base import Optimizer, Rule
from briskfit.nn.tracing.forward import setting


class SGD(Optimizer):
    """v = momentum · v + rate · g; p -= v, or with `nesterov`, p -= momentum · v + rate · g."""

    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.momentum, self.nesterov = real("momentum", momentum, 0, 1), bool(nesterov)

    def initial_slots(self) -> tuple[float, ...]:
        return (0.0,) if self.momentum else ()

    def rule(self, rate: Array, step: Array) -> Rule:
        if not self.momentum:
            return lambda gradient: (rate * gradient,)
        momentum = self._number("momentum")

        def update(gradient: Array, velocity: Array) -> tuple[Array, ...]:
            velocity = momentum * velocity + rate * gradient
            return momentum * velocity + rate * gradient if self.nesterov else velocity, velocity

        return update


class Adam(Optimizer):
    """p -= rate · m̂ / (√v̂ + ε), for bias-corrected running means m̂ of g and v̂ of g².

    With `amsgrad`, v is the largest that it has been.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta_1, self.beta_2 = real("beta_1", beta_1, 0, 1), real("beta_2", beta_2, 0, 1)
        self.epsilon, self.amsgrad = positive("epsilon", epsilon), bool(amsgrad)

    def initial_slots(self) -> tuple[float, ...]:
        return (0.0,) * (3 if self.amsgrad else 2)

    def _correction(self, name: str, step: Array) -> Array:
        """1 - beta ** (step + 1), without cancellation."""
        logarithm = setting(lambda: math.log(max(getattr(self, name), 1e-30)))
        return -np.expm1((step + 1) * logarithm)

    def _epsilon(self, root: Array) -> Array:
        """What is added to √v, which is `root` times √v̂. Libraries differ in this."""
        return self._number("epsilon") * root

    def rule(self, rate: Array, step: Array) -> Rule:
        # Moving both corrections into two scalars leaves each element one divide and one root.
        root = np.sqrt(self._correction("beta_2", step))
        rate = rate * root / self._correction("beta_1", step)
        epsilon = self._epsilon(root)
        share_1, share_2 = self._rest("beta_1"), self._rest("beta_2")

        def update(gradient: Array, mean: Array, square: Array, *peak: Array) -> tuple[Array, ...]:
            mean = mean + share_1 * (gradient - mean)
            square = square + share_2 * (gradient * gradient - square)
            squares = (square, np.maximum(peak[0], square)) if peak else (square,)
            return rate * mean / (np.sqrt(squares[-1]) + epsilon), mean, *squares

        return update


class AdamW(Adam):
    """Adam, with weight decay on by default."""

    def __init__(
        self, learning_rate: Any = 0.001, weight_decay: float = 0.004, *adam: Any, **options: Any
    ) -> None:
        super().__init__(learning_rate, *adam, weight_decay=weight_decay, **options)


class RMSprop(Optimizer):
    """c = ρ · c + (1 - ρ) · g²; p -= rate · g / (√c + ε).

    With `centered`, c is less the square of g's running mean. `momentum` acts on the steps.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-8,
        centered: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho, self.momentum = real("rho", rho, 0, 1), real("momentum", momentum, 0, 1)
        self.epsilon, self.centered = positive("epsilon", epsilon), bool(centered)

    def initial_slots(self) -> tuple[float, ...]:
        return (0.0,) * (1 + self.centered + bool(self.momentum))

    def rule(self, rate: Array, step: Array) -> Rule:
        share, epsilon = self._rest("rho"), self._number("epsilon")
        momentum = self._number("momentum") if self.momentum else None

        def update(gradient: Array, square: Array, *others: Array) -> tuple[Array, ...]:
            variance = square + share * (gradient * gradient - square)
            slots = [variance]
            if self.centered:
                slots.append(others[0] + share * (gradient - others[0]))
                variance = np.maximum(variance - np.square(slots[-1]), 0)
            change = rate * gradient / (np.sqrt(variance) + epsilon)
            if momentum is not None:
                change = momentum * others[-1] + change
                slots.append(change)
            return change, *slots

        return update


class Adagrad(Optimizer):
    """a += g²; p -= rate · g / √(a + ε)."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.initial_accumulator_value = real(
            "initial_accumulator_value", initial_accumulator_value, 0
        )
        self.epsilon = positive("epsilon", epsilon)

    def initial_slots(self) -> tuple[float, ...]:
        return (self.initial_accumulator_value,)

    def rule(self, rate: Array, step: Array) -> Rule:
        epsilon = self._number("epsilon")

        def update(gradient: Array, total: Array) -> tuple[Array, ...]:
            total = total + gradient * gradient
            return rate * gradient / np.sqrt(total + epsilon), total

        return update
