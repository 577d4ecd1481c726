"""Counts of what a run of batches held."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from briskfit.batching.collator import Batch
from briskfit.batching.config import known_fields
from briskfit.errors import DataError

_DERIVED = ("mean_batch_size", "padding_ratio", "efficiency")


@dataclasses.dataclass
class BatchStatistics:
    """Sizes and padding over the batches recorded so far. `fit` gives one as `history.batching`."""

    total_batches: int = 0
    total_samples: int = 0
    min_batch_size: int | None = None
    max_batch_size: int | None = None
    #: The numbers in the batches' sequences, padding included, and those that are padding.
    total_elements: int = 0
    padding_elements: int = 0

    def record(self, batch: Any) -> None:
        """Count a `Batch`, or an array of samples or of indices, which has no padding."""
        if not isinstance(batch, Batch):
            batch = Batch(np.asarray(batch), np.ones(len(batch), int), 1)
        if not len(batch):
            raise DataError("The batch has no samples, so there is nothing to record.")
        self.record_sizes([len(batch)], *_elements(batch))

    def record_sizes(self, sizes: Any, elements: int, padding: int = 0) -> None:
        """Count many batches at once, from their sizes and their total elements."""
        sizes = np.asarray(sizes)
        least, most = int(sizes.min()), int(sizes.max())
        self.total_batches += len(sizes)
        self.total_samples += int(sizes.sum())
        self.min_batch_size = min(least, self.min_batch_size or least)
        self.max_batch_size = max(most, self.max_batch_size or most)
        self.total_elements += int(elements)
        self.padding_elements += int(padding)

    def reset(self) -> None:
        vars(self).update(vars(BatchStatistics()))

    @property
    def mean_batch_size(self) -> float:
        return self.total_samples / self.total_batches if self.total_batches else 0.0

    @property
    def padding_ratio(self) -> float:
        """The share of all elements that were padding, so a large batch counts for more."""
        return self.padding_elements / self.total_elements if self.total_elements else 0.0

    @property
    def efficiency(self) -> float:
        """The share of all elements that were data."""
        return 1 - self.padding_ratio

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {name: getattr(self, name) for name in _DERIVED}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        counts = {name: value for name, value in values.items() if name not in _DERIVED}
        return cls(**known_fields(cls, counts))


def _elements(batch: Batch) -> tuple[int, int]:
    """The elements and the padding of the field that the batch's lengths belong to."""
    batch = batch.main_field
    steps = int(batch.lengths.sum())
    size = batch.data.size if isinstance(batch.data, np.ndarray) else steps
    cells = steps if batch.width is None else len(batch) * batch.width
    return size, size - size * steps // cells if cells else 0
