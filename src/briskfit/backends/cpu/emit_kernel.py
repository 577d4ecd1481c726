"""Prints the loop nest of a kernel. One scheme serves maps, reductions and contractions::

    for each tile of the output variables:        # this thread's range of them, or one chunk
        for each term of the reduction:
            for each point of the tile:           # unrolled; equal loads are made once
                accumulator[point] += term(point)
        for each point of the tile:
            store(epilogue(accumulator[point]))

A map has no reduction and tiles of one point.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from briskfit.backends.cpu.builder import Module
from briskfit.backends.cpu.emit_reduction import Reducer
from briskfit.backends.cpu.emit_transpose import transpose
from briskfit.backends.cpu.lookahead import Errand, Lookahead
from briskfit.backends.cpu.loops import Nest
from briskfit.backends.cpu.plan import Plan
from briskfit.backends.cpu.target import Target
from briskfit.graph.integers import Atom
from briskfit.lowering.kernels import Buffer, Kernel
from briskfit.lowering.phases import Sharing


class Emitted(NamedTuple):
    """A kernel's function, which returns a word that is not 0 if a guard tripped."""

    name: str
    arguments: list[Buffer | Atom]


def emit_kernel(
    module: Module,
    target: Target,
    plan: Plan,
    kernel: Kernel,
    sharing: Sharing,
    errands: Sequence[Errand],
) -> Emitted:
    nest = Nest(module, target, plan, kernel, sharing)
    lookaheads = [Lookahead(nest, errand) for errand in errands]
    with nest.tiles() as corner:
        if kernel.reduction:
            Reducer(nest, lookaheads).reduce(corner)
        elif nest.schedule.across:
            transpose(nest, corner)
        else:
            nest.store_all(list(map(nest.point, nest.tile(corner))))
    name = module.define(nest.code, result=nest.bodies.tripped.get())
    return Emitted(name, list(nest.bodies.arguments))
