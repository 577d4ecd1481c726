"""The loop primitive: a closed subgraph, run once for each step along axis 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from briskfit.errors import ShapeError
from briskfit.graph import primitives
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import VIEWS, Node, Op, dependants, replace, walk


class Scan(NamedTuple):
    """The attribute of a SCAN node.

    The node's operands are the first carries, the sequences, and values that no step changes.
    `parameters` stand for them in the body, for the sequences as one step. `results` are the next
    carries, then the step's outputs. RESULT nodes give the last carries, then the stacked outputs.
    """

    parameters: tuple[Node, ...]
    results: tuple[Node, ...]
    carries: int
    sequences: int
    length: Integer
    reverse: bool

    @property
    def varying(self) -> int:
        """How many parameters change from step to step."""
        return self.carries + self.sequences


def step_of(sequence: Node) -> Node:
    """A new placeholder for one step of a sequence."""
    return primitives.placeholder(sequence.shape[1:], sequence.dtype)


def scan(
    carries: Sequence[tuple[Node, Node, Node]],
    sequences: Sequence[tuple[Node, Node]],
    outputs: Sequence[Node],
    length: Integer,
    reverse: bool,
) -> tuple[list[Node], list[Node]]:
    """Close a body over its surroundings, and return the last carries and the stacked outputs.

    Each carry is (placeholder, first value, next value); each sequence is (placeholder, array).
    """
    for _, first, following in carries:
        if (first.shape, first.dtype) != (following.shape, following.dtype):
            raise ShapeError(
                f"A scan's carry must keep its shape and type, but {first.dtype}{first.shape} "
                f"became {following.dtype}{following.shape}. Give the first carry that form."
            )
    results = [following for _, _, following in carries] + list(outputs)
    if not results:
        return [], []
    order = walk(results)
    used = set(order)
    sequences = [pair for pair in sequences if pair[0] in used]
    varying = [entry[0] for entry in carries] + [entry[0] for entry in sequences]
    inside = dependants(order, varying)
    # What no step changes is computed once, outside. Views and literals are free in either place.
    outside = {
        node
        for node in order
        if node not in inside and node.op not in VIEWS | {Op.CONSTANT, Op.IOTA, Op.EXTENT}
    }
    invariants = [node for node in walk(results, outside) if node in outside]
    # Names by position make equal bodies the same object.
    parameters = {
        node: primitives.placeholder(node.shape, node.dtype, ("parameter", position))
        for position, node in enumerate(varying + invariants)
    }
    body = Scan(
        tuple(parameters.values()),
        tuple(replace(results, parameters)),
        len(carries),
        len(sequences),
        length,
        reverse,
    )
    operands = [entry[1] for entry in carries] + [entry[1] for entry in sequences] + invariants
    loop = Node(Op.SCAN, tuple(operands), (), results[0].dtype, body)
    picked = results_of(loop)
    return picked[: len(carries)], picked[len(carries) :]


def results_of(loop: Node) -> list[Node]:
    body: Scan = loop.attribute
    return [
        Node(Op.RESULT, (loop,), (body.length,) * (i >= body.carries) + node.shape, node.dtype, i)
        for i, node in enumerate(body.results)
    ]


def open_body(loop: Node) -> tuple[list[Node], list[Node]]:
    """The body, on new placeholders: those placeholders and its results."""
    body: Scan = loop.attribute
    fresh = [primitives.placeholder(node.shape, node.dtype) for node in body.parameters]
    return fresh, replace(body.results, dict(zip(body.parameters, fresh, strict=True)))
