"""Tracing a model into the programs that predict, evaluate, differentiate and train."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit.autodiff.reverse import gradients, pull_back
from briskfit.backends.protocol import Values
from briskfit.graph import primitives, trees
from briskfit.graph.integers import Integer, symbol
from briskfit.graph.nodes import INT32, Node, Op
from briskfit.graph.program import ROWS
from briskfit.graph.tracer import Array, node_of, trace
from briskfit.nn.analysis import couples_rows, products_per_row, values_per_row
from briskfit.nn.datasets import Dataset
from briskfit.nn.forward import Pass, is_builtin
from briskfit.nn.network import Network
from briskfit.nn.objective import Head, Scored, score
from briskfit.nn.optimizers import Optimizer
from briskfit.nn.plans import Device, Loop, Plan

_START, _STEP = symbol("start"), symbol("step")
_BUCKETS = (1, 4, 16, 32, 64, 256, 4096)
#: Multiplications in a step of `evaluate`, at which it still ends within a slice of time.
_EVALUATION_WORK = 1 << 30


def bucket(rows: int) -> int:
    """A typical number of rows that stands for all those near it, so that they share a program."""
    for size in _BUCKETS:
        if rows <= size:
            return size
    return _BUCKETS[-1]


def _placeholder(array: Values, rows: Integer) -> Node:
    return primitives.placeholder((rows, *array.shape[1:]), array.dtype)


def _outputs(network: Network, inputs: Sequence[Array]) -> Any:
    return network(trees.refill(network.input, inputs))


class Prediction(Plan):
    """The outputs for a batch, or with `every_layer`, the outputs of each layer."""

    def __init__(
        self,
        device: Device,
        network: Network,
        arrays: Sequence[Values],
        rows: int,
        training: bool,
        every_layer: bool,
    ) -> None:
        inputs = [_placeholder(array, ROWS) for array in arrays]
        with Pass(np.dtype(network.dtype), training).entered() as forward:
            traced = list(map(trace, inputs))
            outputs = network._layer_outputs(traced) if every_layer else _outputs(network, traced)
            # Layers that only rearrange keep the data's type, but what comes back is float.
            self.nesting = trees.map_leaves(lambda y: node_of(y, forward.dtype), outputs)
        nodes = trees.leaves(self.nesting)
        self.depends_on_batches = couples_rows(nodes)
        super().__init__(device, forward, inputs, nodes, updates=training, hints={"rows": rows})


def _score(
    forward: Pass, network: Network, heads: Sequence[Head], data: Dataset, batch: Sequence[Node]
) -> Scored:
    """Trace the loss and metrics, given a node for each of the data's arrays."""
    inputs, targets, weights = trees.refill(data[:3], map(trace, batch))
    predictions = [y.astype(forward.dtype) for y in trees.leaves(_outputs(network, inputs))]
    return score(forward, heads, predictions, targets, weights, network.trainable_weights)


def _feed(data: Dataset, ordered: bool) -> tuple[list[Node], list[Node]]:
    """Placeholders for the whole data and any order of its rows, and the batch read from them."""
    inputs = [_placeholder(array, symbol("samples")) for array in data.arrays]
    if not ordered:
        return inputs, [primitives.along(Op.SLICE, node, 0, _START, ROWS) for node in inputs]
    order = primitives.placeholder((symbol("draws"),), INT32)
    picks = primitives.along(Op.SLICE, order, 0, _START, ROWS)
    return [*inputs, order], [primitives.gather(node, picks) for node in inputs]


def training(
    device: Device,
    network: Network,
    heads: Sequence[Head],
    optimizer: Optimizer,
    data: Dataset,
    rows: int,
) -> Loop:
    """One step: gather a batch, find its loss and gradients, and update the weights."""
    inputs, batch = _feed(data, ordered=True)
    with Pass(np.dtype(network.dtype), True, _STEP).entered() as forward:
        reports = _score(forward, network, heads, data, batch).reports
        loss, trainable = reports[0].nodes[0], network.trainable_weights
        seed = (loss, primitives.constant(1, loss.dtype))
        found = pull_back([seed], [weight.placeholder for weight in trainable])
        # A weight that the loss does not depend on is left alone, by weight decay too.
        weights = [weight for weight, slope in zip(trainable, found, strict=True) if slope]
        slots = [optimizer.slots(weight) for weight in weights]
        # A user's rule may read Python numbers, which only a recording keeps up with.
        results = (forward.apply if is_builtin(optimizer.rule) else forward.record)(
            optimizer.update,
            [weight.value for weight in weights],
            [trace(slope) for slope in found if slope],
            [[slot.value for slot in group] for group in slots],
            trace(primitives.extent(_STEP)).astype(forward.dtype),
        )
        for weight, group, values in zip(weights, slots, results, strict=True):
            for target, value in zip([weight, *group], values, strict=True):
                target.assign(value)
    return Loop(device, forward, inputs, reports, rows, trains=True)


def evaluation(
    device: Device, network: Network, heads: Sequence[Head], data: Dataset, rows: int
) -> Loop:
    """The loss and metrics of a batch, which has `rows` rows only if a result depends on that."""
    inputs, batch = _feed(data, ordered=data.chosen is not None)
    with Pass(np.dtype(network.dtype), False, _STEP).entered() as forward:
        reports, batchwise = _score(forward, network, heads, data, batch)
    if not batchwise:
        roots = [node for report in reports for node in report.nodes]
        # A GPU holds each array of a step whole, and this keeps one within 64 MiB.
        work = max(products_per_row(roots), 64 * values_per_row(roots))
        rows = max(size for size in _BUCKETS if size <= 16 or size * work <= _EVALUATION_WORK)
    return Loop(device, forward, inputs, reports, rows, trains=False, fixed_batch=batchwise)


def differentiation(
    device: Device,
    network: Network,
    heads: Sequence[Head],
    data: Dataset,
    rows: int,
    in_training: bool,
) -> Plan:
    """The gradient of a batch's loss for each trainable weight."""
    inputs = [_placeholder(array, ROWS) for array in data.arrays]
    with Pass(np.dtype(network.dtype), in_training).entered() as forward:
        loss = _score(forward, network, heads, data, inputs).reports[0].nodes[0]
        slopes = gradients(loss, [weight.placeholder for weight in network.trainable_weights])
    return Plan(device, forward, inputs, slopes, hints={"rows": rows})
