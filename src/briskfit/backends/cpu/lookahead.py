"""Fetches the next batch's rows while a kernel computes.

Shuffled rows come from anywhere in memory. Asking for them all at once would stall on the memory's
bandwidth, so the longest kernel asks for a few cache lines before each of its tiles.
"""

from __future__ import annotations

import math

from briskfit.backends.cpu.bodies import Point
from briskfit.backends.cpu.loops import Nest
from briskfit.backends.cpu.rows import CHUNK, COUNT, THREAD, THREADS
from briskfit.graph import integers
from briskfit.graph.integers import Atom
from briskfit.graph.nodes import Node
from briskfit.lowering import kernels
from briskfit.lowering.phases import Sharing

#: Cache lines that are asked for together.
_SEGMENT = 8
#: Of a longer row, the processor's own prefetcher finds the rest.
_MOST_BYTES = 16384


class Lookahead:
    """`gather` is a load from the data, at a row that is read from their order by `row`."""

    def __init__(self, nest: Nest, gather: Node, row: Atom) -> None:
        self.nest, self.row = nest, row
        rows, buffer = nest.plan.rows, gather.attribute.buffer
        self.first = kernels.Access(buffer, (kernels.PICKED, *[0] * (len(buffer.shape) - 1)))
        self.order = gather.inputs[0].attribute
        size = rows.typical(nest.plan.layouts[buffer].strides[0]) * buffer.dtype.itemsize
        lines = (min(size, _MOST_BYTES) + 123) // 64
        self.segments = -(-lines // _SEGMENT)
        self.lines = -(-lines // self.segments)
        tiles = max(1, math.prod(rows.typical(nest.axes[x].tiles) for x in nest.kernel.variables))
        if nest.sharing is Sharing.ROWS:
            start = CHUNK * rows.chunk + (rows.chunk if rows.chunks > rows.threads else row.extent)
            ends, count = [start, start + COUNT], rows.chunk
        else:
            ends = [row.extent + row.extent * (THREAD + i) // THREADS for i in (0, 1)]
            count = rows.count
        self.pace = -(-count * self.segments // tiles)
        start_value, self.stop = (nest.index.value(end * self.segments) for end in ends)
        self.next = nest.code.cell(start_value)

    def advance(self) -> None:
        nest, code = self.nest, self.nest.code
        start = self.next.get()
        stop = code.intrinsic("smin", code.binary("add", start, self.pace), self.stop)
        self.next.set(stop)
        with code.loop(stop, start) as counter:
            number = nest.index.bind("segment", integers.symbol("unbounded"), counter)
            bindings = {self.row: number // self.segments}
            later = [integers.substitute(index, bindings) for index in self.order.indices]
            picked, point = kernels.load(kernels.access(self.order.buffer, later)), Point({})
            for line in range(self.lines):
                ahead = 64 * (number % self.segments * self.lines + line)
                nest.bodies.prefetch(self.first, point, [picked], ahead)
