"""NumPy's products of arrays, in terms of the primitives."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from briskfit.errors import ShapeError
from briskfit.graph import primitives
from briskfit.graph.nodes import BOOL, INT32, Node
from briskfit.graph.numpy_api.shapes import axes_of
from briskfit.graph.primitives import Labels
from briskfit.graph.refusals import refuse
from briskfit.graph.tracer import (
    UFUNCS,
    Array,
    implements,
    promote,
    trace,
)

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
