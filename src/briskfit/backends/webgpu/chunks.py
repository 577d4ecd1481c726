"""Cuts work whose arrays exceed a device buffer into chunks that fit."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.backends.webgpu.memory import size_in_words
from briskfit.graph import integers, primitives
from briskfit.graph.evaluator import evaluate
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import Node, Op, dependants, replace, walk
from briskfit.graph.program import ROWS, Program
from briskfit.lowering.kernels import Loop, Role, Step, kernels_in
from briskfit.lowering.phases import row_local, row_variable

#: A chunk takes at most this many words for any one array, which also bounds the host's copy.
_CHUNK_WORDS = 1 << 24


def row_widths(program: Program, steps: Sequence[Step]) -> list[Integer] | None:
    """The words a row takes in each buffer, or `None` if a row's results depend on the others'."""
    if program.updates or not all(ROWS in node.shape for node in program.outputs):
        return None
    widths: list[Integer] = []
    for kernel in kernels_in(steps):
        row, local = row_variable(kernel, ROWS), row_local(kernel, ROWS)
        shared = (kernel.reads | kernel.writes) - local
        # Neither the number of rows nor a row's position may enter into a result.
        numbers = [x.attribute for x in kernel.terms + kernel.epilogue if x.op is Op.EXTENT]
        numbers += kernel.reduction.guards if kernel.reduction else ()
        numbers += [x.extent for x in kernel.all_variables if x != row]
        numbers += [size for buffer in shared for size in buffer.shape]
        for buffer, indices, guards in kernel.accesses:
            pairs = zip(indices, buffer.shape, strict=True)
            numbers += [*guards, *[x for pair in pairs if pair[1] != ROWS for x in pair]]
        if not integers.leaves(*numbers).isdisjoint({row, *ROWS.leaves}):
            return None
        if row is not None and row not in kernel.variables:
            return None
        widths += [size_in_words(buffer, buffer.role) for buffer in local]
    return None if _loops_over_rows(steps) else widths


def _loops_over_rows(steps: Sequence[Step]) -> bool:
    return any(
        ROWS.leaves <= integers.leaves(step.counter.extent) or _loops_over_rows(step.steps)
        for step in steps
        if isinstance(step, Loop)
    )


def rows_per_chunk(widths: Sequence[Integer], symbols: Mapping[str, int], capacity: int) -> int:
    widest = max([1, *[integers.resolve(x, {**symbols, "rows": 1}) for x in set(widths)]])
    # Half a buffer leaves room for the padding of slots.
    return 1 << max(1, min(capacity // 2, _CHUNK_WORDS) // widest).bit_length() - 1


class Streamed:
    """A stepped program whose largest inputs stay on the host, which sends each step's batch.

    The host only picks rows, as the gather would have. Everything else still runs on the device.
    """

    def __init__(self, original: Program, large: Collection[int]) -> None:
        self._original = original
        order = walk(original.roots)
        sources = [original.inputs[position] for position in large]
        on_device = dependants(order, original.state)
        on_device |= dependants(order, [x for x in order if x.op in (Op.CONTRACT, Op.SCAN)])
        #: The gathers and slices of the large inputs whose positions the host can work out.
        self._batches = [
            node
            for node in order
            if node.op in (Op.GATHER, Op.SLICE)
            and node not in on_device
            and _is_view_of(node.inputs[0], sources)
        ]
        self._starts = [f"streamed start {i}" for i in range(len(self._batches))]
        streams, replacements = [], {}
        for i, node in enumerate(self._batches):
            streams.append(primitives.placeholder((integers.symbol(f"streamed {i}"),), node.dtype))
            start, size = integers.symbol(self._starts[i]), integers.product(node.shape)
            piece = primitives.along(Op.SLICE, streams[-1], 0, start, size)
            replacements[node] = primitives.reshape(piece, node.shape)
        roots, count = replace(original.roots, replacements), len(original.outputs)
        used = set(walk(roots))
        self._kept = [i for i, node in enumerate(original.inputs) if node in used]
        self.program = dataclasses.replace(
            original,
            inputs=[*[original.inputs[i] for i in self._kept], *streams],
            outputs=roots[:count],
            updates=dict(zip(original.updates, roots[count:], strict=True)),
            stepped=[*original.stepped, *self._starts],
        )

    def chunks(
        self, inputs: Sequence[Values], symbols: Mapping[str, int], table: Values, capacity: int
    ) -> Iterator[tuple[list[Values], Values]]:
        """The inputs and the table for each run of steps whose batches fit the device together."""
        given = dict(zip(self._original.inputs, inputs, strict=True))
        names = self._original.stepped
        steps = [{**symbols, **dict(zip(names, row, strict=True))} for row in table.tolist()]
        largest = {**symbols, **dict(zip(names, table.max(0).tolist(), strict=True))}
        words = [integers.resolve(size_in_words(x, Role.INPUT), largest) for x in self._batches]
        length = max(1, min(capacity, _CHUNK_WORDS) // max([1, *words]))
        for first in range(0, len(table), length):
            batches = [
                evaluate(self._batches, given, each) for each in steps[first : first + length]
            ]
            columns = list(zip(*batches, strict=True))
            starts = [np.cumsum([0, *[batch.size for batch in x[:-1]]]) for x in columns]
            streams = [np.concatenate([batch.ravel() for batch in x]) for x in columns]
            del batches, columns
            yield (
                [*[inputs[i] for i in self._kept], *streams],
                np.column_stack([table[first : first + length], *starts]),
            )


def _is_view_of(node: Node, sources: Collection[Node]) -> bool:
    while node.op in (Op.RESHAPE, Op.TRANSPOSE):
        node = node.inputs[0]
    return node in sources
