"""Cuts a kernel in several, where one would exceed a limit or leave the device idle."""

from __future__ import annotations

from collections.abc import Sequence

from briskfit.backends.webgpu.memory import has_own_bank
from briskfit.graph import integers
from briskfit.graph.nodes import INT32
from briskfit.lowering import kernels
from briskfit.lowering.kernels import (
    PICKED,
    WINNER,
    Access,
    Buffer,
    Kernel,
    Reduction,
    Step,
    Store,
    copy_kernel,
    kernels_in,
)
from briskfit.lowering.reshaping import with_accesses


def own_banks(step: Step) -> list[Buffer]:
    """The buffers that each take a binding, those of a size that may be huge first."""
    used = dict.fromkeys(x for kernel in kernels_in([step]) for x in kernel.buffers)
    found = [buffer for buffer in used if has_own_bank(buffer, buffer.role)]
    return sorted(found, key=lambda buffer: not integers.leaves(*buffer.shape))


def stage(kernel: Kernel, buffers: Sequence[Buffer]) -> list[Kernel]:
    """Let the kernel work on temporary copies of some buffers, since those share a binding."""
    copies = {buffer: Buffer(buffer.shape, buffer.dtype) for buffer in buffers}
    return [
        *[copy_kernel(old, new) for old, new in copies.items() if old in kernel.reads],
        with_accesses(kernel, lambda x: x._replace(buffer=copies.get(x.buffer, x.buffer))),
        *[copy_kernel(new, old) for old, new in copies.items() if old in kernel.writes],
    ]


def in_parts(kernel: Kernel, parts: int) -> tuple[Kernel, Kernel]:
    """A reduction in two stages: each part of the terms by itself, and then the parts in order.

    The first kernel's first variable counts the parts; its schedule must keep each to its terms.
    """
    assert kernel.reduction
    kind, result = kernel.reduction.kind, kernels.reduced(kernel.reduction.term.dtype)
    part = integers.variable("part", parts)
    variables = (part, *kernel.variables)
    shape, indices = tuple(x.extent for x in variables), tuple(x.value for x in variables)
    partial, winners = Access(Buffer(shape, result.dtype), indices), Buffer(shape, INT32)
    stores = [Store(partial, result)]
    epilogue = Kernel(kernel.variables, kernel.stores)
    if kind == "argmax":
        # The second stage finds the winning part, which knows the winning term.
        stores.append(Store(Access(winners, indices), WINNER))
        winner = kernels.load(Access(winners, (PICKED, *indices[1:])), WINNER)
        epilogue = epilogue.rewritten(lambda node: winner if node is WINNER else node)
    return (
        Kernel(variables, tuple(stores), kernel.reduction),
        Kernel(kernel.variables, epilogue.stores, Reduction(kind, (part,), kernels.load(partial))),
    )
