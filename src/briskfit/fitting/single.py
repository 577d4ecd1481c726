"""Drives the solver for one curve: on NumPy at first, and compiled once that pays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from briskfit.errors import TraceError
from briskfit.fitting import solver, untraced
from briskfit.fitting.algebra import Triangle
from briskfit.fitting.programs import Form, compile_solver
from briskfit.fitting.residuals import Target
from briskfit.fitting.solver import Result, Settings
from briskfit.fitting.status import Status
from briskfit.fitting.traced import Call, Traced, Values, trace_model
from briskfit.fitting.trust_region import Bounds
from briskfit.fitting.untraced import Derivatives

#: Rough seconds on NumPy for a step, for a node, and for each number of the Jacobian. They are not
#: measured at run time, so that the same script always takes the same way and gives the same bits.
_STEP_SECONDS, _NODE_SECONDS, _ELEMENT_SECONDS = 4e-4, 3e-6, 2e-8
_TYPICAL_STEPS = 10
#: A graph is compiled when past fits have taken this long, or the present one would take this.
_REPEATED_SECONDS, _LONG_SECONDS = 0.04, 0.8
#: Each node beyond this many adds its time to compile.
_USUAL_NODES, _COMPILE_SECONDS = 500, 3e-4
#: From this many points, a native call makes one step, on several threads.
_MANY_POINTS = 4096
#: Beyond this variance inflation, normal equations leave fewer than six digits of the covariance.
_ILL_CONDITIONED = 1e9
_COUNTERS = [np.empty((steps, 0)) for steps in (7, 3, 6, 16)]


class Problem(NamedTuple):
    call: Call
    target: Target
    start: Values
    bounds: Bounds
    settings: Settings
    threads: int | None = None


class Fit(NamedTuple):
    result: Result
    derivatives: Derivatives
    compiled: bool = False


def fit_one(problem: Problem, jac: Callable[..., Any] | str | None = None) -> Fit:
    """Fit with the best derivatives that the function allows, or with those that `jac` names."""
    call, start = problem.call, problem.start
    if callable(jac):
        return _on_numpy(problem, untraced.by_jacobian(call, jac))
    if jac is None:
        if traced := trace_model(call, start, alone=True):
            return _fit_traced(problem, traced)
        for derivatives in untraced.by_duals(call, start):
            # A branch that duals cannot follow may come up at any step.
            with contextlib.suppress(TraceError):
                return _on_numpy(problem, derivatives)
    return _on_numpy(problem, untraced.by_differences(call, problem.bounds))


def _fit_traced(problem: Problem, traced: Traced) -> Fit:
    graph, inputs, target = traced.graph, traced.inputs(problem.call.data), problem.target
    points = len(target.y)
    derivatives = Derivatives(
        "traced", lambda params: graph.evaluate(graph.outputs, params, inputs, points)
    )
    seconds = _STEP_SECONDS + _NODE_SECONDS * graph.size
    seconds += _ELEMENT_SECONDS * points * (len(problem.start) + 1)
    gain = max(graph.spent - _REPEATED_SECONDS, seconds * _TYPICAL_STEPS - _LONG_SECONDS)
    pays = gain > _COMPILE_SECONDS * max(0, graph.size - _USUAL_NODES)
    whitened = target.weight is not None and target.weight.ndim == 2
    if pays and isinstance(target.loss, str) and not whitened:
        result = _compiled(problem, traced, inputs, target.loss)
        if result.status == Status.CONVERGED and result.inflation < _ILL_CONDITIONED:
            return Fit(result, derivatives, compiled=True)
        # Anything doubtful is left to QR, so that compiling never changes a verdict.
    fit = _on_numpy(problem, derivatives)
    # One hard fit is not a sign that more will follow.
    graph.spent += seconds * min(float(fit.result.evaluations), _TYPICAL_STEPS)
    return fit


def _compiled(problem: Problem, traced: Traced, inputs: list[Values], loss: str) -> Result:
    (y, weight, _), bounds, count = problem.target, problem.bounds, len(problem.start)
    form = Form(loss, weight is not None, bounds is not None, len(y) < _MANY_POINTS)
    advance = compile_solver(traced.graph, form, "cpu", problem.threads)
    arrays = [y, *([] if weight is None else [weight]), *(bounds or ()), *inputs]
    settings, state, calls = np.array(problem.settings), advance.init(problem.start), 0
    while True:
        counter = _COUNTERS[min(calls, len(_COUNTERS) - 1) * form.looped]
        state, flat = advance.call(counter, settings, state, *arrays)
        status, evaluations, cost, inflation = flat[:4].tolist()
        if status > 0:
            covariance = flat[4 + count :].reshape(count, count)
            return Result(status, evaluations, cost, inflation, flat[4 : 4 + count], covariance)
        calls += 1


def _on_numpy(problem: Problem, derivatives: Derivatives) -> Fit:
    _, target, start, bounds, settings, _ = problem

    def linearise(params: Values, final: bool = False) -> Triangle:
        # The user's function is spared the trial points that an overflow has ruined.
        if np.isfinite(params).all():
            system, cost = target.system(derivatives.outputs(params), settings.f_scale, final)
        else:
            system, cost = np.full((len(start) + 1, 1), np.nan), None
        return Triangle.of(system, cost, derivatives.accuracy)

    state = solver.init(start, Triangle.of(np.zeros((len(start) + 1, 1)), None, 0))
    with np.errstate(all="ignore"):
        while state.status <= 0:
            state = solver.step(state, linearise, settings, bounds)
        local = state.local if target.loss == "linear" else linearise(state.params, final=True)
        weight = target.weight
        points = len(target.y) if weight is None or weight.ndim == 2 else np.count_nonzero(weight)
        return Fit(solver.finish(state, local, points, settings), derivatives)
