"""Immutable graph nodes. Equal nodes are the same object, so `is` compares whole graphs."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from briskfit.graph.integers import Integer
from briskfit.graph.interning import intern

Shape: TypeAlias = tuple[Integer, ...]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
UINT32: DType = np.dtype(np.uint32)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


class Op(enum.IntEnum):
    """The primitives. `graph.primitives` states the meaning and attribute of each."""

    # Leaves.
    INPUT = enum.auto()
    CONSTANT = enum.auto()
    TABLE = enum.auto()
    EXTENT = enum.auto()
    IOTA = enum.auto()
    # Element-wise, with NumPy's broadcasting.
    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    DIVIDE = enum.auto()
    FLOOR_DIVIDE = enum.auto()
    NEGATIVE = enum.auto()
    ABSOLUTE = enum.auto()
    MAXIMUM = enum.auto()
    MINIMUM = enum.auto()
    FLOOR = enum.auto()
    SQRT = enum.auto()
    FUNCTION = enum.auto()
    LESS = enum.auto()
    LESS_EQUAL = enum.auto()
    EQUAL = enum.auto()
    AND = enum.auto()
    OR = enum.auto()
    XOR = enum.auto()
    SHIFT_LEFT = enum.auto()
    SHIFT_RIGHT = enum.auto()
    MULTIPLY_ADD = enum.auto()
    CHAIN = enum.auto()
    SELECT = enum.auto()
    CAST = enum.auto()
    BITCAST = enum.auto()
    STOP_GRADIENT = enum.auto()
    # Views: each element is an element of the operand, or zero.
    RESHAPE = enum.auto()
    TRANSPOSE = enum.auto()
    BROADCAST = enum.auto()
    SLICE = enum.auto()
    PAD = enum.auto()
    UNFOLD = enum.auto()
    # Operations with loops of their own.
    REDUCE = enum.auto()
    CONTRACT = enum.auto()
    FOLD = enum.auto()
    GATHER = enum.auto()
    SCATTER_ADD = enum.auto()
    SCAN = enum.auto()
    RESULT = enum.auto()
    # Leaves of the scalar bodies that lowering makes.
    LOAD = enum.auto()
    REDUCED = enum.auto()


ELEMENTWISE = frozenset(op for op in Op if Op.ADD <= op <= Op.STOP_GRADIENT)
VIEWS = frozenset(op for op in Op if Op.RESHAPE <= op <= Op.UNFOLD)


_interned: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()


class Node:
    """The result of one primitive. Make nodes with `graph.primitives`, which checks shapes."""

    __slots__ = ("__weakref__", "attribute", "dtype", "inputs", "op", "shape")

    op: Op
    inputs: tuple[Node, ...]
    shape: Shape
    dtype: DType
    attribute: Any

    def __new__(
        cls, op: Op, inputs: tuple[Node, ...], shape: Shape, dtype: DType, attribute: Any = None
    ) -> Node:
        # Operands enter the key by address: the node keeps them alive as long as its entry lives.
        key = (op, shape, dtype, attribute, *map(id, inputs))
        node = _interned.get(key)
        if node is None:
            node = super().__new__(cls)
            node.op, node.inputs, node.shape = op, inputs, shape
            node.dtype, node.attribute = dtype, attribute
            node = intern(_interned, key, node)
        return node

    def __repr__(self) -> str:
        return f"<{self.name} {self.dtype}{list(self.shape)}>"

    @property
    def name(self) -> str:
        return str(self.attribute) if self.op is Op.FUNCTION else self.op.name.lower()

    @property
    def rank(self) -> int:
        return len(self.shape)

    def with_inputs(self, inputs: Iterable[Node]) -> Node:
        """The same operation on operands of the same shapes and types."""
        operands = tuple(inputs)
        if operands == self.inputs:
            return self
        return Node(self.op, operands, self.shape, self.dtype, self.attribute)


def walk(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """Every node under `roots`, operands first. The walk does not look behind `known` nodes."""
    order: list[Node] = []
    seen: set[Node] = set()
    # Each entry is a node with the operands that it still waits for. Recursion would overflow.
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        user, operands = stack[-1]
        for node in operands:
            if node not in seen:
                seen.add(node)
                if node.inputs and node not in known:
                    stack.append((node, iter(node.inputs)))
                    break
                order.append(node)
        else:
            stack.pop()
            if user is not None:
                order.append(user)
    return order


def dependants(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and those nodes of a walk that depend on one."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def replace(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Rebuild `roots` with some nodes exchanged for others of the same shape and type."""
    rebuilt = dict(replacements)
    for node in walk(roots, replacements):
        if node not in rebuilt and any(operand in rebuilt for operand in node.inputs):
            rebuilt[node] = node.with_inputs(rebuilt.get(each, each) for each in node.inputs)
    return [rebuilt.get(root, root) for root in roots]


def rewrite(
    roots: Sequence[Node], rule: Callable[[Node], Node], known: Iterable[Node] = ()
) -> list[Node]:
    """Rebuild `roots` from the leaves or the `known` nodes up, passing each through `rule`."""
    rebuilt = {node: node for node in known}
    for node in walk(roots, rebuilt):
        if node not in rebuilt:
            rebuilt[node] = rule(node.with_inputs(map(rebuilt.__getitem__, node.inputs)))
    return [rebuilt[root] for root in roots]
