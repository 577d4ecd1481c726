"""Prints a kernel's scalar bodies at one point of its loops, on whole vectors."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from briskfit.backends.cpu import arithmetic
from briskfit.backends.cpu.arithmetic import Indexer, memory_type
from briskfit.backends.cpu.builder import (
    POINTER,
    VOID,
    WORD,
    Function,
    Module,
    Type,
    Value,
    constant,
    type_of,
)
from briskfit.backends.cpu.layouts import SLACK, Layout
from briskfit.backends.cpu.target import Target
from briskfit.graph import integers, primitives
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import BOOL, Node, Op, walk
from briskfit.lowering.kernels import PICKED, Access, Buffer, Role, Store

#: A load that must give 0 reads here instead, which needs no branch.
_ZEROS = Value("@zeros", POINTER)


@dataclass
class Point:
    """Values for a kernel's variables. That of `vector` includes the lane."""

    bindings: Mapping[Atom, Integer]
    vector: Atom | None = None
    lanes: int = 1
    #: Negative in the lanes that lie beyond the vector variable's extent.
    tail: Integer = 0
    #: Guards that an enclosing test has shown to hold.
    assumed: frozenset[Integer] = frozenset()
    values: dict[Node, Value] = field(default_factory=dict)


class Bodies:
    """The function of one kernel. It gains a parameter for each buffer and symbol that it uses."""

    def __init__(self, module: Module, target: Target, layouts: Mapping[Buffer, Layout]) -> None:
        self.code, self.target, self.layouts = Function(module), target, layouts
        self.arguments: dict[Buffer | Atom, Value] = {}
        self.index = Indexer(self.code, self._argument)
        #: Not 0 once a guarded store has met a value that is not finite.
        self.tripped = self.code.cell(constant(0))
        module.declarations[f"@zeros = internal constant [{SLACK} x i8] zeroinitializer"] = None

    def _argument(self, key: Buffer | Atom) -> Value:
        if key not in self.arguments:
            kind = (POINTER, "noalias") if isinstance(key, Buffer) else (WORD, "")
            self.arguments[key] = self.code.parameter(*kind)
        return self.arguments[key]

    def value(self, root: Node, point: Point) -> Value:
        """A scalar if every lane has the same value, and else a vector."""
        self.compute([root], [point])
        return point.values[root]

    def compute(self, roots: Sequence[Node], points: Sequence[Point]) -> None:
        """Go node by node, so that the processor meets the points' chains side by side."""
        for node in walk(roots, points[0].values):
            for point in points:
                if node not in point.values:
                    operands = [point.values[operand] for operand in node.inputs]
                    point.values[node] = self._compute(node, operands, point)

    def _compute(self, node: Node, operands: list[Value], point: Point) -> Value:
        code = self.code
        match node.op:
            case Op.CONSTANT:
                return constant(primitives.value_of(node).item(), type_of(node.dtype))
            case Op.EXTENT if node.dtype == BOOL:
                return self.condition([node.attribute], point) or constant(1, type_of(BOOL))
            case Op.EXTENT:
                position = self.index.value(integers.substitute(node.attribute, point.bindings))
                return code.convert("trunc", position, "i32")
            case Op.LOAD:
                return self._load(self._locate(node.attribute, node.inputs, point), point)
            case Op.CAST:
                return arithmetic.cast(code, operands[0], node.inputs[0].dtype, node.dtype)
            case Op.BITCAST:
                return code.convert("bitcast", operands[0], type_of(node.dtype).element)
        return arithmetic.operate(code, node.op, operands, node.inputs[-1].dtype)

    def _tests(self, guards: Sequence[Integer], point: Point) -> list[Value]:
        moved = [integers.substitute(x, point.bindings) for x in guards if x not in point.assumed]
        varies = integers.leaves(self.index.lane(point.lanes))
        return [
            self.index.holds(guard, 1 if varies.isdisjoint(integers.leaves(guard)) else point.lanes)
            for guard in moved
            if not integers.is_nonnegative(guard)
        ]

    def condition(self, guards: Sequence[Integer], point: Point) -> Value | None:
        """Whether all the guards hold, or `None` if they surely do."""
        return self._both(*self._tests(guards, point))

    def _both(self, *tests: Value | None) -> Value | None:
        present = sorted(filter(None, tests), key=lambda test: (test.type.lanes, test.depth))
        return (
            functools.reduce(functools.partial(self.code.binary, "and"), present)
            if present
            else None
        )

    def _locate(self, place: Access, picked: Sequence[Node], point: Point) -> _Location:
        code, buffer = self.code, place.buffer
        element = memory_type(buffer.dtype).element
        offset = integers.substitute(self.layouts[buffer].offset(place.indices), point.bindings)
        tests = self._tests(place.guards, point)
        lane = self.index.lane(point.lanes)
        scattered = False
        for node in picked:
            wide = "sext" if node.dtype.kind == "i" else "zext"
            position = code.convert(wide, self.value(node, point), "i64")
            size = buffer.shape[place.indices.index(PICKED)]
            limit = code.intrinsic("smax", self.index.value(size), constant(0))
            tests.append(code.binary("icmp ult", position, limit))
            (atom,) = PICKED.leaves
            offset = integers.substitute(offset, {atom: self.index.bind("picked", size, position)})
            scattered = position.type.lanes > 1
        uniform = self._both(*[test for test in tests if test.type.lanes == 1])
        mask = self._both(*[test for test in tests if test.type.lanes > 1])
        lanes = 1
        if scattered or mask or integers.leaves(lane) & integers.leaves(offset):
            lanes = point.lanes
            scattered = scattered or bool(integers.leaves(lane) & integers.leaves(offset - lane))
            offset = offset if scattered else offset - lane
        pointer = self.index.address(self._argument(buffer), element, offset)
        pointer = code.splat(pointer, lanes) if scattered else pointer
        return _Location(place, pointer, memory_type(buffer.dtype, lanes), uniform, mask)

    def _load(self, where: _Location, point: Point) -> Value:
        code, (place, pointer, type, uniform, mask) = self.code, where
        if uniform:
            pointer = code.select(uniform, pointer, _ZEROS)
        # Our own allocations have slack behind them, so a last vector is loaded whole.
        if type.lanes > 1 and (place.buffer.role is Role.INPUT or pointer.type.lanes > 1):
            mask = self._both(mask, self.condition([point.tail], point))
        zero = constant(0, type)
        if pointer.type.lanes > 1:
            pointer = code.select(mask, pointer, _ZEROS) if mask else pointer
            operands = [
                pointer,
                constant(1, Type("i32")),
                constant(1, Type("i1", type.lanes)),
                zero,
            ]
            name = f"masked.gather.{type.suffix}.{pointer.type.suffix}"
            value = code.pure(code.call_text(name, type, operands), type, operands, reads=True)
        elif mask:
            operands = [pointer, constant(1, Type("i32")), mask, zero]
            text = code.call_text(f"masked.load.{type.suffix}.p0", type, operands)
            if self.target.has_masks:
                value = code.pure(text, type, operands, reads=True)
            else:
                cell = code.cell(zero)
                self._by_fullness(
                    mask,
                    lambda: cell.set(code.load(pointer, type)),
                    lambda: cell.set(code.effect(text, type)),
                )
                value = cell.get()
        else:
            value = code.read(
                pointer, type, anywhere=not (integers.leaves(*place.indices) or place.guards)
            )
        return code.binary("icmp ne", value, 0) if place.buffer.dtype == BOOL else value

    def _by_fullness(
        self, mask: Value, whole: Callable[[], object], part: Callable[[], object]
    ) -> None:
        """Where masks are slow, keep them for the vectors that need them."""
        full = self.code.binary("icmp eq", self.code.mask_bits(mask), (1 << mask.type.lanes) - 1)
        self.code.either(full, whole, part)

    def store_all(self, stores: Sequence[Store], points: Sequence[Point]) -> None:
        # Every value comes first, since some may read what another store overwrites.
        self.compute([store.value for store in stores], points)

        def store_each(checked: bool) -> None:
            for point, store in itertools.product(points, stores):
                self.store(store, point.values[store.value], point, checked)

        guarded = [x.value for x in stores if x.target.buffer.guarded and not x.accumulate]
        if len({node.dtype for node in guarded}) != 1:
            return store_each(checked=True)
        return self.code.either(
            self.all_finite(guarded, points),
            lambda: store_each(checked=False),
            lambda: store_each(checked=True),
        )

    def all_finite(self, nodes: Sequence[Node], points: Sequence[Point]) -> Value:
        """A sum is finite only if all its terms are, so one test clears the usual case."""
        self.compute(nodes, points)
        totals: dict[Integer, Value] = {}
        for node, point in itertools.product(nodes[::-1], points):
            value, earlier = point.values[node], totals.get(point.tail)
            totals[point.tail] = self.code.binary("fadd", earlier, value) if earlier else value
        tails = {point.tail: point for point in points}
        words = [self._not_finite(total, tails[tail])[1] for tail, total in totals.items()]
        wild = functools.reduce(functools.partial(self.code.binary, "or"), words)
        return self.code.binary("icmp eq", wild, 0)

    def _not_finite(self, value: Value, point: Point) -> tuple[Value, Value]:
        """A mask, and a word that is not 0 if that holds for any lane that counts."""
        wild = self.code.binary("fcmp ueq", self.code.intrinsic("fabs", value), float("inf"))
        return wild, self.code.mask_bits(
            self._both(wild, self.condition([point.tail], point)) or wild
        )

    def prefetch(
        self,
        place: Access,
        point: Point,
        picked: Sequence[Node] = (),
        ahead: Integer = 0,
        written: bool = False,
    ) -> None:
        """Start fetching the line at `ahead` bytes past an element. No address can fault."""
        pointer = self._locate(place, picked, point).pointer
        if pointer.type.lanes == 1:
            # The flags: whether it will be written, for the second cache, as data.
            options = [constant(number, Type("i32")) for number in (written, 2, 1)]
            operands = [self.index.address(pointer, "i8", ahead), *options]
            self.code.effect(self.code.call_text("prefetch.p0", VOID, operands))

    def store(self, store: Store, value: Value, point: Point, checked: bool = True) -> None:
        code, buffer = self.code, store.target.buffer
        where = self._locate(store.target, [store.picked] if store.picked else [], point)
        _, pointer, type, uniform, mask = where
        value = code.convert("zext", code.splat(value, type.lanes), type.element)
        if not self._is_padded(store.target, point) or pointer.type.lanes > 1:
            mask = self._both(mask, self.condition([point.tail], point))
        with code.when(uniform) if uniform else contextlib.nullcontext():
            if store.accumulate:
                old = code.load(pointer, type)
                value = arithmetic.operate(code, Op.ADD, [old, value], buffer.dtype)
            if buffer.guarded and checked:
                wild, bits = self._not_finite(value, point)
                self.tripped.set(code.binary("or", self.tripped.get(), bits))
                if buffer.role is Role.STATE:
                    value = code.select(
                        wild, old if store.accumulate else self._load(where, point), value
                    )
            self._write(pointer, value, mask)

    def _is_padded(self, place: Access, point: Point) -> bool:
        """Whether lanes beyond the extent fall on padding, where they do no harm."""
        layout, vector = self.layouts[place.buffer], point.vector
        if vector is None or layout.axis is None or layout.width % point.lanes:
            return False
        axis = layout.axis
        return place.indices[axis] == vector.value and place.buffer.shape[axis] == vector.extent

    def _write(self, pointer: Value, value: Value, mask: Value | None) -> None:
        code, type = self.code, value.type
        if pointer.type.lanes == 1 and mask is None:
            return code.store(pointer, value)
        name = "scatter" if pointer.type.lanes > 1 else "store"
        mask = mask or constant(1, Type("i1", type.lanes))
        operands = [value, pointer, constant(1, Type("i32")), mask]
        text = code.call_text(f"masked.{name}.{type.suffix}.{pointer.type.suffix}", VOID, operands)
        if name == "scatter" or self.target.has_masks:
            code.effect(text)
        else:
            self._by_fullness(mask, lambda: code.store(pointer, value), lambda: code.effect(text))


class _Location(NamedTuple):
    """An access at a point: one pointer to a scalar or a vector, or a vector of pointers."""

    place: Access
    pointer: Value
    type: Type
    #: The guards that are the same in every lane, and those that are not.
    uniform: Value | None
    mask: Value | None
