"""The table of operations, as ONNX Runtime computes it from exported graphs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from briskfit.formats.onnx import to_onnx
from briskfit.graph.nodes import walk
from compiler import cases
from compiler.harness import Graph

#: ONNX Runtime computes these in float32 alone.
SINGLE = ("arctan", "erf", "erfc", "ndtr", "gelu", "gelu_slope")


@pytest.fixture
def compare(need):
    onnx, runtime = need("onnx"), need("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1

    def check(graph, *feeds):
        inputs = {f"x{i}": node for i, node in enumerate(graph.inputs)}
        content = to_onnx("case", inputs, {f"y{i}": y for i, y in enumerate(graph.outputs)}, {})
        onnx.checker.check_model(content, full_check=True)
        session = runtime.InferenceSession(content, options)
        single = any(str(node.attribute) in SINGLE for node in walk(graph.outputs))
        for arrays in feeds:
            found = session.run(None, dict(zip(inputs, arrays, strict=True)))
            for actual, expected in zip(found, graph(*arrays), strict=True):
                tolerance = 2e-5 if single or expected.dtype == np.float32 else 1e-11
                assert actual.shape == expected.shape
                assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)

    return check


#: What becomes of NaN in a maximum or a comparison is left to each runtime.
ORDINARY = [case for case in cases.ALL if not {"edge", "other", "ties"} & set(case.names)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", ORDINARY, ids=lambda case: case.source[:60])
def test_fixed_shapes(case, dtype, compare):
    arrays = case.arrays(dtype)
    compare(Graph(case.function, *arrays), arrays)


@pytest.mark.parametrize("case", cases.ROWS, ids=lambda case: case.source[:60])
def test_a_free_first_axis(case, compare):
    varying = [name for name in case.names if name in ("a", "b", "m", "column")]
    names = varying + [name for name in case.names if name not in varying]

    def feed(rows):
        picks = np.arange(rows) % 3
        return [cases.ARRAYS[x][picks] if x in varying else cases.ARRAYS[x] for x in names]

    def function(*values):
        return case.function(**dict(zip(names, values, strict=True)))

    compare(Graph(function, *feed(3), rows=len(varying)), feed(3), feed(8))


@pytest.mark.parametrize("function", [np.expm1, np.log1p, np.signbit])
def test_what_onnx_lacks_is_right_near_zero_and_far_out(function, need):
    runtime = need("onnxruntime")
    need("onnx")
    x = np.array([0, -0.0, 1e-20, -1e-9, 0.4, -0.9, -1, 30, np.inf])
    graph = Graph(function, x)
    content = to_onnx("case", {"x": graph.inputs[0]}, {"y": graph.outputs[0]}, {})
    (found,) = runtime.InferenceSession(content).run(None, {"x": x})
    with np.errstate(divide="ignore"):
        assert_allclose(found, function(x), rtol=1e-13)
