"""A network that predicts."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.extras import is_lazy
from briskfit.graph import trees
from briskfit.graph.nodes import Node
from briskfit.nn import revisions
from briskfit.nn.arguments import one_of, reject, whole
from briskfit.nn.arrays import as_array
from briskfit.nn.callbacks.progress import check_verbose
from briskfit.nn.data import streams
from briskfit.nn.data.datasets import Dataset, bucket
from briskfit.nn.models.network import Network
from briskfit.nn.models.runnable import Runnable, keep
from briskfit.nn.programs import lookups
from briskfit.nn.programs.feeds import GROUP
from briskfit.nn.programs.predictions import Outputs, Prediction, joined
from briskfit.nn.seeds import key_of
from briskfit.nn.tracing.forward import active
from briskfit.nn.tracing.symbolic import Symbolic

#: NumPy's module has a `__getattr__`, which keeps Python from caching where its names are.
_ARRAY = np.ndarray


class Predictor(Runnable):
    """The part of a model that needs no `compile`."""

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
