"""A network that runs: it takes in arrays, keeps its compiled programs, and predicts."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from briskfit.backends import get_backend
from briskfit.backends.protocol import Values
from briskfit.graph import trees
from briskfit.graph.nodes import Node
from briskfit.nn import datasets, revisions
from briskfit.nn.arguments import reject, whole
from briskfit.nn.arrays import as_array, as_nest, by_columns
from briskfit.nn.forward import active
from briskfit.nn.network import Network
from briskfit.nn.plans import Device, Plan
from briskfit.nn.programs import Prediction, bucket
from briskfit.nn.progress import check_verbose
from briskfit.nn.seeds import key_of
from briskfit.nn.symbolic import Symbolic, open_shape

AnyPlan = TypeVar("AnyPlan", bound=Plan)

#: How many programs, and how many shortcuts to them, a model keeps.
_KEPT = 64

# Two threads must not both give a weight its home on the device. A forked child gets a new lock,
# since the thread that held the old one is not there to release it.
_planning = [threading.RLock()]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _planning.__setitem__(0, threading.RLock()))


class Predictor(Network):
    """The part of a model that needs no `compile`."""

    def __init__(self, inputs: Any = None, outputs: Any = None, **options: Any) -> None:
        self._device_name = "cpu"
        self._threads: int | None = None
        self._plans: dict[Hashable, Any] = {}
        #: For the shape and type of an array, the native function that is all of `predict`.
        self._shortcuts: dict[Hashable, Callable[..., list[Values]]] = {}
        #: The clock when the plans were last found current, and the last change that they know.
        self._checked = self._planned = -1
        #: The columns of the data frames that the model was fitted on, by argument.
        self._columns: dict[str, list[Any]] = {}
        self._sockets: tuple[list[str], list[Symbolic]] = ([], [])
        super().__init__(inputs, outputs, **options)

    def _watched(self) -> list[Any]:
        """Everything that is compiled in."""
        return [*self._family(), *self.weights]

    def _forget_if_changed(self) -> None:
        now = revisions.latest
        if self._checked != now:
            newest = max(part._revision for part in self._watched())
            if newest != self._planned:
                self._plans, self._shortcuts, self._planned = {}, {}, newest
                self._sockets = (self.input_names, self.inputs)
            self._checked = now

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
                if len(self._plans) >= _KEPT:
                    del self._plans[next(iter(self._plans))]
                self._plans[key] = plan
            arguments = plan.arguments(random_key, retrace=False)
        return plan, arguments  # type: ignore[return-value]

    def _named_inputs(self, x: Any, remember: bool = False) -> dict[str, Values]:
        """`x` as an array for each input, by its name in errors. It builds an unbuilt model."""
        if self._inputs is None:
            self._specify(_first_shapes(x))
        self._forget_if_changed()
        names, inputs = self._sockets
        given = datasets.per_name(x, names, [inputs[0].ndim], "x")
        arrays = {}
        for name, value, wanted in zip(names, given, inputs, strict=True):
            label = datasets.label("x", name, len(names))
            if hasattr(value, "columns"):
                value = by_columns(value, self._columns.get(label) or list(value.columns), label)
            arrays[label] = datasets.fit_input(value, wanted.shape, label)
            if remember and hasattr(value, "columns"):
                self._columns[label] = list(value.columns)
        if len(arrays) > 1:
            datasets.check_rows(arrays)
        return arrays

    def predict(self, x: Any, batch_size: int | None = None, verbose: Any = 0, **rest: Any) -> Any:
        """The outputs for `x`: an array, a data frame, or a list or dict with one for each input.

        `batch_size` (32 by default) matters only if one of the layers lets rows affect each other.
        """
        if type(x) is np.ndarray and not (batch_size or verbose or rest):
            native = self._shortcuts.get((x.shape, x.dtype))
            if native is not None and self._checked == revisions.latest and x.flags.aligned:
                return native(x)[0]
        reject("predict", rest)
        rows = 32 if batch_size is None else whole("batch_size", batch_size)
        began, speaks = time.perf_counter(), check_verbose(verbose)
        outputs = self._predict(x, batch_size=rows)
        if speaks:
            print(f"Predicted in {time.perf_counter() - began:.3g}s")
        return outputs

    def predict_on_batch(self, x: Any) -> Any:
        """The outputs for `x`, taken as one batch."""
        return self(x)

    def activations(self, x: Any) -> list[Any]:
        """The output of each layer but the inputs. A layer used twice gives a list of two."""
        return self._predict(x, every_layer=True)

    def __call__(self, inputs: Any, *arguments: Any, **options: Any) -> Any:
        if type(inputs) is np.ndarray and not (arguments or options) and active.get() is None:
            known = (inputs.shape, inputs.dtype) in self._shortcuts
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
        every_layer: bool = False,
    ) -> Any:
        arrays = list(self._named_inputs(x).values())
        rows = len(arrays[0])
        options = (bucket(rows), training, every_layer)
        self._random_calls += 1
        plan, arguments = self._plan(
            (*options, *[(array.shape[1:], array.dtype) for array in arrays]),
            lambda device: Prediction(device, self, arrays, *options),
            key_of(self._random_seed, self._random_calls),
        )
        native = plan.executable.call
        if plan.depends_on_batches and batch_size is not None:
            results = _in_batches(native, arrays, arguments, batch_size)
        else:
            results = native(*arrays, *arguments)
        if not isinstance(plan.nesting, Node):
            return trees.refill(plan.nesting, results)
        if plan.is_closed and x is arrays[0] and not (training or plan.depends_on_batches):
            if len(self._shortcuts) >= _KEPT:
                self._shortcuts = {}
            self._shortcuts[x.shape, x.dtype] = native
        return results[0]


def _first_shapes(x: Any) -> Any:
    """The shapes to build a model for. One axis alone is read as one feature."""

    def shape(value: Any) -> Any:
        sizes = open_shape(as_array(value, "x"))
        return sizes if len(sizes) > 1 else (None, 1)

    x = as_nest(x)
    if isinstance(x, dict):
        return {name: shape(value) for name, value in x.items()}
    several = isinstance(x, list | tuple) and x and min(np.ndim(each) for each in x) > 1
    if several and len(x) > 1:
        return [shape(each) for each in x]
    return shape(x[0] if several else x)


def _in_batches(
    native: Callable[..., list[Values]],
    arrays: Sequence[Values],
    arguments: Sequence[Values],
    batch_size: int,
) -> list[Values]:
    batches = [
        native(*[array[start : start + batch_size] for array in arrays], *arguments)
        for start in range(0, len(arrays[0]), batch_size)
    ]
    return [np.concatenate(list(map(np.atleast_1d, parts))) for parts in zip(*batches, strict=True)]
