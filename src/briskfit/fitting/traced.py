"""A model function as a graph with exact derivatives, when the tracer can follow it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from briskfit.autodiff import rules
from briskfit.autodiff.forward import push_forward
from briskfit.errors import ShapeError
from briskfit.fitting.calls import Call, Values, agree, private_copy
from briskfit.fitting.factors import gather_scalars
from briskfit.fitting.fingerprints import Memory, fingerprint
from briskfit.fitting.replay import Replay
from briskfit.graph import primitives
from briskfit.graph.capture import Recording
from briskfit.graph.evaluator import evaluate
from briskfit.graph.nodes import Node, Op, Shape, replace, walk
from briskfit.graph.program import ROWS
from briskfit.graph.refusals import scope
from briskfit.graph.tracer import Array, node_of, trace

_MOST_REMEMBERED = 128
_MOST_PIECES = 64


@dataclass(eq=False)
class Graph:
    """All that equal recordings share. `inputs` are the traced data, then the captured values."""

    params: tuple[Node, ...]
    inputs: tuple[Node, ...]
    prediction: Node
    checked: bool = False
    #: An estimate of the seconds that fits have spent on this graph without compiling it.
    spent: float = 0.0

    @functools.cached_property
    def outputs(self) -> list[Node]:
        """The prediction's derivative by each parameter, and then the prediction."""
        one = primitives.constant(1, self.prediction.dtype)
        slopes = [push_forward([self.prediction], {param: one})[0] for param in self.params]
        columns = [rules.or_zeros(each, self.prediction) for each in slopes]
        return [*gather_scalars(columns, self.prediction), self.prediction]

    @functools.cached_property
    def size(self) -> int:
        return len(walk(self.outputs))

    def at(self, params: Array) -> list[Array]:
        """The outputs for a traced vector of parameters."""
        scalars = dict(zip(self.params, map(node_of, params), strict=True))
        return [trace(node) for node in replace(self.outputs, scalars)]

    def predict(self, params: Values, inputs: Sequence[Values], points: int) -> Values:
        values = dict(zip(self.params + self.inputs, [*params, *inputs], strict=True))
        return evaluate([self.prediction], values, {"rows": points})[0]

    def on_numpy(
        self, inputs: Sequence[Values], points: int
    ) -> Callable[[Values], Sequence[Values]]:
        """A function from the parameters to the outputs."""
        quick = None

        def outputs(params: Values) -> Sequence[Values]:
            nonlocal quick
            # A fit that compiled code has settled never gets here.
            quick = quick or self._unguarded.bind(inputs, points)
            found: Any = np.array(quick(params))
            # A NaN may be 0 times infinity in the chain rule, which the guards would have made 0.
            if math.isnan(found.sum()):
                return self._guarded.bind(inputs, points)(params)
            return found

        return outputs

    @functools.cached_property
    def _guarded(self) -> Replay:
        return Replay(self.outputs, self.params, self.inputs)

    @functools.cached_property
    def _unguarded(self) -> Replay:
        products = {node for node in walk(self.outputs) if node.op is Op.CHAIN}
        # In the prediction, a comparison could swallow the NaN.
        products.difference_update(walk([self.prediction]))
        return Replay(self.outputs, self.params, self.inputs, products)


_graph = functools.lru_cache(_MOST_REMEMBERED)(Graph)


class Traced(NamedTuple):
    graph: Graph
    captured: list[Values]
    #: Whether x is an input of the graph. If not, what was made from it is captured.
    takes_x: bool

    def inputs(self, data: Sequence[Values]) -> list[Values]:
        return [*data[not self.takes_x :], *self.captured]


_recent: Memory[Traced] = Memory()


def forget() -> None:
    """Make every function's next fit its first."""
    _graph.cache_clear()
    _recent.clear()


def trace_model(call: Call, start: Values, alone: bool) -> Traced | None:
    """The first of these that works: a traced x of any length, one of this length, a plain x.

    Only a curve that is fitted `alone` has its points in the rows, and so may have any length.
    """
    x = call.data[0]
    attempts: list[tuple[Shape | None, Shape]] = [(None, call.shape)]
    key = None
    if type(x) is np.ndarray:
        if mark := fingerprint(call.function):
            forms = [(array.shape, array.dtype) for array in call.data]
            key = (mark, call.shape, len(start), start.dtype, alone, *forms)
            if known := _recent.get(key):
                return known
        attempts.insert(0, (x.shape, call.shape))
        if alone and x.shape[-1:] == call.shape:
            attempts.insert(0, ((*x.shape[:-1], ROWS), (ROWS,)))
    for x_shape, shape in attempts:
        try:
            traced = _record(call, start, x_shape, shape)
        except Exception:  # Users' code can fail on a tracer in any way; a plain call decides.
            continue
        graph = traced.graph
        if not graph.checked:
            # A Python loop over the points leaves a piece for each. Duals run that sooner.
            pieces = sum(node.op is Op.PAD for node in walk([graph.prediction]))
            if alone and pieces > _MOST_PIECES + len(start):
                return None
            with np.errstate(all="ignore"):
                expected = call.predict(start)
            inputs = traced.inputs(call.data)
            graph.checked = agree(graph.predict(start, inputs, expected.size), expected)
        if graph.checked:
            return _recent.keep(key if traced.takes_x else None, traced)
    return None


def _record(call: Call, start: Values, x_shape: Shape | None, shape: Shape) -> Traced:
    params = tuple(primitives.placeholder((), start.dtype, ("fit", i)) for i in range(len(start)))
    x, *args = call.data
    data = [primitives.placeholder(a.shape, a.dtype, ("arg", i)) for i, a in enumerate(args)]
    if x_shape is not None:
        data.insert(0, primitives.placeholder(x_shape, x.dtype, "x"))

    def run() -> Array:
        plain = [private_copy(x)] if x_shape is None else []
        result = call(map(trace, params), [*plain, *map(trace, data)])
        return trace(node_of(result, start.dtype))

    with scope("a fit"), np.errstate(all="ignore"):
        recording = Recording(run, "model", start.dtype)
    result = recording.nodes
    if result.shape not in (shape, (), (1,)):
        raise ShapeError(f"Expected a result of shape {shape}, got {result.shape}.")
    result = primitives.broadcast(result, shape)
    if len(shape) != 1:
        result = primitives.reshape(result, (math.prod(call.shape),))
    graph = _graph(params, (*data, *recording.captures), result)
    return Traced(graph, recording.values, x_shape is not None)
