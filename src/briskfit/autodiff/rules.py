"""The derivative of every primitive, stated once for every mode.

An element-wise primitive states its partial derivatives, in NumPy terms that serve traced and plain
arrays alike; those of `exp` and its like are part of their definitions, in `graph.functions`.
A primitive that is linear in an operand states its transpose.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from briskfit.graph import integers, primitives
from briskfit.graph.nodes import BOOL, Node, Op, Shape
from briskfit.graph.primitives import Labels
from briskfit.graph.tracer import trace

#: For each operand: a number, an array, a boolean array for 0 or 1, or None for no dependence.
#: At a tie, `maximum` and `minimum` follow their second operand, so ReLU has slope 0 at 0. Rules
#: prefer the result to the operands, which then need not be kept for the backward pass.
PARTIALS: dict[Op, Callable[..., tuple[Any, ...]]] = {
    Op.ADD: lambda result, x, y: (1, 1),
    Op.SUBTRACT: lambda result, x, y: (1, -1),
    Op.MULTIPLY: lambda result, x, y: (y, x),
    Op.CHAIN: lambda result, x, y: (y, x),
    Op.MULTIPLY_ADD: lambda result, x, y, z: (y, x, 1),
    Op.DIVIDE: lambda result, x, y: (1 / y, -result * (1 / y)),
    Op.NEGATIVE: lambda result, x: (-1,),
    Op.ABSOLUTE: lambda result, x: (np.sign(x),),
    Op.MAXIMUM: lambda result, x, y: (result > y, ~(result > y)),
    Op.MINIMUM: lambda result, x, y: (result < y, ~(result < y)),
    Op.SQRT: lambda result, x: (0.5 / result,),
    Op.SELECT: lambda result, condition, x, y: (None, condition, ~condition),
    Op.CAST: lambda result, x: (1,),
}

#: Primitives whose results do not change under a small change of their operands.
CONSTANT = frozenset([Op.FLOOR, Op.STOP_GRADIENT, Op.BITCAST])


def is_differentiable(node: Node) -> bool:
    return node.op is Op.SCAN or (node.dtype.kind == "f" and node.op not in CONSTANT)


def partials(node: Node) -> tuple[Any, ...]:
    """The partial derivatives of an element-wise node, or of a reduction that is not a sum."""
    operands = [trace(operand) for operand in node.inputs]
    if node.op is not Op.REDUCE:
        rule = node.attribute.partials if node.op is Op.FUNCTION else PARTIALS[node.op]
        return rule(trace(node), *operands)
    (x,), (kind, axes) = operands, node.attribute
    if kind == "product":
        zero = x == 0
        others = np.prod(np.where(zero, 1, x), axes, keepdims=True) / np.where(zero, 1, x)
        # The product of the other elements' zeros is 0 or 1, but has a slope of its own.
        zeros = np.sum(zero, axes, np.int32, keepdims=True) - zero
        lone = np.sum(np.where(zero, x, 0), axes, keepdims=True) - np.where(zero, x, 0)
        return (others * np.where(zeros == 0, 1, np.where(zeros == 1, lone, 0)),)
    # The first extreme element takes the whole derivative.
    winner = primitives.reduce("argmax", (x if kind == "max" else -x).node, axes)
    sizes = [size if axis in axes else 1 for axis, size in enumerate(x.node.shape)]
    places = primitives.reshape(primitives.iota(integers.product(sizes)), sizes)
    return (trace(places) == trace(keep_axes(winner, node)),)


def chain(partial: Any, change: Node) -> Node:
    """Multiply a tangent or cotangent by a partial derivative. Zero wins over infinity and NaN."""
    if isinstance(partial, int):
        return change if partial == 1 else primitives.elementwise(Op.NEGATIVE, change)
    factor = partial.node
    if factor.dtype == BOOL:
        zero = primitives.constant(0, change.dtype)
        return primitives.elementwise(Op.SELECT, factor, change, zero)
    # A finite literal needs no guard, and nothing else can hide behind a factor that is not 0.
    values = [primitives.value_of(node) for node in (factor, change) if node.op is Op.CONSTANT]
    plain = any(np.isfinite(value) and value != 0 for value in values)
    return primitives.elementwise(Op.MULTIPLY if plain else Op.CHAIN, change, factor)


def keep_axes(reduced: Node, reduction: Node) -> Node:
    """Put back, with size 1, the axes that a reduction removed."""
    sizes = enumerate(reduction.inputs[0].shape)
    return primitives.reshape(reduced, [1 if i in reduction.attribute[1] else n for i, n in sizes])


def sum_to(node: Node, shape: Shape) -> Node:
    """The transpose of broadcasting."""
    extra = node.rank - len(shape)
    axes = [i for i in range(node.rank) if i < extra or shape[i - extra] != node.shape[i]]
    return primitives.reshape(primitives.reduce("sum", node, axes), shape)


def _contract(node: Node, position: int, cotangent: Node) -> Node:
    left, right, result = node.attribute
    if position == 0:
        return primitives.contract(cotangent, node.inputs[1], Labels(result, right, left))
    return primitives.contract(node.inputs[0], cotangent, Labels(left, result, right))


def _strided(op: Op) -> Callable[[Node, int, Node], Node]:
    return lambda node, _, y: primitives.strided(op, y, node.attribute, node.inputs[0].shape)


def _windowed(opposite: Callable[..., Node]) -> Callable[[Node, int, Node], Node]:
    return lambda node, _, y: opposite(
        y, node.attribute, [node.inputs[0].shape[window.axis] for window in node.attribute]
    )


#: (node, position of the operand, cotangent of the node) -> cotangent of that operand.
TRANSPOSES: dict[Op, Callable[[Node, int, Node], Node]] = {
    Op.RESHAPE: lambda node, _, y: primitives.reshape(y, node.inputs[0].shape),
    Op.TRANSPOSE: lambda node, _, y: primitives.transpose(y, np.argsort(node.attribute).tolist()),
    Op.BROADCAST: lambda node, _, y: sum_to(y, node.inputs[0].shape),
    Op.REDUCE: lambda node, _, y: primitives.broadcast(keep_axes(y, node), node.inputs[0].shape),
    Op.SLICE: _strided(Op.PAD),
    Op.PAD: _strided(Op.SLICE),
    Op.UNFOLD: _windowed(primitives.fold),
    Op.FOLD: _windowed(primitives.unfold),
    Op.CONTRACT: _contract,
    Op.GATHER: lambda node, _, y: primitives.scatter_add(
        y, node.inputs[1], node.inputs[0].shape[node.attribute], node.attribute
    ),
    Op.SCATTER_ADD: lambda node, _, y: primitives.gather(y, node.inputs[1], node.attribute),
}


def is_linear(node: Node) -> bool:
    return node.op in TRANSPOSES and (node.op is not Op.REDUCE or node.attribute[0] == "sum")


def add(total: Node | None, term: Node) -> Node:
    """A sum in which `None` is zero."""
    return term if total is None else primitives.elementwise(Op.ADD, total, term)


def or_zeros(change: Node | None, like: Node) -> Node:
    return change or primitives.full(like.shape, 0, like.dtype)
