"""Tracing users' functions so that the numbers and arrays they capture stay run-time arguments."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from numpy.typing import NDArray

from briskfit.errors import TraceError
from briskfit.graph import primitives, trees
from briskfit.graph.nodes import DType, Node
from briskfit.graph.tracer import Context, current, node_of


class Recording:
    """One traced call of `function`, which takes nothing and returns a nest of arrays.

    Every plain value that the call brings into the graph becomes a placeholder in `captures`,
    with its value in `values`. Placeholders are named by `name` and position, and equal nodes are
    one object, so a second recording has the same `nodes` exactly when only those values changed.
    """

    def __init__(self, function: Callable[[], Any], name: Hashable, float_dtype: DType) -> None:
        self.function, self.name, self.float_dtype = function, name, float_dtype
        self._captured: dict[Node, NDArray[Any]] = {}
        token = current.set(Context(float_dtype, self._capture, self._captured))
        try:
            #: What the function returned, with a node for each array.
            self.nodes = trees.map_leaves(node_of, function())
        except ValueError as error:
            # NumPy hides a failed conversion of a scalar behind a message about sequences.
            raise error.__cause__ if isinstance(error.__cause__, TraceError) else error from None
        finally:
            current.reset(token)
        self.captures, self.values = list(self._captured), list(self._captured.values())

    def _capture(self, value: NDArray[Any]) -> Node:
        node = primitives.placeholder(value.shape, value.dtype, (self.name, len(self._captured)))
        self._captured[node] = value
        return node

    def refresh(self) -> list[NDArray[Any]] | None:
        """Trace again, and return today's captured values, or `None` if the graph has changed."""
        again = Recording(self.function, self.name, self.float_dtype)
        unchanged = again.nodes == self.nodes and again.captures == self.captures
        return again.values if unchanged else None
