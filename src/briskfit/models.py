"""The two kinds of model, under Keras's names for them."""

from briskfit.nn.model import Model
from briskfit.nn.sequential import Sequential

__all__ = ["Model", "Sequential"]
