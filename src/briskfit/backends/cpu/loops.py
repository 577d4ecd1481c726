"""The outer loops of a kernel: their order, their tiles, and the share of one thread."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TypeAlias

from briskfit.backends.cpu.bodies import Bodies, Point
from briskfit.backends.cpu.builder import Module, Type, Value, constant
from briskfit.backends.cpu.plan import Plan
from briskfit.backends.cpu.rows import BLOCK, CHUNK, COUNT, THREAD, THREADS
from briskfit.backends.cpu.target import Target
from briskfit.graph import integers
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import Node, Op
from briskfit.lowering import kernels, maths
from briskfit.lowering.kernels import Kernel, Role, Store
from briskfit.lowering.phases import Sharing, row_variable

#: The part of a core's own cache that one operand of a product may take.
BLOCK_BYTES = 530_000
#: Weights of more bytes than this go in the outer loop, where they are read only once.
_CACHED_BYTES = 200_000

#: For each variable, a position counted in units: vectors along the lanes, and else elements.
Units: TypeAlias = Mapping[Atom, Integer]


@dataclass(frozen=True)
class Axis:
    """A variable as it runs in one call: over `count` values from `origin`, in units of `lanes`."""

    variable: Atom
    origin: Integer
    count: Integer
    lanes: int
    tile: int

    @property
    def units(self) -> Integer:
        return integers.ceil_divide(self.count, self.lanes)

    @property
    def tiles(self) -> Integer:
        return integers.ceil_divide(self.units, self.tile)


class Nest:
    """The function of one kernel, as it is being printed."""

    def __init__(
        self, module: Module, target: Target, plan: Plan, kernel: Kernel, sharing: Sharing
    ) -> None:
        self.plan, self.sharing = plan, sharing
        self.schedule = schedule = plan.schedules[kernel]

        def expand(node: Node) -> Node:
            return maths.expand(node, maths.floor_by_rounding if node.op is Op.FLOOR else None)

        def expanded(kernel: Kernel) -> Kernel:
            kernel = kernel.rewritten(maths.expand)
            return kernel if target.has_floor else kernel.rewritten(expand)

        self.kernel = expanded(kernel)
        #: Stores of values that are cheaper, and the same unless they are NaN.
        self._hopeful: Sequence[Store] = ()
        if plain := maths.without_chain_guards([store.value for store in kernel.stores]):
            stores = tuple(x._replace(value=y) for x, y in zip(kernel.stores, plain, strict=True))
            self._hopeful = expanded(Kernel(kernel.variables, stores)).stores
        self.bodies = Bodies(module, target, plan.layouts)
        self.code, self.index = self.bodies.code, self.bodies.index
        self.row = row_variable(kernel, plan.rows.extent)
        lanes = {schedule.vector: schedule.lanes, schedule.across: schedule.across_lanes}
        self.axes = {}
        for variable in kernel.all_variables:
            chunked = sharing is Sharing.ROWS and variable == self.row
            origin, count = (CHUNK * plan.rows.chunk, COUNT) if chunked else (0, variable.extent)
            self.axes[variable] = Axis(
                variable, origin, count, lanes.get(variable, 1), schedule.tile.get(variable, 1)
            )
        # The operand with most loads first: each is used at once, and only the others' are held.
        self.tiled = sorted(map(self.axes.__getitem__, schedule.tile), key=self._rank)

    def _rank(self, axis: Axis) -> tuple[int, int]:
        """By the most loads in a tile of an operand that moves with the axis, then by its side."""
        uses = [integers.leaves(*place.indices) for place in kernels.loads_in(self.kernel.terms)]
        sides = self.schedule.tile.items()
        counts = [math.prod(n for x, n in sides if x in u) for u in uses if axis.variable in u]
        return -max(counts, default=0), -axis.tile

    @contextmanager
    def loop(self, stop: Integer, bound: Integer | None = None) -> Iterator[Integer]:
        """Count up to `stop`, which is at most `bound`."""
        if stop == 1:
            yield 0
            return
        bound = stop if bound is None else bound
        with self.code.loop(self.index.value(stop), turns=self.plan.rows.typical(bound)) as counter:
            yield self.index.bind("n", bound, counter)

    def unrolled(self, stop: Integer, bound: Integer, unroll: bool) -> Iterator[Integer]:
        """A loop to write as `for`: it yields each number, or once a counter over them."""
        if unroll:
            yield from range(self.plan.rows.typical(stop))
        else:
            with self.loop(stop, bound) as counter:
                yield counter

    def pick(self, start: Value, type: Type, number: Integer) -> Value:
        """One of the values that lie side by side on the stack."""
        return self.code.load(self.index.address(start, str(type), number), type)

    def point(self, units: Units, vector: Atom | None = None) -> Point:
        """The point at the given unit of each variable."""
        vector = vector or self.schedule.vector
        bindings = {x: self.axes[x].origin + unit for x, unit in units.items()}
        if vector is None or vector not in units:
            return Point(bindings)
        axis = self.axes[vector]
        position = units[vector] * axis.lanes + self.index.lane(axis.lanes)
        bindings[vector] = axis.origin + position
        whole = axis.count % axis.lanes == 0
        return Point(bindings, vector, axis.lanes, 0 if whole else axis.count - 1 - position)

    def store_all(self, points: Sequence[Point]) -> None:
        """Run the epilogue, or the whole body of a map."""
        bodies, stores = self.bodies, self.kernel.stores
        pairs = zip(self._hopeful, stores, strict=False)
        doubtful = [x.value for x, exact in pairs if x.value is not exact.value]
        if not doubtful:
            return bodies.store_all(stores, points)
        usual = bodies.all_finite(doubtful, points)
        copies = [replace(point, values=dict(point.values)) for point in points]
        return self.code.either(
            usual,
            lambda: bodies.store_all(self._hopeful, copies),
            lambda: bodies.store_all(stores, points),
        )

    def tile(self, corner: Units) -> list[Units]:
        """The points of a tile. One beyond the end repeats the last, so any extent is served."""
        points: list[Units] = []
        for offsets in itertools.product(*[range(axis.tile) for axis in self.tiled]):
            units = dict(corner)
            for axis, offset in zip(self.tiled, offsets, strict=True):
                unit = corner[axis.variable] + offset
                units[axis.variable] = integers.minimum(unit, axis.units - 1) if offset else unit
            points.append(units)
        return points

    # The outer loops.

    def _order(self) -> list[Atom]:
        """Outermost first: the panels of the largest buffer, which threads then own, and so on."""
        kernel, typical = self.kernel, self.plan.rows.typical

        def weight(place: kernels.Access) -> float:
            size = typical(self.plan.layouts[place.buffer].size) * place.buffer.dtype.itemsize
            if place.buffer.role is Role.STATE and self.sharing is not Sharing.ROWS:
                return size * 2
            shared = self.row is None or self.row not in integers.leaves(*place.indices)
            if kernel.reduction and shared and size > _CACHED_BYTES:
                return math.inf
            return (
                size if place.buffer in kernel.writes and not self.schedule.across else size / 1e9
            )

        def pace(variable: Atom, place: kernels.Access) -> float:
            """How far a step of the variable moves through the buffer; 0 if it does not."""
            offset = self.plan.layouts[place.buffer].offset(place.indices)
            jump = max(self.plan.rows.lanes, self.axes[variable].lanes)
            if isinstance(variable.extent, int) and variable.extent <= jump:
                jump = 1
            start = dict.fromkeys(kernel.all_variables, 0)
            ends = [integers.substitute(offset, start | {variable: x}) for x in (0, jump)]
            distance = abs(integers.resolve(ends[1] - ends[0], self.plan.rows.hints, 64))
            return distance / jump * self.axes[variable].lanes

        places = sorted(kernel.accesses, key=weight, reverse=True)
        if self.schedule.across:
            places = [kernel.stores[0].target]
        return sorted(kernel.variables, key=lambda x: -pace(x, places[0]))

    @contextmanager
    def tiles(self) -> Iterator[dict[Atom, Integer]]:
        """Loop over the tiles, and yield the first unit of each variable."""
        axes = [self.axes[variable] for variable in self._order()]
        counts: list[Integer] = [axis.tiles for axis in axes]
        firsts: list[Integer] = [0] * len(axes)
        numbers: list[Integer] = []
        with ExitStack() as loops:
            loops.enter_context(self._blocks())
            if size := self._cache_block(axes):
                firsts[1] = size * loops.enter_context(
                    self.loop(integers.ceil_divide(counts[1], size))
                )
                counts[1] = integers.minimum(counts[1] - firsts[1], size)
            if self.sharing is Sharing.RANGES:
                numbers = loops.enter_context(self._own_range(counts))
            numbers += [loops.enter_context(self.loop(count)) for count in counts[len(numbers) :]]
            corner = {}
            for axis, first, number in zip(axes, firsts, numbers, strict=True):
                if first + number != 0:
                    number = self.index.bind("n", axis.tiles, self.index.value(first + number))
                corner[axis.variable] = number * axis.tile
            yield corner

    @contextmanager
    def _blocks(self) -> Iterator[None]:
        """Loop over the blocks of the reduction, if it has any."""
        (symbol,) = BLOCK.leaves
        if self.schedule.block is None:
            self.index.values[symbol] = constant(0)
            yield
            return
        variable, size = self.schedule.block
        whole = self.axes[variable]
        # Even a sum of no terms has to be stored.
        with self.loop(integers.maximum(integers.ceil_divide(whole.count, size), 1)) as number:
            self.index.values[symbol] = self.index.value(number)
            count = integers.minimum(whole.count - number * size, size)
            self.axes[variable] = replace(whole, origin=number * size, count=count)
            yield

    @contextmanager
    def _own_range(self, counts: Sequence[Integer]) -> Iterator[list[Integer]]:
        """Run this thread's share of as many outer loops as it takes to divide the work evenly."""
        depth, most = 1, len(counts) - (self.kernel.reduction is None)
        while depth < most and self.plan.rows.typical(integers.product(counts[:depth])) < 64:
            depth += 1
        total = integers.product(counts[:depth])
        start, stop = (self.index.value(total * (THREAD + i) // THREADS) for i in (0, 1))
        with self.code.loop(stop, start) as counter:
            yield kernels.split_index(self.index.bind("n", total, counter), counts[:depth])

    def _cache_block(self, axes: Sequence[Axis]) -> int:
        """How many tiles of the inner loop fit the cache, if not all of them do; else 0."""
        reduction, typical = self.kernel.reduction, self.plan.rows.typical
        if reduction is None or len(axes) != 2 or self.schedule.block:
            return 0
        inner = axes[1]
        terms = math.prod(typical(self.axes[x].count) for x in reduction.variables)
        each = max(1, terms * inner.tile * inner.lanes * reduction.term.dtype.itemsize)
        blocks = -(-typical(inner.tiles) * each // BLOCK_BYTES)
        size = -(-typical(inner.tiles) // max(1, blocks))
        # Each block reads the other operand again, which a narrow one would not repay.
        return size if blocks > 1 and size * inner.tile * inner.lanes >= 48 else 0
