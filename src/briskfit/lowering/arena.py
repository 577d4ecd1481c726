"""Lets temporaries that are never alive together share memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from briskfit.lowering.kernels import Buffer


def share_slots(
    moments: Sequence[Iterable[Buffer]], size: Callable[[Buffer], int]
) -> list[list[Buffer]]:
    """Group buffers into slots, given those in use at each moment and their typical sizes.

    A slot is as large as its largest buffer, which only the run-time extents can tell, so back
    ends add up the offsets when they are called.
    """
    lives: dict[Buffer, tuple[int, int]] = {}
    for moment, buffers in enumerate(moments):
        for buffer in buffers:
            lives[buffer] = (lives.get(buffer, (moment,))[0], moment)
    slots: list[list[Buffer]] = []
    busy: list[int] = []
    for buffer in sorted(lives, key=size, reverse=True):
        first, last = lives[buffer]
        span = (2 << last) - (1 << first)
        number = next((i for i, taken in enumerate(busy) if not taken & span), len(slots))
        if number == len(slots):
            slots.append([])
            busy.append(0)
        slots[number].append(buffer)
        busy[number] |= span
    return slots
