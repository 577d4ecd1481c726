"""Rewrites scalar bodies in terms of the instructions that every back end has."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from briskfit.graph.nodes import Node, Op, dependants, rewrite, walk
from briskfit.graph.tracer import Array, trace, tracing

_PASS_NAN = (Op.CHAIN, Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE, Op.NEGATIVE, Op.SELECT)
#: The primitives that expand into many instructions.
FORMULAS = frozenset([Op.FUNCTION])


def _chain(x: Array, y: Array) -> Array:
    return np.where((x == 0) | (y == 0), 0, x * y)


def without_chain_guards(roots: Sequence[Node]) -> list[Node] | None:
    """The roots with plain products for CHAIN, if wherever that changes one, it makes it NaN.

    Returns `None` where there is too little to gain, or a comparison could swallow the NaN.
    """
    order = walk(roots)
    chains = [node for node in order if node.op is Op.CHAIN]
    affected = dependants(order, chains)
    if len(chains) < 3 or any(
        x.op not in _PASS_NAN or x.dtype != chains[0].dtype for x in affected
    ):
        return None
    return rewrite(
        roots, lambda x: Node(Op.MULTIPLY, x.inputs, (), x.dtype) if x.op is Op.CHAIN else x
    )


def floor_by_rounding(x: Array) -> Array:
    """For processors with no instruction for it."""
    shift = np.where(x < 0, -1, np.ones_like(x)) * 2.0 ** np.finfo(x.dtype).nmant
    nearest = (x + shift) - shift
    return np.where(np.abs(x) < np.abs(shift), np.where(nearest > x, nearest - 1, nearest), x)


def expand(node: Node, formula: Callable[..., Array] | None = None) -> Node:
    """A scalar node in terms of what every back end has, or of the formula given."""
    if formula is None and node.op is Op.FUNCTION:
        formula = node.attribute.expansion
    elif formula is None and node.op is Op.CHAIN:
        formula = _chain
    if formula is None:
        return node
    with tracing(node.dtype):
        expanded = formula(*map(trace, node.inputs)).node
    # One function may be stated in terms of others.
    return rewrite([expanded], expand, known=node.inputs)[0]
