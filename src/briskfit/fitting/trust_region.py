"""The best step within a radius, after Moré's account of the Levenberg-Marquardt method."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from briskfit import ops
from briskfit.fitting.algebra import Quadratic
from briskfit.fitting.choices import choose, may_hold
from briskfit.graph.tracer import Array, is_traced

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


def safe_diagonal(local: Quadratic, units: Array, damping: Array) -> Array:
    """The damping, and enough for dependent columns and for the frozen ones, whose unit is 0."""
    tiny = float(np.finfo(units.dtype).tiny) ** 0.5
    return local.squares * units * units * local.ridge + (damping + tiny) + (units == 0)


class _Round(NamedTuple):
    """The outcome of solving for one damping."""

    #: What the next round starts from: 1/scale, or 0 for a frozen parameter, and the damping.
    units: Array
    next_damping: Array
    step: Array
    length: Array
    damping: Array


def propose(
    local: Quadratic, params: Array, scale: Array, radius: Array, last: Proposal, bounds: Bounds
) -> tuple[Array, Proposal]:
    """The next point to try: the model's lowest with ‖scale·step‖ ≤ radius, inside the bounds."""

    def freeze(units: Array, direction: Array) -> Array:
        if bounds is None:
            return units
        blocked = (params <= bounds[0]) & (direction < 0) | (params >= bounds[1]) & (direction > 0)
        return np.where(blocked, 0, units)

    def refine(before: _Round) -> _Round:
        units, damping = before.units, before.next_damping
        solution, inverse_form = local.solve(units, safe_diagonal(local, units, damping))
        length = np.sqrt((solution * solution).sum())
        following = damping
        if may_hold((damping > 0) | ~(length <= radius)):
            # 1/length is concave in the damping, so Newton's method never overshoots upwards.
            newton = damping + (length / radius - 1) / inverse_form(solution * (1 / length))
            close = abs(length - radius) <= SLACK * radius
            following = choose(close, damping, choose(newton > 0, newton, 0))
        step = -solution * units
        return _Round(freeze(units, step), following, step, length, damping)

    units = np.where(local.squares > 0, 1 / scale, 0)
    if bounds is not None:
        # Freezing one parameter can turn another outwards. If that left no step, go on freezing.
        futile = (last.predicted <= 0) & (last.promise > 0)
        units = freeze(units, -local.gradient)
        units = choose(futile, units * (1 - last.blocked), units)
    first = _Round(units, last.next_damping, params, radius, radius)
    units, following, step, length, damping = _repeat(refine, first)
    step = step * choose(length > (1 + SLACK) * radius, radius / length, 1)
    trial, promise = params + step, local.decrease(step)
    predicted, blocked = promise, last.blocked
    if bounds is not None:
        crosses = ((trial < bounds[0]) | (trial > bounds[1])).any()
        if may_hold(crosses):
            trial, gain = _confine(local, params, step, bounds)
            predicted = choose(crosses, gain, promise)
        blocked = (units == 0).astype(units.dtype)
    return trial, Proposal(predicted, promise, length, damping, following, blocked)


def _repeat(refine: Callable[[_Round], _Round], first: _Round) -> _Round:
    """Run the rounds. On NumPy they end as soon as the next would only repeat the last."""
    if is_traced(first.units):
        return ops.scan(lambda before, _: (refine(before), None), first, length=_ROUNDS)[0]
    after = first
    for _ in range(_ROUNDS):
        before, after = after, refine(after)
        frozen = np.count_nonzero(before.units) - np.count_nonzero(after.units)
        if after.next_damping == after.damping and not frozen:
            break
    return after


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
    return choose(gains[0] > gains[1], stopped, slid), np.maximum(*gains)
