"""Reverse mode."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from briskfit.autodiff import rules
from briskfit.autodiff.reverse_scan import ScanGradient
from briskfit.graph import primitives
from briskfit.graph.nodes import Node, Op, walk
from briskfit.graph.tracer import tracing


def gradients(loss: Node, sources: Sequence[Node]) -> list[Node]:
    """The gradient of a scalar with respect to each source."""
    found = pull_back([(loss, primitives.full(loss.shape, 1, loss.dtype))], sources)
    return [rules.or_zeros(each, source) for each, source in zip(found, sources, strict=True)]


def pull_back(seeds: Sequence[tuple[Node, Node]], sources: Sequence[Node]) -> list[Node | None]:
    """The cotangent of each source, or `None` for zero, given (result, cotangent) pairs."""
    order = walk([result for result, _ in seeds], set(sources))
    active = {source for source in sources if source.dtype.kind == "f"}
    for node in order:
        if rules.is_differentiable(node) and not active.isdisjoint(node.inputs):
            active.add(node)

    cotangents: dict[Node, Node] = {}
    for result, cotangent in seeds:
        if result in active:
            cotangents[result] = rules.add(cotangents.get(result), cotangent)
    loops: dict[Node, dict[int, Node]] = {}
    ends = set(sources)
    with tracing():
        for node in reversed(order):
            wanted = [operand in active for operand in node.inputs]
            if node in loops:
                terms = ScanGradient(node, loops[node], wanted, pull_back).cotangents()
            elif node in ends or node not in cotangents:
                continue
            elif node.op is Op.RESULT:
                loops.setdefault(node.inputs[0], {})[node.attribute] = cotangents[node]
                continue
            else:
                terms = _operand_cotangents(node, cotangents[node], wanted)
            for operand, term in terms:
                cotangents[operand] = rules.add(cotangents.get(operand), term)
    return [cotangents.get(source) for source in sources]


def _operand_cotangents(
    node: Node, cotangent: Node, wanted: list[bool]
) -> Iterator[tuple[Node, Node]]:
    partials = None if rules.is_linear(node) else rules.partials(node)
    for position, operand in enumerate(node.inputs):
        if not wanted[position] or (partials is not None and partials[position] is None):
            continue
        term = cotangent
        if node.op in rules.TRANSPOSES:
            term = rules.TRANSPOSES[node.op](node, position, cotangent)
        if partials is not None:
            term = rules.sum_to(rules.chain(partials[position], term), operand.shape)
        yield operand, primitives.cast(term, operand.dtype)
