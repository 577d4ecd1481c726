"""Two forms of the quadratic model of a cost, which answer the same questions for the solver.

Both are made from `system`, of shape (parameters + 1, points): the Jacobian's columns, then the
residuals. Normal equations need one pass over the points and compile well, but square the
condition number. A QR factor does not, and runs on NumPy.
"""

from __future__ import annotations

import functools
from typing import NamedTuple, TypeAlias

import numpy as np

from briskfit.fitting import elimination
from briskfit.fitting.elimination import Solved
from briskfit.graph.tracer import Array

#: A block of this many columns by as many fits in the registers. Each block takes time to compile.
_BLOCK, _MOST_BLOCKS = 5, 3
#: From this many points, a factor comes sooner from the normal equations. Up to this variance
#: inflation, they leave it ten digits.
_MANY_POINTS, _WELL_CONDITIONED = 1000, 1e6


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

    def solve(self, units: Array, diagonal: Array) -> Solved:
        """With K = J·diag(units) and A = KᵀK + diag(diagonal): A⁻¹Kᵀr."""
        return elimination.solve(self._scaled(units), diagonal, self.gradient * units)

    def invert(self, units: Array, diagonal: Array) -> Array:
        """That A⁻¹."""
        return elimination.invert(self._scaled(units), diagonal)

    def _scaled(self, units: Array) -> Array:
        return self.products[:-1] * units * units[:, None]


class Triangle(NamedTuple):
    cost: Array
    #: [R Qᵀr], for J = QR.
    factor: Array
    gradient: Array
    squares: Array
    #: The square of the relative error in J.
    ridge: float

    @classmethod
    def of(cls, system: Array, cost: Array | None, accuracy: float) -> Triangle:
        factor = _quick_factor(system) if system.shape[1] >= _MANY_POINTS else None
        factor = _upper_factor(system) if factor is None else factor
        upper, residual = factor[:, :-1], system[-1]
        cost = residual.dot(residual) / 2 if cost is None else cost
        gradient, squares = factor[:, -1].dot(upper), np.vecdot(upper.T, upper.T)
        return cls(cost, factor, gradient, squares, accuracy**2)

    @classmethod
    def of_zeros(cls, count: int) -> Triangle:
        zeros = np.zeros(count)
        return cls(np.float64(0), np.zeros((count, count + 1)), zeros, zeros, 0)

    def decrease(self, step: Array) -> Array:
        change = self.factor[:, :-1].dot(step)
        return -(change.dot(self.factor[:, -1]) + change.dot(change) / 2)

    def solve(self, units: Array, diagonal: Array) -> Solved:
        root, right = self._inverse_factor(units, diagonal)
        return Solved(root.dot(right), lambda vector: np.square(vector.dot(root)).sum())

    def invert(self, units: Array, diagonal: Array) -> Array:
        root, _ = self._inverse_factor(units, diagonal)
        return root.dot(root.T)

    def _inverse_factor(self, units: Array, diagonal: Array) -> tuple[Array, Array]:
        """R⁻¹ and Qᵀr, for the scaled system with a row more for each element of the diagonal."""
        count = len(units)
        system = np.zeros((count + 1, 2 * count))
        system[:, :count] = self.factor.T
        system[:-1, :count] *= units[:, None]
        system.ravel()[count :: 2 * count + 1] = np.sqrt(diagonal)
        factor = _upper_factor(system)
        try:
            root = np.linalg.inv(factor[:, :-1])
        except np.linalg.LinAlgError:
            root = np.full((count, count), np.nan)
        return root, factor[:, -1]


def _upper_factor(system: Array) -> Array:
    """[R Qᵀr] by Householder's reflections."""
    count, points = len(system) - 1, system.shape[1]
    if points < count:
        system = np.pad(system, ((0, 0), (0, count - points)))
    # The raw form has R's transpose in its lower triangle, and takes half the time of any other.
    raw = np.linalg.qr(system.T, mode="raw")[0]
    return raw[:, :count].T * _upper_mask(count)


@functools.cache
def _upper_mask(count: int) -> Array:
    return np.triu(np.ones((count, count + 1)))


def _quick_factor(system: Array) -> Array | None:
    """[R Qᵀr] from the normal equations, if the columns are far from dependent."""
    products = system @ system.T
    try:
        lower = np.linalg.cholesky(products[:-1, :-1])
        root = np.linalg.inv(lower)
    except np.linalg.LinAlgError:
        return None
    inflation = np.square(root).sum(0) * products.diagonal()[:-1]
    if not inflation.max() < _WELL_CONDITIONED:
        return None
    return np.column_stack([lower.T, root @ products[-1, :-1]])


Quadratic: TypeAlias = NormalEquations | Triangle
