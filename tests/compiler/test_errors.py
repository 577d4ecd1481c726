"""What cannot be traced is refused, with the operation, the user's line and a remedy."""

import math

import numpy as np
import pytest
from scipy import special

import briskfit as bf
from briskfit import ops
from compiler.harness import Graph

X = np.arange(6.0).reshape(2, 3)

UNTRACEABLE = [
    (lambda x: x if x.sum() > 0 else -x, "truth of a traced value", "np.where"),
    (lambda x: max(x[0, 0], 0), "min or max", "np.maximum"),
    (lambda x: math.exp(x[0, 0]), "math.exp", "np.exp"),
    (lambda x: x.sum().item(), "Python number", "NumPy's functions"),
    (lambda x: f"{x.sum():.2f}", "Python number", "NumPy's functions"),
    (lambda x: x.cumsum(dtype=bool), "dtype=bool", "np.any"),
    (lambda x: np.asarray(x), "np.asarray", "as it is"),
    (lambda x: np.array([x, x]), "np.array([x, y])", "np.stack"),
    (lambda x: np.array([x[0, 0]], float), "Python number", "NumPy's functions"),
    (lambda x: np.zeros(3).__setitem__(0, x[0, 0]), "Python number", "NumPy's functions"),
    (lambda x: X[x.argmax(1)], "array[traced]", "ops.take"),
    (lambda x: np.add(X, x, out=X.copy()), "array += traced", "np.zeros_like"),
    (lambda x: np.fft.fft(x), "np.fft.fft", "docs/tracing.md"),
    (lambda x: np.linalg.trace(x), "np.linalg.trace", "docs/tracing.md"),
    (lambda x: special.j0(x), "j0", "docs/tracing.md"),
    (lambda x: np.add.at(x, [0], 1), "np.add.at", "docs/tracing.md"),
    (lambda x: x.nonzero(), "nonzero()", "docs/tracing.md"),
    (lambda x: x.flat, "'flat'", "docs/tracing.md"),
    (lambda x: np.sum(x, initial=1), "np.sum", "'initial'"),
    (lambda x: np.exp(x, dtype=float), "np.exp with dtype=", "docs/tracing.md"),
    (lambda x: np.exp(x, where=x > 0), "np.exp with where=", "docs/tracing.md"),
    (lambda x: np.where(x > 0), "np.where", "docs/tracing.md"),
    (lambda x: x.reshape(3, 2, order="F"), "C order", "Transpose"),
    (lambda x: x[0.5:], "Indexing", "'float'"),
    (lambda x: x[x.argmax() :], "traced bounds", "np.arange"),
    (lambda x: x[x > 0], "traced mask", "np.where"),
    (lambda x: x[x > 0].size, "traced mask", "np.where"),
    (lambda x: x[x > 0][0], "traced mask", "np.where"),
    (lambda x: x[x > 0] + x[x > 1], "traced mask", "np.where"),
    (lambda x: x[x > 0] * np.ones(5), "traced mask", "np.where"),
    (lambda x: x[x > 0].var(), "traced mask", "np.where"),
    (lambda x: x[:, x[0] > 0], "whole index", "np.where"),
    (lambda x: x * 1j, "complex128", "real numbers"),
    (lambda x: x * np.ma.masked_equal(X, 1), "masked array", "np.where"),
    (lambda x: x.astype(np.float16), "float16", "float32"),
    (lambda x: x > 0 & x, "Bitwise", "brackets"),
    (lambda x: (x > 0) - (x > 1), "subtracted", "astype"),
    (lambda x: x.astype(np.uint8) + 300, "300 does not fit in uint8", "astype"),
    (lambda x: x.astype(int).__iadd__(x), "cannot be stored", "x = x + y"),
    (lambda x: np.broadcast_to(x, (2, 2, 3)).fill(0), "read-only", "copy"),
    (lambda x: np.einsum("ii", x[:, :2]), "diagonal", "np.trace"),
    (lambda x: np.pad(x, 1, "mean"), "np.pad", "np.concatenate"),
    (lambda x: ops.scan(lambda c, y: (x.fill(y), None), None, x), "made outside", "copy"),
    (lambda x: bf.grad(lambda y: x.fill(y))(1.0), "made outside", "copy"),
]
NEED_THE_ROW_COUNT = [
    (lambda x: len(x), "`rows` is not known", "x.shape[0]"),
    (lambda x: np.zeros(x.shape), "`rows` is not known", "np.zeros_like"),
    (lambda x: list(x), "`rows` is not known", "np.mean"),
    (lambda x: x if x.shape[0] else -x, "`rows` is not known", "np.mean"),
    (lambda x: x if x.shape[0] == 2 else -x, "truth", "np.where"),
    (lambda x: x if x.shape == (2, 3) else -x, "truth", "np.where"),
    (lambda x: x if x.shape[0] > 1 else -x, "truth", "np.where"),
]


@pytest.mark.parametrize(("function", "operation", "remedy"), UNTRACEABLE + NEED_THE_ROW_COUNT)
def test_the_error_names_the_operation_the_line_and_the_remedy(function, operation, remedy):
    batched = (function, operation, remedy) in NEED_THE_ROW_COUNT
    with pytest.raises(bf.BriskfitError) as caught:
        Graph(function, X, rows=1) if batched else bf.jit(function)(X.copy())
    message = str(caught.value)
    assert isinstance(caught.value, TypeError)
    # The quoted line is this table's own, and holds the very words that are looked for.
    lines = [line for line in message.splitlines() if "lambda" not in line]
    assert operation in lines[0]
    assert remedy in "\n".join(lines)
    if operation != "traced mask":
        assert f'test_errors.py", line {function.__code__.co_firstlineno}' in message


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x: x + x.T, ValueError),
        (lambda x: x @ x, ValueError),
        (lambda x: x[:, :1] @ x, ValueError),
        (lambda x: x.reshape(4, -1), ValueError),
        (lambda x: x.reshape(-2, -3), ValueError),
        (lambda x: x.reshape(-1, -1), ValueError),
        (lambda x: x[:0].reshape(0, -1), ValueError),
        (lambda x: x.sum(2), ValueError),
        (lambda x: np.average(x, 1, x[0, :1]), ValueError),
        (lambda x: x.sum((0, 0)), ValueError),
        (lambda x: x.sum(0.5), TypeError),
        (lambda x: x[:0].max(), ValueError),
        (lambda x: x[:0].argmin(0), ValueError),
        (lambda x: x.squeeze(0), ValueError),
        (lambda x: x.transpose(0), ValueError),
        (lambda x: np.concatenate([x, x.T]), ValueError),
        (lambda x: np.split(x, 2, 1), ValueError),
        (lambda x: np.pad(x, -1), ValueError),
        (lambda x: np.repeat(x, -1), ValueError),
        (lambda x: np.broadcast_to(x, (3, 3)), ValueError),
        (lambda x: np.einsum("ijk", x), ValueError),
        (lambda x: x[2], IndexError),
        (lambda x: x[:, [0, -4]], IndexError),
        (lambda x: x[0, 0, 0], IndexError),
        (lambda x: x[x], IndexError),
        (lambda x: x[..., ...], IndexError),
        (lambda x: x[np.array([True, False, True])], IndexError),
        (lambda x: x[x[0] > 0], IndexError),
        (lambda x: np.take_along_axis(x, x, 1), IndexError),
        (lambda x: x.__setitem__(0, x), ValueError),
        (lambda x: list(x.sum()), TypeError),
    ],
)
def test_what_numpy_rejects_is_rejected_with_the_same_kind_of_error(function, kind):
    with pytest.raises(kind):
        function(X.copy())
    with pytest.raises(kind) as caught:
        bf.jit(function)(X.copy())
    assert isinstance(caught.value, bf.BriskfitError)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: bf.grad(np.sin)(X), "returns a scalar"),
        (lambda: bf.grad(np.sum, 1)(X), "argnums is 1"),
        (lambda: bf.grad(np.sum, (0, -1))(X), "each argument once"),
        (lambda: bf.jacobian(np.sin, "sideways"), "mode must be"),
        (lambda: bf.jit(np.sin)(X * 1j), "complex128"),
        (lambda: bf.jit(np.sin)(np.ma.masked_equal(X, 1)), "masked values"),
        (lambda: bf.jit(lambda x: x.fill(0))(np.broadcast_to(X, X.shape)), "read-only"),
        (lambda: bf.jit(lambda x, y: x.fill(0))(X, X[0]), "shares memory"),
        (lambda: ops.scan(lambda c, x: (c, x), 0), "one length"),
        (lambda: ops.scan(lambda c, x: (c, x), 0, (X, X.T)), "one length"),
        (lambda: ops.scan(lambda c, x: (c, x), 0, length=-1), "0 or more"),
        (lambda: ops.scan(lambda c, x: (c, x), 0, 1.0), "scalar"),
        (lambda: ops.scan(lambda c, x: x[:2], 0, X), "must return"),
        (lambda: bf.jit(lambda x: ops.scan(lambda c, y: (c + y, y), 0.0, x))(X), "keep its shape"),
        (lambda: bf.jit(lambda x: ops.scan(lambda c, y: ((c, c), y), 0.0, x))(X), "nested like"),
    ],
)
def test_wrong_calls(call, words):
    with pytest.raises(bf.BriskfitError, match=words):
        call()


def test_a_tracer_kept_from_an_earlier_call_does_not_stand_for_the_new_argument():
    kept = []
    with pytest.raises(bf.BriskfitError, match="kept after"):
        for x in (X, X + 1):
            bf.jit(lambda x: (kept.append(x), x - kept[0]))(x)
    assert len(kept) == 2


def test_a_tracer_cannot_leave_a_scan_by_a_side_door():
    def function(x):
        kept = []
        ops.scan(lambda carry, row: (kept.append(row), row), None, x)
        return kept[0]

    with pytest.raises(bf.BriskfitError, match="given to scan had returned"):
        bf.jit(function)(X)


def test_tracing_works_again_after_an_error():
    with pytest.raises(bf.BriskfitError):
        bf.grad(float)(1.0)
    assert bf.grad(np.square)(3.0) == 6
