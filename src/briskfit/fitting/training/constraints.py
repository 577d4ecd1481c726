"""Where a trainer's parameters may go."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from briskfit.errors import ShapeError
from briskfit.fitting.arguments import UNBOUNDED, read_bounds, real_array, require_callable
from briskfit.fitting.calls import Values
from briskfit.fitting.trust_region import Bounds


class Constraints(NamedTuple):
    bounds: Bounds
    project: Callable[[Values, Values], Any] | None

    @classmethod
    def read(cls, bounds: Any, project: Any, like: Values) -> Constraints:
        """From a user's arguments, for parameters of that shape and type."""
        if project is not None:
            require_callable(project, "project")
        limits = read_bounds(bounds, like.shape)
        if limits is None:
            return cls(None, project)
        lower, upper = (np.full(like.shape, side, like.dtype) for side in limits)
        # Rounding to float32 must not widen them.
        lower = np.where(lower < limits[0], np.nextafter(lower, upper), lower)
        upper = np.where(upper > limits[1], np.nextafter(upper, lower), upper)
        return cls((lower, upper), project)

    def draw(self, random: np.random.Generator, shape: tuple[int, ...]) -> Values:
        """From the unit interval around 0, slid inside the bounds so that no start lies on one."""
        lower, upper = self.bounds or UNBOUNDED
        width = np.minimum(upper - lower, 1)
        start = np.clip(-0.5, lower, upper - width) + width * random.random(shape)
        return np.clip(start, lower, upper)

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
