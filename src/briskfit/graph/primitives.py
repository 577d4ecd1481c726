"""Constructors for the primitives, with their shape rules and the simplifications that are free."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from briskfit.errors import ShapeError
from briskfit.graph import integers
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import BOOL, INT32, DType, Node, Op, Shape

Reduction = Literal["sum", "product", "max", "min", "argmax"]


class Stride(NamedTuple):
    """On one axis, position i of the short array is position start + i·step of the long one."""

    start: Integer
    step: int


class Window(NamedTuple):
    """Cell k of window p lies at start + p·stride + k·dilation along `axis`."""

    axis: int
    size: int
    stride: int = 1
    dilation: int = 1
    start: Integer = 0


class Labels(NamedTuple):
    """A label for each axis, as in `einsum`. Every label occurs in at least two of the three."""

    left: tuple[int, ...]
    right: tuple[int, ...]
    result: tuple[int, ...]


@dataclass(frozen=True)
class Table:
    """A constant array, compared by content. Back ends pass it as data, so it prints as a blank."""

    content: bytes = field(repr=False)


_fresh_names = itertools.count()


def placeholder(shape: Shape, dtype: Any, name: Hashable = None) -> Node:
    """An input. One with no name is distinct from every other."""
    name = next(_fresh_names) if name is None else name
    return Node(Op.INPUT, (), tuple(shape), np.dtype(dtype), name)


def constant(value: Any, dtype: DType) -> Node:
    """A number that is compiled in. It is kept as bytes, which tell -0 from 0 and match NaN."""
    if type(value) is not dtype.type:
        with np.errstate(over="ignore"):
            value = dtype.type(value)
    return Node(Op.CONSTANT, (), (), dtype, value.tobytes())


def table(values: NDArray[Any]) -> Node:
    """A constant array."""
    if values.ndim == 0:
        return constant(values[()], values.dtype)
    return Node(Op.TABLE, (), values.shape, values.dtype, Table(values.tobytes()))


def value_of(node: Node) -> NDArray[Any]:
    """The contents of a constant or a table."""
    content = node.attribute.content if node.op is Op.TABLE else node.attribute
    return np.frombuffer(content, node.dtype).reshape(integers.static(node.shape))


def is_constant(node: Node, value: float) -> bool:
    return node.op is Op.CONSTANT and np.frombuffer(node.attribute, node.dtype).item() == value


def full(shape: Shape, value: Any, dtype: DType) -> Node:
    return broadcast(constant(value, dtype), shape)


def extent(value: Integer) -> Node:
    """A symbolic integer as an int32 value."""
    if isinstance(value, int):
        return constant(value, INT32)
    return Node(Op.EXTENT, (), (), INT32, value)


def iota(size: Integer) -> Node:
    """0, 1, ..., size - 1, as int32."""
    return Node(Op.IOTA, (), (size,), INT32)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = max(shapes, key=len)
    for shape in shapes:
        if shape and shape != result:
            pairs = list(zip(result[len(result) - len(shape) :], shape, strict=True))
            if any(left != right and 1 not in (left, right) for left, right in pairs):
                listed = " and ".join(map(str, shapes))
                raise ShapeError(f"Shapes {listed} cannot be broadcast together.")
            merged = tuple(right if left == 1 else left for left, right in pairs)
            result = result[: len(result) - len(shape)] + merged
    return result


_COMPARISONS = (Op.LESS, Op.LESS_EQUAL, Op.EQUAL)
_NEUTRAL = {Op.ADD: 0, Op.SUBTRACT: 0, Op.MULTIPLY: 1, Op.DIVIDE: 1, Op.CHAIN: 1}
_COMMUTATIVE = (Op.ADD, Op.MULTIPLY, Op.CHAIN, Op.MAXIMUM, Op.MINIMUM)


def elementwise(op: Op, *operands: Node) -> Node:
    """Apply `op` to operands of one type; the condition of SELECT, which comes first, is boolean.

    CHAIN is a product that is 0 when either factor is, even if the other is not finite.
    MULTIPLY_ADD is a·b + c, rounded once where the hardware can. MAXIMUM and MINIMUM propagate NaN.
    """
    first, last = operands[0], operands[-1]
    # Numbers go last, and constants after those, so that rules need to know only that form.
    if not first.shape and op in _COMMUTATIVE and _generality(first) < _generality(last):
        first, last = operands = last, first
    if last.op is Op.CONSTANT and op in _NEUTRAL and is_constant(last, _NEUTRAL[op]):
        return first
    return Node(op, operands, _shape_of(operands), BOOL if op in _COMPARISONS else last.dtype)


def _generality(operand: Node) -> int:
    return 2 if operand.shape else int(operand.op is not Op.CONSTANT)


def _shape_of(operands: Sequence[Node]) -> Shape:
    shape = operands[0].shape
    for operand in operands:
        if operand.shape and operand.shape != shape:
            shape = broadcast_shapes(shape, operand.shape) if shape else operand.shape
    return shape


def function(definition: Hashable, *operands: Node) -> Node:
    """Apply one of `graph.functions` to floats of one type."""
    return Node(Op.FUNCTION, operands, _shape_of(operands), operands[0].dtype, definition)


def cast(operand: Node, dtype: DType) -> Node:
    if operand.dtype == dtype:
        return operand
    if operand.op is Op.CONSTANT:
        with np.errstate(all="ignore"):
            return constant(value_of(operand).astype(dtype), dtype)
    return Node(Op.CAST, (operand,), operand.shape, dtype)


def bitcast(operand: Node, dtype: DType) -> Node:
    """The same bits, read as another type of the same width."""
    return Node(Op.BITCAST, (operand,), operand.shape, dtype)


def reshape(operand: Node, shape: Sequence[Integer]) -> Node:
    shape = tuple(shape)
    if operand.op is Op.RESHAPE:
        operand = operand.inputs[0]
    if shape == operand.shape:
        return operand
    if integers.product(shape) != integers.product(operand.shape):
        raise ShapeError(f"An array of shape {operand.shape} cannot be reshaped to {shape}.")
    return Node(Op.RESHAPE, (operand,), shape, operand.dtype)


def transpose(operand: Node, order: Sequence[int]) -> Node:
    """Axis i of the result is axis `order[i]` of the operand."""
    if operand.op is Op.TRANSPOSE:
        operand, order = operand.inputs[0], [operand.attribute[axis] for axis in order]
    if list(order) == list(range(operand.rank)):
        return operand
    shape = tuple(operand.shape[axis] for axis in order)
    return Node(Op.TRANSPOSE, (operand,), shape, operand.dtype, tuple(order))


def move_axis(operand: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(operand.rank) if axis != source]
    order.insert(destination, source)
    return transpose(operand, order)


def broadcast(operand: Node, shape: Sequence[Integer]) -> Node:
    shape = tuple(shape)
    if operand.shape == shape:
        return operand
    if broadcast_shapes(operand.shape, shape) != shape:
        raise ShapeError(f"An array of shape {operand.shape} cannot be broadcast to {shape}.")
    if operand.op is Op.BROADCAST:
        operand = operand.inputs[0]
    return Node(Op.BROADCAST, (operand,), shape, operand.dtype)


def strided(op: Op, operand: Node, strides: Sequence[Stride], shape: Sequence[Integer]) -> Node:
    """SLICE reads the strided positions of the operand; PAD puts the operand there, among zeros."""
    if tuple(shape) == operand.shape and all(stride == (0, 1) for stride in strides):
        return operand
    return Node(op, (operand,), tuple(shape), operand.dtype, tuple(strides))


def along(op: Op, operand: Node, axis: int, start: Integer, size: Integer, step: int = 1) -> Node:
    """SLICE or PAD on one axis, which then has `size` positions."""
    strides = [Stride(0, 1)] * operand.rank
    strides[axis] = Stride(start, step)
    return strided(op, operand, strides, (*operand.shape[:axis], size, *operand.shape[axis + 1 :]))


def unfold(operand: Node, windows: Sequence[Window], counts: Sequence[Integer]) -> Node:
    """Sliding windows; cells beyond the operand are 0.

    Each window's axis comes to count windows, and a new last axis for each counts their cells.
    """
    shape = list(operand.shape)
    for window, count in zip(windows, counts, strict=True):
        shape[window.axis] = count
    shape += [window.size for window in windows]
    return Node(Op.UNFOLD, (operand,), tuple(shape), operand.dtype, tuple(windows))


def fold(operand: Node, windows: Sequence[Window], sizes: Sequence[Integer]) -> Node:
    """The transpose of `unfold`: add every cell to its position, on axes of the given sizes."""
    shape = list(operand.shape[: operand.rank - len(windows)])
    for window, size in zip(windows, sizes, strict=True):
        shape[window.axis] = size
    return Node(Op.FOLD, (operand,), tuple(shape), operand.dtype, tuple(windows))


def reduce(kind: Reduction, operand: Node, axes: Sequence[int]) -> Node:
    """Remove `axes`. An argmax counts through them in order, and finds the first maximum or NaN."""
    shape = tuple(size for axis, size in enumerate(operand.shape) if axis not in axes)
    if all(operand.shape[axis] == 1 for axis in axes):
        return full(shape, 0, INT32) if kind == "argmax" else reshape(operand, shape)
    dtype = INT32 if kind == "argmax" else operand.dtype
    return Node(Op.REDUCE, (operand,), shape, dtype, (kind, tuple(sorted(axes))))


def identity(kind: Reduction, dtype: DType) -> Any:
    """What a reduction over nothing gives; for an argmax, what anything equals or beats."""
    if kind in ("sum", "product"):
        return int(kind == "product")
    if dtype.kind == "f":
        return math.inf if kind == "min" else -math.inf
    if dtype == BOOL:
        return kind == "min"
    return np.iinfo(dtype).max if kind == "min" else np.iinfo(dtype).min


def contract(left: Node, right: Node, labels: Labels) -> Node:
    """Sum products over the labels that the result lacks."""
    sizes = dict(zip(labels.left, left.shape, strict=True))
    for label, size in zip(labels.right, right.shape, strict=True):
        if sizes.setdefault(label, size) != size:
            raise ShapeError(
                f"Arrays of shapes {left.shape} and {right.shape} cannot be multiplied: "
                f"an axis of size {sizes[label]} meets one of size {size}."
            )
    shape = tuple(sizes[label] for label in labels.result)
    return Node(Op.CONTRACT, (left, right), shape, left.dtype, labels)


def gather(source: Node, index: Node, shared: int = 0) -> Node:
    """(*shared, n, *rest) indexed by (*shared, *picks) gives (*shared, *picks, *rest).

    An index outside `range(n)` reads 0.
    """
    shape = index.shape + source.shape[shared + 1 :]
    return Node(Op.GATHER, (source, index), shape, source.dtype, shared)


def scatter_add(updates: Node, index: Node, size: Integer, shared: int = 0) -> Node:
    """The transpose of `gather`: add updates into zeros, dropping those outside `range(size)`."""
    shape = (*index.shape[:shared], size, *updates.shape[index.rank :])
    return Node(Op.SCATTER_ADD, (updates, index), shape, updates.dtype, shared)
