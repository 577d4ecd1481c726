"""A model function as a graph with exact derivatives, when the tracer can follow it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from briskfit.autodiff import rules
from briskfit.autodiff.forward import push_forward
from briskfit.errors import ArgumentTypeError, ShapeError
from briskfit.fitting.fingerprints import fingerprint
from briskfit.graph import primitives
from briskfit.graph.capture import Recording
from briskfit.graph.evaluator import evaluate
from briskfit.graph.nodes import Node, Op, Shape, replace, walk
from briskfit.graph.program import ROWS
from briskfit.graph.refusals import scope
from briskfit.graph.tracer import Array, node_of, trace

Values = NDArray[Any]
_MOST_REMEMBERED = 128
_MOST_PIECES = 64


class Call(NamedTuple):
    """`function(x, *params, *args)`, for `data = (x, *args)`, with a result of that `shape`."""

    function: Callable[..., Any]
    data: tuple[Any, ...]
    shape: tuple[int, ...]

    def __call__(self, params: Any, data: Sequence[Any] | None = None) -> Any:
        x, *args = data or map(_private, self.data)
        return self.function(x, *params, *args)

    def predict(self, params: Values) -> Values:
        """The flat result of a call on ordinary numbers."""
        with np.errstate(all="ignore"):
            result = np.asarray(self(params))
        if result.dtype.kind not in "biuf":
            raise ArgumentTypeError(
                f"The function must return real numbers, but returned {result.dtype}. "
                "To fit complex data, join its real and imaginary parts in one array."
            )
        if result.shape != self.shape and result.size != 1:
            raise ShapeError(
                f"The function must return one value for each point, shape {self.shape}, but "
                f"returned shape {result.shape}. Check that x and y have the same points."
            )
        return np.broadcast_to(result, self.shape).astype(params.dtype).ravel()


def _private(value: Any) -> Any:
    """A copy, so that a function which works in place cannot change the data between calls."""
    return value.copy() if isinstance(value, np.ndarray) else value


def agree(found: Values, expected: Values) -> bool:
    """Whether another way of running a function gave what the plain call did."""
    tolerance = float(np.finfo(expected.dtype).eps) ** 0.4
    size = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
    return bool(np.allclose(found, expected, tolerance, tolerance * size, equal_nan=True))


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
        """The prediction, then its derivative by each parameter."""
        one = primitives.constant(1, self.prediction.dtype)
        columns = [push_forward([self.prediction], {param: one})[0] for param in self.params]
        return [self.prediction, *[rules.or_zeros(each, self.prediction) for each in columns]]

    @functools.cached_property
    def size(self) -> int:
        return len(walk(self.outputs))

    def at(self, params: Array) -> list[Array]:
        """The outputs for a traced vector of parameters."""
        scalars = dict(zip(self.params, map(node_of, params), strict=True))
        return [trace(node) for node in replace(self.outputs, scalars)]

    def evaluate(
        self, roots: Sequence[Node], params: Values, inputs: Sequence[Values], points: int
    ) -> list[Values]:
        values = dict(zip(self.params + self.inputs, [*params, *inputs], strict=True))
        return evaluate(roots, values, {"rows": points})


_graph = functools.lru_cache(_MOST_REMEMBERED)(Graph)


class Traced(NamedTuple):
    graph: Graph
    captured: list[Values]
    #: Whether x is an input of the graph. If not, what was made from it is captured.
    takes_x: bool

    def inputs(self, data: Sequence[Values]) -> list[Values]:
        return [*data[not self.takes_x :], *self.captured]


_recent: dict[Hashable, Traced] = {}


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
            expected = call.predict(start)
            inputs = traced.inputs(call.data)
            (found,) = graph.evaluate([graph.prediction], start, inputs, expected.size)
            graph.checked = agree(found, expected)
        if graph.checked:
            if key and traced.takes_x:
                if len(_recent) >= _MOST_REMEMBERED:
                    _recent.clear()
                _recent[key] = traced
            return traced
    return None


def _record(call: Call, start: Values, x_shape: Shape | None, shape: Shape) -> Traced:
    params = tuple(primitives.placeholder((), start.dtype, ("fit", i)) for i in range(len(start)))
    x, *args = call.data
    data = [primitives.placeholder(a.shape, a.dtype, ("arg", i)) for i, a in enumerate(args)]
    if x_shape is not None:
        data.insert(0, primitives.placeholder(x_shape, x.dtype, "x"))

    def run() -> Array:
        plain = [_private(x)] if x_shape is None else []
        result = call(map(trace, params), [*plain, *map(trace, data)])
        return trace(node_of(result, start.dtype))

    with scope("a fit"), np.errstate(all="ignore"):
        recording = Recording(run, "model", start.dtype)
    result = recording.nodes
    if result.shape not in (shape, (), (1,)):
        raise ShapeError(f"Expected a result of shape {shape}, got {result.shape}.")
    result = primitives.broadcast(result, shape)
    if len(shape) != 1:
        result = primitives.reshape(result, (int(np.prod(call.shape)),))
    graph = _graph(params, (*data, *recording.captures), result)
    return Traced(graph, recording.values, x_shape is not None)
