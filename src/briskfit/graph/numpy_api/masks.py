"""`x[mask]` for a traced mask, which selects a number of elements that is not known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from briskfit.errors import IndexingError
from briskfit.graph import primitives
from briskfit.graph.nodes import Node, replace, walk
from briskfit.graph.refusals import refuse
from briskfit.graph.tracer import Array, ArrayTracer, Tracer, context, node_of, trace


def _refuse_use(*_: Any) -> NoReturn:
    refuse(
        "A traced mask selects a number of elements that is not known while tracing.",
        "Use x[mask] only in element-wise maths, in y[mask] = ..., or in a sum, mean, max or min "
        "of all of it. Elsewhere, use np.where(mask, x, 0).",
    )


def _equal(first: Node, second: Node) -> bool:
    """Writing `x > 0` twice captures two zeros. Every call is traced, so their values may count."""
    if first is not second:
        captured = context().captured
        used = [node for node in walk([first, second]) if node in captured]
        first, second = replace([first, second], {x: primitives.table(captured[x]) for x in used})
    return first is second


class Selection(ArrayTracer):
    """The whole array with its mask. Maths runs on every element, and the mask applies last."""

    __slots__ = ("mask", "whole")

    node = shape = size = property(_refuse_use, _refuse_use)

    def __init__(self, whole: Node, mask: Node) -> None:
        if mask.shape != whole.shape[: mask.rank]:
            raise IndexingError(f"A mask of shape {mask.shape} does not fit shape {whole.shape}.")
        super().__init__(whole)
        self.whole, self.mask = trace(whole), mask

    @property
    def ndim(self) -> int:
        return int(self.whole.ndim - self.mask.rank + 1)

    def _selected(self) -> Array:
        return trace(self.mask)[(..., *[None] * (self.ndim - 1))]

    def _spread(self, value: Any) -> Any:
        """What stands for `value` beside the whole array."""
        if (
            isinstance(value, Selection)
            and value.ndim == self.ndim
            and _equal(value.mask, self.mask)
        ):
            return value.whole
        return value if np.ndim(value) < self.ndim else _refuse_use()

    def _map(self, function: Callable[..., Array], operands: Sequence[Any]) -> Selection:
        return Selection(function(*map(self._spread, operands)).node, self.mask)

    def replaced_by(self, value: Any) -> Node:
        """The whole array, after `array[mask] = value`."""
        new = primitives.broadcast(node_of(self._spread(value), self.dtype), self._node.shape)
        return node_of(np.where(self._selected(), trace(new), self.whole))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        (target,) = options.pop("out", (None,))
        if method != "__call__" or ufunc.signature or ufunc.nout > 1 or options:
            _refuse_use()
        result = self._map(ufunc, operands)
        if target is None:
            return result
        if not isinstance(target, Selection):
            _refuse_use()
        target.whole[...] = target._spread(result)
        return target

    def _call(self, name: str, arguments: Any, options: Any) -> Any:
        if name == "ndim":
            return self.ndim
        if name in ("where", "clip") and not options:
            return self._map(getattr(np, name), arguments)
        if options or len(arguments) > 1:
            _refuse_use()
        if name in ("sum", "mean"):
            return getattr(np, name)(self.whole, where=self._selected())
        if name in ("max", "amax", "min", "amin"):
            start = primitives.identity("max" if "max" in name else "min", self.dtype)
            return getattr(np, name)(np.where(self._selected(), self.whole, start))
        _refuse_use()


def is_mask(key: Any) -> bool:
    return isinstance(key, Tracer) and key.dtype.kind == "b"
