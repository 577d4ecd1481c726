"""A trainer's model and loss as graphs over a batch, traced again only if they may have changed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from briskfit.errors import ShapeError, TraceError
from briskfit.fitting.calls import Values, agree
from briskfit.fitting.fingerprints import Memory, fingerprint
from briskfit.graph import primitives, trees
from briskfit.graph.capture import Recording
from briskfit.graph.evaluator import evaluate
from briskfit.graph.nodes import Node
from briskfit.graph.program import ROWS
from briskfit.graph.refusals import scope
from briskfit.graph.tracer import Array, node_of, trace, tracing
from briskfit.graph.vmap import vmap
from briskfit.nn.arrays import same_but_for_last_axis
from briskfit.nn.losses import Loss
from briskfit.nn.tracing.forward import is_builtin


class Model(NamedTuple):
    """The user's `function(params, sample[, extra])`."""

    function: Callable[..., Any]
    extra: Any

    def __call__(self, params: Any, sample: Any) -> Any:
        if self.extra is None:
            return self.function(params, sample)
        return self.function(params, sample, self.extra)


class Part(NamedTuple):
    """A graph, whose last `inputs` have the captured `values`.

    A model's first inputs are the parameters and x, and a loss's first is y.
    """

    node: Node
    inputs: tuple[Node, ...]
    values: list[Values]


#: All trainers share these, since tracing takes as long as a hundred small steps.
_models: Memory[Part] = Memory()
_losses: Memory[Part] = Memory()


class Recorder:
    """Keeps one trainer's last graphs, which is quicker than looking them up."""

    def __init__(self) -> None:
        self._model: tuple[Hashable, Part] | None = None
        self._loss: tuple[Hashable, Part] | None = None
        self._checked: Node | None = None

    def model(self, model: Model, params: Values, x: Values) -> Part:
        """The predictions for a batch. Raises `TraceError` if the model cannot be followed."""
        mark = fingerprint(model.function)
        key = mark and (mark, x.shape[1:], x.dtype, params.shape, params.dtype)
        if model.extra is None:
            return self._recall(key, model, params, x, [])
        # The float arrays in `extra` are inputs, so new values in them need no new trace.
        leaves = trees.leaves(model.extra)
        arrays = [np.asarray(leaf, params.dtype) for leaf in leaves if _is_input(leaf)]
        others = fingerprint(tuple(leaf for leaf in leaves if not _is_input(leaf)))
        nest = trees.map_leaves(lambda leaf: leaf.shape if _is_input(leaf) else 0, model.extra)
        key = None if key is None or others is None else (key, others, repr(nest))
        try:
            part = self._recall(key, model, params, x, arrays)
        except TraceError:
            if not arrays:
                raise
            # The model needs them as plain arrays. What it makes of them is read at each call.
            return self._record(model, params, x, [])
        return part._replace(values=arrays + part.values) if arrays else part

    def _recall(
        self, key: Hashable, model: Model, params: Values, x: Values, arrays: list[Values]
    ) -> Part:
        if key is None or self._model is None or self._model[0] != key:
            part = _models.get(key) or _models.keep(key, self._record(model, params, x, arrays))
            self._model = key, part
        return self._model[1]

    def _record(self, model: Model, params: Values, x: Values, arrays: list[Values]) -> Part:
        given = [params, x[0], *arrays]
        inputs = [
            primitives.placeholder(array.shape, array.dtype, ("given", position))
            for position, array in enumerate(given)
        ]

        def run() -> Array:
            vector, sample, *rest = map(trace, inputs)
            extra = model.extra
            if arrays:
                extra = trees.map_leaves(lambda x: rest.pop(0) if _is_input(x) else x, extra)
            return trace(node_of(Model(model.function, extra)(vector, sample), params.dtype))

        try:
            with scope("Trainer"):
                recording = Recording(run, "model", params.dtype)
        except Exception as error:  # Users' code can fail on a tracer in any way.
            raise TraceError(str(error)) from error
        inputs += recording.captures
        if recording.nodes is not self._checked:
            values = dict(zip(inputs, given + recording.values, strict=True))
            with np.errstate(all="ignore"):
                expected = np.asarray(model(params.copy(), x[0].copy()))
            found = evaluate([recording.nodes], values)[0]
            if found.shape != expected.shape or not agree(found, expected.astype(params.dtype)):
                raise TraceError("The traced model gives other results than a plain call of it.")
            self._checked = recording.nodes
        prediction, inputs[1] = _over_rows(recording.nodes, inputs[1])
        return Part(prediction, tuple(inputs), recording.values)

    def loss(self, loss: Loss, prediction: Node, y: Values) -> Part:
        """The cost of a batch."""
        key = loss, loss._revision, prediction, y.shape[1:]
        if self._loss is not None and self._loss[0] == key:
            return self._loss[1]
        known = _loss_fingerprint(loss)
        shared = known and (known, prediction, y.shape[1:])
        part = _losses.get(shared) or _losses.keep(shared, trace_loss(loss, prediction, key[-1]))
        if part.node.shape:
            raise ShapeError("A trainer's loss must be one number. Leave out reduction=None.")
        # A user's function can change with no new revision of the loss that holds it.
        self._loss = (key, part) if _is_ours(loss) else None
        return part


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

    if _is_ours(loss):
        with tracing(prediction.dtype):
            return Part(run().node, (y,), [])
    with scope("Trainer"):
        recording = Recording(run, "loss", prediction.dtype)
    return Part(recording.nodes, (y, *recording.captures), recording.values)


def _is_ours(loss: Loss) -> bool:
    return is_builtin(type(loss)) and is_builtin(getattr(loss, "function", type(loss)))


def _loss_fingerprint(loss: Loss) -> Hashable | None:
    """A user's subclass may read anything, so it has none."""
    public = [value for name, value in vars(loss).items() if name[0] != "_"]
    # Our own functions are known by their identity.
    ours = [value for value in public if type(value) is FunctionType and is_builtin(value)]
    others = fingerprint(tuple(value for value in public if all(value is not x for x in ours)))
    return (type(loss), others, *ours) if is_builtin(type(loss)) and others is not None else None


def _is_input(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind == "f"


@functools.lru_cache(maxsize=64)
def _over_rows(output: Node, sample: Node) -> tuple[Node, Node]:
    rows = primitives.placeholder((ROWS, *sample.shape), sample.dtype, "samples")
    return vmap([output], {sample: rows}, ROWS)[0], rows
