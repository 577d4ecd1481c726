"""A compiled program with all that it takes to call it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from briskfit import limits
from briskfit.backends.protocol import Backend, Values
from briskfit.graph import primitives
from briskfit.graph.nodes import Node, Op, replace, walk
from briskfit.graph.program import Program
from briskfit.nn.programs.feeds import Feed
from briskfit.nn.tracing.forward import KEY, Pass


class Device(NamedTuple):
    backend: Backend
    threads: int | None


class Plan:
    """The program for a traced pass. It takes the feed's inputs, and then `arguments`."""

    def __init__(
        self,
        device: Device,
        forward: Pass,
        feed: Feed,
        outputs: Sequence[Node],
        rows: int,
        updates: bool = False,
        **options: Any,
    ) -> None:
        self.feed, self._recordings, self._dtype = feed, forward.recordings, forward.dtype
        self._settings = list(forward.settings.values())
        self._is_random = forward.draws > 0
        changed = forward.updates if updates else {}
        # The hyper-parameters travel as one array.
        packed = primitives.placeholder((len(self._settings),), forward.dtype, "settings")
        entries = {
            node: primitives.reshape(primitives.along(Op.SLICE, packed, 0, place, 1), ())
            for place, node in enumerate(forward.settings)
        }
        roots = replace([*outputs, *changed.values()], entries)
        extras = [capture for recording in self._recordings for capture in recording.captures]
        extras += [packed] * bool(self._settings) + [KEY] * self._is_random
        self.program = Program(
            [*feed.inputs, *extras],
            roots[: len(outputs)],
            list(forward.weights),
            dict(zip(changed, roots[len(outputs) :], strict=True)),
            hints=feed.hints(rows),
            **options,
        )
        remedy = "Use fewer layers, or ops.scan for a loop."
        limits.check_count("operations", len(list(walk(roots))), limits.OPERATIONS, remedy)
        sizes = [math.prod(w.shape) * w.dtype.itemsize for w in forward.weights.values()]
        limits.check_memory("The weights, with any slots of their optimizer,", sum(sizes))
        state = [weight.tensor(device.backend) for weight in forward.weights.values()]
        self.executable = device.backend.compile(self.program, state, device.threads)
        #: Whether it holds functions of a user's, which are traced again to find its arguments.
        self.retraces = bool(self._recordings)
        #: Whether the data is all that it takes.
        self.is_closed = not (extras or self._recordings)

    def arguments(self, key: int, retrace: bool = True) -> list[Values] | None:
        """Today's run-time arguments, or `None` if a user's function now gives another graph."""
        values: list[Values] = []
        for recording in self._recordings:
            captured = recording.refresh() if retrace else recording.values
            if captured is None:
                return None
            values += captured
        if self._settings:
            values.append(np.array([read() for read in self._settings], self._dtype))
        if self._is_random:
            values.append(np.array(key, KEY.dtype))
        return values

    def refreshed(self, arguments: Sequence[Values]) -> Sequence[Values]:
        """Today's arguments in place of these, if the graph is still the same."""
        return self.arguments(int(arguments[-1]) if self._is_random else 0) or arguments
