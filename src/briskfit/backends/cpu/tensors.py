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
        #: Indexed by row, panel and lane.
        self._panels = (
            memory.view(self.dtype).reshape(count, self._rows, layout.width).swapaxes(0, 1)
        )
        self.write(values)

    def read(self) -> Values:
        _, count, width = self._panels.shape
        matrix = self._panels.reshape(self._rows, count * width)[:, : self._columns]
        return matrix.reshape(self.shape).copy()

    def write(self, values: Values) -> None:
        if values.shape != self.shape:
            raise ShapeError(f"Expected an array of shape {self.shape}, got {values.shape}.")
        matrix, width = values.reshape(self._rows, self._columns), self._panels.shape[2]
        whole, left = divmod(self._columns, width)
        self._panels[:, :whole] = matrix[:, : whole * width].reshape(self._rows, whole, width)
        if left:
            self._panels[:, whole, :left] = matrix[:, whole * width :]
