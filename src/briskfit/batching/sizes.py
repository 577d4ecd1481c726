"""The arithmetic of batches: how many, how large, and how much of them is padding."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from briskfit.checks import positive, real, whole
from briskfit.errors import ArgumentError, DataError


def as_lengths(lengths: Any) -> NDArray[Any]:
    """One whole number of 0 or more for each sample."""
    array = np.asarray(lengths)
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise DataError(f"lengths must be a list of whole numbers, got {lengths!r:.60}.")
    with np.errstate(invalid="ignore"):
        counts = array.astype(np.int64, copy=False)
    if (bad := (counts < 0) | (counts != array)).any():
        place = np.argmax(bad)
        raise DataError(f"lengths[{place}] is {array[place]}; lengths are whole and not negative.")
    return counts


def num_batches(n: int, batch_size: int, drop_last: bool = False) -> int:
    """How many batches `n` rows make."""
    full, rest = divmod(whole("n", n, 0), whole("batch_size", batch_size))
    return full + (rest > 0 and not drop_last)


def batch_size_for_memory(sample_bytes: float, available_bytes: float, safety: float = 0.8) -> int:
    """The most samples that fit in the share `safety` of the memory."""
    if positive("safety", safety) > 1:
        raise ArgumentError(f"safety is the share of memory to use, at most 1; got {safety}.")
    usable = real("available_bytes", available_bytes, 0) * safety
    if usable < positive("sample_bytes", sample_bytes):
        raise ArgumentError(
            f"One sample takes {sample_bytes} bytes, but only {usable:.0f} may be used. "
            "Give it more memory, or make the samples smaller."
        )
    return int(usable // sample_bytes)


def padded_length(lengths: Any, multiple: int = 1) -> int:
    """The longest of `lengths`, rounded up to a multiple."""
    longest = int(as_lengths(lengths).max(initial=0))
    return longest + -longest % whole("multiple", multiple)


def padding_overhead(lengths: Any, padded_length: int) -> float:
    """The share of a batch that is padding, when its samples are padded to `padded_length`."""
    counts = as_lengths(lengths)
    cells = len(counts) * whole("padded_length", padded_length, int(counts.max(initial=0)))
    return (cells - int(counts.sum())) / cells if cells else 0.0


def group_by_length(lengths: Any, groups: int) -> list[list[int]]:
    """The samples' indices from shortest to longest, in at most `groups` lists of even size."""
    order = np.argsort(as_lengths(lengths), kind="stable")
    count = min(whole("groups", groups), len(order))
    return [part.tolist() for part in np.array_split(order, count)] if count else []


def memory_efficiency(mean_length: float, max_length: float) -> float:
    """The share of a padded batch that is data."""
    if real("mean_length", mean_length, 0) > positive("max_length", max_length):
        raise ArgumentError(f"mean_length {mean_length} cannot exceed max_length {max_length}.")
    return mean_length / max_length
