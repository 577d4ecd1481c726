"""Three loops that take the solver through one fit.

| driver | the function runs | the solver runs | for |
| --- | --- | --- | --- |
| `on_numpy` | on NumPy | on NumPy, by QR | first fits, and those that another left in doubt |
| `with_native_algebra` | on NumPy | compiled | many fits of functions that cannot be compiled |
| `compiled` | compiled | compiled | many fits, or a long one, of a traced function |
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from briskfit.fitting import solver
from briskfit.fitting.algebra import Triangle
from briskfit.fitting.calls import Call, Values
from briskfit.fitting.programs import STATUS, Form, compile_algebra, compile_solver, unpack_result
from briskfit.fitting.residuals import Target
from briskfit.fitting.solver import Result, Settings
from briskfit.fitting.traced import Graph
from briskfit.fitting.trust_region import Bounds
from briskfit.fitting.untraced import Derivatives

#: From this many points, a native call makes one step, on several threads.
_MANY_POINTS = 4096
#: The steps of a fit's first native calls, and of all later ones.
_FIRST_RUNS, _LATER_RUN = [np.empty((steps, 0)) for steps in (7, 3, 6)], np.empty((16, 0))


class Problem(NamedTuple):
    call: Call
    target: Target
    start: Values
    bounds: Bounds
    settings: Settings
    threads: int | None = None


def compiled(problem: Problem, graph: Graph, inputs: list[Values]) -> Result:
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
def with_native_algebra(problem: Problem, derivatives: Derivatives) -> Result:
    count, bounds = len(problem.start), problem.bounds
    program = compile_algebra(count, bounds is not None)
    settings, points = np.array(problem.settings), np.array(_points(problem.target))

    def advance(state: Values, params: Values, final: bool = False) -> list[Values]:
        system, cost = _system(problem, derivatives, params, final)
        products = system.dot(system.T)
        if cost is not None:
            products[-1, -1] = 2 * cost
        return program.call(settings, state, products, points, *bounds or ())

    state, packed = advance(program.init(problem.start), problem.start)
    while packed[STATUS] <= 0:
        state, packed = advance(state, state[:count])
    if problem.target.loss != "linear":
        _, packed = advance(state, unpack_result(packed, count).params, final=True)
    return unpack_result(packed, count)


@np.errstate(all="ignore")
def on_numpy(problem: Problem, derivatives: Derivatives) -> Result:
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
