"""Runs a graph with NumPy. It is the reference that every back end is tested against."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from briskfit.graph import primitives
from briskfit.graph.integers import resolve, static
from briskfit.graph.nodes import Node, Op, walk
from briskfit.graph.scan import Scan

Symbols = Mapping[str, int]
Values = NDArray[Any]


def _multiply_add(a: Values, b: Values, c: Values) -> Values:
    """a·b + c, with the rounding error of the product added back, as fused hardware has it."""
    if a.dtype != np.float64:
        return a.astype(np.float64) * b + c if a.dtype.kind == "f" else a * b + c
    # Halves of 26 bits multiply exactly.
    a_high, b_high = (x * (2**27 + 1) - (x * (2**27 + 1) - x) for x in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    return np.where(np.isfinite(error) & (error != 0), product + c + error, product + c)


ARITHMETIC: dict[Op, Callable[..., Any]] = {
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.MULTIPLY: np.multiply,
    Op.DIVIDE: np.divide,
    Op.FLOOR_DIVIDE: np.floor_divide,
    Op.NEGATIVE: np.negative,
    Op.ABSOLUTE: np.absolute,
    Op.MAXIMUM: np.maximum,
    Op.MINIMUM: np.minimum,
    Op.FLOOR: np.floor,
    Op.SQRT: np.sqrt,
    Op.LESS: np.less,
    Op.LESS_EQUAL: np.less_equal,
    Op.EQUAL: np.equal,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHIFT_LEFT: np.left_shift,
    Op.SHIFT_RIGHT: np.right_shift,
    Op.MULTIPLY_ADD: _multiply_add,
    Op.CHAIN: lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
    Op.SELECT: np.where,
    Op.CAST: lambda operand: operand,
    Op.STOP_GRADIENT: lambda operand: operand,
}


def evaluate(
    roots: Sequence[Node], inputs: Mapping[Node, Any], symbols: Symbols | None = None
) -> list[Values]:
    """The values of `roots`, given those of the inputs and of the run-time symbols."""
    values: dict[Node, Any] = {node: np.asarray(value) for node, value in inputs.items()}
    with np.errstate(all="ignore"):
        for node in walk(roots, inputs):
            if node not in values:
                result = _apply(node, [values[each] for each in node.inputs], symbols or {})
                values[node] = result if node.op is Op.SCAN else np.asarray(result, node.dtype)
    return [values[root] for root in roots]


def _apply(node: Node, operands: list[Any], symbols: Symbols) -> Any:
    if node.op in ARITHMETIC:
        return ARITHMETIC[node.op](*operands)
    shape, attribute = static(node.shape, symbols), node.attribute
    match node.op:
        case Op.FUNCTION:
            return attribute.reference(*operands)
        case Op.CONSTANT | Op.TABLE:
            return primitives.value_of(node)
        case Op.EXTENT:
            return resolve(attribute, symbols)
        case Op.IOTA:
            return np.arange(shape[0])
        case Op.BITCAST:
            return operands[0].view(node.dtype)
        case Op.RESHAPE:
            return operands[0].reshape(shape)
        case Op.TRANSPOSE:
            return operands[0].transpose(attribute)
        case Op.BROADCAST:
            return np.broadcast_to(operands[0], shape)
        case Op.SLICE | Op.PAD | Op.UNFOLD | Op.FOLD:
            return _move(node, operands[0], shape, symbols)
        case Op.REDUCE:
            return _reduce(operands[0], *attribute)
        case Op.CONTRACT:
            left, right, kept = map(list, attribute)
            large = operands[0].size * operands[1].size > 1 << 16
            return np.einsum(operands[0], left, operands[1], right, kept, optimize=large)
        case Op.GATHER:
            result = np.zeros(shape, node.dtype)
            valid, key = _picks(operands[1], attribute, operands[0].shape[attribute])
            result[valid] = operands[0][key]
            return result
        case Op.SCATTER_ADD:
            result = np.zeros(shape, node.dtype)
            valid, key = _picks(operands[1], attribute, shape[attribute])
            np.add.at(result, key, operands[0][valid])
            return result
        case Op.SCAN:
            return _scan(attribute, operands, symbols)
        case Op.RESULT:
            return operands[0][attribute]
    raise AssertionError(f"{node} has no value.")


def _overlap(start: int, step: int, short: int, long: int) -> tuple[slice, slice]:
    """The positions i of a short axis for which start + i·step lies on a long one, and those."""
    near, far = (0, long - 1) if step > 0 else (long - 1, 0)
    first, last = max(0, -((start - near) // step)), min(short - 1, (far - start) // step)
    if first > last:
        return slice(0), slice(0)
    stop = start + last * step + (1 if step > 0 else -1)
    return slice(first, last + 1), slice(start + first * step, stop if stop >= 0 else None, step)


def _regions(
    node: Node, short: tuple[int, ...], long: tuple[int, ...], symbols: Symbols
) -> Iterator[tuple[Any, Any]]:
    """Matching regions of the sliced or unfolded array, and of the whole one."""
    windows = node.attribute if node.op in (Op.UNFOLD, Op.FOLD) else ()
    for cell in np.ndindex(*[window.size for window in windows]):
        strides = [(0, 1)] * len(long) if windows else node.attribute
        for window, offset in zip(windows, cell, strict=True):
            strides[window.axis] = (window.start + offset * window.dilation, window.stride)
        pairs = [
            _overlap(resolve(start, symbols), step, short[axis], long[axis])
            for axis, (start, step) in enumerate(strides)
        ]
        yield (*[pair[0] for pair in pairs], *cell), tuple(pair[1] for pair in pairs)


def _move(node: Node, operand: Values, shape: tuple[int, ...], symbols: Symbols) -> Values:
    result = np.zeros(shape, node.dtype)
    if node.op in (Op.SLICE, Op.UNFOLD):
        for short, long in _regions(node, shape, operand.shape, symbols):
            result[short] = operand[long]
    else:
        for short, long in _regions(node, operand.shape, shape, symbols):
            # Adding to 0 would turn -0 into 0.
            result[long] = operand[short] if node.op is Op.PAD else result[long] + operand[short]
    return result


def _reduce(operand: Values, kind: primitives.Reduction, axes: tuple[int, ...]) -> Any:
    if kind == "argmax":
        moved = np.moveaxis(operand, axes, range(-len(axes), 0))
        kept, size = moved.shape[: -len(axes)], math.prod(moved.shape[-len(axes) :])
        return moved.reshape(*kept, size).argmax(-1) if size else np.zeros(kept)
    ufunc = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}[kind]
    return ufunc.reduce(operand, axes, initial=primitives.identity(kind, operand.dtype))


def _picks(index: Values, shared: int, size: int) -> tuple[Any, Any]:
    """Which indices are in range, and the key that reads those from the source."""
    valid = (index >= 0) & (index < size)
    grids: Sequence[Values] = np.indices(index.shape, sparse=True)
    leading = [np.broadcast_to(grid, index.shape) for grid in grids]
    return valid, (*[grid[valid] for grid in leading[:shared]], index[valid])


def _scan(body: Scan, operands: list[Values], symbols: Symbols) -> list[Values]:
    carries, length = operands[: body.carries], resolve(body.length, symbols)
    stacks = [
        np.zeros((length, *static(node.shape, symbols)), node.dtype)
        for node in body.results[body.carries :]
    ]
    for step in reversed(range(length)) if body.reverse else range(length):
        steps = [sequence[step, ...] for sequence in operands[body.carries : body.varying]]
        arguments = carries + steps + operands[body.varying :]
        results = evaluate(
            body.results, dict(zip(body.parameters, arguments, strict=True)), symbols
        )
        carries = results[: body.carries]
        for stack, result in zip(stacks, results[body.carries :], strict=True):
            stack[step] = result
    return carries + stacks
