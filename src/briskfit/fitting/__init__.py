"""Fitting any NumPy function: to one curve, to many, or by gradient steps."""

from briskfit.autodiff.dual import Dual
from briskfit.fitting.many_curves import Fits, fit_many
from briskfit.fitting.one_curve import curve_fit
from briskfit.fitting.status import ConvergenceError, NotCompiledWarning, OptimizeWarning, Status
from briskfit.fitting.training.trainer import Trainer

__all__ = [
    "ConvergenceError",
    "Dual",
    "Fits",
    "NotCompiledWarning",
    "OptimizeWarning",
    "Status",
    "Trainer",
    "curve_fit",
    "fit_many",
]
