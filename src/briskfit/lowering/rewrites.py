"""Changes to a graph that keep its values and make its kernels cheaper."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from briskfit.graph import integers, primitives, scan
from briskfit.graph.nodes import VIEWS, Node, Op, dependants, replace, rewrite, walk
from briskfit.graph.primitives import Stride
from briskfit.graph.program import ROWS
from briskfit.graph.vmap import vmap


def prepare(roots: Sequence[Node]) -> list[Node]:
    return rewrite(_merge_scans(list(roots)), _simplify)


def _simplify(node: Node) -> Node:
    if node.op is Op.STOP_GRADIENT:
        return node.inputs[0]
    if node.op is Op.CONTRACT:
        return node.with_inputs(map(_pad_before_unfolding, node.inputs))
    if node.op is Op.RESULT:
        return _passed_through(node)
    if node.op is Op.SCAN:
        body: scan.Scan = node.attribute
        results = tuple(prepare(body.results))
        loop = Node(Op.SCAN, node.inputs, (), node.dtype, body._replace(results=results))
        return _hoist_shared_steps(loop)
    return node


def _passed_through(result: Node) -> Node:
    """A stack of a sequence's steps is that sequence."""
    loop, body = result.inputs[0], result.inputs[0].attribute
    sequences = dict(
        list(zip(body.parameters, loop.inputs, strict=True))[body.carries : body.varying]
    )
    stacked = result.attribute >= body.carries
    return sequences.get(body.results[result.attribute], result) if stacked else result


def _hoist_shared_steps(loop: Node) -> Node:
    """Compute before a loop, for all steps at once, what neither a row nor a carry enters.

    One such kernel inside the loop would stop the threads from taking it a chunk of rows each.
    """
    body: scan.Scan = loop.attribute
    pairs = list(zip(body.parameters, loop.inputs, strict=True))
    by_row = [parameter for parameter, _ in pairs if ROWS in parameter.shape]
    order = walk(body.results)
    own = dependants(order, [*body.parameters[: body.carries], *by_row])
    shared = dependants(order, body.parameters[body.carries : body.varying]) - own
    free = VIEWS | {Op.INPUT, Op.SCAN}
    worked = {node for node in shared if node.op not in free and ROWS not in node.shape}
    hoisted = [node for node in walk(body.results, worked) if node in worked]
    if not (by_row and hoisted):
        return loop
    # In a loop within a loop, the operands are the outer body's parameters, with these same names.
    fresh = {x: primitives.placeholder(x.shape, x.dtype) for x in body.parameters}
    sequences = {fresh[x]: operand for x, operand in pairs[body.carries : body.varying]}
    opened = replace(hoisted, fresh | dict(pairs[body.varying :]))
    stacks = vmap(opened, sequences, body.length)
    steps = tuple(map(scan.step_of, stacks))
    at = body.varying
    body = body._replace(
        parameters=body.parameters[:at] + steps + body.parameters[at:],
        results=tuple(replace(body.results, dict(zip(hoisted, steps, strict=True)))),
        sequences=body.sequences + len(steps),
    )
    return Node(Op.SCAN, (*loop.inputs[:at], *stacks, *loop.inputs[at:]), (), loop.dtype, body)


def _pad_before_unfolding(node: Node) -> Node:
    """One padded copy spares the innermost loop of a convolution its bounds checks."""
    if node.op is not Op.UNFOLD:
        return node
    source = node.inputs[0]
    strides, shape, windows = [Stride(0, 1)] * source.rank, list(source.shape), []
    for window in node.attribute:
        axis, count = window.axis, node.shape[window.axis]
        span = (count - 1) * window.stride + (window.size - 1) * window.dilation + 1
        inside = (window.start, shape[axis] - window.start - span)
        if not all(map(integers.is_nonnegative, inside)):
            strides[axis], shape[axis] = Stride(-window.start, 1), span
            window = window._replace(start=0)
        windows.append(window)
    padded = primitives.strided(Op.PAD, source, strides, shape)
    return Node(Op.UNFOLD, (padded,), node.shape, node.dtype, tuple(windows))


class _OpenScan:
    """A scan's body in terms of its operands, so that scans with equal recurrences show it."""

    def __init__(self, loop: Node) -> None:
        self.loop = loop
        self.body = body = loop.attribute
        pairs = list(zip(body.parameters, loop.inputs, strict=True))
        names: list[Hashable] = [("carry", i) for i in range(body.carries)]
        names += [("step", operand) for operand in loop.inputs[body.carries : body.varying]]
        self.stand_ins = [
            primitives.placeholder(parameter.shape, parameter.dtype, name)
            for parameter, name in zip(body.parameters, names, strict=False)
        ]
        meanings = dict(pairs) | dict(zip(body.parameters, self.stand_ins, strict=False))
        results = replace(body.results, meanings)
        self.carries = tuple(
            zip(self.stand_ins, loop.inputs, results[: body.carries], strict=False)
        )
        self.sequences = list(zip(self.stand_ins, loop.inputs, strict=False))[body.carries :]
        self.outputs = results[body.carries :]
        self.recurrence = (self.carries, body.length, body.reverse)


def _merge_scans(roots: list[Node]) -> list[Node]:
    """Run a recurrence once, though the backward pass asks it for more than the forward pass."""
    earlier: dict[object, _OpenScan] = {}
    for node in walk(roots):
        if node.op is Op.SCAN and node.attribute.carries:
            second = _OpenScan(node)
            first = earlier.setdefault(second.recurrence, second)
            if first is not second and first.loop not in walk(node.inputs):
                outputs = list(dict.fromkeys(first.outputs + second.outputs))
                sequences = list(dict.fromkeys(first.sequences + second.sequences))
                last, stacks = scan.scan(first.carries, sequences, outputs, *first.recurrence[1:])
                merged: dict[Node, Node] = {}
                for each in (first, second):
                    results = last + [stacks[outputs.index(output)] for output in each.outputs]
                    merged.update(zip(scan.results_of(each.loop), results, strict=True))
                return _merge_scans(replace(roots, merged))
    return roots
