"""Tracing a model into the programs that evaluate, differentiate and train."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from briskfit.autodiff.reverse import gradients, pull_back
from briskfit.graph import primitives, trees
from briskfit.graph.integers import symbol
from briskfit.graph.tracer import trace
from briskfit.nn.data.datasets import BUCKETS, Dataset
from briskfit.nn.models.network import Network
from briskfit.nn.objective import Head
from briskfit.nn.optimizers import Optimizer
from briskfit.nn.programs.feeds import GROUP, Feed
from briskfit.nn.programs.loops import Loop
from briskfit.nn.programs.plans import Device, Plan
from briskfit.nn.programs.scores import Scored, score
from briskfit.nn.tracing import masks
from briskfit.nn.tracing.analysis import products_per_row, values_per_row
from briskfit.nn.tracing.forward import Pass, is_builtin

_STEP = symbol("step")
#: Multiplications in a step of `evaluate`, at which it still ends within a slice of time.
_EVALUATION_WORK = 1 << 30
#: A program for large batches may leave this many rows to one thread. They get their own if they
#: take that many multiplications.
_FEW_ROWS, _WORTH_A_PROGRAM = 128, 1 << 23


def _score(
    forward: Pass, network: Network, heads: Sequence[Head], data: Dataset, feed: Feed
) -> Scored:
    """Trace the loss and metrics of a batch."""
    predictions = [y.astype(forward.dtype) for y in trees.leaves(network._outputs_for(feed.batch))]
    targets, weights = feed.truth(data, predictions)
    scored = score(forward, heads, predictions, targets, weights, network.trainable_weights)
    settled = masks.settle(forward, [report.nodes for report in scored.reports])
    pairs = zip(scored.reports, settled, strict=True)
    return scored._replace(reports=[report._replace(nodes=nodes) for report, nodes in pairs])


def training(
    device: Device,
    network: Network,
    heads: Sequence[Head],
    optimizer: Optimizer,
    data: Dataset,
    rows: int,
) -> Loop:
    """One step: gather a batch, find its loss and gradients, and update the weights."""
    with Pass(np.dtype(network.dtype), True, _STEP).entered() as forward:
        feed = Feed(forward, data, "order")
        reports = _score(forward, network, heads, data, feed).reports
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
        for weight, values in zip(weights, results, strict=True):
            optimizer.store(weight, *values)
    return Loop(device, forward, feed, reports, rows, trains=True)


def evaluation(
    device: Device,
    network: Network,
    heads: Sequence[Head],
    data: Dataset,
    rows: int,
    most: int = BUCKETS[-1],
) -> Loop:
    """The loss and metrics of a batch, which has `rows` rows only if a result depends on that.

    Otherwise it has as many as suit the model, up to `most`.
    """
    with Pass(np.dtype(network.dtype), False, _STEP).entered() as forward:
        feed = Feed(forward, data, "run" if data.chosen is None else "order")
        reports, batchwise = _score(forward, network, heads, data, feed)
    if batchwise:
        return Loop(device, forward, feed, reports, rows, trains=False)
    roots = [node for report in reports for node in report.nodes]
    # A GPU holds each array of a step whole, and this keeps one within 64 MiB.
    work = max(products := products_per_row(roots), 64 * values_per_row(roots))
    rows = max(size for size in BUCKETS if size <= 16 or size * work <= _EVALUATION_WORK)
    # A step costs its longest row, and needs memory for that many steps of each.
    rows = min(rows, most, GROUP if feed.times else most)
    loop = Loop(device, forward, feed, reports, rows, trains=False, fixed_batch=False)
    loop.ill_suited = range(_WORTH_A_PROGRAM // max(1, products), min(rows // 2, _FEW_ROWS) + 1)
    return loop


def differentiation(
    device: Device,
    network: Network,
    heads: Sequence[Head],
    data: Dataset,
    rows: int,
    in_training: bool,
) -> Plan:
    """The gradient of a batch's loss for each trainable weight."""
    with Pass(np.dtype(network.dtype), in_training).entered() as forward:
        feed = Feed(forward, data, "all")
        loss = _score(forward, network, heads, data, feed).reports[0].nodes[0]
        slopes = gradients(loss, [weight.placeholder for weight in network.trainable_weights])
    return Plan(device, forward, feed, slopes, rows)
