"""Choosing rows for batches and padding them, in NumPy alone. It also serves PyTorch's loader."""

from briskfit.batching.collator import Batch, Collator
from briskfit.batching.config import BatchConfig
from briskfit.batching.sampler import BatchSampler
from briskfit.batching.sizes import (
    batch_size_for_memory,
    group_by_length,
    memory_efficiency,
    num_batches,
    padded_length,
    padding_overhead,
)
from briskfit.batching.statistics import BatchStatistics

__all__ = [
    "Batch",
    "BatchConfig",
    "BatchSampler",
    "BatchStatistics",
    "Collator",
    "batch_size_for_memory",
    "group_by_length",
    "memory_efficiency",
    "num_batches",
    "padded_length",
    "padding_overhead",
]
