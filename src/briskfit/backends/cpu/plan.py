"""A plan: everything that has been decided about a program before its code is printed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from briskfit.backends.cpu.layouts import Layout
from briskfit.backends.cpu.rows import CACHE_BYTES, Rows
from briskfit.backends.cpu.tiling import Schedule
from briskfit.graph import integers
from briskfit.graph.integers import Atom
from briskfit.graph.nodes import Node, Op, walk
from briskfit.lowering.kernels import PICKED, Buffer, Kernel, Loop, Role, Step
from briskfit.lowering.phases import Phase, row_variable

#: The cycles of a barrier, and the bytes that arrive in a cycle from beyond a core's own cache.
_BARRIER, _FAR_BYTES = 800, 16


@dataclass
class Plan:
    rows: Rows
    phases: list[Phase]
    layouts: Mapping[Buffer, Layout]
    schedules: dict[Kernel, Schedule]
    #: Temporaries that hold one chunk of rows, of which each thread has its own.
    scratch: set[Buffer]

    @cached_property
    def lookaheads(self) -> dict[Kernel, list[tuple[Node, Atom]]]:
        """The kernel that fetches the next rows of the data, with each gather and its row."""
        rows, gathers = self.rows, {}
        top = [step for phase in self.phases for step in phase.steps if isinstance(step, Kernel)]
        for kernel in top:
            row = row_variable(kernel, rows.extent)
            for node in kernel.epilogue if row in kernel.variables else ():
                if row and self._gathers_rows(node, kernel, row):
                    gathers[node.attribute.buffer] = node, row
        by_rows = {step for phase in self.phases for step in phase.rows}
        # With several chunks to a thread, the next rows are needed before the phase is over.
        hosts = [k for k in top if k.reduction and (k in by_rows or rows.chunks <= rows.threads)]
        if not hosts:
            return {}
        host = max(
            hosts, key=lambda k: self.schedules[k].cycles * (rows.chunks if k in by_rows else 1)
        )
        return {host: list(gathers.values())}

    def _gathers_rows(self, node: Node, kernel: Kernel, row: Atom) -> bool:
        """Whether a node loads an input's rows, of half a line or more, in a given order."""
        if [each.op for each in walk([node])] != [Op.LOAD, Op.LOAD]:
            return False
        (buffer, indices, _), order = node.attribute, node.inputs[0].attribute
        stride = self.layouts[buffer].strides[0]
        if not (buffer.role is order.buffer.role is Role.INPUT and isinstance(stride, int)):
            return False
        by_row = integers.leaves(*order.indices) & set(kernel.variables) == {row}
        return by_row and indices[0] == PICKED and stride * buffer.dtype.itemsize >= 32

    @property
    def cycles(self) -> float:
        """An estimate of a step's time, to compare plans by."""
        rows = self.rows
        shared = {
            b for phase in self.phases for step in phase.steps for b in step.writes
        } - self.scratch

        def computing(step: Step) -> float:
            if isinstance(step, Loop):
                return rows.typical(step.counter.extent) * sum(map(computing, step.steps))
            return self.schedules[step].cycles + 15

        def time(step: Step, share: float, far: set[Buffer]) -> float:
            size = (
                rows.bytes(far & (step.reads | step.writes)) * rows.chunks * rows.chunk / rows.count
            )
            return computing(step) * share + size / rows.threads / _FAR_BYTES

        total: float = _BARRIER * (rows.threads > 1) * len(self.phases)
        far = shared if rows.bytes(shared) > CACHE_BYTES * rows.threads else set()
        spilled = {b for b in self.scratch if 3 * rows.bytes([b]) > CACHE_BYTES * rows.chunks}
        for phase in self.phases:
            total += sum(
                time(x, -(-rows.chunks // rows.threads), far | spilled) for x in phase.rows
            )
            total += sum(time(x, 1 / rows.threads, far) for x in phase.ranges)
            total += sum(time(x, 1, far) for task in phase.tasks for x in task)
        return total
