"""Prints the element-wise primitives, with NumPy's results where WGSL promises none.

A shader compiler may reorder sums and assume that no value is infinite or NaN. So such values are
recognised by their bits, and a value whose rounding matters is sealed: its bits are combined with
a zero that is known only at run time, which no optimiser can see through.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit.backends.webgpu.wgsl import Code
from briskfit.graph.nodes import BOOL, UINT32, DType, Op

_OPERATORS = {
    Op.ADD: "+",
    Op.SUBTRACT: "-",
    Op.MULTIPLY: "*",
    Op.DIVIDE: "/",
    Op.LESS: "<",
    Op.LESS_EQUAL: "<=",
    Op.EQUAL: "==",
    Op.AND: "&",
    Op.OR: "|",
    Op.XOR: "^",
}
_FUNCTIONS = {Op.SQRT: "sqrt", Op.FLOOR: "floor", Op.ABSOLUTE: "abs"}
_COMPARISONS = (Op.LESS, Op.LESS_EQUAL, Op.EQUAL)


def type_of(dtype: DType) -> str:
    """Integers of 8 and 16 bits are held in 32."""
    return "bool" if dtype == BOOL else f"{dtype.kind}{32 * words_of(dtype)}"


def words_of(dtype: DType) -> int:
    return 2 if dtype.itemsize == 8 else 1


def _unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{4 * words_of(dtype)}")


class Arithmetic:
    def __init__(self, code: Code) -> None:
        self.code = code

    def constant(self, value: Any, dtype: DType) -> str:
        number = dtype.type(value)
        suffix = "l" * (dtype.itemsize == 8) + dtype.kind
        if dtype == BOOL:
            return self.code.let(str(bool(number)).lower())
        if np.isfinite(number) and (not np.signbit(number) or (dtype.kind == "f" and number)):
            return self.code.let(f"{number.item()!r}{suffix}")
        # Infinities, NaN, -0 and the lowest integer have no literal, so these go by their bits.
        unsigned = _unsigned(dtype)
        bits = number.view(unsigned) if dtype.kind == "f" else np.array(number).astype(unsigned)
        value = self.code.let(f"bitcast<{type_of(dtype)}>({self.constant(bits, unsigned)})")
        return self.seal(value, dtype) if dtype.kind == "f" else value

    def seal(self, value: str, dtype: DType) -> str:
        bits = type_of(_unsigned(dtype))
        return self.code.let(f"bitcast<{type_of(dtype)}>(bitcast<{bits}>({value}) ^ {bits}(zero))")

    def _against_infinity(self, value: str, comparison: str, dtype: DType) -> str:
        bits = _unsigned(dtype)
        magnitude = f"(bitcast<{type_of(bits)}>({value}) << 1u)"
        infinity = int(np.array(np.inf, dtype).view(bits)) << 1
        return self.code.let(f"{magnitude} {comparison} {self.constant(infinity, bits)}")

    def is_nan(self, value: str, dtype: DType) -> str:
        return self._against_infinity(value, ">", dtype)

    def is_finite(self, value: str, dtype: DType) -> str:
        return self._against_infinity(value, "<", dtype)

    def select(self, condition: str | None, chosen: str, otherwise: str) -> str:
        return self.code.let(f"select({otherwise}, {chosen}, {condition})") if condition else chosen

    def operate(self, op: Op, operands: Sequence[str], dtype: DType) -> str:
        """Apply a primitive, other than a cast, to operands of the given type."""
        if op is Op.SELECT:
            return self.select(*operands)
        if dtype == BOOL and op not in (Op.AND, Op.OR, Op.EQUAL):
            result = self.operate(op, [self.cast(x, BOOL, UINT32) for x in operands], UINT32)
            return result if op in _COMPARISONS else self.code.let(f"({result} & 1u) == 1u")
        if dtype.kind == "f":
            return self.code.let(self._on_floats(op, operands, dtype))
        result = self.code.let(self._on_integers(op, operands, dtype))
        return result if op in _COMPARISONS else self._wrapped(result, dtype)

    def _on_floats(self, op: Op, operands: Sequence[str], dtype: DType) -> str:
        x, y = operands[0], operands[-1]
        if op is Op.EQUAL and x == y:
            return f"!{self.is_nan(x, dtype)}"
        if op in _OPERATORS:
            # Unsealed, x - x would be 0 and x / x would be 1, even for an infinite x.
            same = x == y and op not in (Op.ADD, Op.MULTIPLY)
            return f"{x} {_OPERATORS[op]} {self.seal(y, dtype) if same else y}"
        if op in _FUNCTIONS:
            return f"{_FUNCTIONS[op]}({x})"
        if op is Op.MULTIPLY_ADD:
            return f"fma({', '.join(operands)})"
        if op is Op.NEGATIVE:
            return f"-{x}"
        assert op in (Op.MAXIMUM, Op.MINIMUM), f"{op.name} should have been expanded."
        ordinary = self.select(self.is_nan(y, dtype), y, f"{op.name[:3].lower()}({x}, {y})")
        return self.select(self.is_nan(x, dtype), x, ordinary)

    def _on_integers(self, op: Op, operands: Sequence[str], dtype: DType) -> str:
        x, y, kind = operands[0], operands[-1], type_of(dtype)
        if op in _OPERATORS:
            return f"{x} {_OPERATORS[op]} {y}"
        match op:
            case Op.ABSOLUTE:
                return f"max({x}, {kind}() - {x})" if dtype.kind == "i" else x
            case Op.NEGATIVE:
                return f"{kind}() - {x}"
            case Op.MULTIPLY_ADD:
                return f"{x} * {operands[1]} + {y}"
            case Op.MAXIMUM | Op.MINIMUM:
                return f"{op.name[:3].lower()}({x}, {y})"
            case Op.SHIFT_LEFT | Op.SHIFT_RIGHT:
                last, bits = 32 * words_of(dtype) - 1, type_of(_unsigned(dtype))
                keeps_sign = op is Op.SHIFT_RIGHT and dtype.kind == "i"
                shifted = f"{x} {'<<' if op is Op.SHIFT_LEFT else '>>'} (u32({y}) & {last}u)"
                beyond = f"{x} >> {last}u" if keeps_sign else f"{kind}()"
                return self.select(f"({bits}({y}) <= {bits}({last}))", shifted, beyond)
        assert op is Op.FLOOR_DIVIDE, f"{op.name} is not defined for integers."
        by_zero = self.code.let(f"{y} == {kind}()")
        divisor = self.select(by_zero, f"{kind}(1)", y)
        quotient = self.code.let(f"{x} / {divisor}")
        if dtype.kind == "i":
            left = self.code.let(f"{x} - {quotient} * {divisor}")
            rounded_up = f"({left} != {kind}()) & (({left} ^ {divisor}) < {kind}())"
            quotient = self.select(rounded_up, f"{quotient} - {kind}(1)", quotient)
        return self.select(by_zero, f"{kind}()", quotient)

    def _wrapped(self, value: str, dtype: DType) -> str:
        if dtype == BOOL or dtype.itemsize >= 4:
            return value
        return self.code.let(f"extractBits({value}, 0u, {8 * dtype.itemsize}u)")

    def cast(self, value: str, source: DType, target: DType) -> str:
        if target == BOOL:
            return self.code.let(f"!({value} == {type_of(source)}())")
        if source == BOOL:
            return self.select(value, self.constant(1, target), self.constant(0, target))
        if source.kind != "f" and target.kind != "f" and source.itemsize < target.itemsize == 8:
            # Mesa 22 gets comparisons wrong where it can see that an operand has been widened.
            # The sign changes only afterwards, since wgpu would sign-extend a u32 into an i64.
            wide = np.dtype(f"{source.kind}8")
            value = self.seal(f"{type_of(wide)}({value})", wide)
        return self._wrapped(self.code.let(f"{type_of(target)}({value})"), target)

    # Memory of every kind is an array of 32-bit words.

    def to_words(self, value: str, dtype: DType) -> list[str]:
        if dtype == BOOL:
            return [self.cast(value, BOOL, UINT32)]
        bits = self.code.let(f"bitcast<{type_of(_unsigned(dtype))}>({value})")
        return [f"u32({bits})", f"u32({bits} >> 32u)"] if dtype.itemsize == 8 else [bits]

    def from_words(self, words: Sequence[str], dtype: DType) -> str:
        if dtype == BOOL:
            return self.code.let(f"{words[0]} != 0u")
        bits = f"u64({words[0]}) | (u64({words[1]}) << 32u)" if dtype.itemsize == 8 else words[0]
        return self.code.let(f"bitcast<{type_of(dtype)}>({bits})")
