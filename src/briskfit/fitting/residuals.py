"""Turns a prediction and its derivatives into a least-squares system, for any weights and loss."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from briskfit.graph.tracer import Array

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

    def weighted(self, values: Array) -> Array:
        if self.weight is None:
            return values
        if self.weight.ndim == 2:
            return self.weight @ values
        return np.where(self.weight == 0, 0, values * self.weight)

    def system(
        self, outputs: Sequence[Array], f_scale: Array, final: bool = False
    ) -> tuple[Array, Array | None]:
        """The rows [J r] whose Gauss-Newton step lowers the cost, and the cost unless it is ‖r‖²/2.

        `outputs` are the prediction and its derivatives. With `final`, JᵀJ is the curvature that
        gives the covariance.
        """
        prediction, *columns = outputs
        residual = self.weighted(prediction - self.y)
        columns = [self.weighted(column) for column in columns]
        if self.loss == "linear":
            return np.stack([*columns, residual]), None
        if self.loss == "poisson":
            costs, root, residual = self._poisson(prediction, residual)
        else:
            robust = ROBUST[self.loss] if isinstance(self.loss, str) else self.loss
            z = np.square(residual / f_scale)
            value, slope, bend = robust(z)
            least = float(np.finfo(z.dtype).eps) if final else _LEAST_CURVATURE * slope
            root = np.sqrt(np.maximum(slope + 2 * z * bend, least))
            costs = value * (f_scale * f_scale / 2)
            residual = np.where(root > 0, residual * slope / root, 0)
        return np.stack([*[column * root for column in columns], residual]), np.sum(costs)

    def _poisson(self, mean: Array, residual: Array) -> tuple[Array, Array, Array]:
        """Half the deviance, with Fisher's information 1/mean as the curvature."""
        excess = residual / self.y
        # Near a count log1p avoids cancellation; far below it, 1 + excess would round to 0.
        logarithm = np.where(excess > -0.5, np.log1p(excess), np.log(mean / self.y))
        costs = np.where(self.y > 0, residual - self.y * logarithm, residual)
        costs = self.weighted(np.where((mean < 0) | (self.y < 0), np.nan, costs))
        root = np.where(mean > float(np.finfo(mean.dtype).tiny) ** 0.5, 1 / np.sqrt(mean), 0)
        return costs, root, residual * root
