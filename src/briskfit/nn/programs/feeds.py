"""How a program reads a batch from the data's own arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from briskfit import ops
from briskfit.backends.protocol import Values
from briskfit.errors import ShapeError
from briskfit.graph import integers, primitives, ragged
from briskfit.graph.integers import Integer, symbol
from briskfit.graph.nodes import INT32, Node, Op
from briskfit.graph.program import ROWS
from briskfit.graph.tracer import Array, trace
from briskfit.nn.data.datasets import Dataset
from briskfit.nn.data.sequences import Column, Sequences, time_names
from briskfit.nn.tracing import masks
from briskfit.nn.tracing.forward import Pass

_START = symbol("start")
#: The length that schedules are made for. It is fixed, so that new lengths need no new program.
_TYPICAL_LENGTH = 32
#: Where batches are ours to choose, sequences go in groups of this many, sorted by length.
GROUP = 64


class Feed:
    """Placeholders for a data set, and its batch as traced arrays. Make it inside a pass.

    The batch is "all" the rows, a "run" of them from `start`, or such a run of an "order".

    Attributes:
        inputs: Placeholders for `data.arrays`, then for any order or for `data.rulers()`.
        batch: The model's inputs.
        times: The symbols for the lengths that the batch's sequences are padded to.
    """

    def __init__(self, forward: Pass, data: Dataset, rows: Literal["all", "run", "order"]) -> None:
        self._forward, self._rows = forward, rows
        self._order = primitives.placeholder((symbol("draws"),), INT32)
        self.inputs: list[Node] = []
        self._parts = [[self._enter(column) for column in group] for group in data.groups]
        #: For each target or weight that has steps: where it is, and the lengths that it must have.
        self._expected: list[tuple[int, int, Integer]] = []
        self.times = list(data.lengths)
        self.batch = []
        for column, parts, name in zip(
            data.inputs, self._parts[0], time_names(data.inputs), strict=True
        ):
            self.batch.append(_assemble(column, parts, symbol(name or "")))
            if isinstance(column, Sequences) and not column.even:
                forward.lengths |= dict.fromkeys(integers.leaves(symbol(name or "")), parts[2])
        if rows == "order":
            self.inputs.append(self._order)
        elif rows == "all":
            self.inputs += [primitives.placeholder((symbol(name),), INT32) for name in self.times]

    def hints(self, rows: int) -> dict[str, int]:
        return {"rows": rows} | dict.fromkeys(self.times, _TYPICAL_LENGTH)

    def _enter(self, column: Column | None) -> list[Node]:
        if not isinstance(column, Sequences):
            return [] if column is None else [self._of_batch(column)]
        shape = (symbol(f"steps{len(self.inputs)}"), *column.values.shape[1:])
        values = primitives.placeholder(shape, column.dtype)
        self.inputs.append(values)
        return [values, self._of_batch(column.starts), self._of_batch(column.lengths)]

    def _of_batch(self, array: Values) -> Node:
        rows = ROWS if self._rows == "all" else symbol("samples")
        node = primitives.placeholder((rows, *array.shape[1:]), array.dtype)
        self.inputs.append(node)
        if self._rows == "order":
            return primitives.gather(node, primitives.along(Op.SLICE, self._order, 0, _START, ROWS))
        return node if self._rows == "all" else primitives.along(Op.SLICE, node, 0, _START, ROWS)

    def truth(self, data: Dataset, predictions: Sequence[Array]) -> list[list[Array | None]]:
        """The targets and the sample weights, with the steps that the predictions have."""
        return [
            [self._beside(group, i, columns[i], y_pred) for i, y_pred in enumerate(predictions)]
            for group, columns in ((1, data.targets), (2, data.sample_weights))
        ]

    def _beside(self, group: int, output: int, column: Any, prediction: Array) -> Array | None:
        if column is None:
            return None
        axis = column.axis if isinstance(column, Sequences) else 1
        size = prediction.node.shape[axis] if axis < prediction.ndim else 1
        padded = masks.padded_size(self._forward, size)
        if isinstance(column, Sequences):
            self._expected.append((group, output, padded))
        values = _assemble(column, self._parts[group][output], padded)
        if padded == size or values.node.shape[1:2] != (padded,):
            return values
        values = masks.follow(self._forward, values, size)
        if values.node.shape[axis] != size:
            raise ShapeError(
                "Targets cannot be matched to the steps of a masked sequence after a layer has "
                "changed their number. Pass lists of sequences, with no mask, instead."
            )
        return values

    def check(self, data: Dataset) -> None:
        """Check that each row of the targets and weights is as long as the model's output."""
        for group, output, extent in self._expected:
            column: Any = data.groups[group]
            given = column[output].lengths
            wanted = ragged.compute(extent, lambda atom: data.lengths[atom.name])
            if (wrong := given != wanted).any():
                row, name = np.argmax(wrong), "y" if group == 1 else "sample_weight"
                raise ShapeError(
                    f"Row {row} of {name} has {given[row]} steps, but the model gives "
                    f"{np.broadcast_to(wanted, given.shape)[row]} for that row of x. Pass a list "
                    "with a value for each step."
                )


def _assemble(column: Column, parts: list[Node], size: Integer) -> Array:
    """A column's batch. Sequences are padded to `size` with zeros, as they are read."""
    if not isinstance(column, Sequences):
        return trace(parts[0])
    starts, lengths = (trace(part)[:, None] for part in parts[1:])
    steps = ops.arange(size)
    positions: Array = np.where(steps < lengths, starts + steps, -1)
    return trace(primitives.move_axis(primitives.gather(parts[0], positions.node), 1, column.axis))
