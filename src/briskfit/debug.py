"""Shows what the compiler makes of a model. The text is for people, and its form may change."""

from __future__ import annotations

from briskfit.backends.cpu import compiler, native
from briskfit.backends.cpu.planner import make_plan
from briskfit.backends.cpu.target import host
from briskfit.graph.program import Program
from briskfit.lowering.kernels import describe, kernels_in
from briskfit.nn.models.predictor import Predictor

__all__ = ["assembly", "kernels", "programs"]


def programs(model: Predictor) -> list[Program]:
    """What the model has compiled so far, oldest first. `print(program)` shows its graph."""
    return [plan.program for plan in model._plans.values()]


def kernels(program: Program) -> str:
    """The phases of the CPU's plan, and each kernel with its schedule."""
    plan, lines = make_plan(program, host(), {}), []
    names: dict[object, str] = {}
    for number, phase in enumerate(plan.phases):
        for step in phase.steps:
            sharing = (
                "by rows"
                if step in phase.rows
                else "by ranges"
                if step in phase.ranges
                else "whole"
            )
            schedules = [plan.schedules[kernel] for kernel in kernels_in([step])]
            choices = "; ".join(f"lanes along {x.vector}, tile {dict(x.tile)}" for x in schedules)
            lines += [f"# phase {number}, {sharing}: {choices}", describe([step], names)]
    return "\n".join(lines)


def assembly(program: Program) -> str:
    """The machine code for this processor. Each kernel is a function of its own."""
    return native.to_assembly(compiler.to_source(program, host(), {}), host())
