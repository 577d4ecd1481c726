"""Chooses a kernel's vector variable and register tile, from an estimate of cycles.

The model is that of a core with two vector units and two load ports. It only has to rank choices.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from briskfit.backends.cpu.layouts import Layout, fitted_lanes
from briskfit.backends.cpu.target import Target
from briskfit.graph import integers
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import Node, Op
from briskfit.lowering.kernels import PICKED, Access, Buffer, Kernel, loads_in, variables_of
from briskfit.lowering.maths import FORMULAS

_ONE = np.ones(1, int)
_LATENCY = 4
#: Cycles an element, to move it by a gather or scatter instruction.
_SCATTERED = 2.5
#: More addresses than this, at distances unknown when compiling, would not fit the registers.
_MOST_POINTERS = 8
#: Prefetchers follow two panels of a buffer. Each further one adds cycles to every vector.
_HOPPING, _HOPPING_BYTES = 1.5, 8000


@dataclass(frozen=True)
class Schedule:
    """How a kernel's loops run."""

    cycles: float
    #: The variable that runs along the SIMD lanes. It may belong to the reduction.
    vector: Atom | None = None
    lanes: int = 1
    #: How many values of each variable (vectors, for `vector`) one pass of the reduction serves.
    tile: Mapping[Atom, int] = field(default_factory=dict)
    #: How many accumulators each point has. A small tile would else wait for each addition.
    chains: int = 1
    #: For a transposing kernel, the variable that runs along the lanes of its store.
    across: Atom | None = None
    across_lanes: int = 1
    #: A variable of the reduction that is taken so many values at a time, each time by all tiles.
    block: tuple[Atom, int] | None = None
    #: Accesses that this choice would rather make to a copy, in panels along the given axis.
    copies: Mapping[Access, int] = field(default_factory=dict)


@functools.lru_cache(maxsize=4096)
def lane_stride(offset: Integer, variable: Atom, lanes: int) -> int | None:
    """How far apart neighbouring lanes lie: 0 for one element, 1 for a vector, else `None`."""
    lane = integers.variable("lane", lanes)
    block = integers.variable("block", integers.ceil_divide(variable.extent, lanes))
    moved = integers.substitute(offset, {variable: block.value * lanes + lane.value})
    return next((s for s in (0, 1) if lane not in integers.leaves(moved - s * lane.value)), None)


def operations(nodes: Sequence[Node]) -> float:
    """The vector instructions in a body, apart from loads."""
    free = (Op.CONSTANT, Op.LOAD, Op.REDUCED)
    slow = {Op.DIVIDE: 6, Op.SQRT: 9, Op.CHAIN: 3, Op.FLOOR_DIVIDE: 100}
    return sum(20 if x.op in FORMULAS else slow.get(x.op, x.op not in free) for x in nodes)


@dataclass
class Tiler:
    """Ranks the schedules of one kernel."""

    kernel: Kernel
    layouts: Mapping[Buffer, Layout]
    lanes: int
    target: Target
    #: The typical extent of each variable in one call of the kernel.
    sizes: Mapping[Atom, int]
    #: Whether the reduction runs over the batch, so that its operands stream through the caches.
    streams: bool
    #: A variable that may not run along the lanes.
    barred: Atom | None
    #: The cycles that a copy along an axis would add to that call, or `None` if there can be none.
    copy_cost: Callable[[Access, int], float | None]
    #: The tiles chosen so far for a plan, whose repeated layers ask the same questions again.
    memory: dict[Hashable, dict[Hashable, Schedule]]

    def best(self) -> Schedule:
        kernel = self.kernel
        candidates: list[Atom | None] = [*reversed(kernel.variables), None]
        if kernel.reduction and kernel.reduction.kind != "argmax":
            candidates += reversed(kernel.reduction.variables)
        allowed = [x for x in candidates if x is None or (x != self.barred and x.extent != 0)]
        schedules = [each for vector in allowed for each in self._schedules(vector)]
        return min(schedules, key=lambda schedule: schedule.cycles)

    def _stride(self, place: Access, vector: Atom | None, lanes: int) -> int | None:
        if vector is None:
            return 0
        if PICKED in place.indices and vector in self._picking_variables:
            return None
        stride = lane_stride(self.layouts[place.buffer].offset(place.indices), vector, lanes)
        return None if stride == 0 and vector in integers.leaves(*place.guards) else stride

    @functools.cached_property
    def _picking_variables(self) -> frozenset[Atom]:
        kernel = self.kernel
        indices = [
            x.inputs[0] for x in kernel.terms + kernel.epilogue if x.op is Op.LOAD and x.inputs
        ]
        return variables_of(*indices, *[store.picked for store in kernel.stores if store.picked])

    def _schedules(self, vector: Atom | None) -> Iterator[Schedule]:
        kernel = self.kernel
        lanes = 1 if vector is None else fitted_lanes(vector.extent, self.lanes)
        strides = {place: self._stride(place, vector, lanes) for place in kernel.accesses}
        targets = [store.target for store in kernel.stores]
        if vector and any(s.accumulate and strides[s.target] != 1 for s in kernel.stores):
            return  # Lanes could meet in one element.
        if vector and not kernel.reduction and len(targets) == 1 and strides[targets[0]] is None:
            yield from self._transposing(vector, lanes, strides)
        yield self._tiled(vector, lanes, strides)
        copies, extra = {}, 0.0
        for place in [place for place, stride in strides.items() if stride is None]:
            axes = [i for i, index in enumerate(place.indices) if vector in integers.leaves(index)]
            if vector and len(axes) == 1 and place.indices[axes[0]] == vector.value:
                cost = self.copy_cost(place, axes[0])
                if cost is not None:
                    copies[place], strides[place], extra = axes[0], 1, extra + cost
        if copies:
            plain = self._tiled(vector, lanes, strides)
            yield replace(plain, cycles=plain.cycles + extra, copies=copies)

    def _transposing(
        self, vector: Atom, lanes: int, strides: Mapping[Access, int | None]
    ) -> Iterator[Schedule]:
        target = self.kernel.stores[0].target
        for across in self.kernel.variables:
            width = fitted_lanes(across.extent, self.lanes)
            if (
                across not in (vector, self.barred)
                and not target.guards
                and self._stride(target, across, width) == 1
            ):
                cycles = self._tiled(vector, lanes, {**strides, target: 1}).cycles
                cycles += 3 * math.prod(
                    self._units(x, vector, lanes) for x in self.kernel.variables
                )
                yield Schedule(cycles, vector, lanes, across=across, across_lanes=width)

    def _units(self, variable: Atom, vector: Atom | None, lanes: int) -> int:
        return max(1, -(-self.sizes[variable] // (lanes if variable == vector else 1)))

    @functools.cached_property
    def _known(self) -> dict[Hashable, Schedule]:
        layouts = [self.layouts[buffer] for buffer in self.kernel.buffers]
        situation = (self.kernel.form, self.streams, *self.sizes.values(), *layouts)
        return self.memory.setdefault(situation, {})

    def _tiled(
        self, vector: Atom | None, lanes: int, strides: Mapping[Access, int | None]
    ) -> Schedule:
        key = (vector, lanes, *strides.values())
        if key not in self._known:
            self._known[key] = self._best_tile(vector, lanes, strides)
        return self._known[key]

    def _best_tile(
        self, vector: Atom | None, lanes: int, strides: Mapping[Access, int | None]
    ) -> Schedule:
        kernel, reduction = self.kernel, self.kernel.reduction
        units = {
            variable: self._units(variable, vector, lanes) for variable in kernel.all_variables
        }

        def moving(place: Access) -> float:
            return {None: _SCATTERED * lanes, 0: 0.6}.get(strides[place], 1.0)

        after = loads_in(kernel.epilogue) + [store.target for store in kernel.stores]
        # Plain loads and stores hide behind arithmetic, but a gather takes the same units.
        gathers = sum(moving(place) for place in after if strides[place] is None)
        finish = max(1.0, operations(kernel.epilogue) / 2 + gathers, sum(map(moving, after)))
        outputs = math.prod(units[variable] for variable in kernel.variables)
        if reduction is None:
            return Schedule(outputs * finish, vector, lanes, self._abreast(units))
        if vector in reduction.variables:
            # Add up the lanes. A long epilogue moves to a kernel of its own, on whole vectors.
            finish = 4 + min(finish, 2 + finish / self.lanes)
        steps: float = math.prod(units[variable] for variable in reduction.variables)
        # Guards skip the cells of a window that fall outside, or between its strides.
        steps *= 0.85 ** len(reduction.guards)
        work = max(1.0, operations(kernel.terms)) * (3 if reduction.kind != "sum" else 1)
        loads = {place: moving(place) for place in loads_in(kernel.terms)}
        uses = {place: integers.leaves(*place.indices) for place in loads}

        misses = [self._misses(x) for x in loads if strides[x] == 1]

        # Every candidate is priced at once: each array below has an entry for each tile.
        sides = self._tiles(vector, units, uses)

        def points_along(variables: Container[Atom]) -> Any:
            return math.prod([side for x, side in sides.items() if x in variables], start=_ONE)

        points = points_along(sides)
        counts = [points_along(uses[place]) for place in loads]
        held = sum(counts) - functools.reduce(np.maximum, counts, 0)
        fetching = sum(cost * count for cost, count in zip(loads.values(), counts, strict=True))
        missing = sum(cost * points_along(new) for cost, new in misses)
        busy = np.maximum(np.maximum(points * work / 2, fetching), missing)
        chains = np.where(busy < 0.7 * _LATENCY, self._most_chains(vector, units), 1)
        chains = np.minimum(chains, np.where(busy < 0.4 * _LATENCY, 4, 2))
        step = np.maximum(busy, _LATENCY / chains)
        step = step + 0.1 * (fetching + missing) + 0.3
        passes = math.prod(-(-units[x] // sides.get(x, 1)) * 1.0 for x in kernel.variables)
        pointers = sum(
            self._pointers(x, side, units[x]) for x, side in sides.items() if x != vector
        )
        cycles = passes * (steps * step * (1 + 0.015 * pointers) + points * finish + 10)
        further = np.maximum(sides.get(vector, 1) - 2 if vector else 0, 0)
        hopping = _HOPPING * further * self._in_panels(after, vector)
        cycles = cycles + passes * (6 * (chains - 1) + points * hopping)
        fits = (
            (points * chains + held < self.target.registers)
            & (points * work <= 32)
            & (pointers <= _MOST_POINTERS)
        )
        best = np.argmin(np.where(fits | (points == 1), cycles, math.inf))
        tile = {variable: int(side[best]) for variable, side in sides.items() if side[best] > 1}
        return Schedule(float(cycles[best]), vector, lanes, tile, int(chains[best]))

    def _in_panels(self, places: Sequence[Access], vector: Atom | None) -> int:
        """How many of the buffers are too large for the first cache, with vectors far apart."""
        found = set()
        for buffer, indices, _ in places:
            layout, used = self.layouts[buffer], integers.leaves(*indices)
            size = math.prod(self.sizes[x] for x in self.kernel.variables if x in used)
            if layout.axis is not None and layout.strides[layout.axis] != layout.width:
                along = vector in integers.leaves(indices[layout.axis])
                if along and size * buffer.dtype.itemsize > _HOPPING_BYTES:
                    found.add(buffer)
        return len(found)

    def _most_chains(self, vector: Atom | None, units: Mapping[Atom, int]) -> int:
        assert self.kernel.reduction
        kind, variables, _, _ = self.kernel.reduction
        length = units[vector if vector in variables else variables[-1]] if variables else 0
        return 4 if kind == "sum" and length >= 24 else 1

    def _abreast(self, units: Mapping[Atom, int]) -> dict[Atom, int]:
        """The tile of a map. A series is one long chain, which alone would leave the units idle."""
        kernel = self.kernel
        series = sum(node.op in FORMULAS for node in kernel.epilogue)
        if not 0 < series <= 2 or any(store.accumulate for store in kernel.stores):
            return {}
        return {x: 4 // series for x in kernel.variables[-1:] if units[x] >= 16}

    def _misses(self, place: Access) -> tuple[float, list[Atom]]:
        """Cycles to fetch a line of an operand, and the variables that lead to other lines.

        A variable that only shifts a sliding window finds the lines that its neighbour fetched.
        """
        own = [
            x
            for x in self.kernel.variables
            if x in integers.leaves(*place.indices) and x not in self._sliding(place)
        ]
        assert self.kernel.reduction
        swept = [x for x in self.kernel.reduction.variables if x in integers.leaves(*place.indices)]
        size = place.buffer.dtype.itemsize * math.prod(self.sizes[x] for x in swept)
        # Otherwise the loops are blocked for the cache, as far as the length of the sum allows.
        size *= math.prod(self.sizes[x] for x in own) if self.streams else 48
        return next(cost for limit, cost in self.target.fetch_cycles if size <= limit), own

    def _sliding(self, place: Access) -> set[Atom]:
        """The variables of the output that are added to one of the reduction, in some index."""
        found: set[Atom] = set()
        for index in place.indices:
            plain = {
                atoms[0]
                for atoms in integers.terms_of(index)
                if len(atoms) == 1 and atoms[0].kind == "variable"
            }
            if not plain <= set(self.kernel.variables):
                found |= plain
        return found

    def _tiles(
        self, vector: Atom | None, units: Mapping[Atom, int], uses: Mapping[Access, frozenset[Atom]]
    ) -> dict[Atom, Any]:
        """The sides of all tiles, along the vector variable and the most apt of each other kind."""
        assert self.kernel.reduction
        guarded = integers.leaves(*self.kernel.reduction.guards)
        windows = set[Atom]().union(*map(self._sliding, uses)) if self.streams else set()
        kinds: dict[object, Atom] = {}
        for variable in self.kernel.variables:
            apart = variable == vector or variable in windows
            kind = variable if apart else tuple(variable in each for each in uses.values())
            if units[variable] > 1 and (variable not in guarded or variable == vector):
                rival = kinds.get(kind)
                if rival is None or min(units[variable], 4) >= min(units[rival], 4):
                    kinds[kind] = variable
        chosen = list(kinds.values())[-4:]
        factors = [
            [
                n
                for n in range(1, min(units[x], 8 if x == vector else 16) + 1)
                if n < 9 or units[x] % n == 0
            ]
            for x in chosen
        ]
        return dict(
            zip(
                chosen,
                _combinations(tuple(map(tuple, factors)), self.target.registers),
                strict=True,
            )
        )

    def _pointers(self, variable: Atom, sides: Any, units: int) -> Any:
        """How many points along a variable lie at distances that change from tile to tile."""
        ragged = (units % sides != 0) | (not isinstance(variable.extent, int))
        straddles = (sides < units) & (self._panel_widths[variable] % sides != 0)
        return np.where((sides > 1) & (ragged | straddles), sides, 0)

    @functools.cached_property
    def _panel_widths(self) -> dict[Atom, int]:
        loads = loads_in(self.kernel.terms)
        return {x: panel_width(x, loads, self.layouts) for x in self.kernel.variables}


@functools.lru_cache(maxsize=256)
def _combinations(factors: tuple[tuple[int, ...], ...], limit: int) -> Any:
    """A row for each list of factors, and a column for each choice with a product in the limit."""
    tiles: list[tuple[int, ...]] = [()]
    for options in factors:
        tiles = [(*tile, n) for tile in tiles for n in options if math.prod(tile) * n < limit]
    return np.array(tiles).T


def panel_width(variable: Atom, places: Sequence[Access], layouts: Mapping[Buffer, Layout]) -> int:
    """The largest constant that an address divides the variable by, or 0."""
    widths = [0]
    for place in places:
        for atoms in integers.terms_of(layouts[place.buffer].offset(place.indices)):
            for atom in atoms:
                if atom.kind == "quotient" and atom.operands[0] == variable.value:
                    widths += [atom.operands[1]] if isinstance(atom.operands[1], int) else []
    return max(widths)
