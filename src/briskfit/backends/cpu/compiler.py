"""The CPU compiler, from a program to an object file."""

from __future__ import annotations

from briskfit.backends.cpu import native
from briskfit.backends.cpu.emit_program import emit_program
from briskfit.backends.cpu.frames import Frame, Striding
from briskfit.backends.cpu.planner import make_plan
from briskfit.backends.cpu.target import Target
from briskfit.graph.program import Program


def to_source(program: Program, target: Target, striding: Striding) -> str:
    """The program as LLVM IR."""
    frame = Frame(program, striding)
    return emit_program(program, make_plan(program, target, frame.layouts), frame, target)


def compile_program(program: Program, target: Target, striding: Striding) -> bytes:
    return native.to_object(to_source(program, target, striding), target)
