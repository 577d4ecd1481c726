"""Element-wise primitives, as ONNX operators."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from briskfit.errors import TraceError
from briskfit.formats.onnx.operators import (
    INT64,
    Translate,
    as_type,
    call,
    carrier,
    cast,
    floor_divide,
    is_call,
    numeric,
    shared_layout,
    vector,
    with_rank,
)
from briskfit.graph import primitives
from briskfit.graph.evaluator import FUNCTIONS
from briskfit.graph.nodes import BOOL, FLOAT32, Node, Op
from briskfit.graph.tracer import Array, node_of, trace, tracing

_NAMES = {
    Op.ADD: "Add",
    Op.SUBTRACT: "Sub",
    Op.MULTIPLY: "Mul",
    Op.DIVIDE: "Div",
    Op.NEGATIVE: "Neg",
    Op.ABSOLUTE: "Abs",
    Op.MAXIMUM: "Max",
    Op.MINIMUM: "Min",
    Op.FLOOR: "Floor",
    Op.SQRT: "Sqrt",
    Op.POWER: "Pow",
    Op.EXP: "Exp",
    Op.LOG: "Log",
    Op.SIN: "Sin",
    Op.COS: "Cos",
    Op.TANH: "Tanh",
    Op.LOGISTIC: "Sigmoid",
}
_COMPARISONS = {Op.LESS: "Less", Op.LESS_EQUAL: "LessOrEqual", Op.EQUAL: "Equal"}
_LOGIC = {Op.AND: "And", Op.OR: "Or", Op.XOR: "Xor"}
#: ONNX Runtime has these for float32 alone.
_SINGLE = {Op.ARCTAN: "Atan", Op.ERF: "Erf"}


def _log1p(x: Array) -> Array:
    # Near 0, the quotient takes out what adding 1 has rounded away.
    rounded = 1 + x
    near = np.where(rounded == 1, x, np.log(rounded) * x / (rounded - 1))
    return np.where(np.abs(x) < 0.5, near, np.log(rounded))


#: What ONNX lacks, in terms of what it has.
_FORMULAS: dict[Op, Callable[..., Array]] = {
    Op.EXPM1: lambda x: np.tanh(x / 2) * (np.exp(x) + 1),
    Op.LOG1P: _log1p,
    Op.ERFC: lambda x: 1 - trace(primitives.elementwise(Op.ERF, x.node)),
    Op.MULTIPLY_ADD: FUNCTIONS[Op.MULTIPLY_ADD],
    Op.CHAIN: FUNCTIONS[Op.CHAIN],
    Op.STOP_GRADIENT: FUNCTIONS[Op.STOP_GRADIENT],
}


def convert(node: Node, translate: Translate) -> Node:
    if node.op in _FORMULAS:
        with tracing(node.dtype if node.dtype.kind == "f" else None):
            formula = node_of(_FORMULAS[node.op](*map(trace, node.inputs)), node.dtype)
        return translate(formula)
    if (sign := _sign_bit(node, translate)) is not None:
        return sign
    operands, order = shared_layout(list(map(translate, node.inputs)), node.rank)
    return primitives.transpose(_apply(node, operands), order)


def _sign_bit(node: Node, translate: Translate) -> Node | None:
    """`np.signbit`, the one use of a float's bits. The sign of a zero shows in its reciprocal."""
    if node.op is not Op.LESS or node.inputs[0].op is not Op.BITCAST:
        return None
    x = trace(node.inputs[0].inputs[0])
    with tracing(x.dtype):
        negative = (x < 0) | (1 / x < 0)
    return translate(negative.node)


def _apply(node: Node, operands: list[Node]) -> Node:
    op, first = node.op, operands[0]
    if op is Op.CAST:
        return as_type(first, node.dtype)
    if op is Op.BITCAST:
        return node  # It is replaced along with the comparison that reads it.
    if op in _LOGIC:
        return call(_LOGIC[op] if node.dtype == BOOL else "Bitwise" + _LOGIC[op], *operands)
    if op in _SINGLE:
        return cast(call(_SINGLE[op], cast(first, FLOAT32)), node.dtype)
    if op is Op.SELECT:
        choices = list(map(numeric, operands[1:]))
        return cast(call("Where", first, *choices, dtype=choices[0].dtype), carrier(node.dtype))
    operands = list(map(numeric, operands))
    if op in _COMPARISONS:
        return call(_COMPARISONS[op], *operands, dtype=BOOL)
    result = _fused(op, *operands) if node.dtype.kind == "f" else None
    return as_type(result or _arithmetic(op, operands), node.dtype)


def _arithmetic(op: Op, operands: list[Node]) -> Node:
    if op in _NAMES:
        return call(_NAMES[op], *operands)
    left, right = operands
    if op is Op.FLOOR_DIVIDE:
        # NumPy gives 0 for a divisor of 0, where a runtime would stop.
        zero = cast(call("Equal", right, primitives.constant(0, INT64), dtype=BOOL), INT64)
        return floor_divide(call("Sub", left, call("Mul", left, zero)), call("Add", right, zero))
    if op not in (Op.SHIFT_LEFT, Op.SHIFT_RIGHT):
        raise TraceError(f"ONNX has no operator for {op.name.lower()}. Write the layer without it.")
    # BitShift takes only unsigned integers.
    places = call("Min", right, primitives.constant(62, INT64))
    power = call("Gather", vector([1 << n for n in range(63)]), places, shape=places.shape)
    return call("Mul", left, power) if op is Op.SHIFT_LEFT else floor_divide(left, power)


def _fused(op: Op, first: Node, second: Node | None = None) -> Node | None:
    """A ReLU, or a product with its bias, in the form that runtimes and their users know."""
    if second is None:
        return None
    if op is Op.MAXIMUM and primitives.is_constant(second, 0):
        return call("Relu", first)
    multiplies = any(is_call(first, name) for name in ("Gemm", "Conv", "ConvTranspose"))
    if op is Op.ADD and multiplies and len(first.inputs) == 2 and second.rank <= first.rank:
        units, shape = first.shape[1], with_rank(second, first.rank).shape
        if (
            shape[1] == units
            and isinstance(units, int)
            and all(size == 1 for size in (shape[0], *shape[2:]))
        ):
            return first.with_inputs([*first.inputs, primitives.reshape(second, (units,))])
    return None


def softmax(node: Node, translate: Translate) -> Node | None:
    """The Softmax operator, if the node divides exponentials by their sum over one axis."""
    powers, sums = node.inputs
    total = sums.inputs[0] if sums.op is Op.RESHAPE else sums
    if powers.op is not Op.EXP or total.op is not Op.REDUCE or total.inputs[0] is not powers:
        return None
    kind, (axis, *others) = total.attribute
    kept = (*powers.shape[:axis], 1, *powers.shape[axis + 1 :])
    if kind != "sum" or others or with_rank(sums, node.rank).shape != kept:
        return None
    (logits,) = powers.inputs
    # The operator subtracts the maximum by itself.
    if logits.op is Op.SUBTRACT and logits.inputs[1].shape == kept:
        logits = logits.inputs[0] if logits.inputs[0].shape == node.shape else logits
    return call("Softmax", translate(logits), axis=axis)
