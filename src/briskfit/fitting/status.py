"""How a fit ended."""

from __future__ import annotations

import enum
import inspect
import warnings
from typing import Any

from numpy.typing import NDArray

from briskfit.errors import BriskfitError


class Status(enum.IntEnum):
    """The outcome of one fit. The first two give parameters; the others are failures."""

    CONVERGED = 1
    UNDETERMINED = 2
    TOO_MANY_EVALUATIONS = 3
    FLAT = 4
    BAD_START = 5
    BAD_DATA = 6
    TOO_FEW_POINTS = 7

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "The fit converged.",
    Status.UNDETERMINED: (
        "The covariance of the parameters could not be estimated: the data do not determine "
        "those whose variance is infinite. Remove or fix them, or add data."
    ),
    Status.TOO_MANY_EVALUATIONS: (
        "The limit on evaluations of the function was reached. Pass a better p0, or raise maxfev."
    ),
    Status.FLAT: (
        "Most parameters have no effect on the function where the search ended, as when a peak "
        "lies far from the data. Pass a p0 that is closer to the answer."
    ),
    Status.BAD_START: (
        "The residuals or their derivatives are not finite at p0. Pass a p0 where they are."
    ),
    Status.BAD_DATA: 'The data hold NaN or infinity. Pass nan_policy="omit" to leave NaN out.',
    Status.TOO_FEW_POINTS: "There are fewer points than parameters.",
}


class ConvergenceError(BriskfitError, RuntimeError):
    """A fit that found no minimum. `params` is the best point found, and `cost` its cost."""

    def __init__(self, status: Status, params: NDArray[Any], cost: float) -> None:
        super().__init__(status, params, cost)
        self.status, self.params, self.cost = status, params, cost

    def __str__(self) -> str:
        return f"Optimal parameters not found: {self.status.message} Best point: {self.params}."


class BadStartError(ConvergenceError, ValueError):
    """SciPy's methods disagree on the class of this error, so it has both."""


class OptimizeWarning(UserWarning):
    """A fit has a result, but part of it means nothing."""


class NotCompiledWarning(UserWarning):
    """A function could not be traced, so it runs far slower than compiled code would."""


def warn_not_compiled(message: str) -> None:
    """Blame the user's own line, since Python shows a warning only once for each place."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("briskfit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, NotCompiledWarning, stacklevel=level)
