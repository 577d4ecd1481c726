"""UNFOLD and FOLD, on which convolution and pooling rest, against their definition."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from briskfit.graph import primitives
from briskfit.graph.evaluator import evaluate
from briskfit.graph.primitives import Window
from briskfit.graph.tracer import trace
from briskfit.graph.vmap import vmap
from compiler.harness import Graph, assert_same, check_derivatives, run_together

SMALL = st.integers(1, 3)


@st.composite
def windowings(draw):
    shape = draw(st.lists(st.integers(1, 6), min_size=1, max_size=3))
    axes = draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, max_size=2, unique=True))
    windows = [
        Window(axis, draw(SMALL), draw(SMALL), draw(SMALL), draw(st.integers(-3, 2)))
        for axis in axes
    ]
    counts = [draw(st.integers(0, 4)) for _ in axes]
    cells = [dict(zip(axes, counts, strict=True)).get(axis, n) for axis, n in enumerate(shape)]
    generator = np.random.default_rng(0)
    arrays = [generator.normal(size=n) for n in (shape, cells + [w.size for w in windows])]

    def function(whole, parts):
        folded = primitives.fold(parts.node, windows, [shape[axis] for axis in axes])
        return trace(primitives.unfold(whole.node, windows, counts)), trace(folded)

    return function, arrays, by_definition(*arrays, windows)


def by_definition(whole, parts, windows):
    unfolded, folded = np.zeros_like(parts), np.zeros_like(whole)
    for index in np.ndindex(parts.shape):
        place = list(index[: whole.ndim])
        for window, cell in zip(windows, index[whole.ndim :], strict=True):
            place[window.axis] *= window.stride
            place[window.axis] += window.start + cell * window.dilation
        if all(0 <= each < size for each, size in zip(place, whole.shape, strict=True)):
            unfolded[index] = whole[tuple(place)]
            folded[tuple(place)] += parts[index]
    return [unfolded, folded]


@given(windowings())
def test_values_derivatives_and_vmap(windowing):
    function, arrays, expected = windowing
    graph = Graph(function, *arrays)
    assert_same(graph(*arrays), expected)
    check_derivatives(function, *arrays, run=graph)
    stacks = [primitives.table(np.stack([array, -array])) for array in arrays]
    batched = vmap(graph.outputs, dict(zip(graph.inputs, stacks, strict=True)), 2)
    assert_same(evaluate(batched, {}), [np.stack([each, -each]) for each in expected])


@settings(max_examples=6)
@given(st.lists(windowings(), min_size=8, max_size=8))
def test_compiled_values(backend, batch):
    found = run_together(backend, [windowing[:2] for windowing in batch])
    for windowing, results in zip(batch, found, strict=True):
        assert_same(results, windowing[2])
