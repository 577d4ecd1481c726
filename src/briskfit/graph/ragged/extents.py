"""Extents that depend on a row's length: their values, and graphs with other sizes put in."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from briskfit.errors import ShapeError
from briskfit.graph import integers, primitives
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import Node, Op, walk

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "quotient": operator.floordiv,
    "remainder": operator.mod,
    "minimum": np.minimum,
    "maximum": np.maximum,
}


class PaddingError(ShapeError):
    """An operation whose result would depend on padding. `node` is that operation."""

    def __init__(self, problem: str, node: Node | None = None) -> None:
        super().__init__(problem)
        self.node = node


def compute(extent: Integer, value_of: Callable[[Atom], Any]) -> Any:
    """The value of an extent whose symbols stand for arrays, traced or plain."""
    total = 0
    for atoms, factor in integers.terms_of(extent).items():
        term: Any = factor
        for atom in atoms:
            if atom.kind == "symbol":
                term = term * value_of(atom)
            else:
                term = term * _OPERATIONS[atom.kind](*[compute(x, value_of) for x in atom.operands])
        total = total + term
    return total


def never_shrinks(extent: Integer, symbol: Atom) -> bool:
    """Whether a longer row gives as large an extent, so that the longest leaves room for all."""
    trial = np.arange(1, 1 << 12)
    return bool((np.diff(compute(extent, lambda atom: trial if atom == symbol else 7)) >= 0).all())


def resize(roots: Sequence[Node], sizes: Mapping[Atom, Integer]) -> list[Node]:
    """The same graph, with other extents in the place of some symbols."""
    rebuilt: dict[Node, Node] = {}
    for node in walk(roots):
        rebuilt[node] = resized(node, [rebuilt[operand] for operand in node.inputs], sizes)
    return [rebuilt[root] for root in roots]


def resized(node: Node, operands: Sequence[Node], sizes: Mapping[Atom, Integer]) -> Node:
    """One operation of such a graph, given its new operands."""

    def new(extent: Integer) -> Integer:
        return integers.substitute(extent, sizes)

    shape, attribute = tuple(map(new, node.shape)), node.attribute
    match node.op:
        case Op.EXTENT:
            return primitives.extent(new(attribute))
        case Op.RESHAPE:
            return primitives.reshape(operands[0], shape)
        case Op.SLICE | Op.PAD:
            strides = [stride._replace(start=new(stride.start)) for stride in attribute]
            return primitives.strided(node.op, operands[0], strides, shape)
        case Op.UNFOLD | Op.FOLD:
            attribute = tuple(window._replace(start=new(window.start)) for window in attribute)
        case Op.SCAN:
            attribute = attribute._replace(
                parameters=tuple(resize(attribute.parameters, sizes)),
                results=tuple(resize(attribute.results, sizes)),
                length=new(attribute.length),
            )
    return Node(node.op, tuple(operands), shape, node.dtype, attribute)
