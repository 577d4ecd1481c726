"""An optimizer's rule, compiled alone or in one program with the cost and its gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable

import numpy as np

from briskfit.backends import get_backend
from briskfit.fitting.traced import Values
from briskfit.fitting.training.compiled import CompiledCost, Nodes
from briskfit.graph import primitives
from briskfit.graph.nodes import DType, Node, replace
from briskfit.graph.program import Program
from briskfit.graph.tracer import node_of, trace, tracing
from briskfit.nn.optimizers import Optimizer
from briskfit.nn.tracing.forward import Pass, is_builtin


class Rule:
    """One trace of an optimizer. Its programs take `inputs` last, and give the new slots last."""

    def __init__(self, optimizer: Optimizer, shape: tuple[int, ...], dtype: DType) -> None:
        def placeholder(shape: tuple[int, ...], name: Hashable) -> Node:
            return primitives.placeholder(shape, dtype, ("update", name))

        self.structure: Hashable = optimizer.structure()
        self._params, self._gradient = placeholder(shape, "params"), placeholder(shape, "gradient")
        self._bounds = placeholder((2, *shape), "bounds")
        slots = [placeholder(shape, i) for i in range(len(optimizer.initial_slots()))]
        step = placeholder((), "step")
        with Pass(dtype, training=True).entered() as forward:
            run = forward.apply if is_builtin(optimizer.rule) else forward.record
            given = [trace(self._params)], [trace(self._gradient)], [list(map(trace, slots))]
            (results,) = run(optimizer.update, *given, trace(step))
            # One vector of numbers is quicker to pass than many scalars.
            numbers = placeholder((1 + len(forward.settings),), "numbers")
            scalars = zip([step, *forward.settings], map(node_of, trace(numbers)), strict=True)
            self._outputs = replace([node_of(each, dtype) for each in results], dict(scalars))
        self.readers, self.recordings = list(forward.settings.values()), forward.recordings
        captures = [node for recording in forward.recordings for node in recording.captures]
        self._inputs = (*slots, numbers, *captures)

    @functools.cached_property
    def alone(self) -> Callable[..., list[Values]]:
        """(params, gradient, *inputs) to the new parameters and slots."""
        program = Program([self._params, self._gradient, *self._inputs], self._outputs)
        return get_backend().compile(program).call

    def step(self, cost: CompiledCost, judged: bool = False) -> tuple[Nodes, Nodes]:
        """Outputs: the costs before and after, and the gradient; the parameters; the slots.

        The cost after is NaN if the update is not finite. Otherwise it is 0, unless `judged`.
        """
        params = cost.model.inputs[0]
        swaps = {self._params: params, self._gradient: cost.gradient}
        moved, *slots = replace(self._outputs, swaps)
        with tracing(params.dtype):
            inside = np.clip(trace(moved), *trace(self._bounds)).node
            after = np.sum(trace(moved) * 0)
            if judged:
                after = after + trace(replace([cost.loss.node], {params: inside})[0])
            costs = node_of([trace(cost.loss.node), after])
        return (costs, cost.gradient, inside, *slots), (self._bounds, *self._inputs)

    def judged_step(self, cost: CompiledCost) -> tuple[Nodes, Nodes]:
        return self.step(cost, judged=True)


class Updater:
    """Keeps an optimizer's slots. Its numbers are read afresh at every step."""

    def __init__(self, optimizer: Optimizer, params: Values) -> None:
        self._optimizer, self._shape, self._dtype = optimizer, params.shape, params.dtype
        self._slots: list[Values] = []
        self._rule: Rule | None = None

    def prepare(self) -> tuple[Rule, list[Values]]:
        """The rule as it is now, and the values of its inputs."""
        optimizer, rule = self._optimizer, self._rule
        if rule is None or rule.structure != optimizer.structure():
            rule = self._rule = Rule(optimizer, self._shape, self._dtype)
            firsts = optimizer.initial_slots()
            fresh = [np.full(self._shape, first, self._dtype) for first in firsts]
            self._slots = (self._slots + fresh[len(self._slots) :])[: len(firsts)]
        numbers = [optimizer.iterations, *[read() for read in rule.readers]]
        inputs = [*self._slots, np.array(numbers, self._dtype)]
        for recording in rule.recordings:
            values = recording.refresh()
            if values is None:
                rule = self._rule = Rule(optimizer, self._shape, self._dtype)
                captured = [value for each in rule.recordings for value in each.values]
                return rule, [*inputs[: len(self._slots) + 1], *captured]
            inputs += values
        return rule, inputs

    def commit(self, slots: list[Values]) -> None:
        self._slots = slots
        self._optimizer.iterations += 1
