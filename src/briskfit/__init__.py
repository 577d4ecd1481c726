"""Train small and medium models fast, by compiling the whole epoch."""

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
from briskfit.batching import BatchConfig
from briskfit.errors import BriskfitError, DivergenceError
from briskfit.layers import Input, Layer
from briskfit.models import Model, Sequential
from briskfit.nn.progress import History
from briskfit.transforms import grad, jacobian, jit

__version__ = "0.1.0"

__all__ = [
    "BatchConfig",
    "BriskfitError",
    "DivergenceError",
    "History",
    "Input",
    "Layer",
    "Model",
    "Sequential",
    "activations",
    "batching",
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
