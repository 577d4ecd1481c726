"""Updates only the rows of a table that a step has used, where the optimizer allows it."""

from __future__ import annotations

from collections.abc import Sequence

from briskfit.graph import primitives
from briskfit.graph.nodes import Node, Op, walk
from briskfit.lowering import kernels
from briskfit.lowering.kernels import Buffer, Kernel, Step


def scatter_in_place(steps: Sequence[Step]) -> list[Step]:
    """Turn `table -= rate * scattered` into a scatter into the table, as plain SGD needs no more.

    The scatter takes the place of the update, which comes after every read of the old table.
    """
    result = list(steps)
    for scatter in steps:
        if isinstance(scatter, Kernel) and scatter.stores[0].accumulate:
            (store,), (gradient,) = scatter.stores, scatter.writes
            readers = [x for x in result if gradient in x.reads and x is not scatter]
            if len(readers) != 1 or not isinstance(update := readers[0], Kernel):
                continue
            rate = _rate_of(update, gradient)
            between = result[result.index(scatter) + 1 : result.index(update) + 1]
            if rate is None or any(not scatter.reads.isdisjoint(x.writes) for x in between):
                continue
            (table,) = update.writes
            change = primitives.elementwise(Op.MULTIPLY, store.value, rate)
            direct = store._replace(
                target=store.target._replace(buffer=table),
                value=primitives.elementwise(Op.NEGATIVE, change),
            )
            result[result.index(update)] = Kernel(scatter.variables, (direct,))
            result.remove(scatter)
    return result


def _rate_of(update: Kernel, gradient: Buffer) -> Node | None:
    """The rate, if the kernel is `table -= gradient * rate` with one rate for all, and no more."""
    target, value = update.stores[0][:2]
    if len(update.stores) > 1 or update.reduction or target.buffer.shape != gradient.shape:
        return None
    if value.op is not Op.SUBTRACT or value.inputs[0] is not kernels.load(target):
        return None
    change = value.inputs[1]
    if change.op is not Op.MULTIPLY or change.inputs[0] is not kernels.load(
        target._replace(buffer=gradient)
    ):
        return None
    rate = change.inputs[1]
    varies = not kernels.variables_of(rate).isdisjoint(update.variables)
    read = {place.buffer for place in kernels.loads_in(walk([rate]))}
    return None if varies or read & {gradient, target.buffer} else rate
