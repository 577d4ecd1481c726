"""What a line search and an optimizer both tell their trainer."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from briskfit.fitting.calls import Values


class Move(NamedTuple):
    """A step, and the parameters that it led to. If none was taken, they are the same array."""

    params: Values
    step_size: float
    gradient_norm: float
    #: The cost before and after. The second is NaN where nobody asked for it.
    before: float
    cost: float

    @property
    def logs(self) -> dict[str, float]:
        loss = self.before if math.isnan(self.cost) else self.cost
        return {"loss": loss, "step_size": self.step_size, "gradient_norm": self.gradient_norm}


def norm(vector: Values) -> float:
    return math.sqrt(np.vdot(vector, vector))
