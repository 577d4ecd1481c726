"""Kernels: loop nests that read and write buffers, with scalar graphs as their bodies."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from briskfit.graph import integers, primitives
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import BOOL, INT32, DType, Node, Op, Shape, rewrite, walk

#: In an index, stands for a position that is read from data.
PICKED = integers.symbol("picked")


class Role(enum.Enum):
    INPUT = enum.auto()
    OUTPUT = enum.auto()
    STATE = enum.auto()
    TEMPORARY = enum.auto()


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array in memory. `position` is its place among the program's buffers of that role."""

    shape: Shape
    dtype: DType
    role: Role = Role.TEMPORARY
    position: int = 0
    #: Whether a value that is not finite must be refused and reported when it is stored here.
    guarded: bool = False


class Access(NamedTuple):
    """One element of a buffer. Where a guard is negative, a load gives 0 and a store is dropped."""

    buffer: Buffer
    indices: tuple[Integer, ...]
    guards: tuple[Integer, ...] = ()


def bounds(indices: Iterable[Integer], shape: Iterable[Integer]) -> tuple[Integer, ...]:
    """The guards that indices need: whatever cannot be proved of their being in range."""
    claims: list[Integer] = []
    for index, size in zip(indices, shape, strict=True):
        if index != PICKED:
            claims += [index, size - 1 - index]
    return tuple(claim for claim in claims if not integers.is_nonnegative(claim))


def access(buffer: Buffer, indices: Sequence[Integer]) -> Access:
    """An access that is safe by construction. Back ends check a PICKED index themselves."""
    return Access(buffer, tuple(indices), bounds(indices, buffer.shape))


def load(source: Access, picked: Node | None = None) -> Node:
    return Node(Op.LOAD, () if picked is None else (picked,), (), source.buffer.dtype, source)


def holds(guard: Integer) -> Node:
    """Whether an index expression is at least 0: an EXTENT of boolean type."""
    if isinstance(guard, int):
        return primitives.constant(guard >= 0, BOOL)
    return Node(Op.EXTENT, (), (), BOOL, guard)


def loop_variables(shape: Shape, prefix: str) -> tuple[tuple[Atom, ...], tuple[Integer, ...]]:
    """Variables for the axes longer than 1, and the index that they make.

    Names go by position, so kernels over the same shape have the same variables and can fuse.
    """
    variables: list[Atom] = []
    indices: list[Integer] = []
    for size in shape:
        if size != 1:
            variables.append(integers.variable(f"{prefix}{len(variables)}", size))
        indices.append(0 if size == 1 else variables[-1].value)
    return tuple(variables), tuple(indices)


def flat_index(indices: Iterable[Integer], shape: Iterable[Integer]) -> Integer:
    flat: Integer = 0
    for index, size in zip(indices, shape, strict=True):
        flat = flat * size + index
    return flat


def split_index(flat: Integer, shape: Sequence[Integer]) -> list[Integer]:
    indices = []
    for size in reversed(shape[1:]):
        indices.append(flat % (size or 1))
        flat = flat // (size or 1)
    return [flat, *reversed(indices)][: len(shape)]


class Store(NamedTuple):
    target: Access
    value: Node
    picked: Node | None = None
    #: Whether the value is added to what is there. Such stores may meet, so they go in order.
    accumulate: bool = False


class Reduction(NamedTuple):
    """Combines `term` over the variables, in order, skipping terms where a guard is negative."""

    kind: primitives.Reduction
    variables: tuple[Atom, ...]
    term: Node
    guards: tuple[Integer, ...] = ()


def reduced(dtype: DType) -> Node:
    """In the value of a store, the result of the kernel's reduction."""
    return Node(Op.REDUCED, (), (), dtype)


#: Where the reduction is an argmax, this is the position, and `reduced` the value found there.
WINNER = Node(Op.REDUCED, (), (), INT32, "winner")


@dataclass(frozen=True, eq=False)
class Kernel:
    """For each value of the variables: reduce, compute every stored value, and then store them."""

    variables: tuple[Atom, ...]
    stores: tuple[Store, ...]
    reduction: Reduction | None = None

    @cached_property
    def epilogue(self) -> list[Node]:
        """The nodes outside the reduction, operands first."""
        return walk(node for store in self.stores for node in (store.value, store.picked) if node)

    @cached_property
    def terms(self) -> list[Node]:
        """The nodes inside the reduction, operands first."""
        return walk([self.reduction.term]) if self.reduction else []

    @cached_property
    def loads(self) -> list[Access]:
        return loads_in(self.terms + self.epilogue)

    @property
    def accesses(self) -> list[Access]:
        return self.loads + [store.target for store in self.stores]

    @property
    def all_variables(self) -> tuple[Atom, ...]:
        return self.variables + (self.reduction.variables if self.reduction else ())

    @cached_property
    def reads(self) -> frozenset[Buffer]:
        added = [store.target for store in self.stores if store.accumulate]
        return frozenset(each.buffer for each in self.loads + added)

    @cached_property
    def writes(self) -> frozenset[Buffer]:
        return frozenset(store.target.buffer for store in self.stores)

    @cached_property
    def buffers(self) -> list[Buffer]:
        """In the order of their first use."""
        return list(dict.fromkeys(place.buffer for place in self.accesses))

    @cached_property
    def form(self) -> Hashable:
        """Equal for kernels that do the same to their `buffers`, which are of the same kinds."""
        nodes = self.terms + self.epilogue
        numbers: dict[object, int] = {x: i for i, x in enumerate([*self.buffers, *nodes])}

        def numbered(part: object) -> Hashable:
            if isinstance(part, Access):
                return numbers[part.buffer], *part[1:]
            return numbers[part] if isinstance(part, Node) else part

        return (
            self.variables,
            tuple((x.shape, x.dtype, x.role, x.guarded) for x in self.buffers),
            tuple((x.op, x.dtype, numbered(x.attribute), *map(numbered, x.inputs)) for x in nodes),
            tuple(tuple(map(numbered, part)) for part in (*self.stores, self.reduction or ())),
        )

    def rewritten(self, rule: Callable[[Node], Node]) -> Kernel:
        """The kernel with every node of its bodies passed through `rule`."""
        roots = [node for store in self.stores for node in (store.value, store.picked) if node]
        roots += [self.reduction.term] if self.reduction else []
        new = dict(zip(roots, rewrite(roots, rule), strict=True))
        stores = [
            s._replace(value=new[s.value], picked=s.picked and new[s.picked]) for s in self.stores
        ]
        reduction = self.reduction and self.reduction._replace(term=new[self.reduction.term])
        return dataclasses.replace(self, stores=tuple(stores), reduction=reduction)


@dataclass(frozen=True, eq=False)
class Loop:
    """Steps that run in turn for each value of a counter."""

    counter: Atom
    steps: tuple[Step, ...]

    @cached_property
    def reads(self) -> frozenset[Buffer]:
        return frozenset[Buffer]().union(*[step.reads for step in self.steps])

    @cached_property
    def writes(self) -> frozenset[Buffer]:
        return frozenset[Buffer]().union(*[step.writes for step in self.steps])


Step: TypeAlias = Kernel | Loop


def loads_in(nodes: Iterable[Node]) -> list[Access]:
    return list(dict.fromkeys(node.attribute for node in nodes if node.op is Op.LOAD))


def variables_of(*roots: Node) -> frozenset[Atom]:
    """The variables and symbols that scalar bodies depend on."""
    nodes = walk(roots)
    indices = [each for place in loads_in(nodes) for each in place.indices + place.guards]
    return integers.leaves(*indices, *[node.attribute for node in nodes if node.op is Op.EXTENT])


def kernels_in(steps: Iterable[Step]) -> Iterator[Kernel]:
    for step in steps:
        yield from kernels_in(step.steps) if isinstance(step, Loop) else [step]


def conflicts(first: Step, second: Step) -> frozenset[Buffer]:
    """The buffers that fix the order of two steps."""
    return first.writes & (second.reads | second.writes) | first.reads & second.writes


def dependences(steps: Sequence[Step]) -> list[set[int]]:
    """For each step, the positions of the earlier ones that it conflicts with."""
    readers: dict[Buffer, list[int]] = {}
    writers: dict[Buffer, list[int]] = {}
    found = []
    for number, step in enumerate(steps):
        earlier = [writers.get(buffer, []) for buffer in step.reads | step.writes]
        earlier += [readers.get(buffer, []) for buffer in step.writes]
        found.append(set[int]().union(*earlier))
        for users, buffers in ((readers, step.reads), (writers, step.writes)):
            for buffer in buffers:
                users.setdefault(buffer, []).append(number)
    return found


def copy_kernel(source: Buffer, target: Buffer) -> Kernel:
    variables, indices = loop_variables(source.shape, "i")
    return Kernel(variables, (Store(access(target, indices), load(access(source, indices))),))


def describe(steps: Sequence[Step], names: dict[object, str] | None = None) -> str:
    """The steps as text, for people."""
    names = {} if names is None else names
    lines = []

    def element(place: Access) -> str:
        name = names.setdefault(place.buffer, f"{place.buffer.role.name.lower()}{len(names)}")
        return f"{name}[{', '.join(map(str, place.indices))}]"

    def expression(node: Node) -> str:
        if node.op is Op.CONSTANT:
            return f"{primitives.value_of(node):g}"
        head = element(node.attribute) if node.op is Op.LOAD else node.name
        parts = [str(node.attribute)] if node.op is Op.EXTENT else map(expression, node.inputs)
        return f"{head}({', '.join(parts)})".removesuffix("()")

    for step in steps:
        if isinstance(step, Loop):
            lines.append(f"for {step.counter}, in turn:")
            lines += ["    " + line for line in describe(step.steps, names).splitlines()]
            continue
        lines.append(f"for {', '.join(map(str, step.variables)) or 'once'}:")
        if step.reduction:
            kind, variables, term, _ = step.reduction
            lines.append(f"    reduced = {kind} over {list(variables)} of {expression(term)}")
        for store in step.stores:
            sign = "+=" if store.accumulate else "="
            lines.append(f"    {element(store.target)} {sign} {expression(store.value)}")
    return "\n".join(lines)
