"""The cost of a batch as native code, for a model and a loss that have been traced."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple

from briskfit.backends import get_backend
from briskfit.fitting.calls import Values
from briskfit.fitting.training import gradients
from briskfit.fitting.training.recording import Part
from briskfit.graph.nodes import Node
from briskfit.graph.program import Program

Nodes = tuple[Node, ...]

#: A step of up to so many operations takes less time than the Python around it.
_BRIEF_OPERATIONS = 400_000
#: Fewer rows than this take no less time.
_FEW_ROWS = 64


class Options(NamedTuple):
    mode: str
    criticality: int
    device: str
    threads: int | None


class Graphs(NamedTuple):
    """A batch's cost, and what the programs about it are made from."""

    cost: Node
    prediction: Node
    params: Node
    x: Node
    y: Node
    #: Those for the captured values.
    captures: Nodes
    options: Options

    @property
    def gradient(self) -> Node:
        return _differentiate(self).gradient

    @property
    def inputs(self) -> Nodes:
        return self.params, self.x, self.y, *self.captures


#: Makes a program's outputs and inputs. The first inputs are shaped like `Graphs.inputs`.
Build = Callable[[Graphs], tuple[Nodes, Nodes]]


class CompiledCost:
    """Programs are compiled when they are first needed, for batches of about that many rows."""

    def __init__(self, model: Part, loss: Part, options: Options) -> None:
        self.model, self.loss = model, loss
        (params, x, *own), (y, *others) = model.inputs, loss.inputs
        self._graphs = Graphs(loss.node, model.node, params, x, y, (*own, *others), options)
        self._captured = (*model.values, *loss.values)
        self._calls: dict[Hashable, Callable[..., list[Values]]] = {}

    @property
    def mode(self) -> str:
        return _differentiate(self._graphs).mode

    def is_brief(self, rows: int) -> bool:
        """Whether a step on so many rows is best run with others in one call, on one thread."""
        return max(rows, _FEW_ROWS) < self._brief_rows

    @functools.cached_property
    def _brief_rows(self) -> float:
        each = max(1, _differentiate(self._graphs).work) / gradients.TYPICAL_ROWS
        return _BRIEF_OPERATIONS / each if self._graphs.options.device == "cpu" else 0

    def run(
        self, build: Build, rows: int, params: Values, x: Values, y: Values, *rest: Values
    ) -> list[Values]:
        """Run what `build` makes of this cost, for batches of that many rows."""
        key = build, _typical_rows(rows)
        call = self._calls.get(key)
        if call is None:
            call = self._calls[key] = _compile_for(self._graphs, *key)
        return call(params, x, y, *self._captured, *rest)

    def value(self, params: Values, x: Values, y: Values) -> float:
        return float(self.run(_value, len(x), params, x, y)[0])

    def value_and_gradient(self, params: Values, x: Values, y: Values) -> tuple[float, Values]:
        value, slope = self.run(_value_and_gradient, len(x), params, x, y)
        return float(value), slope


def predict(model: Part, params: Values, x: Values, options: Options) -> Values:
    call = _compile((model.node,), model.inputs, _typical_rows(len(x)), options)
    return call(params, x, *model.values)[0]


def _value(graphs: Graphs) -> tuple[Nodes, Nodes]:
    return (graphs.cost,), graphs.inputs


def _value_and_gradient(graphs: Graphs) -> tuple[Nodes, Nodes]:
    return (graphs.cost, graphs.gradient), graphs.inputs


def _typical_rows(rows: int) -> int:
    return _FEW_ROWS if rows < 512 else 4096 if rows < 32768 else 1 << 17


@functools.lru_cache(maxsize=64)
def _differentiate(graphs: Graphs) -> gradients.Derivative:
    mode, criticality, *_ = graphs.options
    return gradients.differentiate(graphs.cost, graphs.prediction, graphs.params, mode, criticality)


@functools.lru_cache(maxsize=128)
def _compile_for(graphs: Graphs, build: Build, rows: int) -> Callable[..., list[Values]]:
    return _compile(*build(graphs), rows, graphs.options)


@functools.lru_cache(maxsize=128)
def _compile(
    outputs: Nodes, inputs: Nodes, rows: int, options: Options
) -> Callable[..., list[Values]]:
    program = Program(inputs, outputs, hints={"rows": rows})
    return get_backend(options.device).compile(program, threads=options.threads).call
