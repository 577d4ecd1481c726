"""Tells a curve that was bad from a fit that went badly, which the solver cannot."""

from __future__ import annotations

import numpy as np

from briskfit.fitting.calls import Values
from briskfit.fitting.curves import Curves
from briskfit.fitting.programs import COST, PARAMS, STATUS
from briskfit.fitting.status import Status


def explain(curves: Curves, results: Values, places: Values) -> None:
    """Blank the fits that failed, and blame the data where they are the cause."""
    status = results[:, STATUS]
    (doubtful,) = np.nonzero(status > Status.CONVERGED)
    if not doubtful.size:
        return
    rows, count = places[doubtful], (results.shape[1] - PARAMS) // 2
    y, weight, loss = curves.target(rows)
    used = np.broadcast_to(True if weight is None else weight != 0, y.shape)
    bad = ~np.isfinite(y) | ((y < 0) & (loss == "poisson"))
    if weight is not None:
        bad |= np.isnan(weight)
    x = curves.take("x", rows)
    if curves.varies("x") and x.shape[-1] == y.shape[-1]:
        bad |= ~np.isfinite(x).reshape(len(rows), -1, y.shape[-1]).all(1)
    status[doubtful[(bad & used).any(-1)]] = Status.BAD_DATA
    status[doubtful[used.sum(-1) < count]] = Status.TOO_FEW_POINTS
    results[status > Status.UNDETERMINED, PARAMS:] = np.nan
    results[status >= Status.BAD_START, COST] = np.nan
