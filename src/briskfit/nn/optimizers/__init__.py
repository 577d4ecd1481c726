"""Optimizers, each a pure rule from a gradient and its slots to a change and new slots."""

from __future__ import annotations

from typing import Any

from briskfit.errors import ArgumentError
from briskfit.nn.arguments import look_up
from briskfit.nn.optimizers.base import Optimizer
from briskfit.nn.optimizers.full_batch import Quickprop, RProp
from briskfit.nn.optimizers.stochastic import SGD, Adagrad, Adam, AdamW, RMSprop
from briskfit.nn.optimizers.variants import Adadelta, Adamax

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Optimizer",
    "Quickprop",
    "RMSprop",
    "RProp",
    "get",
]

_NAMES: dict[str, type[Optimizer]] = {
    kind.__name__.lower(): kind
    for kind in (SGD, Adam, AdamW, Adamax, RMSprop, Adagrad, Adadelta, RProp, Quickprop)
}


def get(identifier: Any) -> Optimizer:
    """An optimizer from its name or an instance."""
    if isinstance(identifier, Optimizer):
        return identifier
    if isinstance(identifier, type):
        raise ArgumentError(f"Pass an instance as the optimizer: {identifier.__name__}().")
    return look_up("optimizer", identifier, _NAMES)()
