"""A network that can run: it reads users' inputs, and keeps the programs compiled for them."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from briskfit.backends import get_backend
from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentError, ShapeError
from briskfit.nn import revisions
from briskfit.nn.arrays import by_columns
from briskfit.nn.data import matching, sequences
from briskfit.nn.data.sequences import Column, Sequences
from briskfit.nn.models.network import Network
from briskfit.nn.programs import lookups
from briskfit.nn.programs.plans import Device, Plan
from briskfit.nn.tracing.symbolic import Symbolic
from briskfit.nn.weights import Weight

AnyPlan = TypeVar("AnyPlan", bound=Plan)
#: Data frames, by their names in errors.
Frames = dict[str, Any]

#: How many programs, and how many shortcuts to them, a model keeps.
_KEPT = 64

# Two threads must not both give a weight its home on the device. A forked child gets a new lock,
# since the thread that held the old one is not there to release it.
_planning = [threading.RLock()]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _planning.__setitem__(0, threading.RLock()))


def keep(cache: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    """Add an entry, in place of the oldest if there are too many."""
    cache[key] = value
    for old in list(cache)[:-_KEPT]:
        cache.pop(old, None)


class Runnable(Network):
    """The part of a model that forgets its programs whenever what they were made from changes."""

    def __init__(self, inputs: Any = None, outputs: Any = None, **options: Any) -> None:
        self._device_name = "cpu"
        self._threads: int | None = None
        self._plans: dict[Hashable, Any] = {}
        #: For the shape, strides and type of an array, the function that is all of `predict`.
        self._shortcuts: dict[Hashable, Callable[[Values], Values]] = {}
        #: For the form of plain (x, y, sample_weight), how it fits the model.
        self._matches: dict[Hashable, matching.Match] = {}
        #: The clock when the plans were last found current, and the last change that they know.
        self._checked = self._planned = -1
        self._listed_weights: list[Weight] = []
        #: The columns of the data frames that the model was fitted on, by argument.
        self._columns: dict[str, list[Any]] = {}
        self._sockets: tuple[list[str], list[Symbolic]] = ([], [])
        #: What is looked up in data of each form; `None` if no layer looks anything up.
        self._lookups: dict[Hashable, lookups.Lookups] | None = None
        #: Whether the inputs' shapes were taken from the first data.
        self._guessed_shapes = False
        super().__init__(inputs, outputs, **options)

    def _watched(self) -> list[Any]:
        """Everything that is compiled in."""
        return [*self._family(), *self.weights]

    def _forget_if_changed(self) -> None:
        now = revisions.latest
        if self._checked != now:
            watched = self._watched()
            self._listed_weights = [part for part in watched if isinstance(part, Weight)]
            newest = max(part._revision for part in watched)
            if newest != self._planned:
                self._plans, self._shortcuts, self._matches, self._planned = {}, {}, {}, newest
                self._sockets = (self.input_names, self.inputs)
                looks_up = any(hasattr(layer, "_looks_up") for layer in self._family())
                self._lookups = {} if looks_up else None
            self._checked = now

    def get_weights(self) -> list[Values]:
        """Copies of the weights' values."""
        # To list the weights would take `EarlyStopping` longer than a small epoch does.
        weights = self._listed_weights if self._checked == revisions.latest else self.weights
        return [weight.numpy() for weight in weights]

    def _plan(
        self, key: Hashable, make: Callable[[Device], AnyPlan], random_key: int
    ) -> tuple[AnyPlan, list[Values]]:
        """A current plan, made if need be, and its run-time arguments."""
        self._forget_if_changed()
        plan = self._plans.get(key)
        arguments = None if plan is None else plan.arguments(random_key)
        if arguments is None:
            with _planning[0]:
                plan = make(Device(get_backend(self._device_name), self._threads))
                self._forget_if_changed()
                keep(self._plans, key, plan)
            arguments = plan.arguments(random_key, retrace=False)
        return plan, arguments  # type: ignore[return-value]

    def _may_take_several(self) -> bool:
        """Whether an unbuilt model is to read a list of arrays of one length as several inputs."""
        return True

    def _named_inputs(self, x: Any, frames: Frames | None = None) -> dict[str, Column]:
        """`x` as an array for each input, by its name in errors. It builds an unbuilt model.

        The data frames among the inputs are entered in `frames`.
        """
        if self._inputs is None:
            self._specify(matching.first_shapes(x, self._may_take_several(), self._time_guess))
            self._guessed_shapes = True
        self._forget_if_changed()
        names, inputs = self._sockets
        given = matching.per_name(x, names, inputs[0].ndim, "x")
        arrays = {}
        for name, value, wanted in zip(names, given, inputs, strict=True):
            label = matching.label("x", name, len(names))
            if value is None:
                raise ArgumentError(f"{label} is missing.")
            value = self._with_fitted_columns(value, label)
            axis = sequences.time_axis(wanted.shape)
            column = sequences.as_column(value, label, axis, self._time_guess)
            if self._guessed_shapes and self._open_time(column, wanted):
                return self._named_inputs(x, frames)
            arrays[label] = matching.fit_input(column, wanted.shape, label)
            if frames is not None and hasattr(value, "columns"):
                frames[label] = value
        if len(arrays) > 1:
            matching.check_rows(arrays)
        columns = sequences.with_open_time(list(arrays.values()), [each.shape for each in inputs])
        return dict(zip(arrays, columns, strict=True))

    def _with_fitted_columns(self, value: Any, label: str) -> Any:
        """Any data frame, with the columns that the model was fitted on, in their order."""
        known = self._columns.get(label)
        return by_columns(value, known, label) if known and hasattr(value, "columns") else value

    @property
    def _time_guess(self) -> int:
        """Where time is, if the model's input does not show it."""
        return -1 if self.data_format == "channels_first" else 1

    def _open_time(self, column: Column, wanted: Symbolic) -> bool:
        """Let a model whose first data happened to have one length take others, if it can."""
        has_time = isinstance(column, Sequences) or wanted.ndim > 2 or self._lookups is not None
        if not has_time or wanted is not self._inputs or matching.fits(column.shape, wanted.shape):
            return False
        shape = list(wanted.shape)
        shape[self._time_guess] = None
        if matching.fits(column.shape, tuple(shape)):
            with contextlib.suppress(ShapeError):
                self._specify(tuple(shape))
        return wanted is not self._inputs
