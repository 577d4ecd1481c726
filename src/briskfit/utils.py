"""Helpers that prepare data, and the global seed."""

from briskfit.nn.seeds import set_random_seed
from briskfit.nn.streams import PyDataset
from briskfit.nn.utils import pad_sequences, to_categorical

Sequence = PyDataset

__all__ = ["PyDataset", "Sequence", "pad_sequences", "set_random_seed", "to_categorical"]
