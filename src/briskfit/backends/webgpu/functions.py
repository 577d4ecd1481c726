"""Replaces the operations whose WGSL forms promise too little by plain arithmetic.

WGSL's `tanh` may overflow to NaN, its `pow` is undefined for a negative base, its `sin` may be off
by 2⁻¹¹, and its `fma` may round twice.
"""

from __future__ import annotations

import numpy as np

from briskfit.graph.functions.floats import head_of
from briskfit.graph.nodes import Node, Op
from briskfit.graph.tracer import Array
from briskfit.lowering import maths


def expand(node: Node) -> Node:
    """The formulas' own multiply-adds do not pass through here, and need no single rounding."""
    if node.op is Op.MULTIPLY_ADD and node.dtype.kind == "f":
        return maths.expand(node, _multiply_add)
    return maths.expand(node)


def _halves(x: Array) -> tuple[Array, Array]:
    """Two numbers that sum to x, each so short that products of such numbers are exact."""
    return head_of(x), x - head_of(x)


def _multiply_add(a: Array, b: Array, c: Array) -> Array:
    """Where the sum cancels, it keeps the digits that a rounded product would have lost."""
    (a_head, a_tail), (b_head, b_tail) = _halves(a), _halves(b)
    total = a_head * b_head + c + a_head * b_tail + a_tail * b_head + a_tail * b_tail
    return np.where(np.isfinite(total), total, a * b + c)
