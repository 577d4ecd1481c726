"""The solver as a compiled program, which advances one fit or a fit in each row."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from briskfit import ops
from briskfit.backends import get_backend
from briskfit.fitting import solver
from briskfit.fitting.algebra import NormalEquations
from briskfit.fitting.calls import Values
from briskfit.fitting.choices import choose
from briskfit.fitting.residuals import Target
from briskfit.fitting.traced import Graph
from briskfit.graph import integers, primitives, trees
from briskfit.graph.nodes import FLOAT64, DType, Node, Shape
from briskfit.graph.program import ROWS, Program
from briskfit.graph.tracer import Array, node_of, trace, tracing
from briskfit.graph.vmap import vmap

#: Where things lie in a packed result. The covariance or the errors follow the parameters.
STATUS, EVALUATIONS, COST, INFLATION, PARAMS = range(5)
_STEPS = integers.symbol("steps")


class Form(NamedTuple):
    """What a program depends on, beside the model's graph."""

    loss: str
    weighted: bool
    bounded: bool
    #: Whether a call runs many steps. One step alone can share its points among threads.
    looped: bool = True
    #: For many fits, whether each array after the state has a row for each fit.
    batched: tuple[bool, ...] | None = None


def unpack_result(packed: Values, count: int) -> solver.Result:
    """The result of one fit."""
    params, covariance = packed[PARAMS : PARAMS + count], packed[PARAMS + count :]
    return solver.Result._make([*packed[:PARAMS].tolist(), params, covariance.reshape(count, -1)])


class _Packed:
    """A program that maps a state to the next and its result.

    Both are flat vectors, so that a driver can sort fits by moving rows. A state starts with its
    trial point.
    """

    def __init__(self, count: int, dtype: DType) -> None:
        blank = NormalEquations(np.zeros(()), np.zeros((count + 1, count)))
        self._template = solver.init(np.zeros(count), blank)
        self._dtype, self._fresh = dtype, _pack(self._template).astype(dtype)

    def init(self, start: Values) -> Values:
        """The packed `solver.init`, for a start or for rows of them."""
        state = np.empty((*start.shape[:-1], len(self._fresh)), self._dtype)
        state[...] = self._fresh
        state[..., : start.shape[-1]] = start
        return state

    def _placeholders(self, *shapes: Shape) -> list[Node]:
        """For the settings, the state, and arrays of those shapes."""
        shapes = ((len(solver.Settings._fields),), self._fresh.shape, *shapes)
        return [primitives.placeholder(shape, self._dtype) for shape in shapes]


class Algebra(_Packed):
    """`call(settings, state, products, points, [lower, upper])` makes one step.

    It serves every function of `count` parameters, since its caller evaluates that. `products` are
    [J r]ᵀ[J r] at the trial point, with twice the cost in the corner. Once a fit has ended, they
    are taken to be at the best point, and give the covariance.
    """

    def __init__(self, count: int, bounded: bool) -> None:
        super().__init__(count, FLOAT64)
        inputs = self._placeholders((count + 1, count + 1), (), *[(count,)] * (2 * bounded))
        with tracing(FLOAT64):
            outputs = self._trace(*map(trace, inputs))
        self.call = get_backend().compile(Program(inputs, outputs), threads=1).call

    def _trace(
        self, numbers: Array, packed: Array, products: Array, points: Array, *bounds: Array
    ) -> list[Node]:
        settings, before = solver.Settings(*numbers), _unpack(self._template, packed)
        given = NormalEquations(products[-1, -1] / 2, products[:, :-1])
        state = solver.step(before, given, settings, (bounds[0], bounds[1]) if bounds else None)
        local = choose(before.status > 0, given, state.local)
        return [_pack(state).node, _pack(solver.finish(state, local, points, settings)).node]


class Advance(_Packed):
    """`call(steps, settings, state, y, [weight], [lower, upper], *inputs)` fits a traced model.

    `steps` is an empty array of shape (steps, 0). The result has the covariance for one fit, and
    the standard errors for many.
    """

    def __init__(self, graph: Graph, form: Form, device: str, threads: int | None) -> None:
        super().__init__(len(graph.params), graph.prediction.dtype)
        self._graph, self._form = graph, form
        self.call = get_backend(device).compile(self._program(), threads=threads).call

    def _program(self) -> Program:
        graph, form = self._graph, self._form
        points, count = graph.prediction.shape, len(graph.params)
        shapes = [points] * (1 + form.weighted) + [(count,)] * (2 * form.bounded)
        settings, *given = self._placeholders(*shapes)
        with tracing(self._dtype):
            outputs = self._trace(*map(trace, (settings, *given)))
        inputs: list[Node] = [*given, *graph.inputs]
        rows = 128 if form.looped else 1 << 18
        if form.batched is not None:
            batches = {
                node: primitives.placeholder((ROWS, *node.shape), node.dtype)
                for node, batched in zip(inputs, (True, *form.batched), strict=True)
                if batched
            }
            outputs, rows = vmap(outputs, batches, ROWS), 2048
            inputs = [batches.get(node, node) for node in inputs]
        # A run-time extent comes from an input's shape, so an empty array carries the step count.
        counter = primitives.placeholder((_STEPS, 0), self._dtype)
        return Program([counter, settings, *inputs], outputs, hints={"rows": rows, "steps": 6})

    def _trace(self, numbers: Array, packed: Array, y: Array, *rest: Array) -> list[Node]:
        form, settings = self._form, solver.Settings(*numbers)
        target = Target(y, rest[0] if form.weighted else None, form.loss)
        bounds = (rest[-2], rest[-1]) if form.bounded else None

        def linearise(params: Array, final: bool = False) -> NormalEquations:
            outputs = self._graph.at(params)
            return NormalEquations.of(*target.system(outputs, settings.f_scale, final))

        def advance(state: solver.State, _: None = None) -> tuple[solver.State, None]:
            return solver.step(state, linearise(state.trial), settings, bounds), None

        state = _unpack(self._template, packed)
        state, _ = ops.scan(advance, state, length=_STEPS) if form.looped else advance(state)
        local = state.local if form.loss == "linear" else linearise(state.params, final=True)
        points = np.sum(rest[0] > 0) if form.weighted else trace(node_of(y.shape[0]))
        result = solver.finish(state, local, points.astype(self._dtype), settings)
        if form.batched is not None:
            result = result._replace(covariance=np.sqrt(np.diagonal(result.covariance)))
        return [_pack(state).node, _pack(result).node]


def _pack(nest: Any) -> Array:
    return np.concatenate([np.ravel(leaf) for leaf in trees.leaves(nest)])


def _unpack(template: Any, packed: Array) -> Any:
    parts, start = [], 0
    for leaf in trees.leaves(template):
        size = math.prod(leaf.shape)
        parts.append(packed[start : start + size].reshape(leaf.shape).copy())
        start += size
    return trees.refill(template, parts)


compile_solver = functools.lru_cache(maxsize=64)(Advance)
compile_algebra = functools.lru_cache(maxsize=64)(Algebra)
