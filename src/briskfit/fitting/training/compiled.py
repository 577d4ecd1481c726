"""A model of one sample, and its loss, as native code over a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from briskfit.backends import get_backend
from briskfit.errors import ShapeError, TraceError
from briskfit.fitting.fingerprints import fingerprint
from briskfit.fitting.traced import Values, agree
from briskfit.fitting.training.gradients import gradient
from briskfit.graph import primitives, trees
from briskfit.graph.capture import Recording
from briskfit.graph.evaluator import evaluate
from briskfit.graph.nodes import Node
from briskfit.graph.program import ROWS, Program
from briskfit.graph.refusals import scope
from briskfit.graph.tracer import Array, node_of, trace, tracing
from briskfit.graph.vmap import vmap
from briskfit.nn.arrays import same_but_for_last_axis
from briskfit.nn.losses import Loss
from briskfit.nn.tracing.forward import is_builtin


class Options(NamedTuple):
    mode: str
    criticality: int
    device: str
    threads: int | None


class Part(NamedTuple):
    """A graph whose `inputs` are the parameters, the data, and then the captured `values`."""

    node: Node
    inputs: tuple[Node, ...]
    values: list[Values]


def call_model(model: Callable[..., Any], params: Any, sample: Any, extra: Any) -> Any:
    return model(params, sample) if extra is None else model(params, sample, extra)


def batch_cost(loss: Loss, y: Array, prediction: Array) -> Array:
    """A model of one output is given a last axis, since losses take their mean along that."""
    prediction = prediction if prediction.ndim > 1 else prediction[:, None]
    if loss.targets != "labels" and same_but_for_last_axis(y.shape, prediction.shape):
        y = y.reshape(prediction.shape)
    return loss.reduce(loss.call(y, prediction))


def trace_loss(loss: Loss, prediction: Node, y_shape: tuple[int, ...]) -> Part:
    y = primitives.placeholder((ROWS, *y_shape), prediction.dtype, "targets")

    def run() -> Array:
        return trace(node_of(batch_cost(loss, trace(y), trace(prediction)), prediction.dtype))

    if is_builtin(getattr(loss, "function", loss.call)):
        with tracing(prediction.dtype):
            return Part(run().node, (y,), [])
    with scope("Trainer"):
        recording = Recording(run, "loss", prediction.dtype)
    return Part(recording.nodes, (y, *recording.captures), recording.values)


def _is_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind == "f"


@functools.lru_cache(maxsize=64)
def _over_rows(output: Node, sample: Node) -> tuple[Node, Node]:
    rows = primitives.placeholder((ROWS, *sample.shape), sample.dtype, "samples")
    return vmap([output], {sample: rows}, ROWS)[0], rows


class Tracing:
    """Traces a trainer's functions at each call, unless it can tell that they have not changed."""

    def __init__(self) -> None:
        self._model: tuple[Hashable, Part, bool] | None = None
        self._loss: tuple[Hashable, Part] | None = None
        self._checked: Node | None = None

    def model(self, model: Callable[..., Any], params: Values, x: Values, extra: Any) -> Part:
        """The predictions for a batch. Raises `TraceError` if the model cannot be followed."""
        mark = fingerprint(model)
        key = mark and (mark, x.shape[1:], x.dtype)
        arrays = []
        if extra is not None:
            leaves = trees.leaves(extra)
            arrays = [np.asarray(leaf, params.dtype) for leaf in leaves if _is_array(leaf)]
            others = fingerprint(tuple(leaf for leaf in leaves if not _is_array(leaf)))
            nest = trees.map_leaves(lambda leaf: leaf.shape if _is_array(leaf) else 0, extra)
            key = None if key is None or others is None else (key, others, nest)
        if key is None or self._model is None or self._model[0] != key:
            try:
                self._model = (key, self._record(model, params, x, extra, arrays), True)
            except TraceError:
                if not arrays:
                    raise
                # Arrays that are captured, and not traced, must be read again at the next call.
                self._model = (None, self._record(model, params, x, extra, []), False)
        _, part, takes_arrays = self._model
        return part._replace(values=arrays + part.values) if arrays and takes_arrays else part

    def _record(
        self, model: Callable[..., Any], params: Values, x: Values, extra: Any, arrays: list[Values]
    ) -> Part:
        given = [params, x[0], *arrays]
        inputs = [
            primitives.placeholder(a.shape, a.dtype, ("given", i)) for i, a in enumerate(given)
        ]

        def run() -> Array:
            vector, sample, *rest = map(trace, inputs)
            others = trees.map_leaves(lambda a: rest.pop(0) if rest and _is_array(a) else a, extra)
            result = call_model(model, vector, sample, others if arrays else extra)
            return trace(node_of(result, params.dtype))

        try:
            with scope("Trainer"):
                recording = Recording(run, "model", params.dtype)
        except Exception as error:  # Users' code can fail on a tracer in any way.
            raise TraceError(str(error)) from error
        inputs += recording.captures
        if recording.nodes is not self._checked:
            values = dict(zip(inputs, given + recording.values, strict=True))
            with np.errstate(all="ignore"):
                expected = np.asarray(call_model(model, params.copy(), x[0].copy(), extra))
            found = evaluate([recording.nodes], values)[0]
            if found.shape != expected.shape or not agree(found, expected.astype(params.dtype)):
                raise TraceError("The traced model gives other results than a plain call of it.")
            self._checked = recording.nodes
        prediction, inputs[1] = _over_rows(recording.nodes, inputs[1])
        return Part(prediction, tuple(inputs), recording.values)

    def loss(self, loss: Loss, prediction: Node, y: Values) -> Part:
        function = getattr(loss, "function", loss.call)
        mark = is_builtin(function) or fingerprint(function)
        key = (mark, loss, loss._revision, prediction, y.shape[1:]) if mark else None
        if key is None or self._loss is None or self._loss[0] != key:
            self._loss = (key, trace_loss(loss, prediction, y.shape[1:]))
            if self._loss[1].node.shape:
                raise ShapeError("A trainer's loss must be one number. Leave out reduction=None.")
        return self._loss[1]


def _typical_rows(rows: int) -> int:
    return 64 if rows < 512 else 4096 if rows < 32768 else 1 << 17


@functools.lru_cache(maxsize=128)
def _compile(
    outputs: tuple[Node, ...], inputs: tuple[Node, ...], rows: int, options: Options
) -> Callable[..., list[Values]]:
    program = Program(inputs, outputs, hints={"rows": rows})
    return get_backend(options.device).compile(program, threads=options.threads).call


_gradient = functools.lru_cache(maxsize=64)(gradient)


def predict(model: Part, params: Values, x: Values, options: Options) -> Values:
    run = _compile((model.node,), model.inputs, _typical_rows(len(x)), options)
    return run(params, x, *model.values)[0]


class CompiledCost:
    """Programs are compiled when they are first needed, for batches of about that many rows."""

    def __init__(self, model: Part, loss: Part, options: Options) -> None:
        self.model, self.loss, self._options = model, loss, options
        self._calls: dict[Hashable, Callable[..., list[Values]]] = {}

    @functools.cached_property
    def _derivative(self) -> tuple[Node, str]:
        return _gradient(self.loss.node, self.model.node, self.model.inputs[0], *self._options[:2])

    @property
    def mode(self) -> str:
        return self._derivative[1]

    @property
    def gradient(self) -> Node:
        return self._derivative[0]

    def run(
        self, build: Build, params: Values, x: Values, y: Values, *rest: Values
    ) -> list[Values]:
        """Run what `build` makes of this cost: some outputs, and the inputs that `rest` are for."""
        rows = _typical_rows(len(x))
        call = self._calls.get((build, rows))
        if call is None:
            outputs, others = build(self)
            inputs = (*self.model.inputs, *self.loss.inputs, *others)
            call = self._calls[build, rows] = _compile(outputs, inputs, rows, self._options)
        return call(params, x, *self.model.values, y, *self.loss.values, *rest)

    def value(self, params: Values, x: Values, y: Values) -> float:
        return float(self.run(_value, params, x, y)[0])

    def value_and_gradient(self, params: Values, x: Values, y: Values) -> tuple[float, Values]:
        value, slope = self.run(_value_and_gradient, params, x, y)
        return float(value), slope


Nodes = tuple[Node, ...]
Build = Callable[[CompiledCost], tuple[Nodes, Nodes]]


def _value(cost: CompiledCost) -> tuple[Nodes, Nodes]:
    return (cost.loss.node,), ()


def _value_and_gradient(cost: CompiledCost) -> tuple[Nodes, Nodes]:
    return (cost.loss.node, cost.gradient), ()
