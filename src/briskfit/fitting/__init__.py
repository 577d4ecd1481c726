"""Fitting any NumPy function: to one curve, to many, or by gradient steps.

`briskfit` imports `curve_fit`, `fit_many` and `Trainer` from their modules when each is first used.
"""

from briskfit.fitting.status import ConvergenceError, NotCompiledWarning, OptimizeWarning, Status

__all__ = ["ConvergenceError", "NotCompiledWarning", "OptimizeWarning", "Status"]
