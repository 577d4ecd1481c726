"""The best step within a radius, after Moré's account of the Levenberg-Marquardt method."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from briskfit import ops
from briskfit.fitting.algebra import Quadratic
from briskfit.graph.tracer import Array

#: The lowest and highest value of each parameter, or `None`.
Bounds = tuple[Array, Array] | None

#: Newton iterations on the damping in each step. The next step goes on from where they end.
_ROUNDS = 2
#: A step may miss the radius by this share.
SLACK = 0.1


class Proposal(NamedTuple):
    """A step, in the terms by which its outcome will be judged."""

    #: The fall in cost that the quadratic model expects, and would expect without bounds.
    predicted: Array
    promise: Array
    #: The scaled length of the step, before any cut to the radius or the bounds.
    length: Array
    #: The damping that gave the step, and the best guess for the next.
    damping: Array
    next_damping: Array
    #: With bounds, which parameters the step would push through one, as 1 or 0.
    blocked: Array


def regularised(local: Quadratic, units: Array, damping: Array) -> tuple[Array, Array]:
    """`local.solve`, safe for dependent columns and for the frozen ones, whose unit is 0."""
    tiny = float(np.finfo(units.dtype).tiny) ** 0.5
    diagonal = damping + local.ridge * (local.squares * units * units) + tiny
    return local.solve(units, np.where(units > 0, diagonal, 1))


def propose(
    local: Quadratic, params: Array, scale: Array, radius: Array, last: Proposal, bounds: Bounds
) -> tuple[Array, Proposal]:
    """The next point to try: the model's lowest with ‖scale·step‖ ≤ radius, inside the bounds."""

    def freeze(units: Array, direction: Array) -> Array:
        if bounds is None:
            return units
        blocked = (params <= bounds[0]) & (direction < 0) | (params >= bounds[1]) & (direction > 0)
        return np.where(blocked, 0, units)

    def refine(carry: Any, _: None) -> tuple[Any, None]:
        units, damping = carry[:2]
        solution, inverse = regularised(local, units, damping)
        length = np.sqrt(np.sum(solution * solution))
        direction = solution * (1 / length)
        # 1/length is concave in the damping, so Newton's method never overshoots upwards.
        newton = damping + (length / radius - 1) / (direction @ (inverse @ direction))
        close = np.abs(length - radius) <= SLACK * radius
        following = np.where(close, damping, np.where(newton > 0, newton, 0))
        step = -solution * units
        return (freeze(units, step), following, step, length, damping), None

    units = freeze(np.where(local.squares > 0, 1 / scale, 0), -local.gradient)
    if bounds is not None:
        # Freezing one parameter can turn another outwards. If that left no step, go on freezing.
        units = np.where((last.predicted <= 0) & (last.promise > 0) & (last.blocked > 0), 0, units)
    start = (units, last.next_damping, np.zeros_like(params), radius, radius)
    (units, following, step, length, damping), _ = ops.scan(refine, start, length=_ROUNDS)
    step = step * np.where(length > (1 + SLACK) * radius, radius / length, 1)
    trial, promise = params + step, local.decrease(step)
    predicted, blocked = promise, last.blocked
    if bounds is not None:
        crosses = np.any((trial < bounds[0]) | (trial > bounds[1]))
        trial, gain = _confine(local, params, step, bounds)
        predicted = np.where(crosses, gain, promise)
        blocked = (units == 0).astype(units.dtype)
    return trial, Proposal(predicted, promise, length, damping, following, blocked)


def _confine(
    local: Quadratic, params: Array, step: Array, bounds: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The better of sliding along the bounds and stopping at the first, and its expected gain."""
    wall = np.where(step < 0, *bounds)
    room = np.where(step != 0, (wall - params) / step, np.inf)
    share = np.minimum(np.min(room), 1)
    stopped = np.clip(np.where(room <= share, wall, params + share * step), *bounds)
    slid = np.clip(params + step, *bounds)
    gains = local.decrease(stopped - params), local.decrease(slid - params)
    return np.where(gains[0] > gains[1], stopped, slid), np.maximum(*gains)
