"""What all ufuncs have: methods such as `reduce` and `outer`, and the option `out`."""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit.graph.refusals import refuse, unsupported
from briskfit.graph.tracer import FUNCTIONS, UFUNCS, Array, Tracer, implements, node_of, trace
from briskfit.graph.tracer.dispatch import call

#: The functions that do the work of a ufunc's methods.
_METHODS = {
    "add.reduce": "sum",
    "multiply.reduce": "prod",
    "maximum.reduce": "max",
    "minimum.reduce": "min",
    "logical_and.reduce": "all",
    "logical_or.reduce": "any",
    "add.accumulate": "cumsum",
    "multiply.accumulate": "cumprod",
}


@implements("ufunc")
def apply_ufunc(name: str, method: str, operands: Any, options: dict[str, Any]) -> Array:
    if method == "outer":
        left, right = (trace(node_of(operand)) for operand in operands)
        operands = (left[(..., *[None] * right.ndim)], right)
    elif method != "__call__":
        name = f"{name}.{method}"
        return call(FUNCTIONS, _METHODS.get(name, name), operands, {"axis": 0, **options})
    result = call(UFUNCS, name, operands, {})
    if not options:
        return result
    targets = options.pop("out", ())
    where = options.pop("where", None) if targets else None
    if options or len(targets) > 1:
        unsupported(f"np.{name} with {', '.join(options) or 'out'}=")
    (target,) = targets
    if not isinstance(target, Tracer):
        refuse(
            "A traced value cannot be written into a NumPy array, as in `array += traced`.",
            "Write `array = array + traced`, or start from np.zeros_like(traced).",
        )
    if where is not None:
        result = FUNCTIONS["where"](where, result, target)
    elif not target.ndim and not target.is_view and target is operands[0]:
        return result  # Scalars are values: `a += b` must leave other names for `a` alone.
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        refuse(
            f"np.{name} gives {result.dtype}, which cannot be stored in a {target.dtype} array.",
            "Write `x = x + y` in place of `x += y`.",
        )
    target[...] = result
    return target
