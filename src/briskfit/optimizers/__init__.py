"""Optimizers. Each takes weight decay, clipping, and a schedule as its learning rate."""

from briskfit.nn.optimizers import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Optimizer,
    Quickprop,
    RMSprop,
    RProp,
    get,
)
from briskfit.optimizers import schedules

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
    "schedules",
]
