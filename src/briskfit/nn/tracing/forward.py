"""The state of one traced pass through a model: its mode, and what its layers leave behind."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from briskfit import ops
from briskfit.backends.protocol import Values
from briskfit.graph import integers, primitives, trees
from briskfit.graph.capture import Recording
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import UINT32, DType, Node
from briskfit.graph.tracer import Array, Context, Tracer, current, node_of, trace, tracing
from briskfit.nn.rules import Rule
from briskfit.nn.seeds import key_of

if TYPE_CHECKING:
    from briskfit.nn.weights import Weight

#: The pass that is being traced, if any.
active: ContextVar[Pass | None] = ContextVar("pass", default=None)

#: The run-time input that all random numbers come from.
KEY = primitives.placeholder((), UINT32, "key")


def is_builtin(function: Any) -> bool:
    """Whether this is our own code, which reads nothing that could change without our knowing."""
    return (getattr(function, "__module__", None) or "").startswith("briskfit.")


class Mask(NamedTuple):
    """The real steps of a padded array, moved to the front of an axis whose size is `steps`."""

    steps: Integer
    #: (batch, time): which steps are real.
    keep: Node
    lengths: Node
    #: Where each padded step went, and where each moved step came from; -1 for nowhere.
    places: Node
    sources: Node

    @property
    def symbol(self) -> Atom:
        (atom,) = integers.leaves(self.steps)
        return atom


class Lookup(NamedTuple):
    """Values that a layer uses as indices into a table of `size` rows."""

    indices: Node
    size: int
    owner: str

    @property
    def rule(self) -> Rule:
        wanted = f"{self.owner} takes whole numbers from 0 to {self.size - 1}, below its input_dim"
        return Rule(wanted, 0, self.size - 1, whole=True)


class Pass:
    """One pass, in training or inference mode.

    Attributes:
        weights: The weights that were read, by their placeholders.
        updates: The values assigned to some of them.
        penalties: Scalars to add to the loss.
        recordings: The calls of users' functions, to be traced again before each run.
        settings: Placeholders for hyper-parameters, with functions that give their values.
        draws: How many random arrays were drawn.
        layer_calls: How many times layers were used.
        lengths: For the symbol of each input whose rows differ in length, those lengths.
        masks: The masks that layers have set.
        lookups: The indices that layers use, which must be checked before a run.
        layers: The name and the outputs of each layer of a graph, for errors.
        shapes_only: Whether the graph is wanted only for its shapes, and will never run.
    """

    def __init__(
        self, dtype: DType, training: bool = False, step: Integer = 0, shapes_only: bool = False
    ) -> None:
        self.dtype, self.training, self.step, self.shapes_only = dtype, training, step, shapes_only
        self.weights: dict[Node, Weight] = {}
        self.updates: dict[Node, Node] = {}
        self.penalties: list[Node] = []
        self.recordings: list[Recording] = []
        self.settings: dict[Node, Callable[[], float]] = {}
        self.draws = self.layer_calls = 0
        self.lengths: dict[Atom, Node] = {}
        self.masks: tuple[Mask, ...] = ()
        self.lookups: tuple[Lookup, ...] = ()
        self.layers: list[tuple[str, list[Node]]] = []
        self._capturing: Context | None = None

    @contextmanager
    def entered(self) -> Iterator[Pass]:
        token = active.set(self)
        try:
            with tracing(self.dtype):
                yield self
        finally:
            active.reset(token)

    def setting(self, read: Callable[[], float]) -> Array:
        """A number that is read afresh for each run, so that a new value needs no new program."""
        if self._capturing is not None:
            return trace(self._capturing.lift(np.array(read(), self.dtype)))
        node = primitives.placeholder((), self.dtype, ("setting", len(self.settings)))
        self.settings[node] = read
        return trace(node)

    def random_bits(self, shape: tuple[Any, ...], seed: int | None = None) -> Array:
        """Uniform uint32 values, which differ from draw to draw and from step to step."""
        self.draws += 1
        key = KEY if seed is None else primitives.constant(key_of(seed), UINT32)
        with tracing():
            stream = trace(key) + trace(primitives.extent(self.step)).astype(UINT32)
            return ops.random_bits(ops.random_bits(stream, ()) + self.draws, shape)

    def apply(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Call a function. Our own numbers are compiled in; a user's stay run-time arguments."""
        if is_builtin(function):
            with tracing(self.dtype):
                return function(*arguments, **options)
        return self.record(function, *arguments, **options)

    def record(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Call a function in a way that can be repeated, to see what it captures by then."""
        if self._capturing is not None:
            token = current.set(self._capturing)
            try:
                return function(*arguments, **options)
            finally:
                current.reset(token)

        # Tracers are mutable and a call changes the pass, so each repeat starts from copies.
        given, before = _exchange(Tracer, node_of, (arguments, options)), self._copy()
        first: list[Pass] = []

        def call() -> Any:
            after = before._copy()
            after._capturing = current.get()
            token = active.set(after)
            try:
                arguments, options = _exchange(Node, trace, given)
                result = trees.map_leaves(node_of, function(*arguments, **options))
            finally:
                active.reset(token)
            first[:] = first or [after]
            return trees.map_leaves(trace, (result, after.updates, after.penalties))

        recording = Recording(call, ("recording", len(self.recordings)), self.dtype)
        self.recordings.append(recording)
        self.weights, self.updates = dict(first[0].weights), dict(first[0].updates)
        self.penalties, self.draws = list(first[0].penalties), first[0].draws
        self.masks, self.lookups = first[0].masks, first[0].lookups
        return trees.map_leaves(trace, recording.nodes[0])

    def known_values(self) -> dict[Node, Values]:
        """The present value of every weight, setting and captured array that the pass reads."""
        values = {node: weight.numpy() for node, weight in self.weights.items()}
        values |= {node: np.array(read(), node.dtype) for node, read in self.settings.items()}
        for recording in self.recordings:
            values.update(zip(recording.captures, recording.values, strict=True))
        return values

    def _copy(self) -> Pass:
        twin = copy.copy(self)
        twin.weights, twin.updates = dict(self.weights), dict(self.updates)
        twin.penalties, twin.recordings, twin.layers = list(self.penalties), [], []
        return twin


def _exchange(kind: type, function: Callable[[Any], Any], nest: Any) -> Any:
    return trees.map_leaves(lambda leaf: function(leaf) if isinstance(leaf, kind) else leaf, nest)


def apply(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Call a function that may be a user's, inside a pass or outside any."""
    forward = active.get()
    if forward is None:
        return function(*arguments, **options)
    return forward.apply(function, *arguments, **options)


def setting(read: Callable[[], float]) -> Array:
    """A hyper-parameter: a run-time input inside a pass, and its present value outside."""
    forward = active.get()
    return read() if forward is None else forward.setting(read)
