"""The form of a graph that is ready to be written: each node is one ONNX operator.

Inputs, constants and transposes stay primitives, which lets neighbouring transposes cancel, and so
do reshapes. An EXTENT is one symbol, as a vector of one element. All integers are int64, the only
width for which runtimes have every operator.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from briskfit.graph import integers, primitives
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import BOOL, INT32, DType, Node, Op

INT64: DType = np.dtype(np.int64)

#: Gives the ONNX form of any graph of primitives.
Translate: TypeAlias = Callable[[Node], Node]


class Operator(NamedTuple):
    name: str
    attributes: tuple[tuple[str, Any], ...]


def call(
    name: str,
    *operands: Node,
    shape: Sequence[Integer] | None = None,
    dtype: DType | None = None,
    **attributes: Any,
) -> Node:
    """An operator's result. By default it has the first operand's type, and a broadcast shape."""
    if shape is None:
        shape = primitives.broadcast_shapes(*[operand.shape for operand in operands])
    operator = Operator(name, tuple(attributes.items()))
    dtype = operands[0].dtype if dtype is None else dtype
    return Node(Op.RESULT, operands, tuple(shape), dtype, operator)


def is_call(node: Node, name: str) -> bool:
    return isinstance(node.attribute, Operator) and node.attribute.name == name


def carrier(dtype: DType) -> DType:
    """The type that stands for this one."""
    return INT64 if dtype.kind in "iu" else dtype


def cast(operand: Node, dtype: DType) -> Node:
    return operand if operand.dtype == dtype else call("Cast", operand, dtype=dtype, to=dtype)


def as_type(operand: Node, dtype: DType) -> Node:
    """The operand in that type's carrier, after any overflow. Indices, in int32, have none."""
    values = cast(operand, carrier(dtype))
    if dtype.kind not in "iu" or dtype.itemsize == 8 or dtype == INT32:
        return values
    least = primitives.constant(np.iinfo(dtype).min, INT64)
    span = primitives.constant(256**dtype.itemsize, INT64)
    return call("Add", call("Mod", call("Sub", values, least), span), least)


def numeric(operand: Node) -> Node:
    """Integers in place of booleans, which few operators take."""
    return cast(operand, INT64) if operand.dtype == BOOL else operand


def floor_divide(dividend: Node, divisor: Node) -> Node:
    """Div rounds integers towards 0, but Mod has the divisor's sign, as in Python."""
    return call("Div", call("Sub", dividend, call("Mod", dividend, divisor)), divisor)


def vector(values: Sequence[Integer]) -> Node:
    """Integers, which may be symbolic, as an operand."""
    if all(isinstance(value, int) for value in values):
        return primitives.table(np.array(values, INT64))
    parts = [_integer(value) for value in values]
    return parts[0] if len(parts) == 1 else call("Concat", *parts, shape=[len(parts)], axis=0)


def scalar(value: Integer) -> Node:
    return primitives.reshape(vector([value]), ())


def _integer(value: Integer) -> Node:
    if isinstance(value, int):
        return vector([value])
    terms = [
        _combined("Mul", [*map(_atom, atoms), *[vector([factor])] * (factor != 1 or not atoms)])
        for atoms, factor in integers.terms_of(value).items()
    ]
    return _combined("Add", terms)


def _combined(name: str, operands: Sequence[Node]) -> Node:
    return functools.reduce(functools.partial(call, name), operands)


def _atom(atom: Atom) -> Node:
    if atom.kind == "symbol":
        return Node(Op.EXTENT, (), (1,), INT64, atom.value)
    left, right = atom.operands
    if atom.kind in ("minimum", "maximum"):
        return call(atom.kind[:3].title(), _integer(left), _integer(right))
    operands = _integer(left), _integer(integers.maximum(right, 1))
    return floor_divide(*operands) if atom.kind == "quotient" else call("Mod", *operands)


def expand(operand: Node, shape: Sequence[Integer]) -> Node:
    if operand.shape == tuple(shape):
        return operand
    return call("Expand", operand, vector(shape), shape=shape)


def with_rank(operand: Node, rank: int) -> Node:
    """The operand with the leading axes that broadcasting would give it."""
    return primitives.reshape(operand, (1,) * (rank - operand.rank) + operand.shape)


def inverse(order: Sequence[int]) -> list[int]:
    return np.argsort(order).tolist()


def shared_layout(operands: Sequence[Node], rank: int) -> tuple[list[Node], Sequence[int]]:
    """The operands, in the layout that one of them has under its transpose, and that transpose.

    ONNX's convolutions want channels first. Working in that layout between them leaves a model
    with one transpose at each end.
    """
    for operand in operands:
        if operand.op is Op.TRANSPOSE and operand.rank == rank:
            undo = inverse(operand.attribute)
            moved = [
                primitives.transpose(with_rank(x, rank), undo) if x.rank else x for x in operands
            ]
            return moved, operand.attribute
    return list(operands), range(rank)
