"""Turns a prediction and its derivatives into a least-squares system, for any weights and loss."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from briskfit.graph.tracer import Array, is_traced

#: Maps squared residuals z to ρ(z), ρ'(z) and ρ''(z), as in SciPy.
Robust = Callable[[Array], Any]
Loss = str | Robust


def _soft_l1(z: Array) -> Any:
    root = np.sqrt(1 + z)
    return 2 * z / (root + 1), 1 / root, -0.5 / (root * (1 + z))


def _huber(z: Array) -> Any:
    root = np.sqrt(np.maximum(z, 1))
    return np.where(z > 1, 2 * root - 1, z), 1 / root, np.where(z > 1, -0.5 / (root * z), 0)


ROBUST: dict[str, Robust] = {
    "soft_l1": _soft_l1,
    "huber": _huber,
    "cauchy": lambda z: (np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2),
    "arctan": lambda z: (np.arctan(z), 1 / (1 + z * z), -2 * z / (1 + z * z) ** 2),
}
LOSSES = ("linear", *ROBUST, "poisson")

#: While searching, a point keeps at least this share of its weight ρ'. An outlier's true curvature
#: is 0 or less, and far from the answer, where all points are outliers, that would allow any step.
_LEAST_CURVATURE = 0.25


class Target(NamedTuple):
    """What a prediction is compared with."""

    y: Array
    #: `None`; 1/σ for each point, where 0 leaves the point out; or a whitening matrix.
    weight: Array | None
    loss: Loss

    @property
    def is_whitened(self) -> bool:
        return self.weight is not None and self.weight.ndim == 2

    def weighted(self, values: Array) -> Array:
        """For values of shape (..., points)."""
        if self.weight is None:
            return values
        if self.is_whitened:
            return values @ self.weight.T
        return np.where(self.weight == 0, 0, values * self.weight)

    def system(
        self, outputs: Sequence[Array], f_scale: Array, final: bool = False
    ) -> tuple[Array, Array | None]:
        """The rows [J r] whose Gauss-Newton step lowers the cost, and the cost unless it is ‖r‖²/2.

        `outputs` are the prediction's derivatives, and then the prediction. With `final`, JᵀJ is
        the curvature that gives the covariance.
        """
        columns, prediction = outputs[:-1], outputs[-1]
        residual = self.weighted(prediction - self.y)
        if self.loss == "linear":
            return _stack(columns, self.weighted, residual), None
        if self.loss == "poisson":
            costs, root, residual = self._poisson(prediction, residual)
        else:
            costs, root, residual = self._robust(residual, f_scale, final)
        return _stack(columns, lambda slopes: self.weighted(slopes) * root, residual), costs.sum()

    def _robust(self, residual: Array, f_scale: Array, final: bool) -> tuple[Array, Array, Array]:
        """For each point: its cost, the root of its curvature, and the residual to match."""
        robust = ROBUST[self.loss] if isinstance(self.loss, str) else self.loss
        z = np.square(residual / f_scale)
        value, slope, bend = robust(z)
        least = float(np.finfo(z.dtype).eps) if final else _LEAST_CURVATURE * slope
        root = np.sqrt(np.maximum(slope + 2 * z * bend, least))
        return value * (f_scale * f_scale / 2), root, np.where(root > 0, residual * slope / root, 0)

    def _poisson(self, mean: Array, residual: Array) -> tuple[Array, Array, Array]:
        """Half the deviance, with Fisher's information 1/mean as the curvature."""
        excess = residual / self.y
        # Near a count log1p avoids cancellation; far below it, 1 + excess would round to 0.
        logarithm = np.where(excess > -0.5, np.log1p(excess), np.log(mean / self.y))
        costs = np.where(self.y > 0, residual - self.y * logarithm, residual)
        costs = self.weighted(np.where((mean < 0) | (self.y < 0), np.nan, costs))
        root = np.where(mean > float(np.finfo(mean.dtype).tiny) ** 0.5, 1 / np.sqrt(mean), 0)
        return costs, root, residual * root


def _stack(columns: Sequence[Array], scale: Callable[[Array], Array], residual: Array) -> Array:
    """Traced columns are scaled one by one, which fuses into one kernel; plain ones in one call."""
    if is_traced(residual):
        return np.stack([*map(scale, columns), residual])
    return np.concatenate([scale(np.asarray(columns)), residual[None]])
