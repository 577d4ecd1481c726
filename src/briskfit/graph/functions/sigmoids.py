"""`tanh` and the logistic function."""

from __future__ import annotations

import numpy as np

from briskfit.graph.functions.definition import define
from briskfit.graph.functions.exponentials import expm1_in_range
from briskfit.graph.tracer import Array


def _tanh(x: Array) -> Array:
    grown = expm1_in_range(np.clip(x + x, -40, 40))
    return grown / (grown + 2)


define(
    "tanh",
    reference=np.tanh,
    partials=lambda result, x: ((1 - result) * (1 + result),),
    expansion=_tanh,
    tame=True,
)
sigmoid = define(
    "expit",
    reference=lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    partials=lambda result, x: (result * (1 - result),),
    expansion=lambda x: 1 / (1 + np.exp(-x)),
    tame=True,
)
