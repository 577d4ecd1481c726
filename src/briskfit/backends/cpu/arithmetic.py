"""Prints the element-wise primitives and index expressions, on scalars or vectors alike."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from briskfit.backends.cpu.builder import Function, Type, Value, constant, sequence, type_of
from briskfit.graph import integers
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import DType, Op

#: The instruction for floats, signed integers and unsigned ones.
_INSTRUCTIONS = {
    Op.ADD: ("fadd", "add", "add"),
    Op.SUBTRACT: ("fsub", "sub", "sub"),
    Op.MULTIPLY: ("fmul", "mul", "mul"),
    Op.DIVIDE: ("fdiv", "", ""),
    Op.LESS: ("fcmp olt", "icmp slt", "icmp ult"),
    Op.LESS_EQUAL: ("fcmp ole", "icmp sle", "icmp ule"),
    Op.EQUAL: ("fcmp oeq", "icmp eq", "icmp eq"),
    Op.AND: ("", "and", "and"),
    Op.OR: ("", "or", "or"),
    Op.XOR: ("", "xor", "xor"),
}
_INTRINSICS = {Op.SQRT: "sqrt", Op.FLOOR: "floor", Op.MULTIPLY_ADD: "fmuladd"}


def operate(code: Function, op: Op, operands: Sequence[Value], dtype: DType) -> Value:
    """Apply a primitive, other than a cast, to operands of the given type."""
    kind, x = {"f": 0, "i": 1}.get(dtype.kind, 2), operands[0]
    if op in _INSTRUCTIONS:
        return code.binary(_INSTRUCTIONS[op][kind], *operands)
    if op in _INTRINSICS:
        return code.intrinsic(_INTRINSICS[op], *operands)
    zero = constant(0, x.type)
    match op:
        case Op.SELECT:
            return code.select(*operands)
        case Op.NEGATIVE:
            return code.binary("sub", zero, x) if kind else code.pure(f"fneg {x}", x.type, [x])
        case Op.ABSOLUTE if kind == 1:
            return code.intrinsic("smax", x, code.binary("sub", zero, x))
        case Op.ABSOLUTE:
            return x if kind else code.intrinsic("fabs", x)
        case Op.MAXIMUM | Op.MINIMUM if kind:
            return code.intrinsic(" su"[kind] + op.name[:3].lower(), *operands)
        case Op.MAXIMUM | Op.MINIMUM:
            # A NaN in x fails the comparison and stays. Against a literal this is one instruction.
            y = operands[1]
            wins = code.binary("fcmp ogt" if op is Op.MAXIMUM else "fcmp olt", y, x)
            return code.select(code.binary("or", wins, code.binary("fcmp uno", y, y)), y, x)
        case Op.SHIFT_LEFT | Op.SHIFT_RIGHT:
            name = "shl" if op is Op.SHIFT_LEFT else "ashr" if kind == 1 else "lshr"
            last = 8 * dtype.itemsize - 1
            beyond = code.binary("ashr", x, last) if name == "ashr" else zero
            within = code.binary("icmp ule", operands[1], last)
            return code.select(within, code.binary(name, *operands), beyond)
        case Op.FLOOR_DIVIDE:
            return _floor_divide(code, x, operands[1], signed=kind == 1)
    raise AssertionError(f"{op.name} should have been expanded.")


def _floor_divide(code: Function, x: Value, y: Value, signed: bool) -> Value:
    """As in NumPy, dividing by 0 gives 0. The processor would trap there, and on overflow."""
    by_zero = code.binary("icmp eq", y, 0)
    by_minus_one = code.binary("icmp eq", y, -1) if signed else by_zero
    safe = code.select(code.binary("or", by_zero, by_minus_one), constant(1, y.type), y)
    quotient = code.binary("sdiv" if signed else "udiv", x, safe)
    if signed:
        left = code.binary("srem", x, safe)
        opposed = code.binary("icmp slt", code.binary("xor", left, safe), 0)
        rounded_up = code.binary("and", opposed, code.binary("icmp ne", left, 0))
        quotient = code.binary("sub", quotient, code.convert("zext", rounded_up, x.type.element))
        quotient = code.select(by_minus_one, code.binary("sub", constant(0, x.type), x), quotient)
    return code.select(by_zero, constant(0, x.type), quotient)


def cast(code: Function, value: Value, source: DType, target: DType) -> Value:
    element = type_of(target).element
    if target.kind == "b":
        return code.binary("fcmp une" if source.kind == "f" else "icmp ne", value, 0)
    grows = source.kind == "b" or target.itemsize > source.itemsize
    if source.kind == target.kind == "f":
        return code.convert("fpext" if grows else "fptrunc", value, element)
    if target.kind == "f":
        return code.convert("sitofp" if source.kind == "i" else "uitofp", value, element)
    if source.kind == "f":
        # Out of range, the result is arbitrary; freezing keeps it from poisoning a bounds check.
        whole = code.convert("fptosi" if target.kind == "i" else "fptoui", value, element)
        return code.pure(f"freeze {whole}", whole.type, [whole])
    return code.convert(
        ("sext" if source.kind == "i" else "zext") if grows else "trunc", value, element
    )


class Indexer:
    """Prints index expressions in 64 bits. They become vectors where they involve a lane."""

    def __init__(self, code: Function, look_up: Callable[[Atom], Value]) -> None:
        self.code, self._look_up = code, look_up
        self.values: dict[Atom, Value] = {}
        self._lanes: dict[int, Integer] = {}

    def bind(self, name: str, extent: Integer, value: Value) -> Integer:
        """A new variable for a value that lies in `range(extent)`."""
        atom = integers.variable(f"{name}.{len(self.values)}", extent)
        self.values[atom] = value
        return atom.value

    def lane(self, lanes: int) -> Integer:
        if lanes == 1:
            return 0
        if lanes not in self._lanes:
            self._lanes[lanes] = self.bind("lane", lanes, sequence(range(lanes), "i64"))
        return self._lanes[lanes]

    def value(self, expression: Integer) -> Value:
        terms = self._terms(integers.terms_of(expression))
        return functools.reduce(functools.partial(self.code.binary, "add"), terms or [constant(0)])

    def address(self, base: Value, element: str, offset: Integer) -> Value:
        """The constant goes last, so that the points of a tile share a pointer."""
        terms = dict(integers.terms_of(offset))
        displacement = terms.pop((), 0)
        for term in self._terms(terms):
            base = self.code.advance(base, element, term)
        return self.code.advance(base, element, displacement)

    def holds(self, guard: Integer, lanes: int = 1) -> Value:
        """Whether an expression is at least 0."""
        code, lane = self.code, self.lane(lanes)
        for sign in (-1, 1) if lanes > 1 else ():
            rest = guard - sign * lane
            if integers.leaves(lane).isdisjoint(integers.leaves(rest)):
                # Clamped as a scalar, the bound fits the narrow lanes that compare fastest.
                bound = code.intrinsic("smax", self.value(rest), constant(-lanes))
                bound = code.convert("trunc", code.intrinsic("smin", bound, constant(lanes)), "i32")
                return code.binary("icmp sge", bound, sequence([-sign * i for i in range(lanes)]))
        return code.binary("icmp sge", self.value(guard), 0)

    def _terms(self, terms: Mapping[integers.Monomial, int]) -> list[Value]:
        """Those of outer loops first, so that their sum leaves the inner ones."""
        values = []
        for atoms, factor in terms.items():
            factors = [constant(factor)] * (factor != 1 or not atoms) + list(map(self._atom, atoms))
            factors.sort(key=lambda value: value.depth)
            values.append(functools.reduce(functools.partial(self.code.binary, "mul"), factors))
        return sorted(values, key=lambda value: (value.type.lanes, value.depth))

    def _atom(self, atom: Atom) -> Value:
        if atom.kind in ("symbol", "variable"):
            if atom not in self.values:
                self.values[atom] = self._look_up(atom)
            return self.values[atom]
        value = self._operation(atom)
        # LLVM would work a division that it can see into every loop that uses it, turn by turn.
        return self.code.opaque(value) if value.type.lanes == 1 else value

    def _operation(self, atom: Atom) -> Value:
        code, (left, right) = self.code, map(self.value, atom.operands)
        if atom.kind in ("minimum", "maximum"):
            return code.intrinsic("s" + atom.name, left, right)
        if not isinstance(atom.operands[1], int):
            right = code.intrinsic("smax", right, constant(1))
        if integers.is_nonnegative(atom.operands[0]):
            return code.binary("udiv" if atom.kind == "quotient" else "urem", left, right)
        # Flipping the bits of a negative number, before and after, rounds its quotient down.
        sign = code.binary("ashr", left, 63)
        quotient = code.binary(
            "xor", code.binary("udiv", code.binary("xor", left, sign), right), sign
        )
        if atom.kind == "quotient":
            return quotient
        return code.binary("sub", left, code.binary("mul", quotient, right))


def memory_type(dtype: DType, lanes: int = 1) -> Type:
    """Booleans take a byte each in memory, as in NumPy."""
    return Type("i8", lanes) if dtype.kind == "b" else type_of(dtype, lanes)
