"""Ways to run one NumPy function: plainly, on the evaluator, compiled, and differentiated."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from briskfit.autodiff.forward import push_forward
from briskfit.autodiff.reverse import pull_back
from briskfit.autodiff.rules import or_zeros
from briskfit.graph import primitives, trees
from briskfit.graph.evaluator import evaluate
from briskfit.graph.program import ROWS, Program
from briskfit.graph.tracer import node_of, trace, tracing

#: Relative error allowed in a short calculation, by float width.
TOLERANCE = {4: 2e-5, 8: 1e-12}


def plainly(function, *arrays):
    """NumPy's own results, as a flat list."""
    with np.errstate(all="ignore"):
        return [np.array(leaf) for leaf in trees.leaves(function(*[a.copy() for a in arrays]))]


class Graph:
    """A function traced on placeholders like `arrays`. The first `rows` have ROWS as axis 0."""

    def __init__(self, function, *arrays, rows=0):
        self.inputs = [
            primitives.placeholder((ROWS, *a.shape[1:]) if i < rows else a.shape, a.dtype)
            for i, a in enumerate(arrays)
        ]
        width = max((a.dtype for a in arrays if a.dtype.kind == "f"), default=np.float64)
        with tracing(width):
            self.outputs = list(map(node_of, trees.leaves(function(*map(trace, self.inputs)))))

    def program(self, **options):
        return Program(self.inputs, self.outputs, **options)

    def __call__(self, *arrays):
        symbols = self.program().bind([array.shape for array in arrays])
        return evaluate(self.outputs, dict(zip(self.inputs, arrays, strict=True)), symbols)


def evaluated(function, *arrays, rows=0):
    return Graph(function, *arrays, rows=rows)(*arrays)


def run_together(backend, jobs):
    """The results of several (function, arrays) pairs, from one compilation."""
    graphs = [Graph(function, *arrays) for function, arrays in jobs]
    program = Program(
        [node for graph in graphs for node in graph.inputs],
        [node for graph in graphs for node in graph.outputs],
    )
    results = iter(backend.compile(program).call(*[a for _, arrays in jobs for a in arrays]))
    return [[next(results) for _ in graph.outputs] for graph in graphs]


def assert_same(actual, expected, label="", *, types=True, scale=1.0):
    """Shapes and types must be equal. Floats may be off by a tolerance of max(value, `scale`)."""
    assert len(actual) == len(expected), label
    for got, wanted in zip(actual, expected, strict=True):
        assert got.shape == wanted.shape, label
        assert not types or got.dtype == wanted.dtype, label
        if got.dtype.kind == "f":
            tolerance = TOLERANCE[got.itemsize]
            assert_allclose(got, wanted, tolerance, tolerance * scale, err_msg=label)
        else:
            assert_array_equal(got, wanted, err_msg=label)


def _weights(node, salt):
    """Fixed numbers with no pattern, of a node's shape, which may be known only at run time."""
    angle = trace(primitives.full(node.shape, salt, node.dtype))
    for axis, size in enumerate(node.shape):
        places = trace(primitives.iota(size)).astype(node.dtype)
        angle = angle + places[(..., *[None] * (node.rank - 1 - axis))] * (1.3 + axis)
    return np.cos(angle).node


def _plain_weights(array, salt):
    places = np.indices(array.shape)
    return np.cos(salt + sum(place * (1.3 + axis) for axis, place in enumerate(places)))


def _floats(values):
    return [value for value in values if value.dtype.kind == "f"]


def forward_derivative(function):
    """The change of each float result, along one fixed direction of the float arguments."""

    def derivative(*arguments):
        sources = _floats([argument.node for argument in arguments])
        results = _floats(map(node_of, trees.leaves(function(*arguments))))
        seeds = {source: _weights(source, i) for i, source in enumerate(sources)}
        found = push_forward(results, seeds)
        return [trace(or_zeros(*pair)) for pair in zip(found, results, strict=True)]

    return derivative


def reverse_derivative(function):
    """The gradient, for each float argument, of one fixed weighted sum of the float results."""

    def derivative(*arguments):
        sources = _floats([argument.node for argument in arguments])
        results = _floats(map(node_of, trees.leaves(function(*arguments))))
        found = pull_back([(node, _weights(node, i)) for i, node in enumerate(results)], sources)
        return [trace(or_zeros(*pair)) for pair in zip(found, sources, strict=True)]

    return derivative


def finite_difference(run, arrays, directions, step=1e-4):
    """The slope of each float result of `run`, by a formula of fourth order."""

    def at(distance):
        moves = iter(directions)
        moved = [a + distance * next(moves) if a.dtype.kind == "f" else a for a in arrays]
        return _floats(run(*map(np.asarray, moved)))

    samples = zip(*[at(step * multiple) for multiple in (-2, -1, 1, 2)], strict=True)
    return [(a - 8 * b + 8 * c - d) / (12 * step) for a, b, c, d in samples]


def check_derivatives(function, *arrays, rows=0, run=None):
    """Compare both modes with finite differences of `run`, by default plain NumPy."""
    run = run or (lambda *moved: plainly(function, *moved))
    floats = _floats(arrays)
    directions = [_plain_weights(array, i) for i, array in enumerate(floats)]
    slopes = finite_difference(run, arrays, directions)
    found = evaluated(forward_derivative(function), *arrays, rows=rows)
    for got, wanted in zip(found, slopes, strict=True):
        assert got.shape == wanted.shape
        assert_allclose(got, wanted, 1e-7, 1e-7, err_msg="forward mode")

    gradients = evaluated(reverse_derivative(function), *arrays, rows=rows)
    assert [each.shape for each in gradients] == [array.shape for array in floats]
    # A direction for each argument by itself, so that no two errors can cancel.
    generator = np.random.default_rng(0)
    for position, gradient in enumerate(gradients):
        directions = [
            generator.uniform(-1, 1, a.shape) * (i == position) for i, a in enumerate(floats)
        ]
        slopes = finite_difference(run, arrays, directions)
        wanted = sum(np.sum(slope * _plain_weights(slope, i)) for i, slope in enumerate(slopes))
        got = np.sum(gradient * directions[position])
        assert_allclose(got, wanted, 1e-7, 1e-7, err_msg=f"reverse mode, argument {position}")


def check_second_derivatives(function, *arrays, rows=0):
    """Differentiate each mode's graph in both modes, against finite differences of that graph."""
    for mode in (forward_derivative, reverse_derivative):
        first = mode(function)
        check_derivatives(first, *arrays, rows=rows, run=Graph(first, *arrays, rows=rows))
