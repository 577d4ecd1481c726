"""Where older Keras scripts look for `utils.pad_sequences`."""

from briskfit.preprocessing import sequence

__all__ = ["sequence"]
