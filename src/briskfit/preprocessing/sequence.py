"""Padding, under its older Keras name."""

from briskfit.nn.utils import pad_sequences

__all__ = ["pad_sequences"]
