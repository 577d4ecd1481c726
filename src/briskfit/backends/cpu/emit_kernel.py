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

from collections.abc import Hashable
from typing import NamedTuple

from briskfit.backends.cpu import prefetch
from briskfit.backends.cpu.builder import Module
from briskfit.backends.cpu.emit_reduction import Reducer
from briskfit.backends.cpu.emit_transpose import transpose
from briskfit.backends.cpu.lookahead import Lookahead, errands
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


class KernelPrinter:
    """Prints a plan's kernels. Those that differ only in their buffers share one function."""

    def __init__(self, module: Module, target: Target, plan: Plan) -> None:
        self.module, self.target, self.plan = module, target, plan
        self._errands = errands(plan)
        self._printed: dict[Hashable, tuple[Kernel, Emitted]] = {}

    def emit(self, kernel: Kernel, sharing: Sharing) -> Emitted:
        key = self._key(kernel, sharing)
        if key not in self._printed:
            self._printed[key] = kernel, self._print(kernel, sharing)
        model, (name, arguments) = self._printed[key]
        own: dict[object, Buffer] = dict(zip(model.buffers, kernel.buffers, strict=True))
        return Emitted(name, [own.get(argument, argument) for argument in arguments])

    def _key(self, kernel: Kernel, sharing: Sharing) -> Hashable:
        """Everything that a kernel's code depends on."""
        if kernel in self._errands:
            return kernel
        plan = self.plan
        places = [(plan.layouts[buffer], buffer in plan.scratch) for buffer in kernel.buffers]
        return kernel.form, sharing, repr(plan.schedules[kernel]), *places

    def _print(self, kernel: Kernel, sharing: Sharing) -> Emitted:
        nest = Nest(self.module, self.target, self.plan, kernel, sharing)
        lookaheads = [Lookahead(nest, errand) for errand in self._errands.get(kernel, ())]
        with nest.tiles() as corner:
            if kernel.reduction:
                Reducer(nest, lookaheads).reduce(corner)
            elif nest.schedule.across:
                transpose(nest, corner)
            else:
                prefetch.streams(nest, nest.tile(corner), inside_sum=False)
                nest.store_all(list(map(nest.point, nest.tile(corner))))
        name = self.module.define(nest.code, result=nest.bodies.tripped.get())
        return Emitted(name, list(nest.bodies.arguments))
