"""Chooses how the invocations of a workgroup share a kernel. A workgroup's share is a tile.

The choice depends on the typical sizes alone, never on the adapter, and no schedule lets the order
of a sum depend on timing. So a run gives the same bits every time.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from briskfit.backends.webgpu.wgsl import WORKGROUP
from briskfit.graph import integers
from briskfit.graph.integers import Atom, Integer, ceil_divide
from briskfit.graph.nodes import Node, Op, walk
from briskfit.lowering import kernels
from briskfit.lowering.kernels import Kernel

Typical = Callable[[Integer], int]

#: About how many workgroups it takes to occupy a GPU.
BUSY = 128
#: How many terms of a product pass through workgroup memory at a time, in 32-bit words.
DEPTH = 16


def count(variables: Sequence[Atom]) -> Integer:
    """How many points the variables run through."""
    return integers.product(integers.maximum(variable.extent, 0) for variable in variables)


@dataclass(frozen=True)
class Nest:
    """A kernel, with the part of its loops that one job covers."""

    kernel: Kernel
    #: The variable that takes only one chunk of its values, and the length of that chunk.
    row: Atom | None = None
    chunk: int = 1
    #: The variable that picks one part of the terms, in a reduction that is cut into parts.
    part: Atom | None = None

    def extents(self, variables: Sequence[Atom]) -> list[Integer]:
        return [self.chunk if each == self.row else count([each]) for each in variables]

    def points(self, variables: Sequence[Atom]) -> Integer:
        return integers.product(self.extents(variables))

    @property
    def terms(self) -> Integer:
        """How many terms, at most, go into each result."""
        whole = count(self.kernel.reduction.variables) if self.kernel.reduction else 1
        return ceil_divide(whole, self.part.extent) if self.part else whole


@dataclass(frozen=True)
class Strided:
    """`lanes` invocations take turns at the terms of each result, and then add up in a tree."""

    nest: Nest
    lanes: int = 1
    #: Whether neighbouring invocations take neighbouring terms, or else neighbouring results.
    along_terms: bool = False

    @property
    def tiles(self) -> Integer:
        return ceil_divide(self.nest.points(self.nest.kernel.variables), WORKGROUP // self.lanes)

    @property
    def trips(self) -> Integer:
        """How many times, at most, an invocation goes round a loop in one tile."""
        if not self.nest.kernel.reduction:
            return 0
        return ceil_divide(self.nest.terms, self.lanes) + self.lanes.bit_length() + 1


class Factor(NamedTuple):
    """One side of a product, with the variables that only it uses and its share of a tile."""

    value: Node
    guards: tuple[Integer, ...]
    variables: tuple[Atom, ...]
    along_terms: bool
    invocations: int = 16
    cells: int = 1

    @property
    def width(self) -> int:
        return self.invocations * self.cells

    @property
    def tiles(self) -> Integer:
        return ceil_divide(count(self.variables), self.width)


@dataclass(frozen=True)
class Tiled:
    """A product whose factors pass through workgroup memory into a block of registers."""

    nest: Nest
    left: Factor
    right: Factor

    @property
    def batch(self) -> list[Atom]:
        own = self.left.variables + self.right.variables
        return [variable for variable in self.nest.kernel.variables if variable not in own]

    @property
    def tiles(self) -> Integer:
        return count(self.batch) * self.left.tiles * self.right.tiles

    @property
    def trips(self) -> Integer:
        return 3 * self.nest.terms + 4 * DEPTH


@dataclass(frozen=True)
class Scattered:
    """Each element has one owner, which reads all the picks in order and adds its own."""

    nest: Nest
    #: The variables that say where an update goes, and those that only count the picks.
    placing: tuple[Atom, ...]
    picks: tuple[Atom, ...]
    owners: int

    @property
    def tiles(self) -> Integer:
        return ceil_divide(self.nest.points(self.placing) * self.owners, WORKGROUP)

    @property
    def trips(self) -> Integer:
        return count(self.picks) + 1


Schedule = Strided | Tiled | Scattered


def choose(nest: Nest, typical: Typical, workgroups: int) -> Schedule:
    """The schedule for a nest that may occupy so many workgroups."""
    kernel = nest.kernel
    if any(store.accumulate for store in kernel.stores):
        used = integers.leaves(*kernel.stores[0].target.indices)
        placing = tuple(variable for variable in kernel.variables if variable in used)
        picks = tuple(variable for variable in kernel.variables if variable not in used)
        spare = workgroups * WORKGROUP // max(1, typical(nest.points(placing)))
        return Scattered(nest, placing, picks, power_of_two(min(spare, 256)))
    if not kernel.reduction:
        return Strided(nest)
    if workgroups > 1 and (tiled := _as_product(nest, typical)):
        return tiled
    points, terms = max(1, typical(nest.points(kernel.variables))), typical(nest.terms)
    along_terms = _runs_along(kernel.reduction.term, kernel.reduction.variables, typical)
    # Eight neighbouring words make a whole memory transaction, be they terms or results.
    least, most = (
        (8 * (terms >= 64), WORKGROUP) if along_terms else (1, WORKGROUP // min(points, 8))
    )
    lanes = max(workgroups * WORKGROUP // points, least)
    # Short sums do not repay a tree.
    return Strided(nest, power_of_two(min(lanes, most, terms // 8)), along_terms)


def reuses_factors(kernel: Kernel, typical: Typical) -> bool:
    """Whether the kernel is a product that tiles would spare memory traffic."""
    return _as_product(Nest(kernel), typical) is not None


def power_of_two(limit: int) -> int:
    return 1 << max(1, limit).bit_length() - 1


def _runs_along(value: Node, summed: Sequence[Atom], typical: Typical) -> bool:
    """Whether the terms lie side by side in the largest buffer that a value reads."""
    places = kernels.loads_in(walk([value]))
    if not places:
        return False
    place = max(places, key=lambda each: typical(integers.product(each.buffer.shape)))
    last = [index for index in place.indices if index != 0][-1:]
    return not integers.leaves(*last).isdisjoint(summed)


def _as_product(nest: Nest, typical: Typical) -> Tiled | None:
    kernel, reduction = nest.kernel, nest.kernel.reduction
    if not reduction or reduction.kind != "sum":
        return None
    if reduction.term.op is not Op.MULTIPLY or reduction.term.dtype.kind != "f":
        return None
    uses = [kernels.variables_of(value) for value in reduction.term.inputs]
    factors, unplaced = [], list(reduction.guards)
    for value, own, other in zip(reduction.term.inputs, uses, reversed(uses), strict=True):
        variables = tuple(x for x in kernel.variables if x in own and x not in other)
        # A term that a guard skips is one whose factor is 0.
        guards = tuple(
            x for x in unplaced if integers.leaves(x) & other <= own | {*reduction.variables}
        )
        unplaced = [guard for guard in unplaced if guard not in guards]
        along_terms = _runs_along(value, reduction.variables, typical)
        factors.append(Factor(value, guards, variables, along_terms))
    sizes = [typical(count(factor.variables)) for factor in factors]
    terms = typical(nest.terms)
    if unplaced or min(sizes) < 4 or terms < 8 or terms * math.prod(sizes) < 1 << 14:
        return None
    # Neighbouring invocations run along the right factor, and should store neighbouring results.
    left, right = sorted(factors, key=lambda factor: kernel.variables[-1] in factor.variables)
    candidates = [
        Tiled(
            nest,
            left._replace(invocations=down, cells=rows),
            right._replace(invocations=WORKGROUP // down, cells=columns),
        )
        for down, rows, columns in itertools.product((16, 32, 8, 64, 4), (1, 2, 4), (1, 2, 4))
        if max(down * rows, WORKGROUP // down * columns) <= 128
    ]

    def cost(tiled: Tiled) -> float:
        """For each term: the multiplications, the reads of scratch, and those of memory."""
        a, b = tiled.left, tiled.right
        work = a.cells * b.cells + 2 * (a.cells + b.cells) + 24 * (a.width + b.width) / WORKGROUP
        # A long sum is cut into parts, each of which brings workgroups of its own.
        return max(typical(tiled.tiles), BUSY / max(1, terms // 1024)) * work

    return min(candidates, key=cost)
