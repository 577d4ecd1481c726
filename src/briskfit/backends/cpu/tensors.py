"""Memory: aligned allocations, and tensors in the layout that compiled code expects."""

from __future__ import annotations

import math

import numpy as np

from briskfit import limits
from briskfit.backends.cpu import layouts
from briskfit.backends.cpu.target import Target
from briskfit.backends.protocol import Values
from briskfit.errors import ShapeError


def allocate(size: int) -> Values:
    """Aligned bytes, zero at first, with slack behind them."""
    limits.check_memory("The working memory", size, "Use a smaller batch or a smaller model.")
    raw = np.zeros(size + layouts.ALIGNMENT + layouts.SLACK, np.uint8)
    start = -raw.ctypes.data % layouts.ALIGNMENT
    return raw[start : start + size]


class Tensor:
    def __init__(self, values: Values, target: Target) -> None:
        self.shape, self.dtype = values.shape, values.dtype
        layout = layouts.of_state(self.shape, target.lanes(self.dtype))
        self._columns = 1 if layout.axis is None else self.shape[layout.axis]
        self._rows = math.prod(self.shape[: layout.axis or 0])
        count = -(-self._columns // layout.width)
        memory = allocate(count * self._rows * layout.width * self.dtype.itemsize)
        self.address = memory.ctypes.data
        panels = memory.view(self.dtype).reshape(count, self._rows, layout.width).swapaxes(0, 1)
        whole, left = divmod(self._columns, layout.width)
        #: Indexed by row, panel and lane: the full panels, and what is used of any other.
        self._whole, self._rest = panels[:, :whole], panels[:, whole:, :left]
        self.write(values)

    def read(self) -> Values:
        values = np.empty(self.shape, self.dtype)
        for panels, columns in self._pairs(values):
            columns[...] = panels
        return values

    def write(self, values: Values) -> None:
        if values.shape != self.shape:
            raise ShapeError(f"Expected an array of shape {self.shape}, got {values.shape}.")
        for panels, columns in self._pairs(np.ascontiguousarray(values, self.dtype)):
            panels[...] = columns

    def _pairs(self, values: Values) -> list[tuple[Values, Values]]:
        """The whole panels, and any part of one, each with the same elements of `values`."""
        matrix, width = values.reshape(self._rows, self._columns), self._whole.shape[2]
        cut = self._whole.shape[1] * width
        pairs = [(self._rest, matrix[:, None, cut:])] if self._rest.size else []
        if self._whole.size:
            # As single items, vectors move three times as fast as NumPy's loop over their lanes.
            vector = f"V{width * self.dtype.itemsize}"
            pairs.append((self._whole.view(vector)[..., 0], matrix[:, :cut].view(vector)))
        return pairs
