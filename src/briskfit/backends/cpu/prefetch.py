"""Asks for a kernel's operands early, where the processor's own prefetcher would not guess them.

They may lie beyond the core's cache, or in that of another core, which is as slow as memory when
the two are on different chiplets.
"""

from __future__ import annotations

from collections.abc import Sequence

from briskfit.backends.cpu.loops import BLOCK_BYTES, Nest, Units
from briskfit.backends.cpu.tiling import panel_width
from briskfit.graph import integers
from briskfit.graph.integers import Atom
from briskfit.graph.nodes import Node
from briskfit.lowering.kernels import PICKED, Access, Role, loads_in

#: A smaller operand that another thread wrote is too few lines to be worth the instructions.
_SHARED_BYTES = 30_000
_TILES_AHEAD = 2
_STREAMED_BYTES, _STREAM_AHEAD = 1_000_000, 4096


def _large_weights(nest: Nest, nodes: Sequence[Node]) -> list[Access]:
    """The loads of weights that are too large to stay in the core's own cache between steps."""
    weights = [place for place in loads_in(nodes) if place.buffer.role is Role.STATE]
    return [place for place in weights if nest.plan.rows.bytes([place.buffer]) > BLOCK_BYTES]


def for_epilogue(nest: Nest, tile: Sequence[Units]) -> None:
    """Before a tile's reduction: the weights and slots that are updated after it."""
    for place in _large_weights(nest, nest.kernel.epilogue):
        for point in map(nest.point, tile):
            nest.bodies.prefetch(place, point, written=place.buffer in nest.kernel.writes)


def streams(nest: Nest, tile: Sequence[Units], inside_sum: bool) -> None:
    """A kernel that passes once over large temporaries does too little to hide their distance."""
    plan, kernel = nest.plan, nest.kernel
    if nest.schedule.lanes == 1:
        return  # It would ask for each line many times.
    terms = plan.rows.typical(integers.product(x.extent for x in kernel.all_variables))
    after = loads_in(kernel.epilogue) + [store.target for store in kernel.stores]
    for place in loads_in(kernel.terms) if inside_sum else after:
        size = plan.rows.typical(plan.layouts[place.buffer].size) * place.buffer.dtype.itemsize
        once = not inside_sum or terms < 2 * plan.rows.elements([place.buffer])
        if once and size > _STREAMED_BYTES and place.buffer.role is Role.TEMPORARY:
            for units in tile if PICKED not in place.indices else ():
                nest.bodies.prefetch(place, nest.point(units), ahead=_STREAM_AHEAD)


def next_panel(nest: Nest, units: Units) -> None:
    """While one panel of weights serves every tile of rows, the next one is on its way."""
    if nest.schedule.vector != nest.row or nest.row not in nest.kernel.variables:
        return
    for place in _large_weights(nest, nest.kernel.terms):
        layout = nest.plan.layouts[place.buffer]
        along = None if layout.axis is None else integers.as_atom(place.indices[layout.axis])
        if layout.axis is not None and along in nest.kernel.variables:
            panel = layout.strides[layout.axis] * place.buffer.dtype.itemsize
            nest.bodies.prefetch(place, nest.point(units), ahead=panel)


def across_panels(nest: Nest, tile: Sequence[Units], units: Units, walked: Atom) -> None:
    """A sum that hops from panel to panel takes a few lines of each: ask for a later tile's."""
    plan = nest.plan
    start = {x: 0 for x in nest.kernel.all_variables if x not in nest.kernel.variables}
    for place in loads_in(nest.kernel.terms):
        size = plan.rows.typical(plan.layouts[place.buffer].size) * place.buffer.dtype.itemsize
        least = BLOCK_BYTES if place.buffer in plan.scratch else _SHARED_BYTES
        own = [x for x in tile[0] if x in integers.leaves(*place.indices)]
        if size < least or not own or not panel_width(walked, [place], plan.layouts):
            continue
        inner = nest.axes[own[-1]]
        for corner in {tuple(point[x] for x in own): point for point in tile}.values():
            later = {inner.variable: corner[inner.variable] + _TILES_AHEAD * inner.tile}
            nest.bodies.prefetch(place, nest.point({**start, **corner, **units, **later}))
