"""Padding, under its older Keras name."""

from briskfit.nn.data.preparation import pad_sequences

__all__ = ["pad_sequences"]
