"""Learning rates as functions of the step, written in NumPy so that they run inside the epoch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from briskfit.errors import ArgumentError
from briskfit.graph.tracer import Array
from briskfit.nn.arguments import positive, real
from briskfit.nn.configurable import Configurable


class LearningRateSchedule(Configurable):
    """Subclass it, or pass any function of the step, which is a float counted from 0."""

    def __call__(self, step: Array) -> Array:
        raise NotImplementedError


class _Decay(LearningRateSchedule):
    def __init__(self, initial_learning_rate: float, decay_steps: float, name: str | None) -> None:
        self.initial_learning_rate = real("initial_learning_rate", initial_learning_rate, 0)
        self.decay_steps = positive("decay_steps", decay_steps)
        self.name = name or type(self).__name__


class _RateDecay(_Decay):
    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float,
        staircase: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, name)
        self.decay_rate, self.staircase = real("decay_rate", decay_rate, 0), staircase

    def _periods(self, step: Array) -> Array:
        return np.floor(step / self.decay_steps) if self.staircase else step / self.decay_steps


class ExponentialDecay(_RateDecay):
    """initial · decay_rate ** (step / decay_steps); with `staircase`, in whole periods."""

    def __call__(self, step: Array) -> Array:
        return self.initial_learning_rate * self.decay_rate ** self._periods(step)


class InverseTimeDecay(_RateDecay):
    """initial / (1 + decay_rate · step / decay_steps); with `staircase`, in whole periods."""

    def __call__(self, step: Array) -> Array:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(step))


class PolynomialDecay(_Decay):
    """From the initial rate to the end one as (1 - step / decay_steps) ** power.

    With `cycle`, the horizon moves on by `decay_steps` each time that it is passed.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, name)
        self.end_learning_rate = real("end_learning_rate", end_learning_rate, 0)
        self.power, self.cycle = positive("power", power), cycle

    def __call__(self, step: Array) -> Array:
        periods = np.maximum(np.ceil(step / self.decay_steps), 1) if self.cycle else 1
        left = np.maximum(1 - step / (periods * self.decay_steps), 0)
        span = self.initial_learning_rate - self.end_learning_rate
        return self.end_learning_rate + span * left**self.power


def _cosine(progress: Array, floor: float) -> Array:
    """From 1 at no progress to `floor` at a progress of 1."""
    return floor + (1 - floor) * 0.5 * (1 + np.cos(math.pi * progress))


class CosineDecay(_Decay):
    """Half a cosine down to `alpha` of the peak, after any straight rise to `warmup_target`."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        alpha: float = 0.0,
        name: str | None = None,
        warmup_target: float | None = None,
        warmup_steps: int = 0,
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, name)
        if warmup_steps and warmup_target is None:
            raise ArgumentError("warmup_steps needs a warmup_target, the rate to rise to.")
        self.alpha = real("alpha", alpha, 0)
        self.warmup_target = warmup_target and real("warmup_target", warmup_target, 0)
        self.warmup_steps = real("warmup_steps", warmup_steps, 0)

    def __call__(self, step: Array) -> Array:
        first = self.initial_learning_rate
        peak = first if self.warmup_target is None else self.warmup_target
        rising = first + (peak - first) * step / (self.warmup_steps or 1)
        progress = np.minimum((step - self.warmup_steps) / self.decay_steps, 1)
        return np.where(step < self.warmup_steps, rising, peak * _cosine(progress, self.alpha))


class CosineDecayRestarts(_Decay):
    """Half cosines, each `t_mul` times as long and `m_mul` times as high as the last."""

    def __init__(
        self,
        initial_learning_rate: float,
        first_decay_steps: float,
        t_mul: float = 2.0,
        m_mul: float = 1.0,
        alpha: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(initial_learning_rate, first_decay_steps, name)
        self.t_mul, self.m_mul = real("t_mul", t_mul, 1), positive("m_mul", m_mul)
        self.alpha = real("alpha", alpha, 0)

    def __call__(self, step: Array) -> Array:
        time, growth = step / self.decay_steps, self.t_mul
        if growth == 1:
            restarts = np.floor(time)
            progress = time - restarts
        else:
            # The margin keeps rounding from putting a period's first step in the one before.
            restarts = np.floor(np.log1p(time * (growth - 1)) / math.log(growth) + 1e-6)
            length = growth**restarts
            progress = (time - (length - 1) / (growth - 1)) / length
        height = self.m_mul**restarts * _cosine(progress, 0)
        return self.initial_learning_rate * (self.alpha + (1 - self.alpha) * height)


class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[i]` up to and including step `boundaries[i]`, and the last value after them all."""

    def __init__(
        self, boundaries: Sequence[float], values: Sequence[float], name: str | None = None
    ) -> None:
        if len(values) != len(boundaries) + 1:
            raise ArgumentError(
                f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, "
                f"got {len(values)}."
            )
        if any(left > right for left, right in itertools.pairwise(boundaries)):
            raise ArgumentError(f"boundaries must be in rising order, got {boundaries}.")
        self.boundaries = [real("A boundary", each) for each in boundaries]
        self.values = [real("A learning rate", each, 0) for each in values]
        self.name = name or type(self).__name__

    def __call__(self, step: Array) -> Array:
        rate: Array = self.values[0]
        for boundary, value in zip(self.boundaries, self.values[1:], strict=True):
            rate = np.where(step > boundary, value, rate)
        return rate
