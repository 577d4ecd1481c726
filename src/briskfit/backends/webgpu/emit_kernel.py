"""Prints what one workgroup does for one tile of a map, a reduction or a scatter."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from briskfit.backends.webgpu.bodies import Bodies, Point, bind
from briskfit.backends.webgpu.functions import expand
from briskfit.backends.webgpu.schedules import Nest, Scattered, Strided, count
from briskfit.backends.webgpu.wgsl import LOCAL, WORKGROUP, both
from briskfit.graph import integers, primitives
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import INT32, Node, Op
from briskfit.lowering import kernels
from briskfit.lowering.kernels import WINNER, Reduction
from briskfit.lowering.reshaping import COMBINE

#: The chunk of rows that a workgroup has been given.
CHUNK = integers.symbol("chunk")
#: The winner of an argmax that has seen no term yet.
_NOWHERE = 2**31 - 1


@contextmanager
def _at(
    bodies: Bodies,
    nest: Nest,
    variables: Sequence[Atom],
    position: Integer,
    also: str | None = None,
) -> Iterator[dict[Atom, Integer]]:
    """The values of the variables at a position of the nest, if the position is within it."""
    code, points = bodies.code, nest.points(variables)
    bindings = bind(variables, code.bind(code.index(position), points), nest.extents(variables))
    guards = [points - 1 - position]
    if nest.row:
        bindings[nest.row] += CHUNK * nest.chunk
        guards += [nest.row.extent - 1 - bindings[nest.row]] * (nest.chunk > 1)
    with code.when(both(code.holds(guards), also)):
        yield bindings


def term_range(nest: Nest, bindings: Mapping[Atom, Integer]) -> tuple[Integer, Integer]:
    """The first of a result's terms, and the end of them."""
    assert nest.kernel.reduction
    whole = count(nest.kernel.reduction.variables)
    if nest.part is None:
        return 0, whole
    first = bindings[nest.part] * nest.terms
    return first, integers.minimum(first + nest.terms, whole)


def bind_terms(bodies: Bodies, reduction: Reduction, position: Integer) -> dict[Atom, Integer]:
    variables = reduction.variables
    position = bodies.code.bind(bodies.code.index(position), count(variables))
    return bind(variables, position, [count([variable]) for variable in variables])


def emit_strided(bodies: Bodies, schedule: Strided, tile: Integer) -> None:
    code, nest, lanes = bodies.code, schedule.nest, schedule.lanes
    kernel, results = nest.kernel.rewritten(expand), WORKGROUP // lanes
    if schedule.along_terms:
        slot, lane, spacing = LOCAL.value // lanes, LOCAL.value % lanes, 1
    else:
        slot, lane, spacing = LOCAL.value % results, LOCAL.value // results, results
    position = tile * results + slot
    if kernel.reduction is None:
        with _at(bodies, nest, kernel.variables, position) as bindings:
            return bodies.store_all(kernel.stores, Point(bindings))

    total = _Total(bodies, kernel.reduction)
    with _at(bodies, nest, kernel.variables, position) as bindings:
        first, end = term_range(nest, bindings)
        with code.loop(end, first + lane, lanes) as term:
            total.add_term(Point(bindings | bind_terms(bodies, kernel.reduction, term)), term)
    if lanes > 1:
        total.share()
        code.barrier()
        with code.block(f"for (var half = {lanes // 2}i; half > 0i; half >>= 1u)"):
            with code.when(f"{code.index(lane)} < half"):
                total.add_shared(LOCAL.value + code.bind(code.read("half"), lanes) * spacing)
                total.share()
            code.barrier()
    with _at(bodies, nest, kernel.variables, position, code.holds([-lane])) as bindings:
        return bodies.store_all(kernel.stores, Point(bindings, total.results()))


class _Total:
    """One invocation's running result; for an argmax, also the place where it was found."""

    def __init__(self, bodies: Bodies, reduction: Reduction) -> None:
        self.bodies, self.code, self.maths = bodies, bodies.code, bodies.maths
        self.reduction, self.dtype = reduction, reduction.term.dtype
        start = primitives.identity(reduction.kind, self.dtype)
        self.cell = self.code.variable(self.maths.constant(start, self.dtype))
        self.winner = self.code.variable(f"{_NOWHERE}i") if reduction.kind == "argmax" else None

    def add_term(self, point: Point, position: Integer) -> None:
        with self.code.when(self.code.holds(point.at(self.reduction.guards))):
            self._add(self.bodies.value(self.reduction.term, point), self.code.index(position))

    def share(self) -> None:
        self.bodies.reserve(3 * WORKGROUP)
        self.bodies.write_scratch(LOCAL.value, self.code.read(self.cell), self.dtype)
        if self.winner:
            self.bodies.write_scratch(
                LOCAL.value, self.code.read(self.winner), INT32, 2 * WORKGROUP
            )

    def add_shared(self, other: Integer) -> None:
        place = self.bodies.read_scratch(other, INT32, 2 * WORKGROUP) if self.winner else ""
        self._add(self.bodies.read_scratch(other, self.dtype), place)

    def _add(self, value: str, place: str) -> None:
        code, maths, dtype = self.code, self.maths, self.dtype
        old = code.read(self.cell)
        if self.winner is None:
            new = maths.operate(COMBINE[self.reduction.kind], [old, value], dtype)
            return code.assign(self.cell, new)
        above, level = (maths.operate(op, [old, value], dtype) for op in (Op.LESS, Op.EQUAL))
        if dtype.kind == "f":
            was_nan, is_nan = maths.is_nan(old, dtype), maths.is_nan(value, dtype)
            above = f"(!{was_nan} & ({is_nan} | {above}))"
            level = maths.select(f"{was_nan} | {is_nan}", f"{was_nan} & {is_nan}", level)
        with code.when(f"{above} | ({level} & ({place} < {self.winner}))"):
            code.assign(self.cell, value)
            return code.assign(self.winner, place)

    def results(self) -> dict[Node, str]:
        found = {kernels.reduced(self.dtype): self.code.read(self.cell)}
        if self.winner:
            place = self.code.read(self.winner)
            found[WINNER] = self.maths.select(f"{place} == {_NOWHERE}i", "0i", place)
        return found


def emit_scattered(
    bodies: Bodies, schedule: Scattered, tile: Integer, picks: tuple[Integer, Integer]
) -> None:
    """Add the updates of a range of picks. WebGPU's atomics have no floats, and no fixed order."""
    code, nest = bodies.code, schedule.nest
    (store,) = nest.kernel.rewritten(expand).stores
    assert store.picked
    position = code.bind(code.index(tile * WORKGROUP + LOCAL.value), schedule.tiles * WORKGROUP)
    places = nest.points(schedule.placing)
    owner, extents = code.index(position // places), nest.extents(schedule.picks)
    with (
        _at(bodies, nest, schedule.placing, position % places) as bindings,
        code.loop(picks[1], picks[0]) as pick,
    ):
        pick = code.bind(code.index(pick), count(schedule.picks))
        point = Point(bindings | bind(schedule.picks, pick, extents))
        with code.when(
            f"(i32({bodies.value(store.picked, point)}) & {schedule.owners - 1}i) == {owner}"
        ):
            bodies.store_all([store], point)
