"""Helpers that prepare data, and the global seed."""

from briskfit.nn.data.preparation import pad_sequences, to_categorical
from briskfit.nn.data.streams import PyDataset
from briskfit.nn.seeds import set_random_seed

Sequence = PyDataset

__all__ = ["PyDataset", "Sequence", "pad_sequences", "set_random_seed", "to_categorical"]
