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
from briskfit.graph.nodes import Node, replace
from briskfit.graph.tracer import Array, context, node_of, trace
from briskfit.nn.arrays import as_array, as_nest
from briskfit.nn.forward import KEY, Pass
from briskfit.nn.seeds import key_of

if TYPE_CHECKING:
    from briskfit.nn.layers.base import Layer


def _trace(layer: Layer, inputs: Any, arguments: Any, options: Any) -> tuple[Pass, Any]:
    if not layer.built:
        layer._infer(inputs, arguments, options)
    with Pass(np.dtype(layer.dtype), step=layer._random_calls).entered() as forward:
        return forward, trees.map_leaves(node_of, layer(inputs, *arguments, **options))


def _inputs_of(forward: Pass, layer: Layer) -> dict[Node, Values]:
    """The present value of everything that the pass reads, apart from the layer's inputs."""
    values = {node: weight.numpy() for node, weight in forward.weights.items()}
    values |= {node: np.array(read(), node.dtype) for node, read in forward.settings.items()}
    for recording in forward.recordings:
        values.update(zip(recording.captures, recording.values, strict=True))
    return values | {KEY: np.array(key_of(layer._random_seed), KEY.dtype)}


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
    results = evaluate(roots, values | _inputs_of(forward, layer))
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
    arrays = [np.array(each) for each in evaluate(found, values | _inputs_of(forward, layer))]
    return trees.refill(traced, arrays[: len(sources)]), arrays[len(sources) :]
