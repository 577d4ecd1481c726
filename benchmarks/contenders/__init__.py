"""A module for each library, which builds a workload as an expert in that library would."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any, Protocol

from benchmarks.description import Values

#: Each peer, with the modules that it needs.
PEERS = {
    "torch": ["torch"],
    "jax": ["jax", "optax"],
    "keras": ["keras", "jax"],
    "sklearn": ["sklearn"],
    "onnxruntime": ["onnxruntime", "onnx"],
}

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
THREADS = {
    f"{count} thread{'s' * (count > 1)}": count for count in sorted({1, min(2, CORES), CORES})
}


class Runner(Protocol):
    """Made by `Runner(workload, variant, x, y)`, with the data in the library's favourite form."""

    def train(self, rows: int, epochs: int) -> None:
        """Shuffled epochs over the first rows, a whole number of batches. Returns when done."""

    def predictor(self, x: Values) -> Callable[[], Any]:
        """A call that predicts `x`, from one NumPy array to another."""


def load(library: str) -> Any:
    """A module with a `Runner`, and `variants(workload)`: the set-ups that are worth timing."""
    return importlib.import_module(f"{__name__}.with_{library}")
