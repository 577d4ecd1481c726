"""An optimizer's rule, compiled alone or in one program with the cost and its gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from briskfit import ops
from briskfit.backends import get_backend
from briskfit.fitting.calls import Values
from briskfit.fitting.training.compiled import Graphs, Nodes
from briskfit.graph import integers, primitives
from briskfit.graph.nodes import INT32, Node, Shape, replace
from briskfit.graph.program import ROWS, Program
from briskfit.graph.tracer import Array, node_of, trace, tracing
from briskfit.nn.optimizers import Optimizer
from briskfit.nn.tracing.forward import Pass, is_builtin

_STEPS, _SAMPLES = integers.symbol("steps"), integers.symbol("samples")


class Rule(NamedTuple):
    """An optimizer's update as a graph, from which programs are built.

    They take `inputs` last. They give reports, the new parameters, and the new slots. A report has
    a step's length, its gradient's norm, the cost before, and the cost after. The last is NaN if
    the update is not finite, and otherwise 0 unless the step is judged.
    """

    params: Node
    gradient: Node
    slots: Nodes
    #: The count of steps, and then the optimizer's numbers. One array is quicker to pass than many.
    numbers: Node
    #: Those for the captured values, and for the (lower, upper) bounds if there are any.
    captures: Nodes
    bounds: Nodes
    #: The new parameters, before any bounds, and the new slots.
    outputs: Nodes

    @property
    def inputs(self) -> Nodes:
        return *self.slots, self.numbers, *self.captures, *self.bounds

    def step(self, graphs: Graphs, judged: bool = False) -> tuple[Nodes, Nodes]:
        """One step on a batch."""
        with tracing(self.params.dtype):
            return tuple(self._update(graphs, {}, judged)), (*graphs.inputs, *self.inputs)

    def judged_step(self, graphs: Graphs) -> tuple[Nodes, Nodes]:
        return self.step(graphs, judged=True)

    def steps(self, graphs: Graphs) -> tuple[Nodes, Nodes]:
        """A step for each row of one more input, (steps, rows), which picks samples from x and y.

        Reports and parameters are stacked by step.
        """
        x, y = (
            primitives.placeholder((_SAMPLES, *batch.shape[1:]), batch.dtype, ("all", name))
            for name, batch in (("x", graphs.x), ("y", graphs.y))
        )
        picks = primitives.placeholder((_STEPS, ROWS), INT32, "picks")
        carried = (graphs.params, self.numbers, *self.slots)

        def advance(carry: Sequence[Array], rows: Array) -> Any:
            swaps = dict(zip(carried, map(node_of, carry), strict=True))
            swaps[graphs.x], swaps[graphs.y] = (primitives.gather(xs, rows.node) for xs in (x, y))
            report, moved, *slots = map(trace, self._update(graphs, swaps))
            numbers = carry[1] + np.eye(1, carry[1].size)[0]
            return [moved, numbers, *slots], (report, moved)

        with tracing(self.params.dtype):
            last, stacks = ops.scan(advance, list(map(trace, carried)), trace(picks))
        inputs = (graphs.params, x, y, *graphs.captures, *self.inputs, picks)
        return tuple(map(node_of, (*stacks, *last[2:]))), inputs

    def _update(self, graphs: Graphs, swaps: dict[Node, Node], judged: bool = False) -> list[Node]:
        """The report, the parameters and the slots, with `swaps` made in what they read."""
        meanings = {self.params: graphs.params, self.gradient: graphs.gradient}
        free, *slots = map(trace, replace(self.outputs, meanings))
        moved = np.clip(free, *map(trace, self.bounds)) if self.bounds else free
        after = np.sum(free * 0)
        if judged:
            after = after + trace(replace([graphs.cost], {graphs.params: moved.node})[0])
        vectors = (moved - trace(graphs.params), trace(graphs.gradient))
        norms = [np.sqrt(np.sum(vector * vector)) for vector in vectors]
        report = np.stack([*norms, trace(graphs.cost), after])
        return replace([node_of(each) for each in (report, moved, *slots)], swaps)


@functools.lru_cache(maxsize=64)
def compile_alone(rule: Rule) -> Callable[..., list[Values]]:
    """(params, gradient, *inputs) to the new parameters, before any bounds, and the new slots."""
    program = Program([rule.params, rule.gradient, *rule.inputs], rule.outputs)
    return get_backend().compile(program).call


class Updater:
    """Keeps an optimizer's slots. A change to any of its numbers counts from the next step."""

    def __init__(self, optimizer: Optimizer, params: Values, bounds: Sequence[Values]) -> None:
        self._optimizer, self._like, self._bounds = optimizer, params, bounds
        self._slots: list[Values] = []
        self._structure: Hashable = None
        #: The attributes of one of our own optimizers, when its numbers were last read.
        self._seen: dict[str, Any] | None = None

    def prepare(self) -> tuple[Rule, list[Values]]:
        """The rule as it is now, and the values of its inputs."""
        optimizer = self._optimizer
        if vars(optimizer) != self._seen:
            self._read()
        captured: list[Values] = []
        for recording in self._recordings:
            values = recording.refresh()
            if values is None:
                self._read(retrace=True)
                captured = [value for each in self._recordings for value in each.values]
                break
            captured += values
        self._numbers[0] = optimizer.iterations
        return self._rule, [*self._slots, self._numbers, *captured, *self._bounds]

    def commit(self, slots: list[Values], steps: int = 1) -> None:
        self._slots = slots
        self._optimizer.iterations += steps
        if self._seen:
            self._seen["iterations"] = self._optimizer.iterations

    def _read(self, retrace: bool = False) -> None:
        optimizer = self._optimizer
        if retrace or self._structure != optimizer.structure():
            self._trace()
        self._numbers = np.array([0, *[read() for read in self._readers]], self._like.dtype)
        self._seen = vars(optimizer).copy() if is_builtin(type(optimizer)) else None

    def _trace(self) -> None:
        optimizer, shape, dtype = self._optimizer, self._like.shape, self._like.dtype

        def placeholder(name: Hashable, shape: Shape = shape) -> Node:
            return primitives.placeholder(shape, dtype, ("update", name))

        firsts = optimizer.initial_slots()
        params, gradient = placeholder("params"), placeholder("gradient")
        slots, step = tuple(map(placeholder, range(len(firsts)))), placeholder("step", ())
        with Pass(dtype, training=True).entered() as forward:
            run = forward.apply if is_builtin(optimizer.rule) else forward.record
            given = [trace(params)], [trace(gradient)], [list(map(trace, slots))], trace(step)
            (results,) = run(optimizer.update, *given)
            numbers = placeholder("numbers", (1 + len(forward.settings),))
            scalars = zip([step, *forward.settings], map(node_of, trace(numbers)), strict=True)
            outputs = replace([node_of(each, dtype) for each in results], dict(scalars))
        captures = tuple(node for each in forward.recordings for node in each.captures)
        bounds = tuple(map(placeholder, ("lower", "upper"))) if self._bounds else ()
        self._rule = _shared(Rule(params, gradient, slots, numbers, captures, bounds, (*outputs,)))
        self._readers, self._recordings = list(forward.settings.values()), forward.recordings
        self._structure = optimizer.structure()
        fresh = [np.full_like(self._like, first) for first in firsts]
        self._slots = (self._slots + fresh[len(self._slots) :])[: len(firsts)]


@functools.lru_cache(maxsize=64)
def _shared(rule: Rule) -> Rule:
    """The first of all equal rules. Its methods are then equal too, and find their programs."""
    return rule
