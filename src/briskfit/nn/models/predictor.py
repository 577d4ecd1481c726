"""A network that runs: it takes in arrays, keeps its compiled programs, and predicts."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from briskfit.backends import get_backend
from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentError, ShapeError
from briskfit.extras import is_lazy
from briskfit.graph import trees
from briskfit.graph.nodes import Node
from briskfit.nn import revisions
from briskfit.nn.arguments import one_of, reject, whole
from briskfit.nn.arrays import as_array, by_columns
from briskfit.nn.callbacks.progress import check_verbose
from briskfit.nn.data import matching, sequences, streams
from briskfit.nn.data.datasets import Dataset, bucket
from briskfit.nn.data.sequences import Column, Sequences
from briskfit.nn.models.network import Network
from briskfit.nn.programs import lookups
from briskfit.nn.programs.feeds import GROUP
from briskfit.nn.programs.plans import Device, Plan
from briskfit.nn.programs.predictions import Outputs, Prediction, joined
from briskfit.nn.seeds import key_of
from briskfit.nn.tracing.forward import active
from briskfit.nn.tracing.symbolic import Symbolic
from briskfit.nn.weights import Weight

AnyPlan = TypeVar("AnyPlan", bound=Plan)
#: Data frames, by their names in errors.
Frames = dict[str, Any]

#: How many programs, and how many shortcuts to them, a model keeps.
_KEPT = 64
#: NumPy's module has a `__getattr__`, which keeps Python from caching where its names are.
_ARRAY = np.ndarray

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


class Predictor(Network):
    """The part of a model that needs no `compile`."""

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

    def _check_lookups(self, data: Dataset, names: Sequence[str]) -> lookups.Lookups:
        """Raise for the first row that gives a layer such as `Embedding` a wrong index."""
        if self._lookups is None:
            return lookups.Lookups([], [])
        data = Dataset(data.inputs, [], [])
        found = self._lookups.get(data.signature) or lookups.find(self, data)
        self._lookups[data.signature] = found
        lookups.check_direct(found, data, names)
        if found.computed:
            plan, arguments = self._prediction(data, False, lookups.wrong_rows)
            lookups.check_computed(found, plan.run(data, arguments, None))
        return found

    def predict(self, x: Any, batch_size: int | None = None, verbose: Any = 0, **rest: Any) -> Any:
        """The outputs for `x`: an array, a data frame, or a list or dict with one for each input.

        An input may be a list of sequences; outputs that have steps are then lists too. `x` may
        also be an iterable of batches, of which `steps=` takes that many.
        `batch_size` (32 by default) matters only if one of the layers lets rows affect each other.
        Dask arrays give lazy results.
        """
        if type(x) is not _ARRAY and hasattr(x, "columns"):
            x = as_array(self._with_fitted_columns(x, "x"), "x")
        if type(x) is _ARRAY and not (batch_size or verbose or rest):
            native = self._shortcuts.get((x.shape, x.strides, x.dtype))
            if native is not None and self._checked == revisions.latest and x.flags.aligned:
                return native(x)
        steps = rest.pop("steps", None) if streams.is_stream(x) else None
        reject("predict", rest)
        rows = 32 if batch_size is None else whole("batch_size", batch_size)
        began, speaks = time.perf_counter(), check_verbose(verbose)
        if streams.is_stream(x):
            outputs = self._predict_batches(streams.Stream(x, steps))
        else:
            outputs = self._predict(x, batch_size=rows)
        if speaks:
            print(f"Predicted in {time.perf_counter() - began:.3g}s")
        return outputs

    def predict_on_batch(self, x: Any) -> Any:
        """The outputs for `x`, taken as one batch."""
        return self(x)

    def activations(self, x: Any) -> list[Any]:
        """The output of each layer but the inputs. A layer used twice gives a list of two."""
        return self._predict(x, outputs_of=Network._layer_outputs)

    def export(self, filepath: str | os.PathLike[str], format: str = "onnx", **rest: Any) -> None:
        """Write what `predict` computes as an ONNX file, in which the batch may have any size."""
        from briskfit.nn.export import export

        reject("export", rest)
        one_of("format", format, "onnx")
        export(self, filepath)

    def __call__(self, inputs: Any, *arguments: Any, **options: Any) -> Any:
        if type(inputs) is np.ndarray and not (arguments or options) and active.get() is None:
            known = (inputs.shape, inputs.strides, inputs.dtype) in self._shortcuts
            return self.predict(inputs) if known else self._predict(inputs)
        return super().__call__(inputs, *arguments, **options)

    def _call_on_arrays(self, inputs: Any, arguments: Any, options: Any) -> Any:
        if arguments or set(options) - {"training"}:
            return super()._call_on_arrays(inputs, arguments, options)
        return self._predict(inputs, training=bool(options.get("training")))

    def _predict(
        self,
        x: Any,
        batch_size: int | None = None,
        training: bool = False,
        outputs_of: Outputs = Network._outputs_for,
    ) -> Any:
        given = x.values() if isinstance(x, dict) else x if isinstance(x, list | tuple) else [x]
        if any(map(is_lazy, given)) and not training and outputs_of is Network._outputs_for:
            from briskfit.nn.models import lazy

            return lazy.predict(self, x, batch_size)
        inputs = self._named_inputs(x)
        data = Dataset(list(inputs.values()), [], [])
        found = self._check_lookups(data, list(inputs))
        self._random_calls += 1
        plan, arguments = self._prediction(data, training, outputs_of)
        results = plan.run(data, arguments, batch_size)
        if not isinstance(plan.nesting, Node):
            return trees.refill(plan.nesting, results)
        is_plain = type(x) is np.ndarray and not (training or found.computed)
        if is_plain and (form := (x.shape, x.strides, x.dtype)) not in self._shortcuts:
            native = plan.shortcut(x, data, [each for _, each in found.direct])
            if native is not None:
                keep(self._shortcuts, form, native)
        return results[0]

    def _prediction(
        self, data: Dataset, training: bool, outputs_of: Outputs
    ) -> tuple[Prediction, list[Values]]:
        rows = min(data.rows, GROUP) if data.sequences else data.rows
        options = (bucket(rows), training, outputs_of)
        return self._plan(
            (*options, data.signature),
            lambda device: Prediction(device, self, data, *options),
            key_of(self._random_seed, self._random_calls),
        )

    def _predict_batches(self, stream: streams.Stream) -> Any:
        batches = []
        for item in stream:
            # A list of arrays is (x, y) as PyTorch's loader gives it, or else several inputs.
            ranks = [1] if self._inputs is None else [each.ndim for each in self.inputs]
            whole_item = len(ranks) > 1 and isinstance(item, list) and hasattr(item[0], "ndim")
            outputs = self._predict(item if whole_item else streams.unpacked(item, ranks[0])[0])
            batches.append([outputs] if isinstance(self._outputs, Symbolic) else outputs)
        return joined(self._outputs, batches)
