"""The Levenberg-Marquardt solver, for one curve.

`init`, `step` and `finish` branch only through `choices`, and the state has a fixed shape. So they
run on NumPy as they stand, and compile for one curve or for a curve in each SIMD lane. Drivers call
`step` until the status is positive; further steps change nothing that `finish` reads.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from briskfit.fitting.algebra import Quadratic
from briskfit.fitting.choices import choose, may_hold
from briskfit.fitting.status import Status
from briskfit.fitting.trust_region import SLACK, Bounds, Proposal, propose, safe_diagonal
from briskfit.graph.tracer import Array

#: The statuses of a fit that goes on, by what its trial point is: p0, a point just beside a p0 that
#: could not be used, an ordinary step, or a push on the parameters that have never had a slope.
_START, _SECOND_START, _SEARCH, _PROBE = 0.0, -1.0, -2.0, -3.0
#: The state holds floats only.
_CONVERGED, _BAD_START = float(Status.CONVERGED), float(Status.BAD_START)
_EXHAUSTED = float(Status.TOO_MANY_EVALUATIONS)
#: A fresh start has helped if it left less than this share of the cost.
_PROGRESS = 0.999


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
    #: ‖D·p‖ there: how large the function's terms are, and so its rounding errors.
    magnitude: Array
    radius: Array
    #: The cost at the last start.
    opening: Array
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
    proposal = Proposal(zero, zero, zero, zero, zero, zeros)
    return State(start, proposal, zeros, blank, zeros, zero, zero, zero, zero, zero + _START)


class _Outcome(NamedTuple):
    """What came of evaluating the trial point."""

    finite: Array
    #: The fall in cost, and its ratio to the predicted one.
    actual: Array
    ratio: Array
    #: Whether both are lost in the cost's rounding errors.
    blurred: Array
    accepted: Array


def step(state: State, new: Quadratic, settings: Settings, bounds: Bounds) -> State:
    """Given the model at the trial point, keep that point if it is better, and choose the next."""
    probing, searching = state.status == _PROBE, state.status == _SEARCH
    outcome = _judge(state, new)
    params = choose(outcome.accepted | (state.status == _START), state.trial, state.params)
    local = choose(outcome.accepted, new, state.local)
    scale = np.maximum(state.scale, np.sqrt(local.squares))
    magnitude = _magnitude(local, params)
    # A start that is tiny beside the data must still allow a step whose gain can be measured.
    widest = _larger(magnitude, 1e-3 * np.sqrt(2 * local.cost))
    radius, damping = _resize(state, choose(outcome.blurred, 1, outcome.ratio))
    radius = choose(searching, radius, widest)
    last = state.proposal._replace(next_damping=choose(searching, damping, 0))
    trial, proposal = propose(local, params, scale, radius, last, bounds)

    steep = np.square(local.gradient) > local.squares * (np.square(settings.gtol) * 2 * local.cost)
    settled = _is_settled(state, settings, outcome, proposal)
    done = choose(searching, settled, probing & ~outcome.accepted) | ~steep.any()
    # The last step is taken on trust if the model has just proved right and the step is minute.
    trusted = outcome.accepted & searching & (abs(outcome.ratio - 1) < 0.25)
    leap = trusted & _is_minute(proposal, radius, settings.ftol * local.cost)
    if may_hold(leap):
        params, done = choose(leap, trial, params), done | leap
        local = local._replace(cost=local.cost - choose(leap, proposal.predicted, 0))

    # A slope of exactly 0, as that of a² at 0, may be a ridge: look beside it before stopping.
    probe = done & ~probing & (scale == 0).any() if may_hold(done) else done
    stuck = _is_starting(state) & ~outcome.finite
    if may_hold(stuck | probe):
        trial = choose(stuck | probe, _beside(params, stuck | (scale == 0), bounds), trial)
    # A radius that shrank on the way can be too small to show any gain, and the scale of a slope
    # that was once huge can freeze its parameter. Then start afresh, for as long as that helps.
    opening = choose(_is_starting(state), local.cost, state.opening)
    cramped = done & searching & ~probe & (local.cost < _PROGRESS * opening)
    if may_hold(cramped):
        outgrown = (local.squares < _epsilon(params) * np.square(scale)).any()
        cramped = cramped & (outgrown | _is_limited(state))
        trial, scale = choose(cramped, params, trial), choose(cramped, 0 * scale, scale)

    status = choose(probe, _PROBE, choose(cramped, _SECOND_START, _CONVERGED))
    status = choose(stuck, _status_when_stuck(state), choose(done, status, _SEARCH))
    counts = _count(state, settings, status)
    return State(trial, proposal, params, local, scale, magnitude, radius, opening, *counts)


def _is_starting(state: State) -> Array:
    return (state.status == _START) | (state.status == _SECOND_START)


def _judge(state: State, new: Quadratic) -> _Outcome:
    old, predicted = state.local, state.proposal.predicted
    finite = new.cost + new.squares.sum() < np.inf
    actual = choose(finite, old.cost - new.cost, -np.inf)
    ratio = choose(predicted > 0, actual / predicted, -1)
    # Close to a minimum the cost is lost in rounding, while the gradient still shows the way.
    misfit = np.sqrt(2 * old.cost)
    noise = _epsilon(state.params) * misfit * (4 * misfit + state.magnitude)
    blurred = (predicted <= noise) & (abs(actual) <= noise)
    better = choose(state.status == _PROBE, actual > noise, blurred | (ratio > 1e-4))
    accepted = (state.status <= 0) & finite & (_is_starting(state) | better)
    return _Outcome(finite, actual, ratio, blurred, accepted)


def _status_when_stuck(state: State) -> Array:
    return choose(state.status == _START, _SECOND_START, _BAD_START)


def _count(state: State, settings: Settings, status: Array) -> tuple[Array, Array]:
    """The evaluations and the status after this step. Those of a fit that has ended stay."""
    running, evaluations = state.status <= 0, state.evaluations + 1
    status = choose((status <= 0) & (evaluations >= settings.maxfev), _EXHAUSTED, status)
    return choose(running, evaluations, state.evaluations), choose(running, status, state.status)


def _larger(first: Array, second: Array) -> Array:
    return choose(first > second, first, second)


def _smaller(first: Array, second: Array) -> Array:
    return choose(first < second, first, second)


def _epsilon(array: Array) -> float:
    return float(np.finfo(array.dtype).eps)


def _magnitude(local: Quadratic, params: Array) -> Array:
    return np.sqrt((local.squares * np.square(params)).sum())


def _resize(state: State, ratio: Array) -> tuple[Array, Array]:
    """The next radius and a guess at its damping, from the ratio of real to predicted gain."""
    proposal = state.proposal
    length = _smaller(proposal.length, (1 + SLACK) * state.radius)
    # A parabola through the cost, its slope and the trial's cost has its lowest point here.
    shrink = choose(ratio < 0, _larger(1 / (2 - ratio), 0.1), 0.5)
    grow = (ratio >= 0.75) | (proposal.damping == 0)
    factor = choose(ratio < 0.25, shrink, choose(grow, 2.0, 1.0))
    radius = choose(factor < 1, factor * length, _larger(state.radius, factor * length))
    return radius, proposal.next_damping / factor


def _is_limited(state: State) -> Array:
    """Whether the radius shortened the step just tried."""
    return (state.proposal.damping > 0) | (state.proposal.length > (1 + SLACK) * state.radius)


def _is_settled(state: State, settings: Settings, outcome: _Outcome, following: Proposal) -> Array:
    """Whether the step just tried shows that nothing is left to gain."""
    proposal, threshold = state.proposal, settings.ftol * state.local.cost
    _, actual, ratio, blurred, _ = outcome
    limited = _is_limited(state)
    # A step says nothing if it is short because of a bound, of a radius that is still growing, or
    # of a damping that has not been found yet.
    growing = limited & (ratio >= 0.75) & ~blurred
    cut = proposal.promise - proposal.predicted > abs(proposal.promise) / 2
    telling = ~(cut & (blurred | (ratio > 0)) | growing | (proposal.length > 2 * state.radius))
    level = (proposal.promise <= threshold) & (blurred | (abs(actual) <= threshold))
    still = ~(abs(state.trial - state.params) > settings.xtol * abs(state.params)).any()
    stalled = blurred & (limited | (following.promise >= 0.9 * proposal.promise))
    return telling & (level | stalled | still & (proposal.length < np.inf))


def _is_minute(proposal: Proposal, radius: Array, threshold: Array) -> Array:
    """Whether this is a whole Gauss-Newton step, with next to no gain and no large move."""
    whole = (proposal.damping == 0) & (proposal.length < radius)
    return whole & (proposal.promise <= threshold) & (np.square(proposal.length) <= 100 * threshold)


def _beside(params: Array, chosen: Array, bounds: Bounds) -> Array:
    """A point near enough to count as the same, and far enough for second-order effects to show."""
    shift = np.where(chosen, _epsilon(params) ** 0.25 * np.where(params == 0, 1, np.abs(params)), 0)
    if bounds is None:
        return params + shift
    shift = np.minimum(shift, (bounds[1] - bounds[0]) / 2)
    return np.clip(np.where(params + shift <= bounds[1], params + shift, params - shift), *bounds)


def finish(state: State, local: Quadratic, points: Array, settings: Settings) -> Result:
    """The covariance s²(JᵀJ)⁻¹ from `local`, the model at the best point, and the verdict."""
    params, count = state.params, state.params.shape[0]
    norms, misfit = np.sqrt(local.squares), np.sqrt(2 * local.cost)
    rounding = 4 * _epsilon(params) * (misfit + _magnitude(local, params))
    idle = norms * np.maximum(np.abs(params), 1) <= rounding
    units = np.where(idle, 0, 1 / norms)
    inverse = local.invert(units, safe_diagonal(local, units, 0))
    inflation = inverse.diagonal()
    guessed = (settings.absolute_sigma == 0) & (points <= count)
    unknown = idle | ~(inflation * local.ridge < 1 / 64) | guessed
    variance = choose(settings.absolute_sigma == 0, 2 * local.cost / (points - count), 1)
    covariance = inverse * (units * units[:, None]) * variance
    covariance = np.where(unknown | unknown[:, None], np.inf, covariance)

    flat = (idle.sum(dtype=params.dtype) > count / 2) & (misfit > 64 * rounding)
    verdict = choose(unknown.any(), float(Status.UNDETERMINED), _CONVERGED)
    verdict = choose(flat, float(Status.FLAT), verdict)
    status = choose(state.status == _CONVERGED, verdict, state.status)
    return Result(status, state.evaluations, local.cost, inflation.max(), params, covariance)
