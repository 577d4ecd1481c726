"""The reverse of a scan: a second scan, run the other way, over values that the first stacked."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from briskfit.autodiff import rules
from briskfit.graph import primitives, scan
from briskfit.graph.nodes import VIEWS, Node, Op, dependants, replace, walk
from briskfit.graph.primitives import Labels
from briskfit.graph.vmap import vmap

PullBack = Callable[[Sequence[tuple[Node, Node]], Sequence[Node]], list[Node | None]]

#: Recomputing these in the backward loop costs less than stacking them.
_CHEAP = VIEWS | {
    *(Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.NEGATIVE, Op.MAXIMUM, Op.MINIMUM),
    *(Op.LESS, Op.LESS_EQUAL, Op.EQUAL, Op.AND, Op.OR, Op.XOR, Op.SELECT, Op.CAST),
}


class ScanGradient:
    """The cotangents of a scan's operands, given those of its results by position."""

    def __init__(
        self, loop: Node, given: Mapping[int, Node], wanted: Sequence[bool], pull_back: PullBack
    ) -> None:
        self.loop, self.wanted = loop, wanted
        self.body = body = loop.attribute
        self.parameters, self.results = scan.open_body(loop)
        operands = list(zip(self.parameters, loop.inputs, strict=True))
        self.outside = dict(operands[body.varying :])
        self.floats = [i for i in range(body.carries) if self.results[i].dtype.kind == "f"]
        stacked = sorted(i for i in given if i >= body.carries)
        seeds = {
            i: primitives.placeholder(self.results[i].shape, self.results[i].dtype)
            for i in self.floats + stacked
        }
        positions = self.floats + [i for i in range(body.carries, len(wanted)) if wanted[i]]
        found = pull_back(
            [(self.results[i], seed) for i, seed in seeds.items()],
            [self.parameters[i] for i in positions],
        )
        #: One step's cotangent for each parameter, by position.
        self.steps = dict(zip(positions, found, strict=True))
        self.carries = [
            (
                seeds[i],
                rules.or_zeros(given.get(i), seeds[i]),
                rules.or_zeros(self.steps[i], seeds[i]),
            )
            for i in self.floats
        ]
        self.sequences = [(seeds[i], given[i]) for i in stacked]
        #: What the backward loop stacks, each with a placeholder that stands for its stack.
        self.stacks: dict[Node, Node] = {}

    def cotangents(self) -> Iterator[tuple[Node, Node]]:
        body = self.body
        totals = {
            i: self._stack(step) if i < body.varying else self._sum_over_steps(step)
            for i, step in self.steps.items()
            if step is not None and i >= body.carries
        }
        following = [carry[2] for carry in self.carries]
        varying = dependants(walk(self.results), self.parameters[: body.varying])
        kept = {node for node in varying if node.op not in _CHEAP and node.op is not Op.SCAN}
        reached = [node for node in walk([*following, *self.stacks], kept) if node in kept]
        history = self._rerun_forward(reached)

        outputs = [node for node in self.stacks if node not in history]
        steps = {node: scan.step_of(stack) for node, stack in history.items()}
        closed = replace([*following, *outputs], self.outside | steps)
        last, stacks = scan.scan(
            [(*carry[:2], node) for carry, node in zip(self.carries, closed, strict=False)],
            self.sequences + [(steps[node], stack) for node, stack in history.items()],
            closed[len(following) :],
            body.length,
            not body.reverse,
        )
        known = history | dict(zip(outputs, stacks, strict=True))
        filled = replace(list(totals.values()), {self.stacks[x]: known[x] for x in self.stacks})
        for i, total in [*zip(self.floats, last, strict=True), *zip(totals, filled, strict=True)]:
            if self.wanted[i]:
                yield self.loop.inputs[i], total

    def _rerun_forward(self, needed: Sequence[Node]) -> dict[Node, Node]:
        """Stacks of the forward values. Lowering merges this loop with the one that it repeats."""
        body, parameters, operands = self.body, self.parameters, self.loop.inputs
        sequences = [(parameters[i], operands[i]) for i in range(body.carries, body.varying)]
        history = {step: sequence for step, sequence in sequences if step in needed}
        outputs = [node for node in needed if node not in history]
        if outputs:
            closed = replace(self.results[: body.carries] + outputs, self.outside)
            carries = [(parameters[i], operands[i], closed[i]) for i in range(body.carries)]
            _, stacks = scan.scan(carries, sequences, closed[body.carries :], *body[-2:])
            history |= dict(zip(outputs, stacks, strict=True))
        return history

    def _stack(self, step: Node) -> Node:
        if step not in self.stacks:
            self.stacks[step] = primitives.placeholder((self.body.length, *step.shape), step.dtype)
        return self.stacks[step]

    def _sum_over_steps(self, step: Node) -> Node:
        """Move the sum inside linear operations: a weight's gradient becomes one contraction."""
        if step.op is Op.ADD and all(operand.shape == step.shape for operand in step.inputs):
            return step.with_inputs(map(self._sum_over_steps, step.inputs))
        if step.op in VIEWS:
            return step.with_inputs([self._sum_over_steps(step.inputs[0])])
        if step.op is Op.CONTRACT:
            left, right, result = step.attribute
            time = max(left + right, default=0) + 1
            labels = Labels((time, *left), (time, *right), result)
            first, second = map(self._stack_behind_views, step.inputs)
            return primitives.contract(first, second, labels)
        if step.op is Op.REDUCE and step.attribute[0] == "sum":
            axes = [0, *[axis + 1 for axis in step.attribute[1]]]
            return primitives.reduce("sum", self._stack_behind_views(step.inputs[0]), axes)
        return primitives.reduce("sum", self._stack(step), [0])

    def _stack_behind_views(self, step: Node) -> Node:
        source = step
        while source.op in VIEWS:
            source = source.inputs[0]
        return vmap([step], {source: self._stack(source)}, self.body.length)[0]
