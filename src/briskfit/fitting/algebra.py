"""Two forms of the quadratic model of a cost, which answer the same questions for the solver.

Both are made from `system`, of shape (parameters + 1, points): the Jacobian's columns, then the
residuals. Normal equations need one pass over the points and compile well, but square the
condition number. A QR factor does not, and runs on NumPy.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from briskfit import ops
from briskfit.graph.tracer import Array

#: A block of this many columns by as many fits in the registers. Each block takes time to compile.
_BLOCK, _MOST_BLOCKS = 5, 3


class NormalEquations(NamedTuple):
    cost: Array
    #: [J r]ᵀJ: the rows of JᵀJ, then the gradient.
    products: Array

    @classmethod
    def of(cls, system: Array, cost: Array | None) -> NormalEquations:
        # The product is symmetric, so only the blocks on and below its diagonal are computed.
        parts = np.array_split(system, min(_MOST_BLOCKS, -(-len(system) // _BLOCK)))
        blocks = [[left @ right.T for right in parts[: i + 1]] for i, left in enumerate(parts)]
        for i, row in enumerate(blocks):
            row += [later[i].T for later in blocks[i + 1 :]]
        products = np.concatenate([np.concatenate(row, 1) for row in blocks])
        return cls(products[-1, -1] / 2 if cost is None else cost, products[:, :-1])

    @property
    def ridge(self) -> float:
        """Rounding errors are this share of JᵀJ's diagonal, so adding it loses nothing."""
        return 4 * float(np.finfo(self.products.dtype).eps)

    @property
    def gradient(self) -> Array:
        return self.products[-1]

    @property
    def squares(self) -> Array:
        """The squared norms of the Jacobian's columns."""
        return np.diagonal(self.products[:-1])

    def decrease(self, step: Array) -> Array:
        """By how much the model expects a step to lower the cost."""
        return -np.sum(step * (self.gradient + self.products[:-1] @ step / 2))

    def solve(self, units: Array, diagonal: Array) -> tuple[Array, Array]:
        """With K = J·diag(units) and A = KᵀK + diag(diagonal): A⁻¹Kᵀr, and A⁻¹."""
        axes = np.eye(units.shape[0], dtype=units.dtype)
        matrix = self.products[:-1] * units * units[:, None] + axes * diagonal
        start = (matrix, self.gradient * units)
        (matrix, solution), _ = ops.scan(_sweep, start, (axes, 1 - axes, diagonal))
        return solution, -matrix


def _sweep(carry: tuple[Array, Array], item: tuple[Array, ...]) -> tuple[Array, None]:
    """Gauss-Jordan elimination on one axis. All of them turn (A, b) into (-A⁻¹, A⁻¹b)."""
    (matrix, vector), (axis, others, least) = carry, item
    row = axis @ matrix
    # In exact arithmetic no pivot is smaller than what was added to its diagonal element.
    inverse = 1 / np.maximum(axis @ row, least)
    row = row * others - axis
    factors = row * inverse
    matrix = matrix * others * others[:, None] - row * factors[:, None]
    return (matrix, vector * others - factors * (axis @ vector)), None


class Triangle(NamedTuple):
    cost: Array
    #: [R Qᵀr], for J = QR.
    factor: Array
    #: The square of the relative error in J.
    ridge: Array

    @classmethod
    def of(cls, system: Array, cost: Array | None, accuracy: float) -> Triangle:
        count = len(system) - 1
        factor = np.zeros((count, count + 1))
        rows = np.linalg.qr(system.T, mode="r")[:count]
        factor[: len(rows)] = rows
        return cls(system[-1] @ system[-1] / 2 if cost is None else cost, factor, accuracy**2)

    @property
    def gradient(self) -> Array:
        return self.factor[:, -1] @ self.factor[:, :-1]

    @property
    def squares(self) -> Array:
        return np.square(self.factor[:, :-1]).sum(0)

    def decrease(self, step: Array) -> Array:
        change = self.factor[:, :-1] @ step
        return -(change @ (self.factor[:, -1] + change / 2))

    def solve(self, units: Array, diagonal: Array) -> tuple[Array, Array]:
        count = len(units)
        stacked = np.zeros((2 * count, count + 1))
        stacked[:count, :-1], stacked[:count, -1] = self.factor[:, :-1] * units, self.factor[:, -1]
        stacked[count:, :-1] = np.diag(np.sqrt(diagonal))
        factor: Array = np.linalg.qr(stacked, mode="r")[:count]
        if not (np.isfinite(factor).all() and np.diagonal(factor).all()):
            return np.full(count, np.nan), np.full((count, count), np.nan)
        root = np.linalg.inv(factor[:, :-1])
        return np.linalg.solve(factor[:, :-1], factor[:, -1]), root @ root.T


Quadratic: TypeAlias = NormalEquations | Triangle
