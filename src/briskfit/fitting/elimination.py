"""Gaussian elimination for traced code, on A = matrix + diag(diagonal).

The matrix is symmetric and has no negative eigenvalue, so nothing needs pivoting. In exact
arithmetic no pivot is smaller than what was added to its element, and none is allowed to be.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from briskfit import ops
from briskfit.graph.tracer import Array

#: Up to this many unknowns, each operation is written out, so that all stay in the registers. That
#: is several times quicker than loops, but the time to compile grows with the cube.
_MOST_UNROLLED = 6


class Solved(NamedTuple):
    solution: Array
    #: Maps v to vᵀA⁻¹v.
    inverse_form: Callable[[Array], Array]


def solve(matrix: Array, diagonal: Array, vector: Array) -> Solved:
    if len(vector) <= _MOST_UNROLLED:
        return _solve_unrolled(matrix, diagonal, vector)
    inverse = invert(matrix, diagonal)
    return Solved(inverse @ vector, lambda other: other @ (inverse @ other))


def invert(matrix: Array, diagonal: Array) -> Array:
    axes = np.eye(len(diagonal), dtype=diagonal.dtype)
    return -ops.scan(_sweep, matrix + axes * diagonal, (axes, 1 - axes, diagonal))[0]


def _sweep(matrix: Array, item: tuple[Array, ...]) -> tuple[Array, None]:
    """Gauss-Jordan elimination on one axis. All of them turn A into -A⁻¹."""
    axis, others, least = item
    row = axis @ matrix
    pivot = np.maximum(axis @ row, least)
    row = row * others - axis
    return matrix * others * others[:, None] - row * (row / pivot)[:, None], None


def _solve_unrolled(matrix: Array, diagonal: Array, vector: Array) -> Solved:
    """By A = LDLᵀ. `lower` has the rows of L without its ones, and `weights` is D⁻¹."""
    lower: list[list[Array]] = []
    weights: list[Array] = []

    def forward(values: Sequence[Array]) -> list[Array]:
        """L⁻¹·values, for as much of L as there is."""
        found: list[Array] = []
        for value, row in zip(values, lower, strict=True):
            found.append(_less_products(value, row, found))
        return found

    for i, least in enumerate(diagonal):
        column = forward([matrix[i, j] for j in range(i)])
        lower.append([each * weight for each, weight in zip(column, weights, strict=True)])
        pivot = _less_products(matrix[i, i] + least, lower[i], column)
        weights.append(1 / np.maximum(pivot, least))

    solution: list[Array] = []
    for i, value in reversed(list(enumerate(forward(list(vector))))):
        below = [row[i] for row in lower[i + 1 :]]
        solution.insert(0, _less_products(value * weights[i], below, solution))

    def inverse_form(other: Array) -> Array:
        pairs = zip(forward(list(other)), weights, strict=True)
        return sum(value * value * weight for value, weight in pairs)

    return Solved(np.stack(solution), inverse_form)


def _less_products(total: Array, left: Sequence[Array], right: Sequence[Array]) -> Array:
    for first, second in zip(left, right, strict=True):
        total = total - first * second
    return total
