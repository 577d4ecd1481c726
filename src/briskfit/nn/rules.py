"""What the values of an array must be, and finding the first row that breaks the rule."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import DataError
from briskfit.graph.nodes import FLOAT64, DType
from briskfit.nn.arrays import chunks

#: Up to this many elements, a scan takes less time than NumPy takes to start a reduction.
_FEW = 1 << 12
#: BLAS takes a dot product of this length on one thread. Its others would spin on our cores.
_DOT = 1 << 13
#: Elements in a piece of a scan, after which Ctrl-C can end that of a large memory map.
_PIECE = 1 << 22


def check_values(
    array: Values,
    name: str,
    wanted: str,
    low: float = -math.inf,
    high: float = math.inf,
    whole: bool = False,
    row_of: Callable[[int], int] = int,
) -> None:
    """Raise for the first row with NaN, a value outside [low, high], or an unwanted fraction."""
    floating = array.dtype.kind == "f"
    if not array.size or (not floating and low < -(2.0**64) and high > 2.0**64):
        return
    if floating and not whole and low < -1e38 and high > 1e38 and is_moderate(array):
        return
    for start, chunk in chunks(array):
        # The extremes are NaN if any value is. Their positions are the sooner found among few
        # values, but NumPy copies an array that is not in C order to find them.
        if chunk.size <= _FEW:
            inside = low <= chunk.item(chunk.argmin()) and chunk.item(chunk.argmax()) <= high
        else:
            inside = low <= float(chunk.min()) and float(chunk.max()) <= high
        if not inside or (whole and floating and (chunk != np.floor(chunk)).any()):
            wide = chunk.astype(FLOAT64)
            good = (wide >= low) & (wide <= high) & ((wide == np.floor(wide)) | (not whole))
            place = tuple(np.argwhere(~good)[0])
            raise DataError(
                f"{name} has the value {chunk[place]} in row {row_of(start + place[0])}; {wanted}."
            )


def is_moderate(array: Values) -> bool:
    """Whether one pass shows all values to be finite and below 1e19. Their extremes take two."""
    if array.size <= _DOT:
        return float(np.vdot(array, array)) < 1e38
    if not array.flags.forc:
        return False
    first, flat = array.size % _DOT, array.ravel("K")
    with np.errstate(all="ignore"):
        for _, runs in chunks(flat[first:].reshape(-1, _DOT), _PIECE):
            if not float(np.vecdot(runs, runs).max()) < 1e38:
                return False
    return is_moderate(flat[:first])


class Rule(NamedTuple):
    """What values must be, as the arguments of `check_values`."""

    wanted: str
    low: float
    high: float
    whole: bool = False


def number_rule(dtype: DType, whole: bool = False) -> Rule:
    """Values that are finite in that float width."""
    limit = float(np.finfo(dtype).max)
    kind = "whole numbers" if whole else f"finite in float{8 * dtype.itemsize}"
    return Rule(f"values must be {kind}", -limit, limit, whole)


def label_rule(classes: int) -> Rule:
    wanted = f"labels must be whole numbers from 0 to {classes - 1}, one for each class"
    return Rule(wanted, 0, classes - 1, whole=True)


def check_numbers(array: Values, name: str, dtype: DType) -> None:
    check_values(array, name, *number_rule(dtype))


def check_labels(array: Values, name: str, classes: int) -> None:
    check_values(array, name, *label_rule(classes))
