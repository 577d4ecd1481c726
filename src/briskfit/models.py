"""The two kinds of model, and their files, under Keras's names for them."""

from briskfit.nn.model import Model
from briskfit.nn.saved import load as load_model
from briskfit.nn.saved import save_model
from briskfit.nn.sequential import Sequential

__all__ = ["Model", "Sequential", "load_model", "save_model"]
