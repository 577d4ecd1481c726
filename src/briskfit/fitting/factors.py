"""Gathers the scalar factors of a derivative, so that each point multiplies by them only once.

The chain rule scatters them: the slope of h·exp(k·z·z) by c, for z = (x - c)/w, comes out as
((-1/w·z + -1/w·z)·k·e)·h, which is one scalar times z·e.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from briskfit.graph import primitives
from briskfit.graph.nodes import Node, Op, walk
from briskfit.graph.primitives import elementwise


class _Product(NamedTuple):
    scalar: Node
    #: An array, or a 1 where the whole is a scalar.
    rest: Node


def gather_scalars(roots: Sequence[Node], given: Node) -> list[Node]:
    """The roots, rearranged. What `given` is made of is computed anyway, and stays as it is."""
    known, one = set(walk([given])), primitives.constant(1, given.dtype)
    products: dict[Node, _Product] = {}

    def split(node: Node) -> _Product:
        return products.get(node) or (_Product(one, node) if node.shape else _Product(node, one))

    def joined(node: Node) -> Node:
        if node not in products:
            return node
        return primitives.broadcast(elementwise(Op.CHAIN, *products[node]), node.shape)

    for node in walk(roots, known):
        if node in known or not node.shape or node.dtype != one.dtype or not node.inputs:
            continue
        scalars, rests = zip(*map(split, node.inputs), strict=True)
        if node.op is Op.BROADCAST:
            products[node] = _Product(scalars[0], rests[0])
        elif node.op in (Op.MULTIPLY, Op.CHAIN):
            products[node] = _Product(elementwise(node.op, *scalars), elementwise(node.op, *rests))
        elif node.op in (Op.ADD, Op.NEGATIVE) and len(set(rests)) == 1:
            products[node] = _Product(elementwise(node.op, *scalars), rests[0])
        else:
            products[node] = _Product(one, node.with_inputs(map(joined, node.inputs)))
    return list(map(joined, roots))
