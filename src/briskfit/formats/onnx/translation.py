"""Turns a graph of primitives into one of ONNX operators, and works out what is constant."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from briskfit.formats.onnx import elementwise, movement, windows
from briskfit.formats.onnx.operators import (
    INT64,
    Translate,
    as_type,
    call,
    carrier,
    cast,
    expand,
    numeric,
    scalar,
    shared_layout,
    vector,
)
from briskfit.graph import integers, primitives
from briskfit.graph import scan as loops
from briskfit.graph.evaluator import evaluate
from briskfit.graph.nodes import ELEMENTWISE, Node, Op, walk

_REDUCTIONS = {"sum": "ReduceSum", "product": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


def _reduce(node: Node, translate: Translate) -> Node:
    operand, (kind, axes) = numeric(translate(node.inputs[0])), node.attribute
    kept = [axis for axis in range(operand.rank) if axis not in axes]
    if kind == "argmax":
        flat = primitives.transpose(operand, [*kept, *axes])
        flat = primitives.reshape(flat, (*node.shape, integers.product(flat.shape[node.rank :])))
        return call("ArgMax", flat, shape=node.shape, dtype=INT64, axis=-1, keepdims=0)
    (operand,), order = shared_layout([operand], operand.rank)
    left = sorted(order[axis] for axis in kept)
    shape = [operand.shape[axis] for axis in left]
    gone = vector([order[axis] for axis in axes])
    result = call(_REDUCTIONS[kind], operand, gone, shape=shape, keepdims=0)
    result = primitives.transpose(result, [left.index(order[axis]) for axis in kept])
    return as_type(result, node.dtype)


def _contract(node: Node, translate: Translate) -> Node:
    """A product of matrices, of which each side may have a stack."""
    left, right, result = node.attribute
    sizes = dict(zip(left + right, node.inputs[0].shape + node.inputs[1].shape, strict=True))
    summed = [label for label in left if label not in result]
    rows = [label for label in result if label not in right]
    columns = [label for label in result if label not in left]
    shared = [label for label in result if label in left and label in right]

    def shape_of(groups: Sequence[Sequence[int]]) -> list[integers.Integer]:
        return [integers.product(sizes[label] for label in group) for group in groups]

    def arranged(side: int, *groups: Sequence[int]) -> Node:
        order = [node.attribute[side].index(label) for group in groups for label in group]
        moved = primitives.transpose(translate(node.inputs[side]), order)
        return primitives.reshape(moved, shape_of(groups))

    stack = [[label] for label in shared]
    # MatMul applies one matrix to any leading axes, which then need not be merged.
    lines = [[label] for label in rows] if rows and not shared else [rows]
    operands = arranged(0, *stack, *lines, summed), arranged(1, *stack, summed, columns)
    name = "Gemm" if operands[0].rank == 2 and node.dtype.kind == "f" else "MatMul"
    product = call(name, *operands, shape=shape_of([*stack, *lines, columns]))
    labels = [*shared, *rows, *columns]
    product = primitives.reshape(as_type(product, node.dtype), [sizes[label] for label in labels])
    return primitives.transpose(product, [labels.index(label) for label in result])


_Rule = Callable[[Node, Translate], Node | None]

#: For each primitive, the first rule that gives a node is taken.
_RULES: dict[Op, tuple[_Rule, ...]] = {
    **dict.fromkeys(ELEMENTWISE, (elementwise.convert,)),
    Op.ADD: (movement.concatenation, elementwise.convert),
    Op.DIVIDE: (windows.pool, elementwise.softmax, elementwise.convert),
    Op.INPUT: (lambda node, _: cast(node, carrier(node.dtype)),),
    Op.EXTENT: (lambda node, _: scalar(node.attribute),),
    Op.IOTA: (movement.iota,),
    Op.RESHAPE: (lambda node, done: primitives.reshape(done(node.inputs[0]), node.shape),),
    Op.TRANSPOSE: (lambda node, done: primitives.transpose(done(node.inputs[0]), node.attribute),),
    Op.BROADCAST: (lambda node, done: expand(done(node.inputs[0]), node.shape),),
    Op.SLICE: (movement.slice_of,),
    Op.PAD: (movement.pad,),
    Op.UNFOLD: (movement.unfold,),
    Op.REDUCE: (windows.pool, _reduce),
    Op.CONTRACT: (windows.convolution, _contract),
    Op.FOLD: (windows.transposed_convolution, movement.fold),
    Op.GATHER: (movement.gather,),
    Op.SCATTER_ADD: (movement.scatter_add,),
}


class Translator:
    """Call it on a node. `known` has the values of weights and of other fixed placeholders."""

    def __init__(self, known: Mapping[Node, NDArray[Any]]) -> None:
        self._values = dict(known)
        self._done: dict[Node, Node] = {}

    def __call__(self, root: Node) -> Node:
        for node in walk([root], self._done):
            if node not in self._done:
                self._done[node] = self._translated(node)
        return self._done[root]

    def _translated(self, node: Node) -> Node:
        if 0 in node.shape and not integers.leaves(*node.shape):
            self._values[node] = np.zeros(integers.static(node.shape), node.dtype)
        if node not in self._values and self._is_constant(node):
            operands = {operand: self._values[operand] for operand in node.inputs}
            (self._values[node],) = evaluate([node], operands)
        if node in self._values:
            return primitives.table(self._values[node].astype(carrier(node.dtype), copy=False))
        if node.op is Op.SCAN:
            return self._scan(node)
        if node.op is Op.RESULT:
            return loops.results_of(self._done[node.inputs[0]])[node.attribute]
        results = (rule(node, self) for rule in _RULES[node.op])
        return next(result for result in results if result is not None)

    def _is_constant(self, node: Node) -> bool:
        if node.op in (Op.INPUT, Op.EXTENT, Op.SCAN) or integers.leaves(*node.shape):
            return False
        placed = node.op in (Op.SLICE, Op.PAD, Op.UNFOLD, Op.FOLD)
        if placed and integers.leaves(*[axis.start for axis in node.attribute]):
            return False
        return all(operand in self._values for operand in node.inputs)

    def _scan(self, node: Node) -> Node:
        """A SCAN with a translated body, which reads what no step changes from outside itself."""
        body: loops.Scan = node.attribute
        fresh, results = loops.open_body(node)
        operands = list(map(self, node.inputs))
        varying = [primitives.placeholder(x.shape, carrier(x.dtype)) for x in fresh[: body.varying]]
        self._done.update(zip(fresh, varying + operands[body.varying :], strict=True))
        for parameter, operand in list(zip(fresh, node.inputs, strict=True))[body.varying :]:
            if operand in self._values:
                self._values[parameter] = self._values[operand]
        if not body.sequences:
            # ONNX takes the number of steps from a sequence.
            varying.append(primitives.placeholder((), INT64))
            operands.insert(body.carries, self(primitives.iota(body.length)))
        translated = body._replace(
            parameters=tuple(varying),
            results=tuple(map(self, results)),
            sequences=len(varying) - body.carries,
        )
        return Node(Op.SCAN, tuple(operands), (), node.dtype, translated)
