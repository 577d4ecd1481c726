"""Keras on JAX, with many steps to each execution."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import keras

from benchmarks.contenders.keras_style import KerasStyleRunner
from benchmarks.description import Values, Workload


def variants(workload: Workload) -> list[str]:
    # On JAX, Keras computes in float32 whatever it is told.
    capable = workload.dtype == "float32" and workload.optimizer not in ("rprop", "quickprop")
    return [""] if capable else []


class Runner(KerasStyleRunner):
    def __init__(self, workload: Workload, variant: str, x: Values, y: Values) -> None:
        # Several steps become a scan, in which XLA's convolutions are slow.
        steps = 64 if len(workload.input_shape) == 1 or workload.is_recurrent else 1
        super().__init__(keras, workload, (x, y), {}, jit_compile=True, steps_per_execution=steps)

    def predictor(self, x: Values) -> Callable[[], Any]:
        if self.model.compiled:  # `predict_on_batch` cannot take several steps to an execution.
            return functools.partial(self.model.predict, x, len(x), verbose=0)
        return functools.partial(self.model.predict_on_batch, x)
