"""The values of a model's weights and of its optimizer's slots, as entries of a file.

The arrays of entries that were read belong to nobody else, so weights take them with no copy.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import ShapeError
from briskfit.nn.configurable import Config
from briskfit.nn.layers.base import Layer
from briskfit.nn.optimizers import Optimizer
from briskfit.nn.weights import Weight


def _owned(model: Layer) -> list[tuple[Layer, Weight]]:
    """Each weight with its layer, in the order of `weights`."""
    return [(layer, w) for layer in model._family() for w in layer._parameters + layer._statistics]


def weight_entries(model: Layer) -> list[Config]:
    return [
        {
            "name": weight.name,
            "values": weight.numpy(),
            "trainable": bool(weight.trainable),
            "frozen": not layer.trainable,
            "assigned": weight._assigned,
        }
        for layer, weight in _owned(model)
    ]


def _check_count(model: Layer, weights: int, entries: int) -> None:
    if entries != weights:
        hint = "Load it into a model with the same layers."
        hint = hint if model.built else "Build it first: give it an Input, or call build."
        raise ShapeError(f"The file has {entries} weights, but {model.name} has {weights}. {hint}")


def _assign(weight: Weight, values: Values, entry: Config) -> None:
    weight.adopt(values)
    # Statistics that were never adapted must not pass for adapted ones.
    weight._assigned = entry["assigned"] is True


def assign_weights(model: Layer, entries: Sequence[Config], skip_mismatch: bool = False) -> None:
    """Overwrite every weight, or none if any does not fit."""
    weights = model.weights
    _check_count(model, len(weights), len(entries))
    checked = [
        (weight, weight.checked(entry["values"], copy=False), entry)
        for weight, entry in zip(weights, entries, strict=True)
        if not skip_mismatch or np.shape(entry["values"]) == weight.shape
    ]
    for weight, values, entry in checked:
        _assign(weight, values, entry)


def restore_weights(model: Layer, entries: Sequence[Config], builds: Sequence[Any]) -> None:
    """Give a model that was just made its weights' values, names and roles."""
    owned = _owned(model)
    if len(owned) < len(entries):
        # Parts that the model's own pass does not reach, such as a decoder, are built as they were.
        for place, arguments in enumerate(builds):
            if arguments is not None and not (layer := model._family()[place]).built:
                layer.build(*arguments)
        owned = _owned(model)
    _check_count(model, len(owned), len(entries))
    for (layer, weight), entry in zip(owned, entries, strict=True):
        _assign(weight, weight.checked(entry["values"], copy=False), entry)
        weight.name = str(entry["name"])
        weight.trainable = entry["trainable"] is True and weight in set(layer._parameters)
        layer._trainable = entry["frozen"] is not True


def build_entries(model: Layer) -> list[Any]:
    """What `build` was given, for the model and each layer in it, depth first."""
    return [layer._built_with for layer in model._family()]


def slot_entries(model: Layer, optimizer: Optimizer) -> list[list[Any]]:
    """For each weight, its slots' values: none if it has never been trained."""
    return [
        [slot.numpy() for slot in optimizer.slots(weight)] if weight in optimizer._slots else []
        for weight in model.weights
    ]


def restore_slots(model: Layer, optimizer: Optimizer, entries: Sequence[Sequence[Any]]) -> None:
    for weight, arrays in zip(model.weights, entries, strict=True):
        if arrays:
            for slot, values in zip(optimizer.slots(weight), arrays, strict=True):
                slot.adopt(slot.checked(values, copy=False))
