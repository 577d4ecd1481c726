"""Tracing a batch's losses and metrics into the reports that a program gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph import integers, trees
from briskfit.graph.capture import Recording
from briskfit.graph.nodes import Node
from briskfit.graph.rows import ROW_SYMBOL, couples_rows
from briskfit.graph.tracer import Array, node_of, trace
from briskfit.nn import losses
from briskfit.nn.metrics.base import Batch, Metric
from briskfit.nn.objective import Head
from briskfit.nn.tracing.analysis import is_broadcast_against
from briskfit.nn.tracing.forward import Pass
from briskfit.nn.tracing.symbolic import open_shape
from briskfit.nn.weights import Weight


class Report(NamedTuple):
    """One entry of the history. Its two functions are as a `Metric`'s, but are told the rows."""

    name: str
    nodes: list[Node]
    #: What to add up over batches, given the values of `nodes` and the rows in each.
    widen: Callable[[Sequence[Values], Any], Sequence[Values]]
    #: The entry, given those sums and the rows in all.
    finish: Callable[[Sequence[Values], int], Any]


def _metric_report(name: str, nodes: list[Node], metric: Metric) -> Report:
    return Report(name, nodes, lambda x, _: metric.widen(x), lambda sums, _: metric.finish(*sums))


def _loss_report(name: str, loss: Node, stepwise: list[Node]) -> Report:
    """An epoch's loss weighs batches by their rows, but a term that is a mean over time by steps.

    `stepwise` has each such term, followed by its number of steps.
    """
    if not stepwise:
        return Report(name, [loss], lambda x, rows: [x[0] * rows], lambda x, rows: x[0] / rows)

    def widen(values: Sequence[Values], rows: Any) -> Sequence[Values]:
        terms, counts = values[1::2], values[2::2]
        return [(values[0] - sum(terms)) * rows, *map(np.multiply, terms, counts), *counts]

    def finish(sums: Sequence[Values], rows: int) -> Any:
        half = len(sums) // 2 + 1
        return sums[0] / rows + sum(map(losses.ratio, sums[1:half], sums[half:]))

    return Report(name, [loss, *stepwise], widen, finish)


def _check_shapes(y_true: Array, y_pred: Array, recordings: Sequence[Recording]) -> None:
    """Users' functions may take targets of any shape, but must not broadcast them by accident."""
    results = trees.leaves([recording.nodes for recording in recordings])
    if is_broadcast_against(y_true.node, y_pred.node, results):
        raise ShapeError(
            f"A loss or metric broadcasts y_true, of shape {open_shape(y_true)}, against the "
            f"predictions, of shape {open_shape(y_pred)}. Index them to one shape, as in "
            "y_true[:, 0] and y_pred[:, 0], or if it is meant, use np.broadcast_to on y_true."
        )


class Scored(NamedTuple):
    """A traced batch's reports, of which the first is the loss to minimise."""

    reports: list[Report]
    #: Whether any of them depends on how rows are grouped into batches.
    depends_on_batches: bool


def score(
    forward: Pass,
    heads: Sequence[Head],
    predictions: Sequence[Array],
    targets: Sequence[Array | None],
    sample_weights: Sequence[Array | None],
    trainable: Sequence[Weight],
) -> Scored:
    """Trace the losses and metrics of a batch."""
    terms, parts, measures = [], [], []
    stepwise: list[Node] = []
    of_rows, batchwise = [y_pred.node for y_pred in predictions], bool(forward.penalties)
    for head, y_pred, y_true, weights in zip(
        heads, predictions, targets, sample_weights, strict=True
    ):
        if y_true is None:
            continue
        # Labels go straight to integers: float32 could not tell large ones apart.
        if any(kind != "labels" for kind in head.targets):
            y_true = y_true.astype(forward.dtype)
        probabilities, known = y_pred, len(forward.recordings)
        if head.loss is not None:
            values = head.loss.values(y_true, y_pred).astype(forward.dtype)
            value = head.loss.reduce(values, weights)
            terms.append(value * head.loss_weight)
            steps = []
            if head.loss.reduction != "sum" and integers.leaves(*values.node.shape) - {ROW_SYMBOL}:
                steps = [value.node, node_of(values.size, forward.dtype)]
                stepwise += [terms[-1].node, steps[1]]
            parts.append(_loss_report(f"{head.name}_loss", value.node, steps))
            probabilities = head.loss.probabilities(y_pred)
            of_rows.append(values.node)
            batchwise |= head.loss.reduction in ("sum", "mean_with_sample_weight")
        for key, (metric, weighted) in head.metrics.items():
            batch = Batch(y_true, y_pred, probabilities, weights if weighted else None)
            sums = forward.apply(metric.sums, batch)
            nodes = [node_of(each, forward.dtype) for each in sums]
            measures.append(_metric_report(key, nodes, metric))
        _check_shapes(y_true, y_pred, forward.recordings[known:])
    of_rows += trees.leaves([recording.nodes for recording in forward.recordings])
    terms += map(trace, forward.penalties)
    if not terms:
        raise ArgumentError("There is nothing to minimise. Give compile a loss.")
    for weight in trainable:
        if weight.regularizer is not None:
            terms.append(np.sum(forward.apply(weight.regularizer, weight.value)))
    total = _loss_report("loss", node_of(sum(terms), forward.dtype), stepwise)
    reports = [total, *(parts if len(heads) > 1 else []), *measures]
    return Scored(reports, batchwise or couples_rows(of_rows))
