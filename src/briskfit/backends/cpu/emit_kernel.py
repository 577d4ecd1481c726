"""Prints the loop nest of a kernel. One emitter serves maps, reductions and contractions.

for each tile of the output variables:        # this thread's range of them, or one chunk
    for each term of the reduction:
        for each point of the tile:           # unrolled; equal loads are made once
            accumulator[point] += term(point)
    for each point of the tile:
        store(epilogue(accumulator[point]))
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from briskfit.backends.cpu import arithmetic
from briskfit.backends.cpu.bodies import Bodies, Point
from briskfit.backends.cpu.builder import Cell, Module, Type, Value, constant, type_of
from briskfit.backends.cpu.planner import Plan
from briskfit.backends.cpu.rows import CHUNK, COUNT, THREAD, THREADS
from briskfit.backends.cpu.target import Target
from briskfit.backends.cpu.tiling import operations, panel_width
from briskfit.graph import integers, primitives
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import INT32, Node, Op
from briskfit.lowering import kernels, maths
from briskfit.lowering.kernels import Buffer, Kernel, Role
from briskfit.lowering.phases import Sharing, row_variable
from briskfit.lowering.reshaping import COMBINE

#: Loops are unrolled while that leaves at most this many operations.
_UNROLLED = 24
_UNROLLED_EPILOGUE = 130
#: Of a longer row, the processor's own prefetcher finds the rest.
_PREFETCHED_BYTES = 4096
#: The part of a core's own cache that one operand of a product may take.
_BLOCK_BYTES = 530_000
#: Weights of more bytes than this go in the outer loop, where they are read only once.
_CACHED_BYTES = 200_000


class Emitted(NamedTuple):
    """A kernel's function, which returns a word that is not 0 if a guard tripped."""

    name: str
    arguments: list[Buffer | Atom]


@dataclass(frozen=True)
class _Axis:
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


def emit_kernel(
    module: Module, target: Target, plan: Plan, kernel: Kernel, sharing: Sharing
) -> Emitted:
    emitter = _Emitter(module, target, plan, kernel, sharing)
    emitter.prefetch_rows()
    with emitter.tiles() as corner:
        if emitter.schedule.across:
            emitter.transpose(corner)
        elif kernel.reduction:
            emitter.reduce(corner)
        else:
            emitter.bodies.store_all(emitter.kernel.stores, emitter.point(corner))
    name = module.define(emitter.code, result=emitter.bodies.tripped.get())
    return Emitted(name, list(emitter.bodies.arguments))


class _Emitter:
    def __init__(
        self, module: Module, target: Target, plan: Plan, kernel: Kernel, sharing: Sharing
    ) -> None:
        self.plan, self.sharing = plan, sharing
        self.schedule = schedule = plan.schedules[kernel]
        self.kernel = kernel.rewritten(maths.expand)
        if not target.has_floor:
            self.kernel = self.kernel.rewritten(
                lambda x: maths.expand(x, maths.floor_by_rounding) if x.op is Op.FLOOR else x
            )
        self.bodies = Bodies(module, target, plan.layouts)
        self.code, self.index = self.bodies.code, self.bodies.index
        self.row = row_variable(kernel, plan.rows.extent)
        lanes = {schedule.vector: schedule.lanes, schedule.across: schedule.across_lanes}
        self.axes = {}
        for variable in kernel.all_variables:
            chunked = sharing is Sharing.ROWS and variable == self.row
            origin, count = (CHUNK * plan.rows.chunk, COUNT) if chunked else (0, variable.extent)
            self.axes[variable] = _Axis(
                variable, origin, count, lanes.get(variable, 1), schedule.tile.get(variable, 1)
            )

    @contextmanager
    def loop(self, stop: Integer, bound: Integer | None = None) -> Iterator[Integer]:
        """Count up to `stop`, which is at most `bound`."""
        if stop == 1:
            yield 0
            return
        with self.code.loop(self.index.value(stop)) as counter:
            yield self.index.bind("n", stop if bound is None else bound, counter)

    def point(self, units: Mapping[Atom, Integer], vector: Atom | None = None) -> Point:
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
    def _own_range(self, counts: Sequence[Integer]) -> Iterator[list[Integer]]:
        """Run this thread's share of as many outer loops as it takes to divide the work evenly."""
        depth, most = 1, len(counts) - (self.kernel.reduction is None)
        while depth < most and self.plan.rows.typical(integers.product(counts[:depth])) < 64:
            depth += 1
        total = integers.product(counts[:depth])
        start, stop = (self.index.value(total * (THREAD + i) // THREADS) for i in (0, 1))
        with self.code.loop(stop, start) as counter:
            yield kernels.split_index(self.index.bind("n", total, counter), counts[:depth])

    def _cache_block(self, axes: Sequence[_Axis]) -> int:
        """How many tiles of the inner loop fit the cache, if not all of them do; else 0."""
        reduction, typical = self.kernel.reduction, self.plan.rows.typical
        if reduction is None or len(axes) != 2:
            return 0
        inner = axes[1]
        terms = math.prod(typical(self.axes[x].count) for x in reduction.variables)
        each = max(1, terms * inner.tile * inner.lanes * reduction.term.dtype.itemsize)
        blocks = -(-typical(inner.tiles) * each // _BLOCK_BYTES)
        size = -(-typical(inner.tiles) // max(1, blocks))
        # Each block reads the other operand again, which a narrow one would not repay.
        return size if blocks > 1 and size * inner.tile * inner.lanes >= 48 else 0

    def prefetch_rows(self) -> None:
        """Shuffled rows come from anywhere in memory, so ask now for those that are needed next."""
        row, rows = self.row, self.plan.rows
        if row not in self.kernel.variables or self.sharing is Sharing.RANGES:
            return
        for node in self.kernel.epilogue:
            if node.op is not Op.LOAD or not node.inputs or node.inputs[0].op is not Op.LOAD:
                continue
            (buffer, indices, _), order = node.attribute, node.inputs[0].attribute
            inputs = buffer.role is order.buffer.role is Role.INPUT and not node.inputs[0].inputs
            stride = self.plan.layouts[buffer].strides[0]
            direct = indices[0] == kernels.PICKED and integers.leaves(*order.indices) & set(
                self.axes
            ) == {row}
            if not (inputs and direct and isinstance(stride, int) and stride >= 8):
                continue
            distance = rows.chunk if rows.chunks > rows.threads else row.extent
            later = [integers.substitute(x, {row: row.value + distance}) for x in order.indices]
            picked = kernels.load(kernels.access(order.buffer, later))
            first = kernels.Access(buffer, (kernels.PICKED, *[0] * (len(indices) - 1)))
            size = min(stride * buffer.dtype.itemsize, _PREFETCHED_BYTES)
            with self.loop(self.axes[row].count) as unit, self.loop((size + 123) // 64) as line:
                point = Point({row: self.axes[row].origin + unit})
                self.bodies.prefetch(first, point, [picked], ahead=64 * line)

    # Transposition.

    def transpose(self, corner: Mapping[Atom, Integer]) -> None:
        """Compute a block along one variable, turn it in registers, and store it along another."""
        code, (store,) = self.code, self.kernel.stores
        assert self.schedule.vector and self.schedule.across
        read, write = self.axes[self.schedule.vector], self.axes[self.schedule.across]
        wide = arithmetic.memory_type(store.value.dtype, read.lanes)
        turned = Type(wide.element, write.lanes)
        block = code.allocate(wide, write.lanes)

        def compute(position: Integer) -> Value:
            value = self.bodies.value(store.value, self.point({**corner, write.variable: position}))
            return code.convert("zext", code.splat(value, read.lanes), wide.element)

        first = corner[write.variable] * write.lanes
        if (
            sum(node.op is Op.LOAD for node in self.kernel.epilogue)
            + operations(self.kernel.epilogue)
            <= 1
        ):
            vectors = [
                compute(integers.minimum(first + i, write.count - 1)) for i in range(write.lanes)
            ]
        else:
            with self.loop(integers.minimum(write.count - first, write.lanes), write.lanes) as line:
                code.store(self.index.address(block, str(wide), line), compute(first + line))
            vectors = [
                code.load(code.advance(block, str(wide), i), wide) for i in range(write.lanes)
            ]
        for i, vector in enumerate(code.transposed(vectors)):
            code.store(code.advance(block, str(wide), i), vector)

        def put(line: Integer) -> None:
            point = self.point({**corner, read.variable: start + line}, write.variable)
            self.bodies.store(
                store, code.load(self.index.address(block, str(turned), line), turned), point
            )

        start = corner[read.variable] * read.lanes
        lines = integers.minimum(read.count - start, read.lanes)
        if isinstance(lines, int):
            for number in range(lines):
                put(number)
        else:
            with self.loop(lines, read.lanes) as line:
                put(line)

    # Reduction.

    def reduce(self, corner: Mapping[Atom, Integer]) -> None:
        assert self.kernel.reduction
        kind, variables, term, guards = self.kernel.reduction
        code, tiled = self.code, [self.axes[variable] for variable in self.schedule.tile]
        points = []
        for offsets in itertools.product(*[range(axis.tile) for axis in tiled]):
            units = dict(corner)
            for axis, offset in zip(tiled, offsets, strict=True):
                # A point beyond the end repeats the last one, so one tile serves every extent.
                unit = corner[axis.variable] + offset
                units[axis.variable] = integers.minimum(unit, axis.units - 1) if offset else unit
            points.append(units)
        start = constant(
            primitives.identity(kind, term.dtype), type_of(term.dtype, self.schedule.lanes)
        )
        self.totals = [code.cell(start) for _ in points]
        self.winners = [
            code.cell(constant(0, type_of(INT32, start.type.lanes)))
            for _ in points
            if kind == "argmax"
        ]
        for place in kernels.loads_in(self.kernel.epilogue):
            if self._is_distant(place):
                for units in points:
                    self.bodies.prefetch(
                        place, self.point(units), written=place.buffer in self.kernel.writes
                    )
        self._terms(self._term_order(variables), points, {}, guards, masked=False)
        totals = [cell.get() for cell in self.totals]
        if self.schedule.vector in variables:
            totals = [self._across_lanes(total) for total in totals]
        winners = [cell.get() for cell in self.winners]
        results = {kernels.reduced(term.dtype): totals, kernels.WINNER: winners}
        self._finish(corner, points, {x: results[x] for x in results if x in self.kernel.epilogue})

    def _is_distant(self, place: kernels.Access) -> bool:
        """Whether a weight is too large to stay in the core's own cache between steps."""
        size = self.plan.layouts[place.buffer].size * place.buffer.dtype.itemsize
        return place.buffer.role is Role.STATE and self.plan.rows.typical(size) > _BLOCK_BYTES

    def _term_order(self, variables: Sequence[Atom]) -> list[Atom]:
        assert self.kernel.reduction
        if self.kernel.reduction.kind == "argmax":
            return list(variables)
        vector = self.schedule.vector
        # Blocks of rows lie far apart, and the rows within one lie closest of all.
        places = {
            self.row: 1 if self.plan.rows.in_lanes else 0,
            vector: -1 if vector == self.row else 2,
        }
        return sorted(variables, key=lambda variable: places.get(variable, 0))

    def _terms(
        self,
        variables: Sequence[Atom],
        points: Sequence[Mapping[Atom, Integer]],
        units: Mapping[Atom, Integer],
        guards: Sequence[Integer],
        masked: bool,
    ) -> None:
        """Open the loops of the reduction. `guards` are those that no branch has dealt with."""
        varying = {*variables, *self.schedule.tile, self.schedule.vector}
        ready = [guard for guard in guards if varying.isdisjoint(integers.leaves(guard))]
        if ready:
            rest = [guard for guard in guards if guard not in ready]
            test = self.bodies.condition(ready, self.point({**points[0], **units}))
            with self.code.when(test or constant(1, Type("i1"))):
                return self._terms(variables, points, units, rest, masked)
        if not variables:
            return self._accumulate(points, units, guards, masked)
        axis = self.axes[variables[0]]

        def descend(unit: Integer, masked: bool = masked) -> None:
            self._terms(variables[1:], points, {**units, axis.variable: unit}, guards, masked)

        remaining = integers.product(self.axes[variable].units for variable in variables)
        size = len(points) * (1 + operations(self.kernel.terms))
        width = panel_width(axis.variable, kernels.loads_in(self.kernel.terms), self.plan.layouts)
        if axis.lanes > 1:
            with self.loop(axis.count // axis.lanes) as unit:
                descend(unit)
            if (left := axis.count % axis.lanes) != 0:
                with self.code.when(self.index.holds(left - 1)):
                    descend(axis.count // axis.lanes, masked=True)
        elif isinstance(remaining, int) and remaining * size <= _UNROLLED:
            for unit in range(self.plan.rows.typical(axis.count)):
                descend(unit)
        elif width:
            # Walk a panel at a time, so that the inner loop needs no division.
            with self.loop(integers.ceil_divide(axis.count, width)) as panel:
                count = integers.minimum(axis.count - panel * width, width)
                with self.loop(count, width) as unit:
                    descend(panel * width + unit)
        else:
            with self.loop(axis.count) as unit:
                descend(unit)
        return None

    def _accumulate(
        self,
        points: Sequence[Mapping[Atom, Integer]],
        units: Mapping[Atom, Integer],
        guards: Sequence[Integer],
        masked: bool,
    ) -> None:
        assert self.kernel.reduction
        code, (kind, variables, term, all_guards) = self.code, self.kernel.reduction
        for place in filter(self._is_distant, kernels.loads_in(self.kernel.terms)):
            layout = self.plan.layouts[place.buffer]
            if (
                layout.axis is not None
                and place.indices[layout.axis] in [x.value for x in self.kernel.variables]
                and self.row in self.kernel.variables
                and self.schedule.vector == self.row
            ):
                # While one panel serves every tile of rows, the next one is on its way.
                panel = layout.strides[layout.axis] * place.buffer.dtype.itemsize
                self.bodies.prefetch(place, self.point({**points[0], **units}), ahead=panel)
        for number, corner in enumerate(points):
            point = self.point({**corner, **units})
            point.assumed = frozenset(all_guards) - frozenset(guards)
            if self.schedule.vector in variables and not masked:
                point.tail = 0
            old = self.totals[number].get()
            if kind == "sum" and term.op is Op.MULTIPLY and term.dtype.kind == "f":
                new = code.intrinsic(
                    "fmuladd", *[self.bodies.value(x, point) for x in term.inputs], old
                )
            else:
                operands = [self.bodies.value(term, point), old]
                new = arithmetic.operate(code, COMBINE.get(kind, Op.MAXIMUM), operands, term.dtype)
            if kind == "argmax":
                position = kernels.flat_index(
                    [x.value for x in variables], [x.extent for x in variables]
                )
                self._track_winner(
                    self.winners[number], old, new, primitives.extent(position), point
                )
            counts = self.bodies.condition([*guards, point.tail if masked else 0], point)
            self.totals[number].set(code.select(counts, new, old) if counts else new)

    def _track_winner(
        self, winner: Cell, old: Value, new: Value, position: Node, point: Point
    ) -> None:
        code = self.code
        changed = code.binary("fcmp une" if old.type.is_float else "icmp ne", new, old)
        if old.type.is_float:  # The first NaN keeps its place.
            changed = code.binary("and", changed, code.binary("fcmp ord", old, old))
        winner.set(code.select(changed, self.bodies.value(position, point), winner.get()))

    def _across_lanes(self, value: Value) -> Value:
        """Fold the halves of a vector together until one lane is left."""
        assert self.kernel.reduction
        kind, _, term, _ = self.kernel.reduction
        while (half := value.type.lanes // 2) > 1:
            halves = [self.code.shuffle(value, value, range(i, i + half)) for i in (0, half)]
            value = arithmetic.operate(self.code, COMBINE[kind], halves, term.dtype)
        scalar = Type(value.type.element)
        lanes = [
            self.code.pure(f"extractelement {value}, i32 {i}", scalar, [value]) for i in (0, 1)
        ]
        return arithmetic.operate(self.code, COMBINE[kind], lanes, term.dtype)

    def _finish(
        self,
        corner: Mapping[Atom, Integer],
        points: Sequence[Mapping[Atom, Integer]],
        results: Mapping[Node, Sequence[Value]],
    ) -> None:
        code, kernel = self.code, self.kernel

        def epilogue(units: Mapping[Atom, Integer], values: Mapping[Node, Value]) -> None:
            point = self.point(units)
            point.values.update(values)
            self.bodies.store_all(kernel.stores, point)

        tiled = [self.axes[variable] for variable in self.schedule.tile]
        # A repeated point stores the same value again, unless the epilogue reads what it writes.
        repeatable = kernel.reads.isdisjoint(kernel.writes) or all(
            x.units % x.tile == 0 for x in tiled
        )
        size = len(points) * (operations(kernel.epilogue) + len(kernel.accesses) - 2)
        if len(points) == 1 or (repeatable and size <= _UNROLLED_EPILOGUE):
            for number, units in enumerate(points):
                epilogue(units, {node: values[number] for node, values in results.items()})
            return
        # A long epilogue is printed once, and loops over the accumulators on the stack.
        spilled = {}
        for node, values in results.items():
            type = values[0].type
            spilled[node] = code.allocate(type, len(points)), type
            for number, value in enumerate(values):
                code.store(code.advance(spilled[node][0], str(type), number), value)
        with ExitStack() as loops:
            units, offsets = dict(corner), {}
            for axis in sorted(tiled, key=lambda axis: list(corner).index(axis.variable)):
                count = integers.minimum(axis.units - corner[axis.variable], axis.tile)
                offsets[axis] = loops.enter_context(self.loop(count, axis.tile))
                units[axis.variable] = corner[axis.variable] + offsets[axis]
            flat = kernels.flat_index(
                [offsets[axis] for axis in tiled], [axis.tile for axis in tiled]
            )
            fetched = {
                node: code.load(self.index.address(start, str(type), flat), type)
                for node, (start, type) in spilled.items()
            }
            epilogue(units, fetched)
