"""Objects that `fit` calls between epochs and batches, and `Callback`, the base of users' own."""

from briskfit.nn.callbacks.base import Callback, LambdaCallback
from briskfit.nn.callbacks.history import History
from briskfit.nn.callbacks.monitors import EarlyStopping
from briskfit.nn.callbacks.rates import LearningRateScheduler, ReduceLROnPlateau
from briskfit.nn.callbacks.writers import CSVLogger, ModelCheckpoint

__all__ = [
    "CSVLogger",
    "Callback",
    "EarlyStopping",
    "History",
    "LambdaCallback",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "ReduceLROnPlateau",
]
