"""Forward mode. A tangent that is zero is absent, so sparsity costs nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from briskfit.autodiff import rules
from briskfit.graph import primitives, scan
from briskfit.graph.nodes import Node, Op, replace, walk
from briskfit.graph.tracer import tracing


def push_forward(roots: Sequence[Node], seeds: Mapping[Node, Node]) -> list[Node | None]:
    """How each root changes when the keys of `seeds` change by its values."""
    tangents = dict(seeds)
    loops: dict[Node, list[Node | None]] = {}
    with tracing():
        for node in walk(roots, seeds):
            tangent = None
            if node in seeds or not rules.is_differentiable(node):
                continue
            if node.op is Op.RESULT and node.inputs[0] in loops:
                tangent = loops[node.inputs[0]][node.attribute]
            elif any(operand in tangents for operand in node.inputs):
                changes = [tangents.get(operand) for operand in node.inputs]
                if node.op is Op.SCAN:
                    loops[node] = _scan_tangents(node, changes)
                else:
                    tangent = _tangent(node, changes)
            if tangent is not None:
                tangents[node] = tangent
    return [tangents.get(root) for root in roots]


def _tangent(node: Node, changes: list[Node | None]) -> Node | None:
    total = None
    partials = None if rules.is_linear(node) else rules.partials(node)
    for position, change in enumerate(changes):
        if change is None or (partials is not None and partials[position] is None):
            continue
        if partials is None:
            term = node.with_inputs([*node.inputs[:position], change, *node.inputs[position + 1 :]])
        else:
            term = rules.chain(partials[position], primitives.cast(change, node.dtype))
            if node.op is Op.REDUCE:
                term = primitives.reduce("sum", term, node.attribute[1])
        total = rules.add(total, term)
    return total and primitives.broadcast(total, node.shape)


def _scan_tangents(loop: Node, changes: list[Node | None]) -> list[Node | None]:
    """One loop that carries values and tangents side by side."""
    body: scan.Scan = loop.attribute
    parameters, results = scan.open_body(loop)
    floats = [i for i in range(body.carries) if parameters[i].dtype.kind == "f"]
    steps = [i for i in range(body.carries, body.varying) if changes[i] is not None]
    seeds = {
        parameters[i]: primitives.placeholder(parameters[i].shape, parameters[i].dtype)
        for i in floats + steps
    }
    invariants = range(body.varying, len(parameters))
    seeds |= {parameters[i]: change for i in invariants if (change := changes[i]) is not None}
    tangents = push_forward(results, seeds)
    moving = [i for i in range(body.carries, len(results)) if tangents[i] is not None]
    closed = replace(
        results + [rules.or_zeros(tangents[i], results[i]) for i in floats + moving],
        {parameters[i]: loop.inputs[i] for i in invariants},
    )
    following = dict(zip(floats + moving, closed[len(results) :], strict=True))
    carries = [(parameters[i], loop.inputs[i], closed[i]) for i in range(body.carries)]
    carries += [
        (seeds[parameters[i]], rules.or_zeros(changes[i], parameters[i]), following[i])
        for i in floats
    ]
    sequences = [(parameters[i], loop.inputs[i]) for i in range(body.carries, body.varying)]
    sequences += [(seeds[parameters[i]], rules.or_zeros(changes[i], loop.inputs[i])) for i in steps]
    outputs = [following[i] for i in moving]
    last, stacks = scan.scan(carries, sequences, outputs, body.length, body.reverse)
    found = dict(zip(floats + moving, last[body.carries :] + stacks, strict=True))
    return [found.get(i) for i in range(len(results))]
