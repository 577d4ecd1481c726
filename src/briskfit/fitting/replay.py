"""Runs one graph on NumPy again and again, at a fraction of the evaluator's overhead."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from briskfit.graph import integers
from briskfit.graph.evaluator import ARITHMETIC, Values, evaluate
from briskfit.graph.nodes import Node, Op, dependants, walk

#: On scalars, Python's operators are ten times quicker than ufuncs.
_OPERATORS: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
    Op.NEGATIVE: operator.neg,
}


class _Instruction(NamedTuple):
    """`slots[target] = function(*pick(slots))`."""

    function: Callable[..., Any]
    pick: Callable[[list[Any]], Sequence[Any]]
    target: int


class Replay:
    """The calls that give `roots`, for `fixed` inputs and for `varying` ones.

    Slot 0 holds the run-time symbols, and the varying inputs follow. The `unguarded` products of
    the chain rule are made as plain ones, and so give NaN where they should give 0.
    """

    def __init__(
        self,
        roots: Sequence[Node],
        varying: Sequence[Node],
        fixed: Sequence[Node],
        unguarded: Container[Node] = (),
    ) -> None:
        order = walk(roots)
        changing = dependants(order, varying)
        unknown = dependants(order, [*varying, *fixed, *filter(_is_symbolic, order)])
        last_users = {operand: node for node in order for operand in node.inputs}
        slots = {node: slot for slot, node in enumerate([*varying, *fixed], 1)}
        self._varying = len(varying)
        literals: list[_Instruction] = []
        self._each_bind: list[_Instruction] = []
        self._each_call: list[_Instruction] = []
        for node in order:
            if node in slots:
                continue
            # Taking over the slot of a spent operand frees its memory while that is in the cache.
            spent = [x for x in node.inputs if last_users[x] is node and x in changing]
            spent = [x for x in spent if x not in roots]
            slots[node] = slots[spent[0]] if spent else len(slots) + 1
            function, operands = _call_for(node, node in unguarded, slots)
            stage = self._each_call if node in changing else self._each_bind
            stage = stage if node in unknown else literals
            stage.append(_Instruction(function, _picker(operands), slots[node]))
        self._pick_roots = _picker([slots[root] for root in roots])
        self._slots: list[Any] = [{}, *[None] * len(slots)]
        _execute(literals, self._slots)

    def bind(self, fixed: Sequence[Values], rows: int) -> Callable[[Values], Sequence[Values]]:
        """A function from the values of the varying inputs to those of the roots."""
        prepared, middle = [{"rows": rows}, *self._slots[1:]], 1 + self._varying
        prepared[middle : middle + len(fixed)] = fixed
        _execute(self._each_bind, prepared)

        def run(varying: Values) -> Sequence[Values]:
            slots = prepared.copy()
            slots[1:middle] = varying
            _execute(self._each_call, slots)
            return self._pick_roots(slots)

        return run


def _is_symbolic(node: Node) -> bool:
    """Whether the node may read a run-time symbol."""
    return node.op in (Op.EXTENT, Op.SCAN) or not all(type(size) is int for size in node.shape)


def _execute(instructions: list[_Instruction], slots: list[Any]) -> None:
    for function, pick, target in instructions:
        slots[target] = function(*pick(slots))


def _picker(slots: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """With one index, `itemgetter` would return the item and not a sequence."""
    if len(slots) == 1:
        return operator.itemgetter(slice(slots[0], slots[0] + 1))
    return operator.itemgetter(*slots)


def _call_for(
    node: Node, unguarded: bool, slots: dict[Node, int]
) -> tuple[Callable[..., Any], list[int]]:
    """A function that computes the node, and the slots of its arguments."""
    operands = [slots[operand] for operand in node.inputs]
    op = Op.MULTIPLY if unguarded else node.op
    if op in _OPERATORS and node.dtype.kind == "f":
        return _OPERATORS[op], operands
    function = node.attribute.reference if op is Op.FUNCTION else ARITHMETIC.get(op)
    if function and (isinstance(function, np.ufunc) or op in (Op.SELECT, Op.CHAIN)):
        return function, operands
    if op is Op.RESULT:
        return operator.itemgetter(node.attribute), operands
    if op is Op.BROADCAST:
        return lambda sizes, x: np.full(integers.static(node.shape, sizes), x), [0, *operands]

    def by_evaluator(symbols: dict[str, int], *values: Values) -> Any:
        return evaluate([node], dict(zip(node.inputs, values, strict=True)), symbols)[0]

    return by_evaluator, [0, *operands]
