"""Element-wise primitives, as ONNX operators."""

from __future__ import annotations

from collections.abc import Callable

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
from briskfit.graph.evaluator import ARITHMETIC
from briskfit.graph.functions.exponentials import exp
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
}
_COMPARISONS = {Op.LESS: "Less", Op.LESS_EQUAL: "LessOrEqual", Op.EQUAL: "Equal"}
_LOGIC = {Op.AND: "And", Op.OR: "Or", Op.XOR: "Xor"}
#: The functions that have an operator. Any other is written by its formula.
_FUNCTIONS = {
    "power": "Pow",
    "exp": "Exp",
    "log": "Log",
    "sin": "Sin",
    "cos": "Cos",
    "arctan": "Atan",
    "tanh": "Tanh",
    "expit": "Sigmoid",
    "erf": "Erf",
}
#: ONNX Runtime has these for float32 alone.
_SINGLE = ("Atan", "Erf")


def _formula(node: Node) -> Callable[..., Array] | None:
    """What ONNX lacks, in terms of what it has."""
    if node.op is Op.FUNCTION and node.attribute.name not in _FUNCTIONS:
        return node.attribute.portable or node.attribute.expansion
    return ARITHMETIC[node.op] if node.op in (Op.MULTIPLY_ADD, Op.CHAIN, Op.STOP_GRADIENT) else None


def convert(node: Node, translate: Translate) -> Node:
    if formula := _formula(node):
        with tracing(node.dtype if node.dtype.kind == "f" else None):
            written_out = node_of(formula(*map(trace, node.inputs)), node.dtype)
        return translate(written_out)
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
    if op is Op.FUNCTION:
        name = _FUNCTIONS[node.attribute.name]
        width = FLOAT32 if name in _SINGLE else node.dtype
        return cast(call(name, *[cast(operand, width) for operand in operands]), node.dtype)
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
    if powers.attribute is not exp or total.op is not Op.REDUCE or total.inputs[0] is not powers:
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
