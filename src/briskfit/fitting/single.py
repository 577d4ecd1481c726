"""Fits one curve: picks its derivatives, and a driver for the solver."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from briskfit.errors import TraceError
from briskfit.fitting import drivers, habits, untraced
from briskfit.fitting.drivers import Problem
from briskfit.fitting.solver import Result
from briskfit.fitting.status import Status
from briskfit.fitting.traced import Graph, Traced, trace_model
from briskfit.fitting.untraced import Derivatives

#: Rough seconds on NumPy for a step, for a node, and for each number of the Jacobian. They are not
#: measured at run time, so that the same script always takes the same way and gives the same bits.
_STEP_SECONDS, _NODE_SECONDS, _ELEMENT_SECONDS = 6e-5, 5e-7, 4e-9
_TYPICAL_STEPS = 10
#: A graph is compiled when past fits have taken this long, or the present one would take this.
_REPEATED_SECONDS, _LONG_SECONDS = 0.006, 0.15
#: Each node beyond this many adds its time to compile.
_USUAL_NODES, _COMPILE_SECONDS = 500, 3e-4
#: Compiling the algebra alone gains less, so it waits this many times as long.
_ALGEBRA_PATIENCE = 5
#: Beyond this variance inflation, normal equations leave fewer than six digits of the covariance.
_ILL_CONDITIONED = 1e9
#: The tolerance of a draft by forward differences, and its most evaluations.
_DRAFT_TOLERANCE, _DRAFT_EVALUATIONS = 1e-9, 200

#: By count of parameters and whether there are bounds: the seconds that NumPy spent on algebra.
_algebra_seconds: dict[tuple[int, bool], float] = collections.defaultdict(float)


class Fit(NamedTuple):
    result: Result
    derivatives: Derivatives
    compiled: bool = False


def fit_one(problem: Problem, jac: Callable[..., Any] | str | None = None) -> Fit:
    """Fit with the best derivatives that the function allows, or with those that `jac` names."""
    call = problem.call
    if callable(jac):
        return _fit_uncompiled(problem, untraced.by_jacobian(call, jac))
    if jac is not None:
        return _fit_untraced(problem, duals=False)
    way = habits.expected_way(call.function)
    if way is None and (traced := trace_model(call, problem.start, alone=True)):
        habits.forget(call.function)
        return _fit_traced(problem, traced)
    fit = _fit_untraced(problem, duals=way != untraced.DIFFERENCES)
    habits.record(call.function, fit.derivatives.name)
    return fit


def _fit_untraced(problem: Problem, duals: bool) -> Fit:
    draft = _draft(problem)
    for lifted in (True, False) if duals else ():
        # A branch that duals cannot follow may come up at any step.
        with contextlib.suppress(TraceError):
            return _fit_uncompiled(problem, untraced.by_duals(problem.call, lifted), draft)
    return _fit_uncompiled(problem, untraced.by_differences(problem.call, problem.bounds), draft)


def _fit_traced(problem: Problem, traced: Traced) -> Fit:
    graph, inputs, target = traced.graph, traced.inputs(problem.call.data), problem.target
    derivatives = Derivatives(untraced.TRACED, graph.on_numpy(inputs, len(target.y)))
    if target.is_whitened or not isinstance(target.loss, str):
        return _fit_uncompiled(problem, derivatives)
    seconds = _STEP_SECONDS + _NODE_SECONDS * graph.size
    seconds += _ELEMENT_SECONDS * len(target.y) * (len(problem.start) + 1)
    draft = drivers.compiled(problem, graph, inputs) if _pays_to_compile(graph, seconds) else None
    if draft is not None and _is_sure(draft):
        return Fit(draft, derivatives, compiled=True)
    result = _continued(drivers.on_numpy, problem, derivatives, draft)
    # One hard fit is not a sign that more will follow.
    graph.spent += seconds * min(result.evaluations, _TYPICAL_STEPS)
    return Fit(result, derivatives)


def _pays_to_compile(graph: Graph, step_seconds: float) -> bool:
    gain = max(graph.spent - _REPEATED_SECONDS, step_seconds * _TYPICAL_STEPS - _LONG_SECONDS)
    return gain > _COMPILE_SECONDS * max(0, graph.size - _USUAL_NODES)


def _fit_uncompiled(problem: Problem, derivatives: Derivatives, draft: Result | None = None) -> Fit:
    if _algebra_pays(problem):
        draft = _continued(drivers.with_native_algebra, problem, derivatives, draft)
        if _is_sure(draft):
            return Fit(draft, derivatives)
    result = _continued(drivers.on_numpy, problem, derivatives, draft)
    spent = _STEP_SECONDS * min(result.evaluations, _TYPICAL_STEPS)
    _algebra_seconds[len(problem.start), problem.bounds is not None] += spent
    return Fit(result, derivatives)


def _algebra_pays(problem: Problem) -> bool:
    spent = _algebra_seconds[len(problem.start), problem.bounds is not None]
    return spent > _ALGEBRA_PATIENCE * _REPEATED_SECONDS


def _is_sure(result: Result) -> bool:
    """Whatever normal equations leave in doubt goes to QR, so compiling never changes a verdict."""
    return bool(result.status == Status.CONVERGED and result.inflation < _ILL_CONDITIONED)


def _draft(problem: Problem) -> Result:
    """Get near the minimum by forward differences, which cost less than central ones or duals."""
    settings = problem.settings._replace(
        ftol=max(problem.settings.ftol, _DRAFT_TOLERANCE),
        maxfev=min(problem.settings.maxfev // 2, _DRAFT_EVALUATIONS),
    )
    driver = drivers.with_native_algebra if _algebra_pays(problem) else drivers.on_numpy
    rough = untraced.by_forward_differences(problem.call, problem.bounds)
    return driver(problem._replace(settings=settings), rough)


def _continued(
    driver: Callable[[Problem, Derivatives], Result],
    problem: Problem,
    derivatives: Derivatives,
    draft: Result | None,
) -> Result:
    """Go on from a draft that has converged. Any other may have gone astray, so start again."""
    if draft is None or draft.status != Status.CONVERGED:
        return driver(problem, derivatives)
    settings = problem.settings._replace(maxfev=problem.settings.maxfev - draft.evaluations)
    result = driver(problem._replace(start=draft.params, settings=settings), derivatives)
    return result._replace(evaluations=draft.evaluations + result.evaluations)
