"""Prints one tile of a contraction: a matrix product, or a convolution without im2col.

for each slab of terms:
    the workgroup copies a slab of each factor into its scratch, along whichever axis is contiguous
    each invocation multiplies its cells of the two into a block of registers
each invocation runs the epilogue on its block
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from briskfit.backends.webgpu.arithmetic import type_of, words_of
from briskfit.backends.webgpu.bodies import Bodies, Point, bind
from briskfit.backends.webgpu.emit_kernel import bind_terms, term_range
from briskfit.backends.webgpu.functions import expand
from briskfit.backends.webgpu.schedules import DEPTH, Factor, Tiled, count
from briskfit.backends.webgpu.wgsl import LOCAL, WORKGROUP
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import rewrite
from briskfit.lowering import kernels


@dataclass(frozen=True)
class _Slab:
    """A factor's part of the scratch, indexed by term and then by position within the tile."""

    factor: Factor
    #: The tile's first position along the factor's variables, and this invocation's within it.
    origin: Integer
    own: Integer
    start: int

    @property
    def pitch(self) -> int:
        """An odd pitch spreads a column of the slab over all the banks of workgroup memory."""
        return self.factor.width + 1

    def cell(self, number: Integer) -> Integer:
        """An invocation's cells interleave with its neighbours', which keeps accesses adjacent."""
        return self.own + number * self.factor.invocations


def emit_product(bodies: Bodies, schedule: Tiled, tile: Integer) -> None:
    code, nest, (left, right) = bodies.code, schedule.nest, (schedule.left, schedule.right)
    assert nest.kernel.reduction
    dtype = nest.kernel.reduction.term.dtype
    depth = DEPTH // words_of(dtype)
    *outer, down, across = kernels.split_index(
        tile, [*nest.extents(schedule.batch), left.tiles, right.tiles]
    )
    batch = dict(zip(schedule.batch, outer, strict=True))
    rows = _Slab(left, down * left.width, LOCAL.value // right.invocations, 0)
    columns = _Slab(
        right, across * right.width, LOCAL.value % right.invocations, DEPTH * rows.pitch
    )
    bodies.reserve(DEPTH * (rows.pitch + columns.pitch))

    zero = bodies.maths.constant(0, dtype)
    totals = [code.variable(zero) for _ in range(left.cells * right.cells)]
    first, end = term_range(nest, batch)
    with code.loop(end, first, depth) as slab_start:
        for slab in (rows, columns):
            _fill(bodies, schedule, slab, batch, slab_start, end)
        code.barrier()
        with code.loop(depth) as term:
            cells = [
                [
                    bodies.read_scratch(term * slab.pitch + slab.cell(i), dtype, slab.start)
                    for i in range(slab.factor.cells)
                ]
                for slab in (rows, columns)
            ]
            for total, (a, b) in zip(totals, itertools.product(*cells), strict=True):
                code.assign(total, f"fma({a}, {b}, {total})")
        code.barrier()

    # The epilogue may be a whole optimizer, so it is printed once and loops over the block.
    block = code.variable(f"array<{type_of(dtype)}, {len(totals)}>({', '.join(totals)})")
    with (
        code.loop(len(totals)) as number,
        _within(bodies, rows, rows.cell(number // right.cells)) as row,
        _within(bodies, columns, columns.cell(number % right.cells)) as column,
    ):
        result = {kernels.reduced(dtype): code.read(f"{block}[{code.index(number)}]")}
        bodies.store_all(nest.kernel.rewritten(expand).stores, Point(batch | row | column, result))


@contextmanager
def _within(bodies: Bodies, slab: _Slab, offset: Integer) -> Iterator[dict[Atom, Integer]]:
    """The values of a factor's variables at an offset in the tile, unless that is past the edge."""
    code, variables = bodies.code, slab.factor.variables
    position, size = slab.origin + offset, count(variables)
    with code.when(code.holds([size - 1 - position])):
        yield bind(
            variables, code.bind(code.index(position), size), [count([x]) for x in variables]
        )


def _fill(
    bodies: Bodies,
    schedule: Tiled,
    slab: _Slab,
    batch: Mapping[Atom, Integer],
    first: Integer,
    end: Integer,
) -> None:
    """Copy the terms from `first` on. Past either edge the slab holds zeros."""
    code, factor, reduction = bodies.code, slab.factor, schedule.nest.kernel.reduction
    assert reduction
    dtype = factor.value.dtype
    depth = DEPTH // words_of(dtype)
    with code.loop(depth * factor.width, LOCAL.value, WORKGROUP) as element:
        if factor.along_terms:
            offset, term = element // depth, element % depth
        else:
            offset, term = element % factor.width, element // factor.width
        cell = code.variable(bodies.maths.constant(0, dtype))
        with _within(bodies, slab, offset) as own, code.when(code.holds([end - 1 - first - term])):
            point = Point({**batch, **own, **bind_terms(bodies, reduction, first + term)})
            with code.when(code.holds(point.at(factor.guards))):
                code.assign(cell, bodies.value(rewrite([factor.value], expand)[0], point))
        bodies.write_scratch(term * slab.pitch + offset, code.read(cell), dtype, slab.start)
