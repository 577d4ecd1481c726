"""Every case of the table against NumPy itself, on the evaluator and on each back end."""

import numpy as np
import pytest

from briskfit.graph import primitives, trees
from briskfit.graph.capture import Recording
from briskfit.graph.evaluator import evaluate
from briskfit.graph.nodes import FLOAT64
from briskfit.graph.tracer import FUNCTIONS, UFUNCS, trace
from briskfit.graph.vmap import vmap
from compiler import cases
from compiler.harness import (
    Graph,
    assert_same,
    check_derivatives,
    check_second_derivatives,
    evaluated,
    plainly,
    reverse_derivative,
    run_together,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check(case, results, width):
    # At special values, tiny results must be right too. In float32, integers are narrower.
    assert_same(
        results,
        plainly(case.function, *case.arrays(width)),
        case.source,
        types=width is np.float64,
        scale=1e-25 if case in cases.SPECIAL else 1,
    )
    assert width is np.float64 or all(result.itemsize <= 4 for result in results), case


@pytest.mark.parametrize("case", cases.ALL, ids=repr)
def test_matches_numpy(case):
    for width in (np.float64, np.float32) if case in cases.FLOAT else (np.float64,):
        check(case, evaluated(case.function, *case.arrays(width)), width)


@pytest.mark.parametrize("case", cases.ALL, ids=repr)
def test_matches_numpy_when_plain_values_are_captured(case):
    values = {primitives.placeholder(array.shape, array.dtype): array for array in case.arrays()}
    recording = Recording(lambda: case.function(*map(trace, values)), "case", FLOAT64)
    assert recording.refresh() is not None
    captured = dict(zip(recording.captures, recording.values, strict=True))
    check(case, evaluate(trees.leaves(recording.nodes), values | captured), np.float64)


def batches(table, size):
    return [table[start : start + size] for start in range(0, len(table), size)]


@pytest.mark.parametrize(
    ("batch", "width"),
    [(batch, np.float64) for batch in batches(cases.ALL, 12)]
    + [(batch, np.float32) for batch in batches(cases.FLOAT, 12)],
)
def test_compiled_code_matches_numpy(batch, width, backend):
    jobs = [(case.function, case.arrays(width)) for case in batch]
    for case, results in zip(batch, run_together(backend, jobs), strict=True):
        check(case, results, width)


@pytest.mark.parametrize("case", cases.SMOOTH + cases.EMPTY, ids=repr)
def test_derivatives_match_finite_differences(case):
    check_derivatives(case.function, *case.arrays())
    check_second_derivatives(case.function, *case.arrays())


@pytest.mark.parametrize("batch", batches(cases.SMOOTH + cases.EMPTY, 12))
def test_compiled_gradients_match_the_evaluator(batch, backend):
    jobs = [(reverse_derivative(case.function), case.arrays()) for case in batch]
    for case, job, results in zip(batch, jobs, run_together(backend, jobs), strict=True):
        assert_same(results, evaluated(job[0], *job[1]), case.source)


@pytest.mark.parametrize("case", cases.SMOOTH + cases.INTEGER, ids=repr)
def test_vmap_matches_a_loop(case):
    arrays = case.arrays()
    graph = Graph(case.function, *arrays)
    everything = range(len(arrays))
    for chosen in {tuple(everything), *[(position,) for position in everything]}:
        calls = [arrays, [np.flip(a) if i in chosen else a for i, a in enumerate(arrays)]]
        values, stacks = dict(zip(graph.inputs, arrays, strict=True)), {}
        for i in chosen:
            node = graph.inputs[i]
            stacks[node] = primitives.placeholder((2, *node.shape), node.dtype)
            values[stacks[node]] = np.stack([call[i] for call in calls])
        looped = zip(*[plainly(case.function, *call) for call in calls], strict=True)
        results = evaluate(vmap(graph.outputs, stacks, 2), values)
        assert_same(results, [np.stack(column) for column in looped])


def with_rows(case, count):
    """The case's function with its batched arguments first, those arguments, and their number."""
    generator = np.random.default_rng(count)
    batched = [name for name in case.names if name in ("a", "b", "m", "column")]
    names = batched + [name for name in case.names if name not in batched]
    arrays = [cases.ARRAYS[name] for name in names]
    for i, array in enumerate(arrays[: len(batched)]):
        drawn = generator.normal(size=(count, *array.shape[1:]))
        arrays[i] = drawn > 0 if array.dtype == bool else drawn
    return (
        lambda *given: case.function(**dict(zip(names, given, strict=True))),
        arrays,
        len(batched),
    )


@pytest.mark.parametrize("case", cases.ROWS, ids=repr)
def test_one_program_serves_every_row_count(case, backend):
    function, arrays, rows = with_rows(case, 3)
    graph = Graph(function, *arrays, rows=rows)
    executable = backend.compile(graph.program(hints={"rows": 32}))
    for count in (1, 2, 3, 17, 70):
        arrays = with_rows(case, count)[1]
        expected = plainly(function, *arrays)
        assert_same(graph(*arrays), expected, f"evaluator, {count} rows")
        assert_same(executable.call(*arrays), expected, f"compiled, {count} rows")


@pytest.mark.parametrize("case", cases.ROWS, ids=repr)
@pytest.mark.parametrize("count", [1, 5])
def test_derivatives_at_a_run_time_row_count(case, count):
    function, arrays, rows = with_rows(case, count)
    check_derivatives(function, *arrays, rows=rows)


def test_every_traced_function_is_documented(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "tracing.md").read_text()
    words = set(page.replace("`", " ").replace(",", " ").split())
    names = {name.rpartition(".")[2] for name in [*UFUNCS, *FUNCTIONS]}
    assert names - words - {"indexing", "assignment", "ufunc", "gelu_slope"} == set()
