"""Keeps 64-bit types off the device where it can, since they are optional there, and slow.

Moving elements commutes with casting them. So an input that is gathered or reshaped, and then cast
to fewer bits, is converted as it is uploaded instead.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.backends.webgpu.adapters import WIDE_FLOATS, WIDE_INTEGERS
from briskfit.errors import DeviceError
from briskfit.graph import primitives
from briskfit.graph.nodes import FLOAT32, FLOAT64, VIEWS, DType, Node, Op, rewrite, walk
from briskfit.graph.program import Program
from briskfit.graph.scan import Scan


class Form(NamedTuple):
    """How an array is sent: in this type, or with `tail`, as what rounding to that type loses."""

    dtype: DType
    tail: bool = False

    def convert(self, array: Values) -> Values:
        with np.errstate(over="ignore", invalid="ignore"):
            if self.tail:
                lost = np.asarray(array, FLOAT64) - array.astype(self.dtype)
                array = np.where(np.isfinite(lost), lost, 0)
            return np.asarray(array, self.dtype, order="C")

    def words(self, array: Values) -> Values:
        """The converted elements in C order, padded to whole words."""
        raw = self.convert(array).reshape(-1).view(np.uint8)
        return (np.pad(raw, (0, -raw.size % 4)) if raw.size % 4 else raw).view(np.uint32)

    def size_in_words(self, array: Values) -> int:
        return -(-array.size * self.dtype.itemsize // 4)


class Narrowed(NamedTuple):
    program: Program
    #: For each of its inputs, the position of the caller's array, and the form to send it in.
    feeds: list[tuple[int, Form]]


def narrow(program: Program, features: frozenset[str]) -> Narrowed:
    feeds = {node: (i, Form(node.dtype)) for i, node in enumerate(program.inputs)}

    def converted(node: Node, form: Form) -> Node | None:
        """The node in that form, if it only rearranges an array that the host has."""
        if node in program.inputs:
            new = primitives.placeholder(node.shape, form.dtype, ("converted", node, form))
            feeds[new] = (feeds[node][0], form)
            return new
        if node.op in (Op.TABLE, Op.CONSTANT):
            return primitives.table(form.convert(primitives.value_of(node)))
        if node.op is Op.CAST and node.dtype == FLOAT64 and form.dtype == FLOAT32:
            return converted(node.inputs[0], form)
        if node.op in VIEWS | {Op.GATHER} and (first := converted(node.inputs[0], form)):
            return Node(node.op, (first, *node.inputs[1:]), node.shape, form.dtype, node.attribute)
        return None

    def difference(node: Node) -> Node | None:
        """Centring, as of timestamps, keeps 48 bits if each side comes as a head and a tail."""
        parts = [converted(x, Form(FLOAT32, tail)) for tail in (False, True) for x in node.inputs]
        if len(known := [part for part in parts if part]) < 4:
            return None
        heads, tails = (primitives.elementwise(Op.SUBTRACT, *known[i : i + 2]) for i in (0, 2))
        return primitives.broadcast(primitives.elementwise(Op.ADD, heads, tails), node.shape)

    def rule(node: Node) -> Node:
        if node.op is not Op.CAST or not node.dtype.itemsize < node.inputs[0].dtype.itemsize == 8:
            return node
        (operand,) = node.inputs
        centres = (operand.op, operand.dtype, node.dtype) == (Op.SUBTRACT, FLOAT64, FLOAT32)
        if centres and not features >= WIDE_FLOATS:
            return difference(operand) or node
        return converted(operand, Form(node.dtype)) or node

    roots, count = rewrite(program.roots, rule), len(program.outputs)
    used = set(walk(roots))
    inputs = [node for node in feeds if node in used]
    updates = dict(zip(program.updates, roots[count:], strict=True))
    narrowed = dataclasses.replace(program, inputs=inputs, outputs=roots[:count], updates=updates)
    return Narrowed(narrowed, [feeds[node] for node in inputs])


def check_widths(program: Program, features: frozenset[str], adapter: str) -> None:
    """Refuse a program that computes in a type that the adapter lacks."""
    pending = walk(program.roots)
    for node in pending:
        if isinstance(node.attribute, Scan):
            pending += walk(node.attribute.results)
        needed = WIDE_FLOATS if node.dtype == FLOAT64 else WIDE_INTEGERS
        if node.dtype.itemsize == 8 and not needed <= features:
            raise DeviceError(
                f"This computes in {node.dtype}, which {adapter} does not have. Pass "
                'dtype="float32" and cast any 64-bit arrays to 32 bits, or use device="cpu".'
            )
