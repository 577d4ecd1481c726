"""Where buffers lie. A shader may bind only a few device buffers, so many share one: a bank.

Every array is in C order, one 32-bit word to an element or two for a 64-bit type. Only inputs
pack their narrow elements, so that bytes of image data stay bytes on the device.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.backends.webgpu.arithmetic import words_of
from briskfit.graph import integers
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import DType, Node
from briskfit.graph.program import Program
from briskfit.lowering.arena import share_slots
from briskfit.lowering.kernels import Buffer, Role, Step, kernels_in

#: Inputs of a fixed size up to this many words go to the device together, at every call.
_SMALL_INPUT = 4096
#: Slots start on a multiple of this many words: one transaction of a GPU's memory.
_ALIGNMENT = 32

#: Names a buffer: a temporary by itself, and the others by role and position.
Key = Buffer | tuple[Role, int]


def key_of(buffer: Buffer) -> Key:
    return buffer if buffer.role is Role.TEMPORARY else (buffer.role, buffer.position)


def stored_type(dtype: DType) -> DType:
    """The type in which the elements of anything but an input lie on the device."""
    return dtype if dtype.itemsize >= 4 else np.dtype(np.int32 if dtype.kind == "i" else np.uint32)


def from_words(words: Values, shape: tuple[int, ...], dtype: DType) -> Values:
    """The values that the words hold."""
    stored = np.ascontiguousarray(words).reshape(-1).view(stored_type(dtype))
    return stored.astype(dtype, copy=False).reshape(shape)


def size_in_words(array: Buffer | Node, role: Role) -> Integer:
    count = integers.product(integers.maximum(size, 0) for size in array.shape)
    if role is Role.INPUT:
        return integers.ceil_divide(count * array.dtype.itemsize, 4)
    return count * words_of(array.dtype)


def has_own_bank(buffer: Buffer | Node, role: Role) -> bool:
    """State outlives the program, and data may stay on the device, so neither can share."""
    size = size_in_words(buffer, role)
    small = isinstance(size, int) and size <= _SMALL_INPUT
    return role is Role.STATE or (role is Role.INPUT and not small)


@dataclass(frozen=True, eq=False)
class Bank:
    """Slots, end to end. The buffers in a slot take turns; each is given with its size in words."""

    role: Role
    slots: Sequence[Mapping[Key, Integer]]
    #: The position of the input or state that has this bank to itself, if one does.
    owner: int | None = None

    @property
    def positions(self) -> list[int]:
        """In a bank of inputs or outputs, the position of the one in each slot."""
        return [key[1] for slot in self.slots for key in slot if isinstance(key, tuple)]

    def measure(self, symbols: Mapping[str, int]) -> list[int]:
        return [_slot_size(slot, lambda x: integers.resolve(x, symbols)) for slot in self.slots]


def _slot_size(slot: Mapping[Key, Integer], resolve: Callable[[Integer], int]) -> int:
    return -(-max(map(resolve, slot.values())) // _ALIGNMENT) * _ALIGNMENT


def make_banks(
    program: Program,
    phases: Sequence[Iterable[Step]],
    typical: Callable[[Integer], int],
    capacity: int,
) -> list[Bank]:
    """Banks for every buffer, each filled to at most `capacity` words at the typical sizes."""
    banks = []
    shared: dict[Role, list[dict[Key, Integer]]] = {role: [] for role in Role}
    arrays = {
        Role.INPUT: [*program.inputs, *program.tables],
        Role.STATE: program.state,
        Role.OUTPUT: program.outputs,
    }
    for role, nodes in arrays.items():
        for position, node in enumerate(nodes):
            slot: dict[Key, Integer] = {(role, position): size_in_words(node, role)}
            if has_own_bank(node, role):
                banks.append(Bank(role, [slot], position))
            else:
                shared[role].append(slot)
    moments = [[buffer for step in phase for buffer in _temporaries(step)] for phase in phases]
    for group in share_slots(moments, lambda x: typical(size_in_words(x, x.role))):
        shared[Role.TEMPORARY].append({x: size_in_words(x, x.role) for x in group})
    for role, slots in shared.items():
        groups: list[list[dict[Key, Integer]]] = []
        filled = 0
        for slot in slots:
            size = _slot_size(slot, typical)
            if not groups or filled + size > capacity:
                groups.append([])
                filled = 0
            groups[-1].append(slot)
            filled += size
        banks += [Bank(role, group) for group in groups]
    return banks


def _temporaries(step: Step) -> list[Buffer]:
    # In the order of their use, since that of a set would change the shaders from run to run.
    return [x for kernel in kernels_in([step]) for x in kernel.buffers if x.role is Role.TEMPORARY]
