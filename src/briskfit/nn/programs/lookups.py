"""Checking the indices that layers look up, before a program reads zeros for wrong ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from briskfit.errors import DataError
from briskfit.graph.nodes import Node, Op
from briskfit.graph.program import ROWS
from briskfit.graph.tracer import Array, trace
from briskfit.nn.data.datasets import Dataset
from briskfit.nn.data.matching import Ruled
from briskfit.nn.models.network import Network
from briskfit.nn.programs.feeds import Feed
from briskfit.nn.tracing.forward import Lookup, Pass, active


class Lookups(NamedTuple):
    #: Lookups of the values of an input, each with that input's position.
    direct: list[tuple[int, Lookup]]
    #: Lookups of values that the model computes.
    computed: list[Lookup]


def _source(node: Node) -> Node:
    while node.op is Op.RESHAPE or (node.op is Op.CAST and node.dtype.kind == "f"):
        node = node.inputs[0]
    return node


def _sort(lookups: Sequence[Lookup], batch: Sequence[Array]) -> Lookups:
    found, places = Lookups([], []), {array.node: place for place, array in enumerate(batch)}
    for lookup in lookups:
        if (place := places.get(_source(lookup.indices))) is None:
            found.computed.append(lookup)
        else:
            found.direct.append((place, lookup))
    return found


def find(network: Network, data: Dataset) -> Lookups:
    with Pass(np.dtype(network.dtype)).entered() as forward:
        batch = Feed(forward, data, "all").batch
        network._outputs_for(batch)
    return _sort(forward.lookups, batch)


def wrong_rows(network: Network, batch: Sequence[Array]) -> list[Array]:
    """For each computed lookup, whether each row has a wrong index. It is traced."""
    network._outputs_for(batch)
    forward: Any = active.get()
    flags = []
    for lookup in _sort(forward.lookups, batch).computed:
        indices = trace(_source(lookup.indices)).astype(forward.dtype)
        right = (indices >= 0) & (indices < lookup.size) & (indices == np.floor(indices))
        axes = tuple(range(indices.shape[:1] == (ROWS,), indices.ndim))
        flags.append(np.broadcast_to(~np.all(right, axes), batch[0].shape[:1]))
    return flags


def check_direct(lookups: Lookups, data: Dataset, names: Sequence[str]) -> None:
    for place, lookup in lookups.direct:
        Ruled(data.inputs[place], names[place], lookup.rule).check()


def check_computed(lookups: Lookups, flags: Sequence[Any]) -> None:
    for lookup, wrong in zip(lookups.computed, flags, strict=True):
        if wrong.any():
            row, wanted = np.argmax(wrong), lookup.rule.wanted
            raise DataError(f"Row {row} of x leads to a wrong index; {wanted}.")
