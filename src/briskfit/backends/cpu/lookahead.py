"""Fetches the next batch's rows while kernels compute.

Shuffled rows come from anywhere in memory, and even rows in order are copied faster than memory
delivers them. A processor drops a burst of requests that the memory
cannot keep up with, so the longest kernels ask for a few cache lines at a time, all through.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from briskfit.backends.cpu.bodies import Point
from briskfit.backends.cpu.loops import Nest
from briskfit.backends.cpu.plan import Plan
from briskfit.backends.cpu.rows import CHUNK, COUNT, THREAD, THREADS
from briskfit.graph import integers
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import Node, Op, walk
from briskfit.lowering import kernels
from briskfit.lowering.kernels import PICKED, Buffer, Kernel, Role
from briskfit.lowering.phases import Sharing, row_variable

#: Terms of a sum between two requests, where they are made inside it.
TERMS = 16
#: Cache lines that are asked for together, and the cycles to allow for each.
_SEGMENT, _LINE_CYCLES = 8, 30
#: Of a longer row, the processor's own prefetcher finds the rest.
_MOST_BYTES = 16384
_PARTS = 64


class Errand(NamedTuple):
    """One kernel's share of the fetching: from `start` to `stop`, out of so many parts."""

    #: A load from the data, at a row that depends on `row`: directly, or through their order.
    gather: Node
    row: Atom
    start: int
    stop: int


def errands(plan: Plan) -> dict[Kernel, list[Errand]]:
    """Share the fetching among the longest kernels, as many as give the memory time enough."""
    rows = plan.rows
    top = [step for phase in plan.phases for step in phase.steps if isinstance(step, Kernel)]
    gathers = {
        node.attribute.buffer: (node, row)
        for kernel in top
        if (row := row_variable(kernel, rows.extent)) and row in kernel.variables
        for node in kernel.epilogue
        if _gathers_rows(plan, node, kernel, row)
    }
    by_rows = {step for phase in plan.phases for step in phase.rows}
    # With several chunks to a thread, the next rows are needed before the phase is over.
    cycles = {
        kernel: plan.schedules[kernel].cycles * (rows.chunks if kernel in by_rows else 1)
        for kernel in top
        if kernel.reduction and (kernel in by_rows or rows.chunks <= rows.threads)
    }
    needed = _LINE_CYCLES * rows.count * sum(_row_bytes(plan, x) for x in gathers) / 64
    hosts, ends = [], [0.0]
    for kernel in sorted(cycles, key=cycles.__getitem__, reverse=True):
        if ends[-1] < min(needed, 10 * cycles[kernel]):
            hosts.append(kernel)
            ends.append(ends[-1] + cycles[kernel])
    parts = itertools.pairwise(round(_PARTS * end / (ends[-1] or 1)) for end in ends)
    return {
        host: [Errand(*gather, *part) for gather in gathers.values()]
        for host, part in zip(hosts, parts, strict=True)
    }


def _row_bytes(plan: Plan, buffer: Buffer) -> int:
    """The distance between rows, or 0 if that is not known before the call."""
    stride = plan.layouts[buffer].strides[0]
    return min(stride * buffer.dtype.itemsize, _MOST_BYTES) if isinstance(stride, int) else 0


def _gathers_rows(plan: Plan, node: Node, kernel: Kernel, row: Atom) -> bool:
    """Whether a node loads an input's rows, of half a line or more, of which others will follow."""
    if node.op is not Op.LOAD or len(loads := walk([node])) > 2:
        return False
    if any(x.op is not Op.LOAD or x.attribute.buffer.role is not Role.INPUT for x in loads):
        return False
    buffer, indices, _ = node.attribute
    if not indices or _row_bytes(plan, buffer) < 32 or bool(node.inputs) != (indices[0] == PICKED):
        return False
    if indices[0] == row.value and plan.rows.chunks <= plan.rows.threads:
        return False
    position = node.inputs[0].attribute.indices if node.inputs else indices[:1]
    return integers.leaves(*position) & set(kernel.variables) == {row}


def inside_sum(nest: Nest) -> bool:
    """Whether the requests go into the loop of the kernel's sum, rather than before each tile."""
    assert nest.kernel.reduction
    first, *others = nest.kernel.reduction.variables
    long = nest.plan.rows.typical(nest.axes[first].count) > TERMS
    return long and not others and first != nest.schedule.vector


class Lookahead:
    """An errand, as it is being printed into its kernel."""

    def __init__(self, nest: Nest, errand: Errand) -> None:
        self.nest, self.row = nest, errand.row
        rows, buffer = nest.plan.rows, errand.gather.attribute.buffer
        self.gather = errand.gather
        # A row that does not start on a line reaches into one more.
        lines = (_row_bytes(nest.plan, buffer) + 123) // 64
        self.segments = -(-lines // _SEGMENT)
        self.lines = -(-lines // self.segments)
        batch = errand.row.extent
        count: Integer
        if nest.sharing is Sharing.ROWS:
            start = CHUNK * rows.chunk + (rows.chunk if rows.chunks > rows.threads else batch)
            count, typical = COUNT, rows.chunk
        else:
            start, stop = (batch + batch * (THREAD + i) // THREADS for i in (0, 1))
            count, typical = stop - start, rows.count
        requests = typical * self.segments * (errand.stop - errand.start) / _PARTS
        self.pace = math.ceil(requests / self._turns())
        begin, self.stop = (
            nest.index.value(start * self.segments + count * self.segments * part // _PARTS)
            for part in (errand.start, errand.stop)
        )
        self.next = nest.code.cell(begin)

    def _turns(self) -> int:
        """How often the kernel calls `advance`."""
        nest, typical = self.nest, self.nest.plan.rows.typical
        turns = math.prod(typical(nest.axes[x].tiles) for x in nest.kernel.variables)
        if inside_sum(nest):
            turns *= -(-typical(nest.axes[nest.kernel.all_variables[-1]].count) // TERMS)
        return max(1, turns)

    def advance(self) -> None:
        nest, code = self.nest, self.nest.code
        start = self.next.get()
        stop = code.intrinsic("smin", code.binary("add", start, self.pace), self.stop)
        self.next.set(stop)
        with code.loop(stop, start) as counter:
            number = nest.index.bind("segment", integers.symbol("unbounded"), counter)
            first, picked = self._row_start(number // self.segments)
            point = Point({})
            for line in range(self.lines):
                ahead = 64 * (number % self.segments * self.lines + line)
                nest.bodies.prefetch(first, point, picked, ahead)

    def _row_start(self, row: Integer) -> tuple[kernels.Access, list[Node]]:
        """The first element of a later row, and the load of its place in the order, if any."""

        def later(place: kernels.Access) -> list[Integer]:
            return [integers.substitute(index, {self.row: row}) for index in place.indices]

        data, orders = self.gather.attribute, [node.attribute for node in self.gather.inputs]
        first = kernels.Access(data.buffer, (later(data)[0], *[0] * (len(data.indices) - 1)))
        return first, [kernels.load(kernels.access(x.buffer, later(x))) for x in orders]
