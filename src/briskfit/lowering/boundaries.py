"""Decides which nodes get a buffer. All others are computed inside the kernels that use them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Sequence

from briskfit.graph import integers
from briskfit.graph.integers import Integer
from briskfit.graph.nodes import BOOL, ELEMENTWISE, VIEWS, Node, Op, walk
from briskfit.lowering.maths import FORMULAS

_FREE = frozenset([Op.CONSTANT, Op.EXTENT, Op.IOTA])
_CHEAP = frozenset([Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.NEGATIVE, Op.CAST, Op.SELECT])
#: A cheap node is recomputed in this many places at most.
_MOST_COPIES = 4
#: An expression is cut at this depth, which bounds recursion and the size of a kernel.
_DEEPEST = 100


def is_view(node: Node) -> bool:
    """Whether each element is one element of the operand, or zero."""
    if node.op is Op.FOLD:
        return all(w.dilation == 1 and w.size <= w.stride for w in node.attribute)
    return node.op in VIEWS


def pieces(node: Node) -> tuple[int, list[tuple[Integer, Node]]] | None:
    """If the node joins arrays end to end: the axis, and each array with its offset."""
    if node.op not in (Op.ADD, Op.OR):
        return None
    pads: list[Node] = []
    pending = [node]
    while pending:
        term = pending.pop()
        if term.shape != node.shape or term.op not in (node.op, Op.PAD) or len(pads) > 1024:
            return None
        if term.op is Op.PAD:
            pads.append(term)
        else:
            pending.extend(term.inputs)
    short = {i for pad in pads for i in range(node.rank) if pad.inputs[0].shape[i] != node.shape[i]}
    if len(short) != 1:
        return None
    (axis,) = short
    starts = {pad.attribute[axis].start: pad for pad in pads}
    found: list[tuple[Integer, Node]] = []
    end: Integer = 0
    while (pad := starts.pop(end, None)) is not None:
        if pad.attribute != tuple((end if i == axis else 0, 1) for i in range(node.rank)):
            return None
        found.append((end, pad.inputs[0]))
        end = end + pad.inputs[0].shape[axis]
    return (axis, found) if len(found) == len(pads) and end == node.shape[axis] else None


def choose_boundaries(
    roots: Sequence[Node], known: Container[Node], wanted: set[Node]
) -> list[Node]:
    """The `wanted` nodes, and others under `roots` that need a kernel, operands first."""
    order = [node for node in walk(roots, known) if node not in known]
    uses = Counter(operand for node in order for operand in node.inputs) + Counter(roots)
    #: For each node, the places where it would be computed: a kernel, and the views on the way.
    places: dict[Node, set[Hashable]] = {root: {("root", root)} for root in roots}
    depths: dict[Node, int] = {}
    repeated: set[Node] = set()
    stored = set(wanted)
    absorbed: set[Node] = set()

    def store_behind_views(node: Node) -> None:
        # A guard would put a test into the innermost loop, so such a view counts as work.
        while node.op in VIEWS and not _needs_guard(node) and node not in known:
            node = node.inputs[0]
        if node.op is not Op.CONSTANT:
            stored.add(node)

    for node in reversed(order):
        here, depth = places.get(node), depths.get(node, 0)
        if not here:
            continue
        joined = pieces(node)
        if node.op is Op.FOLD and node.inputs[0].op is Op.CONTRACT and uses[node.inputs[0]] == 1:
            absorbed.add(node.inputs[0])
            stored.add(node)
        if node not in absorbed and (
            joined or depth > _DEEPEST or _needs_buffer(node, len(here), node in repeated)
        ):
            stored.add(node)
        if node in stored:
            here, depth = {node}, 0
        if node.op in (Op.CONTRACT, Op.SCAN):
            first = node.attribute.carries if node.op is Op.SCAN else 0
            for operand in node.inputs[first:]:
                store_behind_views(operand)
        elif node.op is Op.GATHER:
            stored.add(node.inputs[0])
        for operand in [piece for _, piece in joined[1]] if joined else node.inputs:
            direct = node.op in ELEMENTWISE and not joined
            path = here if direct else {(place, node, operand) for place in here}
            places.setdefault(operand, set()).update(path)
            depths[operand] = max(depths.get(operand, 0), depth + 1)
            if (node in repeated and node not in stored) or (
                not joined and _repeats(node, operand)
            ):
                repeated.add(operand)
    return [node for node in order if node in stored]


def _needs_guard(view: Node) -> bool:
    """Padding does, and so does a slice from a place that only the run knows, such as a batch."""
    if view.op is Op.SLICE:
        starts = integers.leaves(*[start for start, _ in view.attribute])
        return any(atom.kind == "symbol" for atom in starts)
    return view.op is Op.PAD


def _repeats(node: Node, operand: Node) -> bool:
    """Whether the node reads elements of the operand more than once."""
    if node.op is Op.UNFOLD:
        return any(window.size > window.stride for window in node.attribute)
    if node.op in ELEMENTWISE or node.op is Op.BROADCAST:
        return integers.product(operand.shape) != integers.product(node.shape)
    return False


def _needs_buffer(node: Node, places: int, repeated: bool) -> bool:
    if node.op in _FREE:
        return False
    if is_view(node):
        return places > _MOST_COPIES**2
    if node.op not in ELEMENTWISE:
        return True
    if not node.shape:
        # A scalar is computed once, ahead of a kernel's loops, which is cheaper than a barrier.
        return node.op in FORMULAS
    size = integers.product(node.shape)
    arrays = sum(integers.product(operand.shape) == size for operand in node.inputs)
    cheap = node.dtype == BOOL or (node.op in _CHEAP and arrays <= 1)
    return places > _MOST_COPIES or (not cheap and (places > 1 or repeated))
