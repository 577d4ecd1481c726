"""What all optimizers share: the learning rate, clipping, weight decay and slots."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph.tracer import Array
from briskfit.nn.arguments import positive, real, reject
from briskfit.nn.configurable import Config, Configurable
from briskfit.nn.initializers import Constant
from briskfit.nn.tracing.forward import active, setting
from briskfit.nn.weights import Weight

#: Maps (gradient, *slots) to (what to subtract from the weight, *new slots).
Rule = Callable[..., tuple[Array, ...]]


class Optimizer(Configurable):
    """The base of optimizers. Numbers may be changed between calls, and cause no recompile.

    Args:
        learning_rate: A number, or a schedule: a function of the step, counted from 0.
        weight_decay: Each step first scales the weights by 1 - learning_rate · weight_decay.
        clipvalue: A limit on each element of a gradient.
        clipnorm: A limit on the norm of each weight's gradient.
        global_clipnorm: A limit on the norm of all gradients together.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        *,
        weight_decay: float | None = None,
        clipvalue: float | None = None,
        clipnorm: float | None = None,
        global_clipnorm: float | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        if "lr" in options:
            raise ArgumentError("The argument lr is spelt learning_rate.")
        reject(type(self).__name__, options)
        limits = {"clipvalue": clipvalue, "clipnorm": clipnorm, "global_clipnorm": global_clipnorm}
        given = {key: positive(key, value) for key, value in limits.items() if value is not None}
        if len(given) > 1:
            raise ArgumentError(f"Gradients can be clipped one way, got {' and '.join(given)}.")
        self.clipvalue, self.clipnorm, self.global_clipnorm = map(given.get, limits)
        self.weight_decay = None if weight_decay is None else real("weight_decay", weight_decay, 0)
        self.name = name or type(self).__name__.lower()
        self._rate: Any
        self.learning_rate = learning_rate
        #: How many steps have been taken.
        self.iterations = 0
        self._slots: dict[Weight, list[Weight]] = {}

    @property
    def learning_rate(self) -> Any:
        """The rate of the next step."""
        return float(self._rate(self.iterations)) if callable(self._rate) else self._rate

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        self._rate = rate if callable(rate) else real("learning_rate", rate, 0)

    def _config(self) -> Config:
        config = super()._config()
        return config | {"learning_rate": self._rate} if "learning_rate" in config else config

    def initial_slots(self) -> tuple[float, ...]:
        """The value that fills each of a weight's slots at first."""
        return ()

    def rule(self, rate: Array, step: Array) -> Rule:
        """The update for step 0, 1, ...; scalars are worked out here, once for all weights."""
        raise NotImplementedError

    def structure(self) -> Hashable:
        """All that a compiled step depends on: which options are on, but not their numbers."""
        switches = [x if x is None or type(x) is bool else ... for x in vars(self).values()]
        return len(self.initial_slots()), callable(self._rate), *switches

    def update(
        self,
        values: Sequence[Array],
        gradients: Sequence[Array],
        slots: Sequence[Sequence[Array]],
        step: Array,
    ) -> list[tuple[Array, ...]]:
        """One step as a pure function, traced or not: (new value, *new slots) for each weight."""
        forward = active.get()
        if not callable(self._rate):
            rate = setting(lambda: self._rate)
        elif forward is None:
            rate = self._rate(step)
        else:
            # Our own schedules are recorded too, which keeps their numbers out of the program.
            rate = forward.record(lambda count: self._rate(count), step).astype(forward.dtype)
        rule = self.rule(rate, step)
        if self.weight_decay is not None:
            decay = rate * self._number("weight_decay")
            values = [value - decay * value for value in values]
        results = []
        for value, gradient, state in zip(values, self._clipped(gradients), slots, strict=True):
            change, *state = rule(gradient, *state)
            results.append((value - change, *state))
        return results

    def _number(self, name: str) -> Array:
        return setting(lambda: getattr(self, name))

    def _rest(self, name: str) -> Array:
        """1 less that number, subtracted before rounding: 1 - 0.999 keeps few bits in float32."""
        return setting(lambda: 1 - getattr(self, name))

    def _clipped(self, gradients: Sequence[Array]) -> Sequence[Array]:
        if self.clipvalue is not None:
            limit = self._number("clipvalue")
            return [np.clip(gradient, -limit, limit) for gradient in gradients]
        if (self.clipnorm is None and self.global_clipnorm is None) or not gradients:
            return gradients
        squares = [np.sum(np.square(gradient)) for gradient in gradients]
        if self.clipnorm is None:
            squares = [sum(squares)] * len(squares)
        limit = self._number("global_clipnorm" if self.clipnorm is None else "clipnorm")
        scales = [limit / np.maximum(np.sqrt(square), limit) for square in squares]
        return [gradient * scale for gradient, scale in zip(gradients, scales, strict=True)]

    def slots(self, weight: Weight) -> list[Weight]:
        """The state kept for a weight. It is made on first use."""
        slots, firsts = self._slots.setdefault(weight, []), self.initial_slots()
        for first in firsts[len(slots) :]:
            name = f"{weight.name}/slot_{len(slots)}"
            slots.append(Weight(weight.shape, Constant(first), weight.dtype, name, False))
        for slot in slots:
            slot.convert(weight.dtype)
        return slots[: len(firsts)]

    def store(self, weight: Weight, value: Array, *state: Array) -> None:
        """Assign one weight's results from `update`, within its constraint."""
        weight.assign(weight.constrained(value))
        for slot, values in zip(self.slots(weight), state, strict=True):
            slot.assign(values)

    def apply_gradients(self, gradients_and_weights: Any) -> None:
        """Take one step in NumPy, from pairs such as `zip(model.gradients(x, y), weights)`."""
        pairs = list(gradients_and_weights)
        weights = [weight for _, weight in pairs]
        for gradient, weight in pairs:
            if np.shape(gradient) != weight.shape:
                given = np.shape(gradient)
                raise ShapeError(f"{weight.name} has shape {weight.shape}, its gradient {given}.")
        results = self.update(
            [weight.numpy() for weight in weights],
            [np.asarray(gradient) for gradient, _ in pairs],
            [[slot.numpy() for slot in self.slots(weight)] for weight in weights],
            float(self.iterations),
        )
        for weight, arrays in zip(weights, results, strict=True):
            self.store(weight, *arrays)
        self.iterations += 1
