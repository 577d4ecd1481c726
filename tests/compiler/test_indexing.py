"""Drawn indices, assignments and chains of views, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from briskfit.graph.tracer import is_traced
from compiler.harness import Graph, assert_same, evaluated, plainly, run_together

SHAPES = arrays.array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=4)


def numbered(shape, start=1):
    return np.arange(start, start + np.prod(shape), dtype=float).reshape(shape)


@st.composite
def keys(draw, shape):
    """Any mix of integers, slices, new axes, an ellipsis and arrays, or one with a mask."""
    picks = draw(st.sampled_from([(), (3,), (2, 3), (0,)]))
    items = []
    for size in shape:
        options = [st.slices(size), st.builds(slice, st.integers(-6, 6), st.integers(-6, 6))]
        if size:
            positions = st.integers(-size, size - 1)
            options += [
                positions,
                arrays.arrays(np.int64, picks[draw(st.integers(0, 1)) :], elements=positions),
            ]
        items.append(draw(st.one_of(options)))
    if not any(np.ndim(item) for item in items) and draw(st.booleans()):
        axis = draw(st.integers(0, len(shape) - 1))
        items[axis : axis + 2] = [draw(arrays.arrays(bool, shape[axis : axis + 2]))]
    elif draw(st.booleans()):
        start = draw(st.integers(0, len(items)))
        items[start : draw(st.integers(start, len(items)))] = [...]
    for _ in range(draw(st.integers(0, 2))):
        items.insert(draw(st.integers(0, len(items))), None)
    return tuple(items)


INDEXED = SHAPES.flatmap(lambda shape: st.tuples(st.just(shape), keys(shape)))


def read_and_assign(shape, key, trace_indices):
    """A function that reads and assigns through the key, and its arguments."""
    places = [i for i, x in enumerate(key) if trace_indices and getattr(x, "dtype", 0) == np.int64]

    def function(x, value, *indices):
        given = dict(zip(places, indices, strict=True))
        index = tuple(given.get(i, item) for i, item in enumerate(key))
        before = x[index].copy()
        x[index] = value
        return before, x

    x = numbered(shape)
    return function, [x, numbered(x[key].shape, 1000), *[key[i] for i in places]]


@settings(max_examples=400)
@given(INDEXED, st.booleans())
def test_reading_and_assigning(indexed, trace_indices):
    function, arguments = read_and_assign(*indexed, trace_indices)
    assert_same(evaluated(function, *arguments), plainly(function, *arguments))


@settings(max_examples=10)
@given(st.lists(INDEXED, min_size=8, max_size=8))
def test_compiled_reading_and_assigning(backend, batch):
    jobs = [read_and_assign(*indexed, trace_indices=True) for indexed in batch]
    for (function, arguments), results in zip(jobs, run_together(backend, jobs), strict=True):
        assert_same(results, plainly(function, *arguments))


@pytest.mark.parametrize("step", [1, 2, 3, -1, -2])
def test_every_slice_of_a_run_time_axis(step):
    ends = [None, 0, 1, 4, -1, -3]
    slices = [slice(start, stop, step) for start in ends for stop in ends]

    def function(x):
        copies = [x.copy() for _ in slices]
        for copy, each in zip(copies, slices, strict=True):
            copy[each] *= -1
        return [x[each] for each in slices], copies

    graph = Graph(function, numbered((1,)), rows=1)
    for count in range(8):
        assert_same(graph(numbered((count,))), plainly(function, numbered((count,))))


def rearrangements(shape):
    """Functions of an array of that shape; NumPy makes some views, and others copies."""
    size = int(np.prod(shape))
    factors = [(n, -1) for n in (1, 2, 3, 4) if size and size % n == 0]
    return st.one_of(
        arrays.basic_indices(shape, allow_newaxis=True).map(lambda key: lambda x: x[key]),
        st.permutations(range(len(shape))).map(lambda order: lambda x: x.transpose(order)),
        st.sampled_from([size, *factors]).map(lambda new: lambda x: x.reshape(new)),
        st.sampled_from([np.ravel, np.flip, np.squeeze, np.atleast_2d, lambda x: x.flatten()]),
    )


@settings(max_examples=400)
@given(arrays.array_shapes(min_dims=1, max_dims=3, max_side=4), st.data())
def test_views_share_memory_exactly_when_numpys_do(shape, data):
    steps, examples = [], [numbered(shape)]
    for _ in range(data.draw(st.integers(1, 5))):
        parent = data.draw(st.sampled_from([i for i, x in enumerate(examples) if np.ndim(x)]))
        steps.append((parent, data.draw(rearrangements(examples[parent].shape))))
        examples.append(steps[-1][1](examples[parent]))

    def function(x):
        family = [x]
        for parent, rearrange in steps:
            family.append(rearrange(family[parent]))
        for position, member in enumerate(family):
            if member.ndim:
                member += 1000.0 * 2**position
        return family

    assert_same(evaluated(function, examples[0]), plainly(function, examples[0]))


def test_assigning_by_plain_indices_takes_linear_space():
    x = numbered((200_000,))
    mask = x % 3 == 0

    def function(y):
        y[mask] = 0
        return y

    assert_same(evaluated(function, x), [np.where(mask, 0, x)])


def test_traced_indices_out_of_range_read_zero_and_write_nothing(backend):
    def function(x, rows, columns):
        assert is_traced(rows)
        found = x[rows, columns], x[rows]
        x[rows, columns] = -1
        return found, x

    x = numbered((2, 3))
    arguments = [x, np.array([0, 2, -3, 2**32 + 1, 1]), np.array([3, 0, 0, 0, -1])]
    expected = [np.array([0.0, 0, 0, 0, 6]), np.stack([x[0], *np.zeros((3, 3)), x[1]])]
    (results,) = run_together(backend, [(function, arguments)])
    assert_same(results, [*expected, np.where(x == 6, -1, x)])
