"""Making each primitive blind to padding, given a scalar that is the length of "this" row."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from briskfit.graph import integers, primitives, scan
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import BOOL, INT32, Node, Op, Shape, walk
from briskfit.graph.program import ROWS
from briskfit.graph.ragged import limits
from briskfit.graph.ragged.extents import PaddingError, compute
from briskfit.graph.rows import ROW_SYMBOL, couples_rows, row_axes
from briskfit.graph.tracer import Array, node_of, trace


def _may_overflow(node: Node) -> bool:
    """Whether finite padding may turn infinite, which a weight's gradient would multiply by 0."""
    return node.op in (Op.DIVIDE, Op.SQRT) or (node.op is Op.FUNCTION and not node.attribute.tame)


def _select(condition: Node, node: Node, otherwise: Any) -> Node:
    filler = (
        otherwise if isinstance(otherwise, Node) else primitives.constant(otherwise, node.dtype)
    )
    return primitives.elementwise(Op.SELECT, condition, node, filler)


def _pick(source: Node, axis: int, positions: Array) -> Node:
    """The given positions of an axis. Those beyond it read 0."""
    picked = primitives.gather(primitives.move_axis(source, axis, 0), positions.node)
    return primitives.move_axis(picked, 0, axis)


class Masker:
    """Rewrites graphs. Shapes keep the padded sizes; values come to depend on `own_length`."""

    def __init__(self, symbols: Iterable[Atom]) -> None:
        self.own_length = {symbol: primitives.placeholder((), INT32) for symbol in symbols}
        self._symbols = frozenset(self.own_length)
        self._converted: dict[Node, Node] = {}
        self._loops: dict[Node, list[Node]] = {}
        #: For each ragged scan whose body is being converted, whether its step is a real one.
        self._alive: list[Node] = []

    def convert(self, roots: Sequence[Node]) -> list[Node]:
        converted = self._converted
        for node in walk(roots, converted):
            if node not in converted:
                limits.check(node, self._symbols)
                converted[node] = self._convert(node, [converted[x] for x in node.inputs])
        return [converted[root] for root in roots]

    def _convert(self, node: Node, operands: list[Node]) -> Node:
        match node.op:
            case Op.EXTENT if self._is_ragged(node.attribute):
                return self._count(node.attribute).node
            case Op.SCAN:
                self._loops[node] = self._scan(node, operands)
                return node
            case Op.RESULT:
                return self._loops[node.inputs[0]][node.attribute]
            case Op.REDUCE:
                return self._reduce(node, operands[0])
            case Op.SLICE | Op.PAD:
                return self._stride(node, operands[0])
            case Op.UNFOLD:
                return self._unfold(node, operands[0])
            case Op.FOLD:
                operands[0] = self._blank(operands[0], [window.axis for window in node.attribute])
            case Op.GATHER:
                operands[0] = self._blank(operands[0], [node.attribute])
            case Op.SCATTER_ADD:
                operands[0] = self._blank(operands[0], range(node.attribute, operands[1].rank))
            case Op.CONTRACT:
                # Padding is finite, so zeros on one side are enough.
                side = 0 if row_axes(operands[0]) else 1
                labels, kept = node.attribute[side], node.attribute.result
                summed = [axis for axis, label in enumerate(labels) if label not in kept]
                operands[side] = self._blank(operands[side], summed)
            case Op.DIVIDE if self._is_count(node.inputs[1]):
                # The mean of no steps is 0.
                operands[1] = _select((trace(operands[1]) != 0).node, operands[1], 1)
        result = node.with_inputs(operands)
        if _may_overflow(node):
            result = self._blank(result, range(result.rank))
            for alive in self._alive:
                result = _select(alive, result, 0)
        return result

    def _is_ragged(self, extent: Integer) -> bool:
        return not self._symbols.isdisjoint(integers.leaves(extent))

    def _is_count(self, node: Node) -> bool:
        node = node.inputs[0] if node.op is Op.CAST else node
        return node.op is Op.EXTENT and self._is_ragged(node.attribute)

    def _own(self, extent: Integer) -> Array:
        """What an extent is for this row."""

        def value_of(symbol: Atom) -> Array:
            return trace(self.own_length.get(symbol) or primitives.extent(symbol.value))

        return trace(node_of(compute(extent, value_of), INT32))

    def _count(self, extent: Integer) -> Array:
        """The same, except that a count of rows times steps is the sum over the rows."""
        fixed = integers.substitute(extent, {ROW_SYMBOL: 0})
        each = limits.per_row(extent) - fixed
        if not self._is_ragged(each) or extent != fixed + ROWS * each:
            return self._own(extent)
        total = primitives.reduce("sum", primitives.broadcast(self._own(each).node, (ROWS,)), [0])
        return trace(total) + self._own(fixed)

    def _real(self, shape: Shape, axes: Iterable[int]) -> Node | None:
        """Where, along those axes, an array of that shape is not padding. `None` is everywhere."""
        masks = []
        for axis in sorted(set(axes).intersection(limits.ragged_axes(shape, self._symbols))):
            size = limits.per_row(shape[axis])
            mask = (trace(primitives.iota(size)) < self._own(size)).node
            if size != shape[axis]:
                mask = primitives.broadcast(mask, (ROWS, size))
            masks.append(primitives.reshape(mask, (shape[axis], *[1] * len(shape[axis + 1 :]))))
        if not masks:
            return None
        return functools.reduce(functools.partial(primitives.elementwise, Op.AND), masks)

    def _blank(self, node: Node, axes: Iterable[int], filler: Any = 0) -> Node:
        """The array with `filler` in the padding of those axes."""
        real = self._real(node.shape, axes)
        return node if real is None else _select(real, node, filler)

    def _reduce(self, node: Node, operand: Node) -> Node:
        kind, axes = node.attribute
        blanked = self._blank(operand, axes, primitives.identity(kind, operand.dtype))
        result = node.with_inputs([blanked])
        if blanked is operand or kind not in ("max", "min"):
            return result
        count = self._count(integers.product(operand.shape[axis] for axis in axes))
        return _select((count > 0).node, result, 0)

    def _stride(self, node: Node, operand: Node) -> Node:
        """A slice or a pad, one axis at a time. A start that differs by row takes a gather."""
        if not any(map(self._is_ragged, (*node.shape, *operand.shape))) and not any(
            self._is_ragged(stride.start) for stride in node.attribute
        ):
            return node.with_inputs([operand])
        for axis, ((start, step), size) in enumerate(zip(node.attribute, node.shape, strict=True)):
            given, positions = operand.shape[axis], trace(primitives.iota(size))
            if (start, step, size) == (0, 1, given):
                continue
            short, long = (size, given) if node.op is Op.SLICE else (given, size)
            # A fixed position, such as x[:, 2], may lie beyond a short row and its padding too.
            overruns = self._is_ragged(long) and not self._is_ragged(short)
            overruns &= not integers.is_nonnegative(long - 1 - start - (short - 1) * step)
            if node.op is Op.PAD or overruns:
                operand = self._blank(operand, [axis])
            if not (overruns or self._is_ragged(start)):
                operand = primitives.along(node.op, operand, axis, start, size, step)
            elif node.op is Op.SLICE:
                operand = _pick(operand, axis, self._own(start) + positions * step)
            else:
                distance = (positions - self._own(start)) * (1 if step > 0 else -1)
                hit = distance % abs(step) == 0
                operand = _pick(operand, axis, np.where(hit, distance // abs(step), -1))
        return operand

    def _unfold(self, node: Node, operand: Node) -> Node:
        windows = list(node.attribute)
        operand = self._blank(operand, [window.axis for window in windows])
        for place, window in enumerate(windows):
            if self._is_ragged(window.start):
                # With "same" and a stride, the zeros in front depend on the length. Shift them in.
                reach = node.shape[window.axis] * window.stride + window.size * window.dilation
                positions = trace(primitives.iota(reach)) + self._own(window.start)
                operand = _pick(operand, window.axis, positions)
                windows[place] = window._replace(start=0)
        return primitives.unfold(operand, windows, [node.shape[window.axis] for window in windows])

    def _scan(self, loop: Node, operands: list[Node]) -> list[Node]:
        body: scan.Scan = loop.attribute
        parameters, results = scan.open_body(loop)
        pairs = list(zip(parameters, operands, strict=True))
        self._converted.update(pairs[body.varying :])
        sequences, real = pairs[body.carries : body.varying], self._real((body.length,), [0])
        if real is None:
            results = self.convert(results)
        else:
            if couples_rows(results) or ROW_SYMBOL in integers.leaves(body.length):
                raise PaddingError("a scan over the steps mixes different rows", loop)
            self._alive.append(primitives.placeholder((), BOOL))
            results = self.convert(results)
            sequences.append((alive := self._alive.pop(), real))
            # A row keeps its carry through its padding, from whichever end the scan starts.
            for place in range(body.carries):
                results[place] = _select(alive, results[place], parameters[place])
        carries = [(*pairs[place], results[place]) for place in range(body.carries)]
        last, stacks = scan.scan(carries, sequences, results[body.carries :], *body[-2:])
        return last + stacks
