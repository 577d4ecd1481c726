"""Keeps 64-bit types off the device where it can, since they are optional there, and slow."""

from __future__ import annotations

import dataclasses

from briskfit.backends.webgpu.adapters import WIDE_FLOATS, WIDE_INTEGERS
from briskfit.backends.webgpu.device import Device
from briskfit.errors import DeviceError
from briskfit.graph import primitives
from briskfit.graph.nodes import FLOAT64, VIEWS, Node, Op, walk
from briskfit.graph.program import Program
from briskfit.graph.scan import Scan


def narrow_inputs(program: Program) -> Program:
    """Give each 64-bit input that is only moved about, and then cast, the type of that cast.

    Uploading converts it. Moving elements commutes with casting them, so no result changes.
    """
    order, roots = walk(program.roots), set(program.roots)
    users: dict[Node, list[Node]] = {}
    for node in order:
        for operand in node.inputs:
            users.setdefault(operand, []).append(node)
    new: dict[Node, Node] = {}
    moved: set[Node] = set()
    for source in program.inputs:
        if source.dtype.itemsize < 8:
            continue
        copies, ends = [source], set()
        for copy in copies:
            for user in users.get(copy, ()):
                moves = user.op in VIEWS or (user.op is Op.GATHER and user.inputs[1] is not copy)
                if moves:
                    copies.append(user)
                else:
                    ends.add(user.dtype if user.op is Op.CAST else source.dtype)
        if len(ends) == 1 and roots.isdisjoint(copies) and (dtype := ends.pop()).itemsize < 8:
            new[source] = primitives.placeholder(source.shape, dtype)
            moved.update(copies)
    if not new:
        return program
    for node in order:
        if node not in new and any(operand in new for operand in node.inputs):
            operands = tuple(new.get(operand, operand) for operand in node.inputs)
            dtype = operands[0].dtype if node in moved else node.dtype
            done = node.op is Op.CAST and node.inputs[0] in moved
            new[node] = (
                operands[0] if done else Node(node.op, operands, node.shape, dtype, node.attribute)
            )
    return dataclasses.replace(
        program,
        inputs=[new.get(node, node) for node in program.inputs],
        outputs=[new.get(node, node) for node in program.outputs],
        updates={old: new.get(node, node) for old, node in program.updates.items()},
    )


def check_widths(program: Program, device: Device) -> None:
    """Refuse a program that computes in a type that the adapter lacks."""
    pending = walk(program.roots)
    for node in pending:
        if isinstance(node.attribute, Scan):
            pending += walk(node.attribute.results)
        needed = WIDE_FLOATS if node.dtype == FLOAT64 else WIDE_INTEGERS
        if node.dtype.itemsize == 8 and not needed <= device.limits.features:
            raise DeviceError(
                f"This computes in {node.dtype}, which {device.name} does not have. Pass "
                'dtype="float32" and cast any 64-bit arrays to 32 bits, or use device="cpu".'
            )
