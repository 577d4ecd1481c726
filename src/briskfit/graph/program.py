"""A graph with its inputs, outputs and state: the unit that back ends compile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from briskfit.errors import ShapeError
from briskfit.graph import integers, primitives
from briskfit.graph.nodes import Node, Op, walk
from briskfit.graph.scan import Scan

#: The extent of the batch axis. Back ends share work out along it, and may put it in SIMD lanes.
ROWS = integers.symbol("rows")


@dataclass(frozen=True, eq=False)
class Program:
    """One step of work.

    Attributes:
        inputs: Placeholders for host arrays, which are only read. An extent that is one symbol
            takes its value from the array given.
        outputs: Values that come back as host arrays.
        state: Placeholders, of fixed shapes, for tensors that stay on the device.
        updates: New values for some of the state. Every read in a step sees the old ones.
        stepped: Names of symbols that take a new value at each step of a run, from a table.
            Outputs of such a program are stacked by step, and cannot depend on these in shape.
        guarded: Whether to watch the updates and the first output for values that are not finite.
            Such an element keeps its old value, and the run ends after that step.
        hints: Typical values of symbols. They steer the schedule, and never limit what is right.
    """

    inputs: Sequence[Node]
    outputs: Sequence[Node]
    state: Sequence[Node] = ()
    updates: Mapping[Node, Node] = field(default_factory=dict)
    stepped: Sequence[str] = ()
    guarded: bool = False
    hints: Mapping[str, int] = field(default_factory=dict)

    @property
    def roots(self) -> list[Node]:
        return [*self.outputs, *self.updates.values()]

    @cached_property
    def tables(self) -> list[Node]:
        """The constant arrays, which back ends pass after the inputs."""
        return [node for node in walk(self.roots) if node.op is Op.TABLE]

    @cached_property
    def symbols(self) -> list[str]:
        """The names of the symbols that the inputs' shapes give."""
        found = integers.leaves(*[size for node in self.inputs for size in node.shape])
        return sorted(atom.name for atom in found)

    def bind(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """Check the shapes of the arrays given as inputs, and read the symbols off them."""
        if len(shapes) != len(self.inputs):
            raise ShapeError(f"The program takes {len(self.inputs)} arrays, got {len(shapes)}.")
        symbols: dict[str, int] = {}
        for node, shape in zip(self.inputs, shapes, strict=True):
            for size, actual in zip(node.shape, shape, strict=False):
                if (atom := integers.as_atom(size)) is not None:
                    symbols.setdefault(atom.name, actual)
        for position, (node, shape) in enumerate(zip(self.inputs, shapes, strict=True)):
            if tuple(integers.resolve(size, symbols, -1) for size in node.shape) != shape:
                raise ShapeError(f"Input {position} must have shape {node.shape}, got {shape}.")
        return symbols

    def __str__(self) -> str:
        """Everything that compiled code depends on, and nothing else."""
        lines, names = _describe([*self.inputs, *self.state], self.roots)
        lines += [f"output {names[node]}" for node in self.outputs]
        lines += [f"update {names[old]} = {names[new]}" for old, new in self.updates.items()]
        options = f"stepped={list(self.stepped)} guarded={self.guarded}"
        lines.append(f"inputs={len(self.inputs)} {options} hints={sorted(self.hints.items())}")
        return "\n".join(lines)


def _describe(inputs: Sequence[Node], roots: Sequence[Node]) -> tuple[list[str], dict[Node, str]]:
    lines, names = [], dict[Node, str]()
    for node in walk([*inputs, *roots]):
        names[node] = f"%{len(names)}"
        words = [node.name, *[names[operand] for operand in node.inputs]]
        nested: list[str] = []
        if isinstance(body := node.attribute, Scan):
            nested, inner = _describe(body.parameters, body.results)
            nested.append("yield " + " ".join(inner[result] for result in body.results))
            words.append(str(body[2:]))
        elif node.op is Op.CONSTANT:
            words.append(repr(primitives.value_of(node).item()))
        elif node.op not in (Op.INPUT, Op.FUNCTION) and node.attribute is not None:
            words.append(str(node.attribute))
        lines.append(f"{names[node]}: {node.dtype}{list(node.shape)} = {' '.join(words)}")
        lines += ["    " + line for line in nested]
    return lines, names
