"""A small vocabulary for writing LLVM IR as text.

A pure instruction is placed in the outermost scope that has its operands, and is made only once.
So emitters state each value where they use it, and loop-invariant work still leaves the loops.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from briskfit.graph.nodes import DType


class Type(NamedTuple):
    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell the type."""
        element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")


_spell = functools.cache(Type.__str__)

BIT, WORD, POINTER, VOID = Type("i1"), Type("i64"), Type("ptr"), Type("void")


def type_of(dtype: DType, lanes: int = 1) -> Type:
    if dtype.kind == "f":
        return Type("float" if dtype.itemsize == 4 else "double", lanes)
    return Type("i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}", lanes)


class Value(NamedTuple):
    name: str
    type: Type
    #: The depth of the scope that defines it; constants and arguments have 0.
    depth: int = 0

    def __str__(self) -> str:
        return f"{_spell(self.type)} {self.name}"


def constant(number: float, type: Type = WORD) -> Value:
    text = "0x" + struct.pack(">d", number).hex() if type.is_float else str(int(number))
    return Value(text if type.lanes == 1 else f"splat ({type.element} {text})", type)


def sequence(numbers: Sequence[int], element: str = "i32") -> Value:
    listed = ", ".join(f"{element} {number}" for number in numbers)
    return Value(f"<{listed}>", Type(element, len(numbers)))


def _odds(times: int) -> str:
    """Says that a branch goes to its first label so many times as often as to its second."""
    return f'!prof !{{!"branch_weights", i32 {times}, i32 1}}'


class Module:
    def __init__(self) -> None:
        self.declarations: dict[str, None] = {}
        self._private: dict[str, str] = {}
        self._definitions: list[str] = []

    def define(
        self, function: Function, name: str | None = None, result: Value | None = None
    ) -> str:
        """Finish a function and return its name. Nameless ones are private, and shared if equal."""
        header = ", ".join(function.parameters)
        body = "\n".join([*function.stack, *function.lines, f"ret {result or 'void'}"])
        text = f"({header}) #0 {{\n{body}\n}}"
        if name is None and text in self._private:
            return self._private[text]
        linkage = "" if name else "internal "
        name = (
            f"@{name}" if name else self._private.setdefault(text, f"@kernel{len(self._private)}")
        )
        self._definitions.append(f"define {linkage}{result.type if result else VOID} {name}{text}")
        return name

    def __str__(self) -> str:
        # Inline probes keep large frames from calling into a C runtime that we do not link.
        attributes = 'attributes #0 = { nounwind noinline "probe-stack"="inline-asm" }'
        return "\n".join([*self.declarations, *self._definitions, attributes])


class _Scope(NamedTuple):
    lines: list[str]
    known: dict[str, Value]
    #: Loads may not rise above this depth, because a test there protects them.
    floor: int


class Function:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.parameters: list[str] = []
        self.stack: list[str] = []
        self.lines: list[str] = []
        self._scopes = [_Scope(self.lines, {}, 0)]
        self._count = 0

    def _name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def parameter(self, type: Type, attributes: str = "") -> Value:
        value = Value("%" + self._name(), type)
        self.parameters.append(f"{type} {attributes} {value.name}")
        return value

    def allocate(self, type: Type, count: int = 1) -> Value:
        """Room on the stack. LLVM turns single values into registers."""
        value = Value("%" + self._name(), POINTER)
        self.stack.append(f"{value.name} = alloca {type}, i32 {count}, align 64")
        return value

    def effect(self, text: str, type: Type = VOID) -> Value:
        """An instruction that stays where it is written."""
        value = Value("%" + self._name(), type, len(self._scopes) - 1)
        self._scopes[-1].lines.append(text if type == VOID else f"{value.name} = {text}")
        return value

    def pure(self, text: str, type: Type, operands: Sequence[Value], reads: bool = False) -> Value:
        depth = self._scopes[-1].floor if reads else 0
        for operand in operands:
            if operand.depth > depth:
                depth = operand.depth
        scope = self._scopes[depth]
        value = scope.known.get(text)
        if value is None:
            scope.known[text] = value = Value("%" + self._name(), type, depth)
            scope.lines.append(f"{value.name} = {text}")
        return value

    # Values.

    def splat(self, value: Value, lanes: int) -> Value:
        if value.type.lanes == lanes:
            return value
        wide = Type(value.type.element, lanes)
        if value.name[0] not in "%@":
            return Value(f"splat ({value})", wide)
        first = self.pure(f"insertelement {wide} poison, {value}, i32 0", wide, [value])
        return self.shuffle(first, first, [0] * lanes)

    def widen(self, *values: Value) -> list[Value]:
        lanes = max(value.type.lanes for value in values)
        return [self.splat(value, lanes) for value in values]

    def shuffle(self, left: Value, right: Value, picks: Sequence[int]) -> Value:
        type = Type(left.type.element, len(picks))
        return self.pure(f"shufflevector {left}, {right}, {sequence(picks)}", type, [left, right])

    def transposed(self, rows: Sequence[Value], group: int) -> Sequence[Value]:
        """As many vectors, which hold the matrix column by column. Its sides are powers of 2.

        Shuffles are fastest within each `group` of lanes, and next when they move whole groups.
        """
        lanes, count = rows[0].type.lanes, len(rows)
        if not group < lanes == count:
            return self._zipped(rows, lanes)
        # Turn each square of `group` rows and lanes, and then the grid that those squares make.
        squares = [self._zipped(rows[i : i + group], group) for i in range(0, count, group)]
        columns = []
        for line in zip(*squares, strict=True):
            vectors = list(line)
            picks = [[i for i in range(2 * lanes) if i // group % 2 == odd] for odd in (0, 1)]
            for _ in range(len(vectors).bit_length() - 1):
                pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
                vectors = [self.shuffle(*pair, pick) for pick in picks for pair in pairs]
            columns.append(vectors)
        return [vector for line in zip(*columns, strict=True) for vector in line]

    def _zipped(self, rows: Sequence[Value], group: int) -> Sequence[Value]:
        """Transpose within each group of lanes, by interleaving the two halves again and again."""
        lanes, half = rows[0].type.lanes, len(rows) // 2
        zips = [
            [i - i % group + start + i % group // 2 + i % 2 * lanes for i in range(lanes)]
            for start in (0, group // 2)
        ]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [self.shuffle(left, right, picks) for left, right in pairs for picks in zips]
            if rows[0].type.is_float:
                # LLVM would search long, and in vain, for one shuffle that does several rounds.
                rows = [self.intrinsic("arithmetic.fence", row) for row in rows]
        return rows

    def binary(self, operation: str, left: Value, right: Value | float) -> Value:
        """Arithmetic, or a comparison such as "icmp slt". Scalars spread to meet vectors."""
        if not isinstance(right, Value):
            right = constant(right, left.type)
        elif left.type.lanes != right.type.lanes:
            left, right = self.widen(left, right)
        type = Type("i1", left.type.lanes) if "cmp" in operation else left.type
        return self.pure(f"{operation} {left}, {right.name}", type, [left, right])

    def select(self, condition: Value, yes: Value, no: Value) -> Value:
        yes, no = (
            self.widen(condition, yes, no)[1:] if condition.type.lanes > 1 else self.widen(yes, no)
        )
        return self.pure(f"select {condition}, {yes}, {no}", yes.type, [condition, yes, no])

    def convert(self, operation: str, value: Value, element: str) -> Value:
        type = Type(element, value.type.lanes)
        return (
            value
            if type == value.type
            else self.pure(f"{operation} {value} to {type}", type, [value])
        )

    def opaque(self, word: Value) -> Value:
        """The same word, with its origin hidden from LLVM. It costs no instruction."""
        return self.pure(f'call i64 asm "", "=r,0"({word}) nounwind memory(none)', WORD, [word])

    def mask_bits(self, mask: Value) -> Value:
        """A word with a bit for each lane."""
        packed = Type(f"i{mask.type.lanes}")
        return self.convert("zext", self.pure(f"bitcast {mask} to {packed}", packed, [mask]), "i64")

    def call_text(self, name: str, type: Type, operands: Sequence[Value], flags: str = "") -> str:
        """The text of a call of an intrinsic, which this declares."""
        types = ", ".join(str(operand.type) for operand in operands)
        self.module.declarations[f"declare {type} @llvm.{name}({types})"] = None
        return f"call {flags} {type} @llvm.{name}({', '.join(map(str, operands))})"

    def intrinsic(self, name: str, *operands: Value) -> Value:
        """A lane-wise intrinsic whose operands and result have one type."""
        wide = self.widen(*operands)
        type = wide[0].type
        return self.pure(self.call_text(f"{name}.{type.suffix}", type, wide), type, wide)

    def call(self, name: str, operands: Sequence[Value], type: Type = VOID) -> Value:
        return self.effect(f"call {type} {name}({', '.join(map(str, operands))})", type)

    # Memory.

    def advance(self, pointer: Value, element: str, offset: Value | int) -> Value:
        if offset == 0:
            return pointer
        offset = offset if isinstance(offset, Value) else constant(offset)
        type = Type("ptr", max(pointer.type.lanes, offset.type.lanes))
        return self.pure(f"getelementptr {element}, {pointer}, {offset}", type, [pointer, offset])

    def read(self, pointer: Value, type: Type, anywhere: bool = False) -> Value:
        """Load memory that does not change meanwhile; `anywhere` if no test has to protect it."""
        return self.pure(f"load {type}, {pointer}, align 1", type, [pointer], reads=not anywhere)

    def load(self, pointer: Value, type: Type) -> Value:
        return self.effect(f"load {type}, {pointer}, align 1", type)

    def store(self, pointer: Value, value: Value) -> None:
        self.effect(f"store {value}, {pointer}, align 1")

    def spill(self, values: Sequence[Value]) -> Value:
        """Put values of one type side by side on the stack."""
        start = self.allocate(values[0].type, len(values))
        for number, value in enumerate(values):
            self.store(self.advance(start, str(value.type), number), value)
        return start

    def cell(self, initial: Value) -> Cell:
        cell = Cell(self, self.allocate(initial.type), initial.type)
        cell.set(initial)
        return cell

    # Control.

    @contextmanager
    def _scope(self, protects: bool) -> Iterator[list[str]]:
        floor = len(self._scopes) if protects else self._scopes[-1].floor
        self._scopes.append(_Scope([], {}, floor))
        yield self._scopes[-1].lines
        inner = self._scopes.pop()
        self._scopes[-1].lines.extend(inner.lines)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, end = self._name(), self._name()
        with self._scope(protects=True) as lines:
            lines += [f"br {condition}, label %{body}, label %{end}", f"{body}:"]
            yield
            lines += [f"br label %{end}", f"{end}:"]

    def either(
        self, usual: Value, then: Callable[[], object], otherwise: Callable[[], object]
    ) -> None:
        """`if usual: then() else: otherwise()`, laid out for the first."""
        first, second, end = self._name(), self._name(), self._name()
        # A scope around both keeps what either hoists ahead of the branch.
        with self._scope(protects=False) as whole:
            whole.append(f"br {usual}, label %{first}, label %{second}, {_odds(2000)}")
            for label, emit in ((first, then), (second, otherwise)):
                with self._scope(protects=True) as lines:
                    lines.append(f"{label}:")
                    emit()
                    lines.append(f"br label %{end}")
            whole.append(f"{end}:")

    @contextmanager
    def loop(self, stop: Value, start: Value | None = None, turns: int = 32) -> Iterator[Value]:
        """`for counter in range(start, stop)`. Loops of more `turns` get the registers first."""
        start = start or constant(0)
        before, body, latch, end, counter = (self._name() for _ in range(5))
        enters = self.binary("icmp slt", start, stop)
        with self._scope(protects=False) as lines:
            lines += [f"br {enters}, label %{before}, label %{end}, {_odds(9)}", f"{before}:"]
            lines += [f"br label %{body}", f"{body}:"]
            lines.append(
                f"%{counter} = phi i64 [{start.name}, %{before}], [%{latch}.next, %{latch}]"
            )
            yield Value(f"%{counter}", WORD, len(self._scopes) - 1)
            lines += [f"br label %{latch}", f"{latch}:"]
            lines.append(f"%{latch}.next = add nsw i64 %{counter}, 1")
            lines.append(f"%{latch}.more = icmp ne i64 %{latch}.next, {stop.name}")
            again = _odds(min(max(turns - 1, 1), 1000))
            lines += [f"br i1 %{latch}.more, label %{body}, label %{end}, {again}", f"{end}:"]

    @contextmanager
    def forever(self) -> Iterator[str]:
        """A loop that ends by `leave`, with the label that this yields."""
        body, end = self._name(), self._name()
        with self._scope(protects=True) as lines:
            lines += [f"br label %{body}", f"{body}:"]
            yield end
            lines += [f"br label %{body}", f"{end}:"]

    def leave(self, label: str, condition: Value) -> None:
        stay = self._name()
        self.effect(f"br {condition}, label %{label}, label %{stay}\n{stay}:")


class Cell(NamedTuple):
    """A mutable local variable."""

    function: Function
    pointer: Value
    type: Type

    def get(self) -> Value:
        return self.function.load(self.pointer, self.type)

    def set(self, value: Value) -> None:
        self.function.store(self.pointer, self.function.splat(value, self.type.lanes))
