"""From the operands of a call, traced or plain, to nodes of one type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from briskfit.graph import primitives
from briskfit.graph.integers import Expression
from briskfit.graph.nodes import BOOL, DType, Node, Op
from briskfit.graph.refusals import refuse
from briskfit.graph.tracer.arrays import Tracer, is_traced, trace
from briskfit.graph.tracer.contexts import context
from briskfit.graph.tracer.dispatch import FUNCTIONS, Array
from briskfit.graph.tracer.lengths import as_extent


def _normalise(value: Any) -> Node | NDArray[Any]:
    """A node for anything that holds a tracer, and an array for anything else."""
    if isinstance(value, Tracer):
        return value.node
    if isinstance(value, Expression):
        return primitives.extent(as_extent(value))
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        refuse("A masked array cannot be traced.", "Use np.where on its data and its mask.")
    if not (isinstance(value, (list, tuple)) and is_traced(value)):
        value = np.asarray(value)
        if value.dtype.kind in "biuf":
            return value
        if not is_traced(value):
            refuse(f"Values of type {value.dtype} cannot be traced.", "Use real numbers.")
        if value.ndim == 0:
            return _normalise(value.item())
    return FUNCTIONS["stack"](list(value)).node


def promote(values: Sequence[Any], floating: bool = False) -> list[Node]:
    """Nodes of one type. Plain numbers and integers take the float width of the traced values."""
    items, width = [], None
    for value in values:
        item = value.node if isinstance(value, Tracer) else _normalise(value)
        items.append(item)
        # This runs for every operation of every retrace, and the usual answer is found here.
        if type(item) is Node and item.dtype is not width and item.dtype.kind == "f":
            width = item.dtype if width is None else max(width, item.dtype)
    dtype = _type_without_floats(values, items, floating) if width is None else width
    return [x if type(x) is Node and x.dtype is dtype else _as_type(x, dtype) for x in items]


def _type_without_floats(values: Sequence[Any], items: Sequence[Any], floating: bool) -> DType:
    """The common type where no traced operand is a float."""
    if floating or any(item.dtype.kind == "f" for item in items):
        return context().float_dtype
    # As in NumPy, a Python integer takes the type of the array that it meets.
    typed = [x.dtype for x, value in zip(items, values, strict=True) if type(value) is not int]
    dtype = np.result_type(*typed, BOOL)
    if dtype == BOOL and len(typed) < len(items):
        dtype = context().integer_dtype
    for value in values:
        if type(value) is int and dtype.kind in "iu" and not _holds(dtype, value):
            refuse(f"{value} does not fit in {dtype}.", "Widen the array with astype.")
    return dtype


def _holds(dtype: DType, value: int) -> bool:
    limits = np.iinfo(dtype)
    return limits.min <= value <= limits.max


def _as_type(item: Node | NDArray[Any], dtype: DType) -> Node:
    if isinstance(item, Node):
        return primitives.cast(item, dtype)
    return context().lift(item.astype(dtype, order="C"))


def node_of(value: Any, dtype: DType | None = None) -> Node:
    """The node for a tracer or a plain value, in the given type or its natural one."""
    if dtype is None and isinstance(value, Tracer):
        return value.node
    return promote([value])[0] if dtype is None else _as_type(_normalise(value), dtype)


def elementwise(op: Op, *operands: Any, floating: bool = False) -> Array:
    return trace(primitives.elementwise(op, *promote(operands, floating)))
