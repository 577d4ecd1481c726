"""The table that `summary` prints."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from briskfit.graph import trees
from briskfit.nn.layers.base import Layer
from briskfit.nn.tracing.symbolic import Call
from briskfit.nn.weights import Weight


def _count(weights: Sequence[Weight]) -> str:
    return f"{sum(math.prod(weight.shape) for weight in weights):,}"


def summarise(model: Layer, uses: Mapping[Layer, Sequence[Call]]) -> str:
    """A line for each layer. What feeds each is shown unless the layers form one chain."""
    rows = [["Layer (type)", "Output shape", "Params", "Connected to"]]
    chain, previous = True, None
    for layer, calls in uses.items():
        own = calls or ([layer._first_call] if layer._first_call else [])
        outputs = trees.leaves([call.outputs for call in own])
        shapes = ", ".join(dict.fromkeys(str(output.shape) for output in outputs)) or "?"
        sources = [source.name for call in calls for source in call.sources]
        chain &= previous is None or sources in ([], [previous])
        previous = layer.name
        count = _count(layer.weights) if layer.built else "0 (unbuilt)"
        rows.append([f"{layer.name} ({type(layer).__name__})", shapes, count, ", ".join(sources)])
    columns = list(zip(*rows, strict=True))[: 3 if chain else 4]
    widths = [max(map(len, column)) for column in columns]
    lines = [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<><", widths, strict=False)
        ).rstrip()
        for row in rows
    ]
    rule = "-" * (sum(widths) + 2 * len(widths) - 2)
    totals = [
        f"Total params: {_count(model.weights)}",
        f"Trainable params: {_count(model.trainable_weights)}",
        f"Non-trainable params: {_count(model.non_trainable_weights)}",
    ]
    return "\n".join([f'Model: "{model.name}"', lines[0], rule, *lines[1:], rule, *totals])
