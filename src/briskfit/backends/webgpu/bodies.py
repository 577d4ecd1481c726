"""Prints a kernel's scalar bodies at one point of its loops, for one invocation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from briskfit.backends.webgpu.arithmetic import Arithmetic, type_of, words_of
from briskfit.backends.webgpu.wgsl import Code, both
from briskfit.graph import integers, primitives
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import BOOL, DType, Node, Op, walk
from briskfit.lowering import kernels
from briskfit.lowering.kernels import PICKED, Access, Buffer, Role, Store

_SUMS = (Op.ADD, Op.SUBTRACT, Op.MULTIPLY_ADD)
_REORDERED = (*_SUMS, Op.MULTIPLY, Op.DIVIDE, Op.LESS, Op.LESS_EQUAL, Op.EQUAL)


@dataclass
class Point:
    """Values for some of a kernel's variables, and the nodes already computed there."""

    bindings: Mapping[Atom, Integer]
    values: dict[Node, str] = field(default_factory=dict)

    def at(self, expressions: Sequence[Integer]) -> list[Integer]:
        return [integers.substitute(each, self.bindings) for each in expressions]


def bind(
    variables: Sequence[Atom], flat: Integer, extents: Sequence[Integer]
) -> dict[Atom, Integer]:
    """The values that the variables have at a position in C order."""
    return dict(zip(variables, kernels.split_index(flat, extents), strict=True))


class Bodies:
    def __init__(
        self, code: Code, locate: Callable[[Buffer], tuple[str, Integer]], guarded: bool
    ) -> None:
        """`locate` gives the name of a buffer's bank, and the word at which the buffer starts."""
        self.code, self.maths, self._locate, self._guarded = code, Arithmetic(code), locate, guarded
        #: How many words of workgroup memory the shader needs.
        self.scratch_size = 0

    def value(self, root: Node, point: Point) -> str:
        for node in walk([root], point.values):
            if node not in point.values:
                point.values[node] = self._compute(node, point)
        return point.values[root]

    def _compute(self, node: Node, point: Point) -> str:
        code, maths = self.code, self.maths
        operands = [point.values[operand] for operand in node.inputs]
        match node.op:
            case Op.CONSTANT:
                return maths.constant(primitives.value_of(node), node.dtype)
            case Op.EXTENT if node.dtype == BOOL:
                return code.let(code.holds(point.at([node.attribute])) or "true")
            case Op.EXTENT:
                return code.let(code.index(*point.at([node.attribute])))
            case Op.LOAD:
                return self._load(
                    node.attribute, *self._address(node.attribute, node.inputs, point)
                )
            case Op.CAST:
                return maths.cast(operands[0], node.inputs[0].dtype, node.dtype)
            case Op.BITCAST:
                return code.let(f"bitcast<{type_of(node.dtype)}>({operands[0]})")
        for position, operand in enumerate(node.inputs):
            if _needs_seal(node, position):
                operands[position] = maths.seal(operands[position], operand.dtype)
        return maths.operate(node.op, operands, node.inputs[-1].dtype)

    def _address(
        self, place: Access, picked: Sequence[Node], point: Point
    ) -> tuple[Integer, str | None]:
        """The number of the element, and the condition under which it exists."""
        code, shape = self.code, place.buffer.shape
        indices, exists = list(place.indices), code.holds(point.at(place.guards))
        for node in picked:
            axis, value = indices.index(PICKED), self.value(node, point)
            unsigned = f"u{32 * words_of(node.dtype)}"
            limit = code.index(integers.maximum(shape[axis], 0))
            exists = both(exists, f"({unsigned}({value}) < {unsigned}({limit}))")
            indices[axis] = code.bind(f"i32({value})", shape[axis])
        (element,) = point.at([kernels.flat_index(indices, shape)])
        return element, exists and code.let(exists)

    def _load(self, place: Access, element: Integer, exists: str | None) -> str:
        code, maths, dtype = self.code, self.maths, place.buffer.dtype
        bank, start = self._locate(place.buffer)
        if exists:
            safe = maths.select(exists, code.index(element), "0i")
            element = code.bind(safe, integers.product(place.buffer.shape) + 1)
        if place.buffer.role is Role.INPUT and dtype.itemsize < 4:
            number, bits = code.index(element), 8 * dtype.itemsize
            word = code.read(f"{bank}[{code.index(start)} + ({number} >> {3 - dtype.itemsize}u)]")
            word = f"bitcast<i32>({word})" if dtype.kind == "i" else word
            part = f"extractBits({word}, (u32({number}) * {bits}u) & 31u, {bits}u)"
            value = code.let(f"{part} != 0u" if dtype == BOOL else part)
        else:
            value = self._read(bank, start + element * words_of(dtype), dtype)
        return maths.select(exists, value, maths.constant(0, dtype)) if exists else value

    def _read(self, array: str, start: Integer, dtype: DType) -> str:
        code = self.code
        words = [code.read(f"{array}[{code.index(start + i)}]") for i in range(words_of(dtype))]
        return self.maths.from_words(words, dtype)

    def _write(self, array: str, start: Integer, value: str, dtype: DType) -> None:
        for i, word in enumerate(self.maths.to_words(value, dtype)):
            self.code.assign(f"{array}[{self.code.index(start + i)}]", word)

    def reserve(self, words: int) -> None:
        self.scratch_size = max(self.scratch_size, words)

    def read_scratch(self, element: Integer, dtype: DType, start: int = 0) -> str:
        return self._read("scratch", start + element * words_of(dtype), dtype)

    def write_scratch(self, element: Integer, value: str, dtype: DType, start: int = 0) -> None:
        self._write("scratch", start + element * words_of(dtype), value, dtype)

    def store_all(self, stores: Sequence[Store], point: Point) -> None:
        # Every value comes first, since some may read what another store overwrites.
        values = [self.value(store.value, point) for store in stores]
        for store, value in zip(stores, values, strict=True):
            self._store(store, value, point)

    def _store(self, store: Store, value: str, point: Point) -> None:
        code, buffer = self.code, store.target.buffer
        element, exists = self._address(store.target, [store.picked] if store.picked else [], point)
        bank, start = self._locate(buffer)
        start = start + element * words_of(buffer.dtype)
        with code.when(exists):
            if store.accumulate:
                old = self._read(bank, start, buffer.dtype)
                value = self.maths.operate(Op.ADD, [old, value], buffer.dtype)
            finite = None
            if buffer.guarded and buffer.dtype.kind == "f":
                finite = self.maths.is_finite(value, buffer.dtype)
                code.assign("finite", f"finite & {finite}")
            protected = self._guarded and buffer.role is Role.STATE
            with code.when(both(finite, "running") if protected else None):
                self._write(bank, start, value, buffer.dtype)


def _needs_seal(node: Node, position: int) -> bool:
    """Whether a compiler that takes floats for real numbers could change what the node gives."""
    operand = node.inputs[position]
    if operand.dtype.kind != "f" or node.op not in _REORDERED:
        return False
    if operand.op is Op.CONSTANT:
        # x · 0 is not 0 for every x.
        scales = node.op in (Op.MULTIPLY, Op.DIVIDE, Op.MULTIPLY_ADD)
        return scales and not np.any(primitives.value_of(operand))
    horner = node.op is operand.op is Op.MULTIPLY_ADD and position == 0
    return operand.op in _SUMS and not horner
