"""The program that predicts, and running it over rows of any lengths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from briskfit.backends.protocol import Bindable, Values
from briskfit.graph import integers, ragged, trees
from briskfit.graph.nodes import Node, Shape
from briskfit.graph.rows import couples_rows
from briskfit.graph.tracer import Array, node_of, trace
from briskfit.nn.data.datasets import Dataset
from briskfit.nn.data.sequences import Sequences
from briskfit.nn.models.network import Network
from briskfit.nn.programs.feeds import GROUP, Feed
from briskfit.nn.programs.plans import Device, Plan
from briskfit.nn.rules import check_values
from briskfit.nn.tracing import masks
from briskfit.nn.tracing.forward import Lookup, Pass

#: What to trace, given a model and its inputs.
Outputs = Callable[[Network, Sequence[Array]], Any]


def _finished(forward: Pass, outputs: Any) -> tuple[Any, bool]:
    """A node for each output, nested as they are, and whether rows affect each other."""
    # Layers that only rearrange keep the data's type, but what comes back is float.
    nodes = trees.map_leaves(lambda y: node_of(masks.reveal(forward, y), forward.dtype), outputs)
    return masks.settle(forward, nodes), couples_rows(trees.leaves(nodes))


def trace_prediction(network: Network, inputs: Sequence[Node]) -> tuple[Pass, Any, bool]:
    """The graph of `predict`, uncompiled: its pass, its outputs, and whether rows interact."""
    with Pass(np.dtype(network.dtype)).entered() as forward:
        return forward, *_finished(forward, network._outputs_for(list(map(trace, inputs))))


class Prediction(Plan):
    """The outputs for a batch."""

    def __init__(
        self,
        device: Device,
        network: Network,
        data: Dataset,
        rows: int,
        training: bool,
        outputs_of: Outputs,
    ) -> None:
        with Pass(np.dtype(network.dtype), training).entered() as forward:
            feed = Feed(forward, data, "all")
            outputs = outputs_of(network, feed.batch)
            self.nesting, self.depends_on_batches = _finished(forward, outputs)
        self._ragged = frozenset(forward.lengths)
        nodes = trees.leaves(self.nesting)
        super().__init__(device, forward, feed, nodes, rows, updates=training)

    def run(self, data: Dataset, arguments: Sequence[Values], batch_size: int | None) -> list[Any]:
        """Each output, as an array, or as a list of rows if their lengths differ."""
        order, size = None, batch_size if self.depends_on_batches else None
        if self._ragged and not self.depends_on_batches and data.rows > GROUP:
            order, size = data.by_length(), GROUP
        if size is None and not self._ragged:
            return self.executable.call(*data.arrays, *data.rulers(), *arguments)
        size, batches = size or data.rows, []
        for start in range(0, data.rows, size):
            rows = slice(start, start + size)
            part = data.take(rows if order is None else order[rows])
            results = self.executable.call(*part.arrays, *part.rulers(), *arguments)
            pairs = zip(self.program.outputs, results, strict=True)
            batches.append([self._trimmed(values, node.shape, part) for node, values in pairs])
        places = None if order is None else np.argsort(order)
        return [_joined(parts, places) for parts in zip(*batches, strict=True)]

    def shortcut(
        self, x: Values, data: Dataset, lookups: Sequence[Lookup]
    ) -> Callable[[Values], Values] | None:
        """All of `predict` for arrays of `x`'s shape, strides and type, if so little is needed."""
        (column,), call = data.inputs, self.executable.call
        is_even = isinstance(column, Sequences) and column.even and column.ndim == x.ndim
        if not self.is_closed or self.depends_on_batches or not (is_even or column is x):
            return None
        if not (is_even or lookups) and isinstance(self.executable, Bindable):
            return self.executable.bind()
        shape, rest = data.arrays[0].shape, [*data.arrays[1:], *data.rulers()]

        def checked_call(x: Values) -> Values:
            for lookup in lookups:
                check_values(x, "x", *lookup.rule)
            return call(x.reshape(shape), *rest)[0]

        return checked_call

    def _trimmed(self, values: Values, shape: Shape, data: Dataset) -> Any:
        if self._ragged.isdisjoint(integers.leaves(*shape)):
            return values
        lengths = data.lengths
        sizes = [ragged.compute(size, lambda atom: lengths[atom.name]) for size in shape[1:]]
        ends = zip(*[np.broadcast_to(size, len(values)).tolist() for size in sizes], strict=True)
        return [row[tuple(map(slice, end))] for row, end in zip(values, ends, strict=True)]


def _joined(parts: Sequence[Any], places: Values | None = None) -> Any:
    """Batches of one output as a whole, with row i taken from `places[i]`."""
    if isinstance(parts[0], list):
        rows = [row for part in parts for row in part]
        return rows if places is None else [rows[place] for place in places]
    whole = np.concatenate(list(map(np.atleast_1d, parts)))
    return whole if places is None else whole[places]


def joined(nest: Any, batches: Sequence[Any]) -> Any:
    """An iterable's predictions, nested like `nest`. Batches of unequal lengths give lists."""
    entries = [batch.values() if isinstance(batch, dict) else batch for batch in batches]
    outputs = []
    for parts in zip(*entries, strict=True):
        forms = {part.shape[1:] if isinstance(part, np.ndarray) else None for part in parts}
        outputs.append(_joined(parts if len(forms) == 1 else list(map(list, parts))))
    return trees.refill(nest, outputs)
