"""Fits one curve: picks its derivatives, and a driver for the solver.

| driver | the function runs | the solver runs | for |
| --- | --- | --- | --- |
| `_on_numpy` | on NumPy | on NumPy, by QR | first fits, and those that another left in doubt |
| `_with_native_algebra` | on NumPy | compiled | many fits of functions that cannot be compiled |
| `_compiled` | compiled | compiled | many fits, or a long one, of a traced function |
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from briskfit.errors import TraceError
from briskfit.fitting import habits, solver, untraced
from briskfit.fitting.algebra import Triangle
from briskfit.fitting.calls import Call, Values
from briskfit.fitting.programs import STATUS, Form, compile_algebra, compile_solver, unpack_result
from briskfit.fitting.residuals import Target
from briskfit.fitting.solver import Result, Settings
from briskfit.fitting.status import Status
from briskfit.fitting.traced import Graph, Traced, trace_model
from briskfit.fitting.trust_region import Bounds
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
#: From this many points, a native call makes one step, on several threads.
_MANY_POINTS = 4096
#: Beyond this variance inflation, normal equations leave fewer than six digits of the covariance.
_ILL_CONDITIONED = 1e9
#: The steps of a fit's first native calls, and of all later ones.
_FIRST_RUNS, _LATER_RUN = [np.empty((steps, 0)) for steps in (7, 3, 6)], np.empty((16, 0))
#: The tolerance of a draft by forward differences, and its most evaluations.
_DRAFT_TOLERANCE, _DRAFT_EVALUATIONS = 1e-9, 200

#: By count of parameters and whether there are bounds: the seconds that NumPy spent on algebra.
_algebra_seconds: dict[tuple[int, bool], float] = collections.defaultdict(float)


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
    draft = _compiled(problem, graph, inputs) if _pays_to_compile(graph, seconds) else None
    if draft is not None and _is_sure(draft):
        return Fit(draft, derivatives, compiled=True)
    result = _continued(_on_numpy, problem, derivatives, draft)
    # One hard fit is not a sign that more will follow.
    graph.spent += seconds * min(result.evaluations, _TYPICAL_STEPS)
    return Fit(result, derivatives)


def _pays_to_compile(graph: Graph, step_seconds: float) -> bool:
    gain = max(graph.spent - _REPEATED_SECONDS, step_seconds * _TYPICAL_STEPS - _LONG_SECONDS)
    return gain > _COMPILE_SECONDS * max(0, graph.size - _USUAL_NODES)


def _fit_uncompiled(problem: Problem, derivatives: Derivatives, draft: Result | None = None) -> Fit:
    if _algebra_pays(problem):
        draft = _continued(_with_native_algebra, problem, derivatives, draft)
        if _is_sure(draft):
            return Fit(draft, derivatives)
    result = _continued(_on_numpy, problem, derivatives, draft)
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
    driver = _with_native_algebra if _algebra_pays(problem) else _on_numpy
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


def _compiled(problem: Problem, graph: Graph, inputs: list[Values]) -> Result:
    (y, weight, loss), bounds = problem.target, problem.bounds
    form = Form(str(loss), weight is not None, bounds is not None, len(y) < _MANY_POINTS)
    program = compile_solver(graph, form, "cpu", problem.threads)
    arrays = [y, *([] if weight is None else [weight]), *(bounds or ()), *inputs]
    settings, state = np.array(problem.settings), program.init(problem.start)
    for steps in itertools.chain(_FIRST_RUNS * form.looped, itertools.repeat(_LATER_RUN)):
        state, packed = program.call(steps, settings, state, *arrays)
        if packed[STATUS] > 0:
            break
    return unpack_result(packed, len(problem.start))


@np.errstate(all="ignore")
def _with_native_algebra(problem: Problem, derivatives: Derivatives) -> Result:
    count, bounds = len(problem.start), problem.bounds
    program = compile_algebra(count, bounds is not None)
    settings, rest = (
        np.array(problem.settings),
        (np.array(_points(problem.target)), *(bounds or ())),
    )

    def advance(state: Values, params: Values, final: bool = False) -> list[Values]:
        system, cost = _system(problem, derivatives, params, final)
        products = system.dot(system.T)
        if cost is not None:
            products[-1, -1] = 2 * cost
        return program.call(settings, state, products, *rest)

    state, packed = advance(program.init(problem.start), problem.start)
    while packed[STATUS] <= 0:
        state, packed = advance(state, state[:count])
    if problem.target.loss != "linear":
        _, packed = advance(state, unpack_result(packed, count).params, final=True)
    return unpack_result(packed, count)


@np.errstate(all="ignore")
def _on_numpy(problem: Problem, derivatives: Derivatives) -> Result:
    settings, count = Settings(*np.array(problem.settings)), len(problem.start)

    def linearise(params: Values, final: bool = False) -> Triangle:
        return Triangle.of(*_system(problem, derivatives, params, final), derivatives.accuracy)

    state = solver.init(problem.start, Triangle.of_zeros(count))
    while state.status <= 0:
        state = solver.step(state, linearise(state.trial), settings, problem.bounds)
    local = state.local if problem.target.loss == "linear" else linearise(state.params, final=True)
    return solver.finish(state, local, _points(problem.target), settings)


def _system(
    problem: Problem, derivatives: Derivatives, params: Values, final: bool
) -> tuple[Values, Values | None]:
    # The user's function is spared the trial points that an overflow has ruined.
    if not all(map(math.isfinite, params.tolist())):
        return np.full((len(params) + 1, 1), np.nan), None
    return problem.target.system(derivatives.outputs(params), problem.settings.f_scale, final)


def _points(target: Target) -> float:
    """How many points count."""
    if target.weight is None or target.is_whitened:
        return float(len(target.y))
    return float(np.count_nonzero(target.weight))
