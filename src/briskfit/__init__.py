"""Train small and medium models fast, by compiling the whole epoch."""

import importlib
from typing import TYPE_CHECKING, Any

from briskfit import (
    activations,
    batching,
    initializers,
    layers,
    losses,
    metrics,
    models,
    ops,
    optimizers,
    regularizers,
    utils,
)
from briskfit.backends import devices
from briskfit.batching import BatchConfig
from briskfit.errors import BriskfitError, DivergenceError
from briskfit.layers import Input, Layer
from briskfit.models import Model, Sequential
from briskfit.nn.progress import History
from briskfit.transforms import grad, jacobian, jit

if TYPE_CHECKING:
    from briskfit import fitting
    from briskfit.fitting import Dual, Trainer, curve_fit, fit_many

__version__ = "0.1.0"

__all__ = [
    "BatchConfig",
    "BriskfitError",
    "DivergenceError",
    "Dual",
    "History",
    "Input",
    "Layer",
    "Model",
    "Sequential",
    "Trainer",
    "activations",
    "batching",
    "curve_fit",
    "devices",
    "fit_many",
    "fitting",
    "grad",
    "initializers",
    "jacobian",
    "jit",
    "layers",
    "losses",
    "metrics",
    "models",
    "ops",
    "optimizers",
    "regularizers",
    "utils",
]


def __getattr__(name: str) -> Any:
    # Fitting is imported on first use, so that a script which trains a network starts sooner.
    if name not in ("Dual", "Trainer", "curve_fit", "fit_many", "fitting"):
        raise AttributeError(f"module 'briskfit' has no attribute {name!r}")
    module = importlib.import_module("briskfit.fitting")
    return globals().setdefault(name, getattr(module, name, module))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
