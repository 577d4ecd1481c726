"""Train small and medium models fast, by compiling the whole epoch."""

from briskfit import ops
from briskfit.errors import BriskfitError, DivergenceError
from briskfit.transforms import grad, jacobian, jit

__all__ = ["BriskfitError", "DivergenceError", "grad", "jacobian", "jit", "ops"]
