"""From a graph to kernels: loop nests with scalar bodies, which any back end can print."""

from briskfit.graph.program import Program
from briskfit.lowering.fusion import fuse
from briskfit.lowering.kernels import Step
from briskfit.lowering.nests import build_steps

__all__ = ["lower"]


def lower(program: Program) -> list[Step]:
    """The fused kernels of one step of a program, in an order in which they can run."""
    return fuse(build_steps(program))
