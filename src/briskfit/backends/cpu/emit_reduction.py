"""Prints the reduction of one tile, with an accumulator in a register for each of its points."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack

from briskfit.backends.cpu import arithmetic, lookahead, prefetch
from briskfit.backends.cpu.bodies import Point
from briskfit.backends.cpu.builder import BIT, Cell, Type, Value, constant, type_of
from briskfit.backends.cpu.lookahead import Lookahead
from briskfit.backends.cpu.loops import Nest, Units
from briskfit.backends.cpu.tiling import operations, panel_width
from briskfit.graph import integers, primitives
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import INT32, Node, Op
from briskfit.lowering import kernels
from briskfit.lowering.reshaping import COMBINE

#: Loops, and epilogues, are unrolled while that leaves at most this many operations.
_UNROLLED, _UNROLLED_EPILOGUE = 24, 130


class Reducer:
    def __init__(self, nest: Nest, lookaheads: Sequence[Lookahead]) -> None:
        assert nest.kernel.reduction
        self.nest, self.code, self.bodies = nest, nest.code, nest.bodies
        self.kind, self.variables, self.term, self.guards = nest.kernel.reduction
        inside = lookahead.inside_sum(nest)
        self.before = () if inside else lookaheads
        self.inside = lookaheads if inside else ()
        self.points: list[Units] = []
        #: The accumulators of each chain, and those of the chain that takes the next term.
        self.chains: list[list[Cell]] = []
        self.totals: list[Cell] = []
        self.winners: list[Cell] = []

    def reduce(self, corner: Units) -> None:
        nest, code, dtype = self.nest, self.code, self.term.dtype
        for each in self.before:
            each.advance()
        self.points = nest.tile(corner)
        lanes = nest.schedule.lanes
        start = constant(primitives.identity(self.kind, dtype), type_of(dtype, lanes))
        self.chains = [[code.cell(start) for _ in self.points] for _ in range(nest.schedule.chains)]
        self.totals = self.chains[0]
        if self.kind == "argmax":
            self.winners = [code.cell(constant(0, type_of(INT32, lanes))) for _ in self.points]
        prefetch.for_epilogue(nest, self.points)
        self._terms(self._order(), {}, self.guards, masked=False)
        totals = [
            functools.reduce(self._combine, [cell.get() for cell in cells])
            for cells in zip(*self.chains, strict=True)
        ]
        if nest.schedule.vector in self.variables:
            totals = [self._across_lanes(total) for total in totals]
        results = {kernels.reduced(dtype): totals, kernels.WINNER: [x.get() for x in self.winners]}
        used = {node: values for node, values in results.items() if node in nest.kernel.epilogue}
        self._finish(corner, used)

    def _finish(self, corner: Units, results: Mapping[Node, Sequence[Value]]) -> None:
        """Run the epilogue: unrolled if it is short, and else in a loop over the stack."""
        nest, code, kernel, tiled = self.nest, self.code, self.nest.kernel, self.nest.tiled

        def store(units: Units, values: Mapping[Node, Value]) -> None:
            prefetch.streams(nest, [units], inside_sum=False)
            point = nest.point(units)
            point.values.update(values)
            nest.store_all([point])

        # A repeated point stores the same value again, unless the epilogue reads what it writes.
        whole = all(axis.units % axis.tile == 0 for axis in tiled)
        repeatable = whole or kernel.reads.isdisjoint(kernel.writes)
        size = len(self.points) * (operations(kernel.epilogue) + len(kernel.accesses) - 2)
        if not tiled or (repeatable and size <= _UNROLLED_EPILOGUE):
            for number, units in enumerate(self.points):
                store(units, {node: values[number] for node, values in results.items()})
            return
        stacks = {node: code.spill(values) for node, values in results.items()}
        with ExitStack() as loops:
            offsets = {}
            for axis in sorted(tiled, key=lambda axis: list(corner).index(axis.variable)):
                count = integers.minimum(axis.units - corner[axis.variable], axis.tile)
                offsets[axis.variable] = loops.enter_context(nest.loop(count, axis.tile))
            flat = kernels.flat_index([offsets[x.variable] for x in tiled], [x.tile for x in tiled])
            store(
                {variable: unit + offsets.get(variable, 0) for variable, unit in corner.items()},
                {node: nest.pick(stacks[node], x[0].type, flat) for node, x in results.items()},
            )

    def _order(self) -> list[Atom]:
        if self.kind == "argmax":
            return list(self.variables)
        row, vector = self.nest.row, self.nest.schedule.vector
        # Blocks of rows lie far apart, and the rows within one lie closest of all.
        places = {row: int(self.nest.plan.rows.in_lanes), vector: -1 if vector == row else 2}
        return sorted(self.variables, key=lambda variable: places.get(variable, 0))

    def _terms(
        self, variables: Sequence[Atom], units: Units, guards: Sequence[Integer], masked: bool
    ) -> None:
        """Open the loops of the reduction. `guards` are those that no branch has dealt with."""
        nest = self.nest
        varying = {*variables, *nest.schedule.tile, nest.schedule.vector}
        if ready := [guard for guard in guards if varying.isdisjoint(integers.leaves(guard))]:
            test = self.bodies.condition(ready, nest.point({**self.points[0], **units}))
            with self.code.when(test or constant(1, BIT)):
                return self._terms(variables, units, [x for x in guards if x not in ready], masked)
        if not variables:
            return self._accumulate(units, guards, masked)
        axis = nest.axes[variables[0]]

        def descend(unit: Integer, masked: bool = masked) -> None:
            self._terms(variables[1:], {**units, axis.variable: unit}, guards, masked)

        remaining = integers.product(nest.axes[variable].units for variable in variables)
        size = len(self.points) * (1 + operations(nest.kernel.terms))
        short = isinstance(remaining, int) and remaining * size <= _UNROLLED
        width = panel_width(axis.variable, kernels.loads_in(nest.kernel.terms), nest.plan.layouts)
        width = width or lookahead.TERMS * bool(self.inside)
        if axis.lanes > 1:
            for unit in self._counting(axis.count // axis.lanes, None, variables):
                descend(unit)
            if (left := axis.count % axis.lanes) != 0:
                with self.code.when(nest.index.holds(left - 1)):
                    descend(axis.count // axis.lanes, masked=True)
        elif width and not short:
            # Walk a panel at a time, so that the inner loop needs no division.
            with nest.loop(integers.ceil_divide(axis.count, width)) as panel:
                for each in self.inside:
                    each.advance()
                first = {**units, axis.variable: panel * width}
                prefetch.across_panels(nest, self.points, first, axis.variable)
                count = integers.minimum(axis.count - panel * width, width)
                for unit in self._counting(count, width, variables):
                    descend(panel * width + unit)
        elif short:
            for unit in range(nest.plan.rows.typical(axis.count)):
                self.totals = self.chains[unit % len(self.chains)]
                descend(unit)
        else:
            for unit in self._counting(axis.count, None, variables):
                descend(unit)
        return None

    def _counting(
        self, stop: Integer, bound: Integer | None, variables: Sequence[Atom]
    ) -> Iterator[Integer]:
        """A loop to write as `for`. The innermost one deals its terms to the chains in turn."""
        nest, ways = self.nest, len(self.chains)
        bound = stop if bound is None else bound
        if ways == 1 or len(variables) > 1:
            with nest.loop(stop, bound) as unit:
                yield unit
            return
        with nest.loop(stop // ways, bound // ways) as turn:
            for number, chain in enumerate(self.chains):
                self.totals = chain
                yield turn * ways + number
        if stop % ways != 0:
            end, start = map(nest.index.value, (stop, stop // ways * ways))
            with self.code.loop(end, start, turns=ways) as counter:
                yield nest.index.bind("n", bound, counter)

    def _accumulate(self, units: Units, guards: Sequence[Integer], masked: bool) -> None:
        nest, code, term = self.nest, self.code, self.term
        prefetch.next_panel(nest, {**self.points[0], **units})
        prefetch.streams(nest, [{**corner, **units} for corner in self.points], inside_sum=True)
        for number, corner in enumerate(self.points):
            point = nest.point({**corner, **units})
            point.assumed = frozenset(self.guards) - frozenset(guards)
            if nest.schedule.vector in self.variables and not masked:
                point.tail = 0
            old = self.totals[number].get()
            if self.kind == "sum" and term.op is Op.MULTIPLY and term.dtype.kind == "f":
                factors = [self.bodies.value(factor, point) for factor in term.inputs]
                new = code.intrinsic("fmuladd", *factors, old)
            else:
                new = self._combine(self.bodies.value(term, point), old)
            if self.winners:
                self._track_winner(self.winners[number], old, new, point)
            counts = self.bodies.condition([*guards, point.tail if masked else 0], point)
            self.totals[number].set(code.select(counts, new, old) if counts else new)

    def _combine(self, left: Value, right: Value) -> Value:
        op = COMBINE.get(self.kind, Op.MAXIMUM)
        return arithmetic.operate(self.code, op, [left, right], self.term.dtype)

    def _track_winner(self, winner: Cell, old: Value, new: Value, point: Point) -> None:
        code, variables = self.code, self.variables
        changed = code.binary("fcmp une" if old.type.is_float else "icmp ne", new, old)
        if old.type.is_float:  # The first NaN keeps its place.
            changed = code.binary("and", changed, code.binary("fcmp ord", old, old))
        flat = kernels.flat_index([x.value for x in variables], [x.extent for x in variables])
        position = self.bodies.value(primitives.extent(flat), point)
        winner.set(code.select(changed, position, winner.get()))

    def _across_lanes(self, value: Value) -> Value:
        """Fold the halves of a vector together until one lane is left."""
        code, scalar = self.code, Type(value.type.element)
        while (half := value.type.lanes // 2) > 1:
            value = self._combine(
                *[code.shuffle(value, value, range(i, i + half)) for i in (0, half)]
            )
        return self._combine(
            *[code.pure(f"extractelement {value}, i32 {i}", scalar, [value]) for i in (0, 1)]
        )
