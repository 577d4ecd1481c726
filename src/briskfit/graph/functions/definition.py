"""What it takes to define an element-wise function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from briskfit.graph import primitives
from briskfit.graph.tracer import UFUNCS, Array, is_traced, promote, trace, tracing

#: Every function, by its name.
DEFINED: dict[str, Function] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Function:
    """An element-wise function of floats, and the attribute of a FUNCTION node.

    Attributes:
        name: A ufunc of NumPy or SciPy that has this name is traced as this function.
        reference: The function on plain arrays, which back ends are tested against.
        partials: From the result and the operands, the slope by each operand. It is called on
            traced and on plain arrays, so it serves forward mode, reverse mode and `Dual`.
        expansion: The function on tracers, in terms of arithmetic and of other functions.
        portable: For ONNX, which cannot read a float's bits: a formula that does not. It is
            needed only if the expansion does, and ONNX has no operator for the function.
        early_slope: For a function of one operand whose slope shares work with its value. The
            two are then computed together, and the backward pass reads the stored slope.
        tame: Whether every finite operand gives a finite result.
    """

    name: str
    reference: Callable[..., Any]
    partials: Callable[..., tuple[Any, ...]]
    expansion: Callable[..., Array]
    portable: Callable[..., Array] | None = None
    early_slope: bool = False
    tame: bool = False

    # With these, tracers and duals can take it for a ufunc.
    __name__ = property(lambda self: self.name)
    signature, nout = None, 1

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Any) -> Array:
        """Apply it to tracers, duals or plain arrays."""
        for operand in operands:
            if isinstance(operand, NDArrayOperatorsMixin):
                return operand.__array_ufunc__(self, "__call__", *operands)  # type: ignore[arg-type]
        if is_traced(*operands):
            return self.traced(*operands)
        arrays = [np.asarray(operand) for operand in operands]
        dtype = np.result_type(*arrays, 1.0)
        if dtype.kind == "O":
            return np.frompyfunc(self, len(arrays), 1)(*arrays)
        with np.errstate(all="ignore"):
            result = self.reference(*[array.astype(dtype, copy=False) for array in arrays])
        return np.asarray(result, dtype)[()]

    def traced(self, *operands: Any) -> Array:
        nodes = promote(operands, floating=True)
        result = trace(primitives.function(self, *nodes))
        if not self.early_slope:
            return result
        x = trace(nodes[0])
        with tracing():
            return _WITH_SLOPE.traced(result, x, *self.partials(result, x))


#: A value, which takes its slope by x as an operand. Being read by both passes, the slope gets a
#: buffer, and fusion then puts it in the value's kernel, where equal nodes are computed once.
_WITH_SLOPE = Function(
    "with_slope",
    reference=lambda value, x, slope: value,
    partials=lambda result, value, x, slope: (None, slope, None),
    expansion=lambda value, x, slope: value,
    tame=True,
)


def define(name: str, **parts: Any) -> Function:
    """Make a `Function`, and tell the tracer of it."""
    function = DEFINED[name] = Function(name, **parts)
    UFUNCS[name] = function.traced
    return function
