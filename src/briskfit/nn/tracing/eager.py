"""Layers on plain arrays. These run on the NumPy evaluator, so they wait for no compiler."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from briskfit.autodiff.reverse import pull_back
from briskfit.autodiff.rules import or_zeros
from briskfit.backends.protocol import Values
from briskfit.errors import ShapeError
from briskfit.graph import primitives, trees
from briskfit.graph.evaluator import evaluate
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import Node, Op, replace
from briskfit.graph.program import ROWS
from briskfit.graph.tracer import Array, Tracer, context, node_of, trace
from briskfit.nn.arrays import as_array, as_nest
from briskfit.nn.rules import check_values
from briskfit.nn.seeds import key_of
from briskfit.nn.tracing import masks
from briskfit.nn.tracing.forward import KEY, Pass

if TYPE_CHECKING:
    from briskfit.nn.layers.base import Layer


def _trace(layer: Layer, inputs: Any, arguments: Any, options: Any) -> tuple[Pass, Any]:
    if not layer.built:
        layer._infer(inputs, arguments, options)
    with Pass(np.dtype(layer.dtype), step=layer._random_calls).entered() as forward:
        rows: Integer = ROWS
        if masks.may_mask(layer, options):
            rows = node_of(trees.leaves(inputs)[0]).shape[0]
            inputs, arguments, options = _with_open_rows((inputs, arguments, options), rows)
        outputs = trees.map_leaves(
            lambda y: masks.reveal(forward, trace(node_of(y))).node,
            layer(inputs, *arguments, **options),
        )
    looked_up = [lookup.indices for lookup in forward.lookups]
    outputs, looked_up = masks.settle(forward, (outputs, looked_up), rows)
    pairs = zip(forward.lookups, looked_up, strict=True)
    forward.lookups = tuple(lookup._replace(indices=indices) for lookup, indices in pairs)
    return forward, outputs


def _with_open_rows(nest: Any, rows: Integer) -> Any:
    """The arrays with ROWS as their first extent, which is how masks find the batch's axis."""

    def relabel(value: Any) -> Any:
        if not isinstance(value, Tracer | np.ndarray) or np.shape(value)[:1] != (rows,):
            return value
        return trace(primitives.along(Op.SLICE, node_of(value), 0, 0, ROWS))

    return trees.map_leaves(relabel, nest)


def _evaluate(
    forward: Pass, layer: Layer, roots: list[Node], values: dict[Node, Values]
) -> list[Values]:
    looked_up = [lookup.indices for lookup in forward.lookups]
    results = evaluate([*looked_up, *roots], values | _inputs_of(forward, layer))
    for lookup, indices in zip(forward.lookups, results, strict=False):
        check_values(np.atleast_1d(indices), "The input", *lookup.rule)
    return results[len(looked_up) :]


def _inputs_of(forward: Pass, layer: Layer) -> dict[Node, Values]:
    """The present value of everything that the pass reads, apart from the layer's inputs."""
    return forward.known_values() | {KEY: np.array(key_of(layer._random_seed), KEY.dtype)}


def _placeholders(nest: Any, values: dict[Node, Values], dtype: str | None = None) -> Any:
    """Tracers for a nest of arrays, which are entered in `values`."""

    def enter(value: Any) -> Array:
        array = as_array(value, "The input")
        if dtype is not None and array.dtype.kind != "f":
            array = array.astype(dtype)
        node = primitives.placeholder(array.shape, array.dtype)
        values[node] = array
        return trace(node)

    return trees.map_leaves(enter, as_nest(nest))


def call(layer: Layer, inputs: Any, arguments: Any, options: Any) -> Any:
    """The layer's outputs. Weights that it assigns, such as moving statistics, are updated."""
    values: dict[Node, Values] = {}
    layer._random_calls += 1
    forward, outputs = _trace(layer, _placeholders(inputs, values), arguments, options)
    roots = [*forward.updates.values(), *trees.leaves(outputs)]
    results = _evaluate(forward, layer, roots, values)
    for node, result in zip(forward.updates, results, strict=False):
        forward.weights[node].assign(result)
    return trees.refill(outputs, map(np.array, results[len(forward.updates) :]))


def inline(layer: Layer, inputs: Any, arguments: Any, options: Any) -> Any:
    """The layer's outputs inside `jit` or `grad`, to which its weights are captured arrays."""
    forward, outputs = _trace(layer, inputs, arguments, options)
    lifted = {node: context().lift(value) for node, value in _inputs_of(forward, layer).items()}
    return trees.refill(outputs, map(trace, replace(trees.leaves(outputs), lifted)))


def backward(layer: Layer, inputs: Any, gradient: Any, training: bool) -> tuple[Any, list[Values]]:
    """The gradients of Σ(output · gradient), with respect to inputs and trainable weights."""
    values: dict[Node, Values] = {}
    traced = _placeholders(inputs, values, layer.dtype)
    sources = list(values)
    forward, outputs = _trace(layer, traced, (), {"training": training})
    results, changes = trees.leaves(outputs), trees.leaves(_placeholders(gradient, values))
    shapes, given = [node.shape for node in results], [change.shape for change in changes]
    if shapes != given:
        raise ShapeError(
            f"output_gradient must be shaped like the output of {layer.name}: "
            f"expected {', '.join(map(str, shapes))}, got {', '.join(map(str, given))}."
        )
    seeds = [(r, node_of(change, r.dtype)) for r, change in zip(results, changes, strict=True)]
    wanted = sources + [weight.placeholder for weight in layer.trainable_weights]
    found = list(map(or_zeros, pull_back(seeds, wanted), wanted))
    arrays = [np.array(each) for each in _evaluate(forward, layer, found, values)]
    return trees.refill(traced, arrays[: len(sources)]), arrays[len(sources) :]
