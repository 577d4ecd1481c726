"""Padding, under its older Keras name."""

from briskfit.nn.data.utils import pad_sequences

__all__ = ["pad_sequences"]
