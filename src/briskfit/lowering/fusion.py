"""Merges element-wise kernels into the kernels that feed them, and drops what nothing reads.

This is what puts a bias and an activation into the epilogue of a product, and an optimizer into
that of a gradient. An update is made in place only when nothing later needs the old value.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from briskfit.graph import integers
from briskfit.graph.nodes import Op
from briskfit.lowering.kernels import (
    Buffer,
    Kernel,
    Loop,
    Role,
    Step,
    dependences,
    kernels_in,
    loads_in,
)

#: Beyond this many operations, a larger kernel only spills registers and slows the compiler.
_LARGEST_BODY = 400


def fuse(steps: Sequence[Step]) -> list[Step]:
    return prune(_merge(steps))


def prune(steps: Sequence[Step]) -> list[Step]:
    """Drop the stores to temporaries that nothing reads. Other kernels stay the same objects."""
    merged = list(steps)
    while True:
        read = {each.buffer for kernel in kernels_in(merged) for each in kernel.loads}
        written = {buffer for kernel in kernels_in(merged) for buffer in kernel.writes}
        unread = {buffer for buffer in written - read if buffer.role is Role.TEMPORARY}
        if not unread:
            return merged
        merged = list(_without(merged, unread))


def _without(steps: Sequence[Step], unread: set[Buffer]) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Loop):
            if body := tuple(_without(step.steps, unread)):
                yield Loop(step.counter, body)
        elif unread.isdisjoint(step.writes):
            yield step
        elif stores := tuple(each for each in step.stores if each.target.buffer not in unread):
            kernel = Kernel(step.variables, stores, step.reduction)
            needed = any(node.op is Op.REDUCED for node in kernel.epilogue)
            yield kernel if needed else Kernel(step.variables, stores)


def _merge(original: Sequence[Step]) -> list[Step]:
    steps: dict[int, Step] = {}
    parents = dict(enumerate(dependences(original)))
    children: dict[int, set[int]] = {number: set() for number in parents}
    #: For each step, a bit for each step that must run before it.
    ancestors: dict[int, int] = {}
    for number, step in enumerate(original):
        steps[number] = (
            Loop(step.counter, tuple(_merge(step.steps))) if isinstance(step, Loop) else step
        )
        ancestors[number] = 0
        for parent in parents[number]:
            ancestors[number] |= ancestors[parent] | 1 << parent
            children[parent].add(number)

    def absorb(parent: int, number: int) -> None:
        """Give the parent the place of a step in the order."""
        del steps[number]
        for other in parents.pop(number):
            children[other].remove(number)
            if other != parent:
                parents[parent].add(other)
                children[other].add(parent)
        for other in children.pop(number):
            parents[other].remove(number)
            parents[other].add(parent)
            children[parent].add(other)
        gained = ancestors.pop(number) & ~(1 << parent)
        pending = [parent]
        while pending:
            # A step that already waits for them all has passed that on to those after it.
            if gained & ~ancestors[later := pending.pop()]:
                ancestors[later] |= gained
                pending += children[later]

    def merge_into_a_parent(number: int) -> int | None:
        for parent in sorted(parents[number], reverse=True):
            if any(ancestors[other] >> parent & 1 for other in parents[number]):
                continue  # Something has to run between the two.
            if (joined := _join(steps[parent], steps[number])) is None:
                continue
            steps[parent] = joined
            absorb(parent, number)
            return parent
        return None

    for number in range(len(original)):
        current: int | None = number
        while current in steps:
            current = merge_into_a_parent(current)

    ordered: dict[int, Step] = {}
    pending = sorted(steps, reverse=True)
    while pending:
        waiting = sorted((x for x in parents[pending[-1]] if x not in ordered), reverse=True)
        if waiting:
            pending += waiting
        else:
            ordered.setdefault(pending[-1], steps[pending.pop()])
    return list(ordered.values())


def _join(first: Step, second: Step) -> Kernel | None:
    """One kernel for both, if each iteration of the second needs only its twin in the first."""
    if isinstance(first, Loop) or isinstance(second, Loop) or second.reduction:
        return None
    if first.variables != second.variables:
        return None
    if len(first.epilogue) + len(second.epilogue) > _LARGEST_BODY:
        return None
    if any(store.accumulate for store in first.stores + second.stores):
        return None
    if (_gathers(first) and _reads_more(second, first)) or (
        _gathers(second) and len(first.variables) > 1
    ):
        return None
    stored = {store.target: store.value for store in first.stores}
    if any(each.buffer in first.writes and each not in stored for each in second.loads):
        return None
    overwritten = {store.target for store in second.stores}
    if any(each.buffer in second.writes for each in loads_in(first.terms)):
        return None
    if any(x.buffer in second.writes and x not in overwritten for x in first.loads):
        return None
    forwarded = second.rewritten(
        lambda node: stored.get(node.attribute, node) if node.op is Op.LOAD else node
    )
    return Kernel(first.variables, first.stores + forwarded.stores, first.reduction)


def _gathers(kernel: Kernel) -> bool:
    return any(node.op is Op.LOAD and node.inputs for node in kernel.epilogue)


def _reads_more(second: Kernel, first: Kernel) -> bool:
    """Gathered rows lie the other way from computed ones, so one loop cannot suit both."""
    leading = set(first.variables[:1]) if len(first.variables) > 1 else set()
    return any(
        each.buffer not in first.writes and leading & integers.leaves(*each.indices)
        for each in second.loads
    )
