"""The Levenberg-Marquardt solver, for one curve.

`init`, `step` and `finish` have no branches on values, and the state has a fixed shape. So they run
on NumPy as they stand, and compile for one curve or for a curve in each SIMD lane. Drivers call
`step` until the status is positive; further steps change nothing that `finish` reads.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from briskfit.fitting.algebra import Quadratic
from briskfit.fitting.status import Status
from briskfit.fitting.trust_region import SLACK, Bounds, Proposal, propose, regularised
from briskfit.graph.tracer import Array

#: The statuses of a fit that goes on, by what its trial point is: p0, a point just beside a p0 that
#: could not be used, an ordinary step, or a push on the parameters that have never had a slope.
_START, _SECOND_START, _SEARCH, _PROBE = 0.0, -1.0, -2.0, -3.0

# NumPy's own annotations for `where` do not fit tracers.
_where: Callable[..., Array] = np.where


class Settings(NamedTuple):
    ftol: Array
    xtol: Array
    gtol: Array
    maxfev: Array
    f_scale: Array
    #: 1 if the weights are the true errors of the data, and 0 if only their ratios are known.
    absolute_sigma: Array


class State(NamedTuple):
    #: The point that the next step evaluates, and the step that led there.
    trial: Array
    proposal: Proposal
    #: The best point so far, and the quadratic model there.
    params: Array
    local: Quadratic
    #: The largest norm that each of the Jacobian's columns has had.
    scale: Array
    radius: Array
    evaluations: Array
    status: Array


class Result(NamedTuple):
    status: Array
    evaluations: Array
    cost: Array
    #: The largest factor by which correlation raises a variance: about J's squared condition.
    inflation: Array
    params: Array
    covariance: Array


def init(start: Array, blank: Quadratic) -> State:
    """The state before any evaluation. `blank` is a quadratic model of zeros."""
    zero, zeros = blank.cost, np.zeros_like(start)
    return State(
        start,
        Proposal(zero, zero, zero, zero, zero, zeros),
        zeros,
        blank,
        zeros,
        zero,
        zero,
        zero + _START,
    )


def step(
    state: State, linearise: Callable[[Array], Quadratic], settings: Settings, bounds: Bounds
) -> State:
    """Evaluate the trial point, keep it if it is better, and choose the next."""
    old, new, proposal = state.local, linearise(state.trial), state.proposal
    running, probing = state.status <= 0, state.status == _PROBE
    starting = (state.status == _START) | (state.status == _SECOND_START)
    finite = np.isfinite(new.cost + np.sum(new.squares))
    actual = _where(finite, old.cost - new.cost, -np.inf)
    ratio = _where(proposal.predicted > 0, actual / proposal.predicted, -1)
    # Close to a minimum the cost is lost in rounding, while the gradient still shows the way.
    misfit = np.sqrt(2 * old.cost)
    noise = _epsilon(state.params) * misfit * (4 * misfit + _magnitude(old, state.params))
    blurred = (proposal.predicted <= noise) & (np.abs(actual) <= noise)
    better = _where(probing, actual > noise, blurred | (ratio > 1e-4))
    accepted = running & finite & (starting | better)

    params = _where(accepted | (state.status == _START), state.trial, state.params)
    local: Any = type(old)(*[_where(accepted, *pair) for pair in zip(new, old, strict=True)])
    scale = np.maximum(state.scale, np.sqrt(local.squares))
    radius, damping = _resize(state, _where(blurred, 1, ratio))
    # A start that is tiny beside the data must still allow a step whose gain can be measured.
    widest = np.maximum(_magnitude(local, params), 1e-3 * np.sqrt(2 * local.cost))
    radius = _where(starting | probing, widest, radius)
    proposal = proposal._replace(next_damping=_where(starting | probing, 0, damping))
    trial, following = propose(local, params, scale, radius, proposal, bounds)

    settled = _is_settled(state, settings, actual, ratio, blurred, following)
    slopes = np.square(local.gradient) > np.square(settings.gtol) * 2 * local.cost * local.squares
    done = _where(starting | probing, probing & ~accepted, settled) | ~np.any(slopes)
    # The last step is taken on trust if the model has just proved right and the step is minute.
    trusted = accepted & ~(starting | probing) & (np.abs(ratio - 1) < 0.25)
    last = trusted & _is_minute(following, radius, settings.ftol * local.cost)
    params, done = _where(last, trial, params), done | last
    local = local._replace(cost=local.cost - _where(last, following.predicted, 0))
    # A slope of exactly 0, as that of a² at 0, may be a ridge: look beside it before stopping.
    probe = done & np.any(scale == 0) & ~probing
    stuck = starting & ~finite
    trial = _where(stuck | probe, _beside(params, stuck | (scale == 0), bounds), trial)

    evaluations = _where(running, state.evaluations + 1, state.evaluations)
    status = _where(done, _where(probe, _PROBE, float(Status.CONVERGED)), _SEARCH)
    retry = _where(state.status == _START, _SECOND_START, float(Status.BAD_START))
    status = _where(stuck, retry, status)
    spent = (status <= 0) & (evaluations >= settings.maxfev)
    status = _where(spent, float(Status.TOO_MANY_EVALUATIONS), status)
    status = _where(running, status, state.status)
    return State(trial, following, params, local, scale, radius, evaluations, status)


def _epsilon(array: Array) -> float:
    return float(np.finfo(array.dtype).eps)


def _magnitude(local: Quadratic, params: Array) -> Array:
    """‖D·p‖: how large the function's terms are, and so its rounding errors."""
    return np.sqrt(np.sum(local.squares * np.square(params)))


def _resize(state: State, ratio: Array) -> tuple[Array, Array]:
    """The next radius and a guess at its damping, from the ratio of real to predicted gain."""
    proposal = state.proposal
    length = np.minimum(proposal.length, (1 + SLACK) * state.radius)
    # A parabola through the cost, its slope and the trial's cost has its lowest point here.
    shrink = np.clip(1 / (2 - np.minimum(ratio, 0)), 0.1, 0.5)
    grow = (ratio >= 0.75) | (proposal.damping == 0)
    factor = _where(ratio < 0.25, shrink, _where(grow, 2, 1))
    radius = _where(factor < 1, factor * length, np.maximum(state.radius, factor * length))
    return radius, proposal.next_damping / factor


def _is_settled(
    state: State,
    settings: Settings,
    actual: Array,
    ratio: Array,
    blurred: Array,
    following: Proposal,
) -> Array:
    """Whether the step just tried shows that nothing is left to gain."""
    proposal, threshold = state.proposal, settings.ftol * state.local.cost
    limited = (proposal.damping > 0) | (proposal.length > (1 + SLACK) * state.radius)
    # A step says nothing if it is short because of a bound, of a radius that is still growing, or
    # of a damping that has not been found yet.
    growing = limited & (ratio >= 0.75) & ~blurred
    cut = proposal.promise - proposal.predicted > np.abs(proposal.promise) / 2
    telling = ~(cut & (blurred | (ratio > 0)) | growing | (proposal.length > 2 * state.radius))
    level = (proposal.promise <= threshold) & (blurred | (np.abs(actual) <= threshold))
    still = ~np.any(np.abs(state.trial - state.params) > settings.xtol * np.abs(state.params))
    stalled = blurred & (limited | (following.promise >= 0.9 * proposal.promise))
    return telling & (level | stalled | still & np.isfinite(proposal.length))


def _is_minute(proposal: Proposal, radius: Array, threshold: Array) -> Array:
    """Whether this is a whole Gauss-Newton step, with next to no gain and no large move."""
    whole = (proposal.damping == 0) & (proposal.length < radius)
    return whole & (proposal.promise <= threshold) & (np.square(proposal.length) <= 100 * threshold)


def _beside(params: Array, chosen: Array, bounds: Bounds) -> Array:
    """A point near enough to count as the same, and far enough for second-order effects to show."""
    shift = _where(chosen, _epsilon(params) ** 0.25 * _where(params == 0, 1, np.abs(params)), 0)
    if bounds is None:
        return params + shift
    shift = np.minimum(shift, (bounds[1] - bounds[0]) / 2)
    return np.clip(_where(params + shift <= bounds[1], params + shift, params - shift), *bounds)


def finish(state: State, local: Quadratic, points: Array, settings: Settings) -> Result:
    """The covariance s²(JᵀJ)⁻¹ from `local`, the model at the best point, and the verdict."""
    params, count = state.params, state.params.shape[0]
    norms, misfit = np.sqrt(local.squares), np.sqrt(2 * local.cost)
    rounding = 4 * _epsilon(params) * (misfit + _magnitude(local, params))
    idle = norms * np.maximum(np.abs(params), 1) <= rounding
    units = _where(idle, 0, 1 / norms)
    inverse = regularised(local, units, 0)[1]
    inflation = np.diagonal(inverse)
    guessed = (settings.absolute_sigma == 0) & (points <= count)
    unknown = idle | ~(inflation * local.ridge < 1 / 64) | guessed
    variance = _where(settings.absolute_sigma == 0, 2 * local.cost / (points - count), 1)
    covariance = inverse * (units * units[:, None]) * variance
    covariance = _where(unknown | unknown[:, None], np.inf, covariance)

    flat = (np.sum(_where(idle, 1.0, 0.0)) > count / 2) & (misfit > 64 * rounding)
    verdict = _where(np.any(unknown), float(Status.UNDETERMINED), float(Status.CONVERGED))
    verdict = _where(flat, float(Status.FLAT), verdict)
    status = _where(state.status == float(Status.CONVERGED), verdict, state.status)
    return Result(status, state.evaluations, local.cost, np.max(inflation), params, covariance)
