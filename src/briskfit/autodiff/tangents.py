"""The derivatives that dual numbers carry, sparse or dense, and the linear maps on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from briskfit.autodiff import rules
from briskfit.autodiff.forward import push_forward
from briskfit.graph import primitives, trees
from briskfit.graph.evaluator import ARITHMETIC, evaluate
from briskfit.graph.nodes import FLOAT64, Op
from briskfit.graph.tracer import Tracer, trace, tracing
from briskfit.graph.vmap import vmap

#: Sparse: for some variables, a derivative that broadcasts to the value's shape.
#: Dense: one array of shape (variables, *value.shape). Neither is ever changed in place.
Tangent: TypeAlias = dict[int, Any] | NDArray[Any]


class Space(NamedTuple):
    """How many variables there are, and up to how many derivatives a tangent stays sparse."""

    count: int  # type: ignore[assignment]
    criticality: int

    def rows(self, tangent: Tangent, variables: Sequence[int], shape: tuple[int, ...]) -> Any:
        """The derivatives by the given variables, in order, as one array."""
        if not isinstance(tangent, dict):
            return tangent
        result = np.zeros((len(variables), *shape))
        for variable, entry in tangent.items():
            result[variables.index(variable)] = entry
        return result

    def dense(self, tangent: Tangent, shape: tuple[int, ...]) -> NDArray[Any]:
        return self.rows(tangent, range(self.count), shape)

    def settle(self, entries: dict[int, Any], shape: tuple[int, ...]) -> Tangent:
        return entries if len(entries) <= self.criticality else self.dense(entries, shape)

    def involved(self, tangents: Sequence[Tangent]) -> Sequence[int]:
        """The variables that any of the tangents has; all of them, as a range, if that is dense."""
        if all(isinstance(each, dict) for each in tangents):
            found = sorted(set().union(*tangents))
            if len(found) <= self.criticality:
                return found
        return range(self.count)


class Parts(NamedTuple):
    value: Any
    tangent: Tangent
    space: Space


def _from_rows(value: Any, rows: Any, variables: Sequence[int], space: Space) -> Parts:
    dense = isinstance(variables, range)
    return Parts(value[()], rows if dense else dict(zip(variables, rows, strict=True)), space)


def _guarded_product(partial: Any, change: Any) -> Any:
    """The chain rule's product, in which zero wins over infinity and NaN."""
    with np.errstate(all="ignore"):
        return ARITHMETIC[Op.CHAIN](partial, change)[()]


def combine(result: Any, partials: Sequence[Any], operands: Sequence[Parts], space: Space) -> Parts:
    """An element-wise result, with the sum of each operand's tangent times its partial."""
    entries: dict[int, Any] = {}
    total, shape = None, result.shape
    for given, (value, tangent, _) in zip(partials, operands, strict=False):
        if not len(tangent):
            continue
        # Python's floats are several times quicker than NumPy's, and a finite one needs no guard.
        partial = given if getattr(given, "ndim", 0) else float(given)
        plain = type(partial) is float and partial and math.isfinite(partial)
        times = operator.mul if plain else _guarded_product
        if isinstance(tangent, dict):
            for variable, entry in tangent.items():
                term = times(partial, entry)
                entries[variable] = entries[variable] + term if variable in entries else term
            continue
        if value.shape != shape:
            aligned = tangent.reshape(-1, *[1] * (len(shape) - value.ndim), *value.shape)
            tangent = np.broadcast_to(aligned, (space.count, *shape))
        term = tangent if plain and partial == 1 else times(partial, tangent)
        total = term if total is None else total + term
    if total is None:
        return Parts(result, space.settle(entries, shape), space)
    return Parts(result, total + space.dense(entries, shape) if entries else total, space)


def _after_variables(key: Any) -> tuple[Any, ...]:
    """The same index, for a tangent whose variables have been moved to the last axis."""
    items = key if isinstance(key, tuple) else (key,)
    return (*items, slice(None)) if any(item is ... for item in items) else items


def pick(whole: Parts, key: Any) -> Parts:
    """`whole[key]`."""
    value, tangent, space = whole
    part = value[key]
    if not isinstance(tangent, dict):
        rows = np.moveaxis(tangent, 0, -1)[_after_variables(key)]
        return Parts(part, np.moveaxis(rows, -1, 0), space)
    entries = {i: np.broadcast_to(entry, value.shape)[key] for i, entry in tangent.items()}
    return Parts(part, {i: entry for i, entry in entries.items() if entry.any()}, space)


def put(whole: Parts, key: Any, part: Parts) -> Parts:
    """A copy of `whole`, after `whole[key] = part`."""
    space, value = whole.space, np.array(whole.value)
    value[key] = part.value
    variables = space.involved([whole.tangent, part.tangent])
    rows = space.rows(whole.tangent, variables, value.shape).copy()
    new = space.rows(part.tangent, variables, part.value.shape)
    np.moveaxis(rows, 0, -1)[_after_variables(key)] = np.moveaxis(new, 0, -1)
    return _from_rows(value, rows, variables, space)


def stack(scalars: Sequence[Parts], shape: tuple[int, ...], space: Space) -> Parts:
    variables = space.involved([each.tangent for each in scalars])
    rows = np.array([space.rows(each.tangent, variables, ()) for each in scalars]).T
    value = np.array([each.value for each in scalars]).reshape(shape)
    return _from_rows(value, rows.reshape(len(variables), *shape), variables, space)


def through_graph(
    function: Callable[..., Any], operands: Sequence[Parts], wrap: Callable[[Parts], Any]
) -> Any:
    """Trace one call, and evaluate its results with their tangents. Those of floats are wrapped."""
    space = operands[0].space
    variables = space.involved([each.tangent for each in operands])
    values, seeds, batches = {}, {}, {}
    sources = [primitives.placeholder(each.value.shape, FLOAT64) for each in operands]
    for source, (value, tangent, _) in zip(sources, operands, strict=True):
        values[source] = value
        if len(tangent):
            seed = seeds[source] = primitives.placeholder(source.shape, FLOAT64)
            batches[seed] = primitives.placeholder((len(variables), *source.shape), FLOAT64)
            values[batches[seed]] = space.rows(tangent, variables, value.shape)

    def finish(result: Any) -> Any:
        if not isinstance(result, Tracer):
            return result
        node = result.node
        if node.dtype.kind != "f":
            return evaluate([node], values)[0][()]
        change = rules.or_zeros(push_forward([node], seeds)[0], node)
        value, rows = evaluate([node, *vmap([change], batches, len(variables))], values)
        return wrap(_from_rows(value, rows, variables, space))

    with tracing(FLOAT64):
        return trees.map_leaves(finish, function(*map(trace, sources)))
