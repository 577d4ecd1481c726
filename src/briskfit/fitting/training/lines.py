"""The costs along the line of steepest descent: one to a call, or several where calls cost more."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from briskfit.fitting.calls import Values
from briskfit.fitting.training.compiled import CompiledCost, Graphs, Nodes
from briskfit.fitting.training.constraints import Constraints
from briskfit.fitting.training.moves import norm
from briskfit.fitting.training.problem import Batch
from briskfit.graph import primitives
from briskfit.graph.tracer import node_of, trace, tracing
from briskfit.graph.vmap import vmap

#: Each trial is this share of the last.
SHRINK = 0.7
#: A search takes three trials on average, and seldom more than this.
_AT_ONCE = 6
#: A squared norm between these has neither overflowed nor lost digits.
_LEAST_SQUARE, _MOST_SQUARE = 1e-30, 1e30

#: Maps a distance to points from there on, and their costs. There are none if no way leads down.
Trials = Callable[[float], tuple[Any, list[float]]]
#: The cost at the start, the gradient's norm, and the trials.
Line = tuple[float, float, Trials]


def line_from(
    params: Values, batch: Batch, judge: Batch, constraints: Constraints, first: float
) -> Line:
    """Down the gradient of `batch`, with the costs of `judge`. A search will begin at `first`."""
    cost, x, y = batch
    native = judge is batch and constraints.project is None
    if not (native and isinstance(cost, CompiledCost) and cost.is_brief(len(x))):
        return _one_by_one(params, batch, judge, constraints)
    build, bounds = (_bounded, constraints.bounds) if constraints.bounds else (_free, ())

    def run(size: float) -> tuple[Values, list[float]]:
        points, report = cost.run(build, len(x), params, x, y, np.array(size, y.dtype), *bounds)
        return points, report.tolist()

    points, (*costs, before, square, unblocked) = run(first)
    if not _LEAST_SQUARE < unblocked <= square < _MOST_SQUARE:
        return _one_by_one(params, batch, judge, constraints)

    def trials(size: float) -> tuple[Values, list[float]]:
        further, report = (points, costs) if size == first else run(size)
        return further, report[:_AT_ONCE]

    return before, math.sqrt(square), trials


def _one_by_one(params: Values, batch: Batch, judge: Batch, constraints: Constraints) -> Line:
    before, gradient = batch.value_and_gradient(params)
    direction = _unit(constraints.unblocked(params, gradient))

    def trials(size: float) -> tuple[list[Values], list[float]]:
        if direction is None:
            return [], []
        point = constraints.move(params, direction * -size)
        return [point], [judge.value(point)]

    return before, norm(gradient), trials


def _unit(gradient: Values) -> Values | None:
    """The direction, if there is one."""
    square = float(np.vdot(gradient, gradient))
    if not _LEAST_SQUARE < square < _MOST_SQUARE:
        # Infinite slopes, as of a square root at 0, are all that counts; NaN shows no way.
        gradient = np.nan_to_num(gradient)
        largest = np.max(np.abs(gradient))
        return _unit(gradient / largest) if largest else None
    return gradient / math.sqrt(square)


def _free(graphs: Graphs, bounds: Nodes = ()) -> tuple[Nodes, Nodes]:
    """A program that also takes the first distance, and any bounds. It gives points and a report.

    That has their costs, the cost at the start, and the squared norms of the gradient and of its
    unblocked part.
    """
    params, gradient = trace(graphs.params), trace(graphs.gradient)
    first = primitives.placeholder((), params.dtype)
    with tracing(params.dtype):
        constraints = Constraints((trace(bounds[0]), trace(bounds[1])) if bounds else None, None)
        unblocked = constraints.unblocked(params, gradient)
        squares = [np.sum(each * each) for each in (gradient, unblocked)]
        sizes = trace(first) * SHRINK ** np.arange(_AT_ONCE).reshape(-1, *[1] * params.ndim)
        points = node_of(constraints.move(params, unblocked / np.sqrt(squares[1]) * -sizes))
        (costs,) = vmap([graphs.cost], {graphs.params: points}, _AT_ONCE)
        report = np.concatenate([trace(costs), np.stack([trace(graphs.cost), *squares])])
    return (points, node_of(report)), (*graphs.inputs, first, *bounds)


def _bounded(graphs: Graphs) -> tuple[Nodes, Nodes]:
    shape, dtype = graphs.params.shape, graphs.params.dtype
    return _free(graphs, tuple(primitives.placeholder(shape, dtype) for _ in range(2)))
