"""Gives every buffer of a plan its layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from briskfit.backends.cpu import layouts
from briskfit.backends.cpu.layouts import Layout
from briskfit.backends.cpu.rows import CHUNK, Rows
from briskfit.backends.cpu.target import Target
from briskfit.graph import integers
from briskfit.graph.nodes import Shape
from briskfit.lowering.kernels import Buffer, Role
from briskfit.lowering.phases import Phase, row_axis, row_local


class Placement(dict[Buffer, Layout]):
    """A buffer that has not been given a layout gets the usual one when it is first asked for."""

    def __init__(self, rows: Rows, target: Target, strided: Mapping[int, Layout]) -> None:
        self.rows, self.target, self.strided = rows, target, strided
        #: For each copy, the axis along which it lies in panels.
        self._copies: dict[Buffer, int] = {}

    def __missing__(self, buffer: Buffer) -> Layout:
        if buffer.role is Role.STATE:
            layout = layouts.of_state(buffer.shape, self.target.lanes(buffer.dtype))
        elif buffer.role is Role.INPUT and buffer.position in self.strided:
            layout = self.strided[buffer.position]
        elif buffer.role is Role.TEMPORARY:
            layout = self._temporary(buffer, buffer.shape)
        else:
            layout = layouts.dense(buffer.shape)
        return self.setdefault(buffer, layout)

    def _temporary(self, buffer: Buffer, shape: Shape) -> Layout:
        rows, axis = self.rows, row_axis(buffer, self.rows.extent)
        if buffer in self._copies:
            inner = axis if rows.in_lanes else None
            layout = layouts.panels(shape, self._copies[buffer], rows.lanes, inner)
        elif axis is not None and rows.in_lanes:
            layout = layouts.panels(shape, axis, rows.lanes)
        else:
            # Threads that share a buffer each want their rows together. In one's own scratch, a
            # stack stays in the order of time, in which a scan streams through it.
            return layouts.padded(shape, rows.lanes, axis, rows_first=shape == buffer.shape)
        return layouts.staggered(layout, buffer.dtype.itemsize)

    def new_copy(self, source: Buffer, axis: int) -> Buffer:
        """A buffer like `source`, on whose given axis vectors are contiguous."""
        copy = Buffer(source.shape, source.dtype)
        self._copies[copy] = axis
        return copy

    def place_groups(self, buffer: Buffer) -> None:
        """Partial sums: each group lies as a weight does, on cache lines of its own."""
        inner = layouts.of_state(buffer.shape[1:], self.rows.lanes)
        line = layouts.ALIGNMENT // buffer.dtype.itemsize
        stride = integers.ceil_divide(inner.size, line) * line
        axis = None if inner.axis is None else inner.axis + 1
        self[buffer] = Layout((stride, *inner.strides), stride * buffer.shape[0], axis, inner.width)

    def shrink_scratch(self, phases: Sequence[Phase]) -> set[Buffer]:
        """Shrink to one chunk, and return, the temporaries that only one phase's row steps use."""
        rows = self.rows
        owners: dict[Buffer, set[int | None]] = {}
        for number, phase in enumerate(phases):
            for step in phase.steps:
                local = row_local(step, rows.extent) if step in phase.rows else ()
                for buffer in step.reads | step.writes:
                    owners.setdefault(buffer, set()).add(number if buffer in local else None)
        scratch = set()
        for buffer, found in owners.items():
            if buffer.role is Role.TEMPORARY and len(found) == 1 and None not in found:
                shape = tuple(rows.chunk if size == rows.extent else size for size in buffer.shape)
                origin = tuple(CHUNK * rows.chunk * (size == rows.extent) for size in buffer.shape)
                self[buffer] = self._temporary(buffer, shape)._replace(origin=origin)
                scratch.add(buffer)
        return scratch
