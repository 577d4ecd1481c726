"""Train small and medium models fast, by compiling the whole epoch."""

import importlib
from typing import TYPE_CHECKING, Any

from briskfit import (
    activations,
    batching,
    constraints,
    initializers,
    layers,
    losses,
    metrics,
    models,
    ops,
    optimizers,
    preprocessing,
    regularizers,
    utils,
)
from briskfit.backends import devices
from briskfit.batching import BatchConfig
from briskfit.errors import BriskfitError, DivergenceError
from briskfit.layers import Input, Layer
from briskfit.models import Model, Sequential
from briskfit.models import load_model as load
from briskfit.nn.callbacks.history import History
from briskfit.transforms import grad, jacobian, jit
from briskfit.version import __version__ as __version__

if TYPE_CHECKING:
    from briskfit import callbacks, fitting
    from briskfit.autodiff.dual import Dual
    from briskfit.fitting.many_curves import fit_many
    from briskfit.fitting.one_curve import curve_fit
    from briskfit.fitting.training.trainer import Trainer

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
    "callbacks",
    "constraints",
    "curve_fit",
    "devices",
    "fit_many",
    "fitting",
    "grad",
    "initializers",
    "jacobian",
    "jit",
    "layers",
    "load",
    "losses",
    "metrics",
    "models",
    "ops",
    "optimizers",
    "preprocessing",
    "regularizers",
    "utils",
]

#: These are imported on first use, so that a script pays only for what it needs.
_LAZY = {
    "Dual": "autodiff.dual",
    "Trainer": "fitting.training.trainer",
    "callbacks": "callbacks",
    "curve_fit": "fitting.one_curve",
    "fit_many": "fitting.many_curves",
    "fitting": "fitting",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'briskfit' has no attribute {name!r}")
    module = importlib.import_module(f"briskfit.{_LAZY[name]}")
    return globals().setdefault(name, getattr(module, name, module))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
