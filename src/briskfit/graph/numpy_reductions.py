"""NumPy's reductions and products, in terms of the primitives."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph import integers, primitives, scan
from briskfit.graph.nodes import BOOL, INT32, Node, Op
from briskfit.graph.numpy_shapes import axes_of
from briskfit.graph.primitives import Labels, Reduction
from briskfit.graph.refusals import refuse
from briskfit.graph.tracer import (
    UFUNCS,
    Array,
    Tracer,
    context,
    implements,
    node_of,
    promote,
    trace,
    tracing,
)


def _reduce(kind: Reduction, a: Tracer, axis: Any, keepdims: bool, where: Any = None) -> Array:
    axes, node = axes_of(axis, a.ndim), a.node
    if where is not None:
        start = primitives.constant(primitives.identity(kind, a.dtype), a.dtype)
        mask = primitives.broadcast(node_of(where, BOOL), node.shape)
        node = primitives.elementwise(Op.SELECT, mask, node, start)
    result = primitives.reduce(kind, node, axes)
    if keepdims:
        kept = [1 if i in axes else size for i, size in enumerate(node.shape)]
        result = primitives.reshape(result, kept)
    return trace(result)


def _check_not_empty(name: str, a: Tracer, axis: Any) -> None:
    if any(a.shape[each] == 0 for each in axes_of(axis, a.ndim)):
        raise ShapeError(f"An empty axis has no {name}; the array has shape {a.shape}.")


def _widened(a: Tracer, dtype: Any) -> Array:
    """Sums of booleans and of narrow integers need room."""
    if dtype is None and a.dtype.kind != "f":
        size = max(a.dtype.itemsize, context().integer_dtype.itemsize)
        dtype = f"{'u' if a.dtype.kind == 'u' else 'i'}{size}"
    if dtype is not None and np.dtype(dtype) == BOOL:
        refuse("A sum or product cannot be traced with dtype=bool.", "Use np.any or np.all.")
    return a if dtype is None else a.astype(dtype)


def _extreme(
    kind: Reduction,
    a: Tracer,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Array:
    if initial is None:
        _check_not_empty(kind, a, axis)
        if where is not None:
            raise ArgumentError(f"np.{kind} needs `initial` when it is given `where`.")
    result = _reduce(kind, a, axis, keepdims, where)
    combine = np.maximum if kind == "max" else np.minimum
    return result if initial is None else combine(result, trace(node_of(initial, a.dtype)))


implements("max", "amax")(functools.partial(_extreme, "max"))
implements("min", "amin")(functools.partial(_extreme, "min"))


@implements("argmax")
def argmax(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    _check_not_empty("extreme element", a, axis)
    return _reduce("argmax", a, axis, keepdims).astype(int)


@implements("argmin")
def argmin(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return argmax(-a if a.dtype.kind == "f" else ~a, axis, keepdims=keepdims)


@implements("sum")
def sum_(
    a: Tracer, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Array:
    return _reduce("sum", _widened(a, dtype), axis, keepdims, where)


@implements("prod")
def prod(
    a: Tracer, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Array:
    return _reduce("product", _widened(a, dtype), axis, keepdims, where)


@implements("any")
def any_(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum_(a.astype(BOOL), axis, INT32, keepdims=keepdims).astype(BOOL)


@implements("all")
def all_(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Array:
    return ~any_(~a.astype(BOOL), axis, keepdims=keepdims)


@implements("count_nonzero")
def count_nonzero(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum_(a.astype(BOOL), axis, keepdims=keepdims)


def _count(a: Tracer, axis: Any) -> Array:
    sizes = [a.node.shape[each] for each in axes_of(axis, a.ndim)]
    return trace(primitives.cast(primitives.extent(integers.product(sizes)), a.dtype))


@implements("mean")
def mean(
    a: Tracer, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Array:
    a = a.astype(dtype or float)
    count = _count(a, axis)
    if where is not None:
        count = _reduce("sum", np.ones_like(a), axis, keepdims, where)
    return (_reduce("sum", a, axis, keepdims, where) / count).astype(a.dtype)


@implements("average")
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Array:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = map(trace, promote([a, weights], floating=True))
    if weights.shape != a.shape:
        weights = np.moveaxis(weights[(..., *[None] * (a.ndim - 1))], 0, axis)
    return sum_(a * weights, axis, keepdims=keepdims) / sum_(weights, axis, keepdims=keepdims)


@implements("var")
def var(a: Tracer, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    centred = a - mean(a, axis, keepdims=True)
    with tracing():
        count = _count(centred, axis)
        freedom = np.maximum(count - ddof, 0) if ddof else count
        return sum_(centred * centred, axis, keepdims=keepdims) / freedom


@implements("std")
def std(a: Tracer, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


@implements("linalg.norm")
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    if ord not in (None, "fro") and len(axes_of(axis, x.ndim)) != 1:
        refuse("Only the Frobenius norm of a matrix can be traced.", "Pass one axis, or no ord.")
    x = x.astype(float)
    if ord in (None, "fro", 2):
        return np.sqrt(sum_(x * x, axis, keepdims=keepdims))
    if ord in (math.inf, -math.inf):
        return _extreme("max" if ord > 0 else "min", np.abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return count_nonzero(x, axis, keepdims=keepdims).astype(x.dtype)
    return sum_(np.abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


def _accumulate(op: Op, start: int, a: Tracer, axis: int | None = None, dtype: Any = None) -> Array:
    a, axis = (a.ravel(), 0) if axis is None else (a, axes_of(axis, a.ndim)[0])
    sequence = primitives.move_axis(_widened(a, dtype).node, axis, 0)
    carry, step = scan.step_of(sequence), scan.step_of(sequence)
    total = primitives.elementwise(op, carry, step)
    first = primitives.full(carry.shape, start, carry.dtype)
    _, (totals,) = scan.scan(
        [(carry, first, total)], [(step, sequence)], [total], sequence.shape[0], reverse=False
    )
    return trace(primitives.move_axis(totals, 0, axis))


implements("cumsum")(functools.partial(_accumulate, Op.ADD, 0))
implements("cumprod")(functools.partial(_accumulate, Op.MULTIPLY, 1))

_Labelled = tuple[Node, list[Hashable]]


def _sum_unneeded(operand: _Labelled, needed: Sequence[Hashable]) -> _Labelled:
    node, labels = operand
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return primitives.reduce("sum", node, axes), [label for label in labels if label in needed]


def _contract(operands: Sequence[_Labelled], result: Sequence[Hashable]) -> Array:
    """`einsum`, pair by pair from the left. An axis of size 1 broadcasts."""
    if operands[0][0].dtype == BOOL:
        widened = [(primitives.cast(node, INT32), labels) for node, labels in operands]
        return _contract(widened, result).astype(BOOL)
    long = {
        x for node, labels in operands for x, n in zip(labels, node.shape, strict=True) if n != 1
    }
    pending = []
    for node, labels in operands:
        kept = [(x, n) for x, n in zip(labels, node.shape, strict=True) if n != 1 or x not in long]
        pending.append((primitives.reshape(node, [n for _, n in kept]), [x for x, _ in kept]))
    while len(pending) > 1:
        needed = [*result, *[label for _, labels in pending[2:] for label in labels]]
        left = _sum_unneeded(pending[0], needed + pending[1][1])
        right = _sum_unneeded(pending[1], needed + left[1])
        numbers = {label: i for i, label in enumerate(dict.fromkeys(left[1] + right[1]))}
        survivors = [label for label in dict.fromkeys(needed) if label in numbers]
        sides = [tuple(numbers[label] for label in each) for each in (left[1], right[1], survivors)]
        pending[:2] = [(primitives.contract(left[0], right[0], Labels(*sides)), survivors)]
    node, labels = _sum_unneeded(pending[0], result)
    return trace(primitives.transpose(node, [labels.index(label) for label in result]))


@implements("einsum")
def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Array:
    given, arrow, wanted = subscripts.replace(" ", "").replace("...", ".").partition("->")
    nodes, terms = promote(operands), given.split(",")
    spare = [node.rank - len(term) + 1 for node, term in zip(nodes, terms, strict=False)]

    def labels(term: str, count: int) -> list[Hashable]:
        before, dots, after = term.partition(".")
        return [*before, *range(-count if dots else 0, 0), *after]

    if not arrow:
        wanted = "." + "".join(sorted(x for x in given if x.isalpha() and given.count(x) == 1))
    labelled = [(n, labels(t, count)) for n, t, count in zip(nodes, terms, spare, strict=False)]
    if len(terms) != len(nodes) or any(node.rank != len(names) for node, names in labelled):
        shapes = ", ".join(str(node.shape) for node in nodes)
        raise ShapeError(f"The subscripts {subscripts!r} do not fit shapes {shapes}.")
    if any(len(set(names)) != len(names) for _, names in labelled):
        refuse("einsum cannot be traced along a diagonal.", "Use np.diagonal or np.trace.")
    broadcast = max([n for n, term in zip(spare, terms, strict=True) if "." in term], default=0)
    first, result = labelled[0][1], labels(wanted, broadcast)
    if len(nodes) == 1 and set(first) == set(result):  # NumPy gives a view.
        return np.transpose(operands[0], [first.index(label) for label in result])
    return _contract(labelled, result)


def _check_inner(left: Node, right: Node, pairs: Sequence[tuple[int, int]]) -> None:
    if not (left.rank and right.rank) or any(left.shape[i] != right.shape[j] for i, j in pairs):
        raise ShapeError(
            f"Arrays of shapes {left.shape} and {right.shape} cannot be multiplied: "
            "the axes to be summed over must have equal sizes."
        )


def matmul(a: Any, b: Any) -> Array:
    left, right = promote([a, b])
    _check_inner(left, right, [(-1, -min(2, right.rank))])
    rows, columns = ["row"] * (left.rank > 1), ["column"] * (right.rank > 1)
    return _contract(
        [
            (left, [*range(2 - left.rank, 0), *rows, "inner"]),
            (right, [*range(2 - right.rank, 0), "inner", *columns]),
        ],
        [*range(2 - max(left.rank, right.rank), 0), *rows, *columns],
    )


def vecdot(a: Any, b: Any) -> Array:
    left, right = promote([a, b])
    _check_inner(left, right, [(-1, -1)])
    return einsum("...i,...i->...", trace(left), trace(right))


UFUNCS.update(matmul=matmul, vecdot=vecdot)


@implements("tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    left, right = promote([a, b])
    if not np.iterable(axes):
        axes = (range(-axes, 0), range(axes))
    pairs = list(zip(axes_of(axes[0], left.rank), axes_of(axes[1], right.rank), strict=True))
    if pairs:
        _check_inner(left, right, pairs)
    shared = {j: i for i, j in pairs}
    first: list[Hashable] = list(range(left.rank))
    second: list[Hashable] = [shared.get(j, left.rank + j) for j in range(right.rank)]
    free = [label for label in first + second if label not in shared.values()]
    return _contract([(left, first), (right, second)], free)


@implements("dot")
def dot(a: Any, b: Any) -> Array:
    a, b = map(trace, promote([a, b]))
    return tensordot(a, b, (-1, -min(2, b.ndim))) if a.ndim and b.ndim else a * b


@implements("inner")
def inner(a: Any, b: Any) -> Array:
    a, b = map(trace, promote([a, b]))
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@implements("outer")
def outer(a: Any, b: Any) -> Array:
    a, b = map(trace, promote([a, b]))
    return a.reshape(-1, 1) * b.reshape(1, -1)
