"""Changes to a kernel's loops that keep its results. Back ends apply those that suit them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping

from briskfit.graph import integers, primitives
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import BOOL, Node, Op
from briskfit.lowering import kernels
from briskfit.lowering.kernels import Access, Buffer, Kernel, Reduction, Store

#: What folds one more term into each kind of reduction.
COMBINE = {"sum": Op.ADD, "product": Op.MULTIPLY, "max": Op.MAXIMUM, "min": Op.MINIMUM}


def with_accesses(kernel: Kernel, change: Callable[[Access], Access]) -> Kernel:
    def rule(node: Node) -> Node:
        return kernels.load(change(node.attribute), *node.inputs) if node.op is Op.LOAD else node

    kernel = kernel.rewritten(rule)
    stores = tuple(store._replace(target=change(store.target)) for store in kernel.stores)
    return Kernel(kernel.variables, stores, kernel.reduction)


def _substituted(kernel: Kernel, bindings: Mapping[Atom, Integer]) -> Kernel:
    def each(values: tuple[Integer, ...]) -> tuple[Integer, ...]:
        return tuple(integers.substitute(value, bindings) for value in values)

    def rule(node: Node) -> Node:
        if node.op is not Op.EXTENT:
            return node
        value = integers.substitute(node.attribute, bindings)
        return kernels.holds(value) if node.dtype == BOOL else primitives.extent(value)

    kernel = with_accesses(kernel, lambda x: Access(x.buffer, each(x.indices), each(x.guards)))
    return kernel.rewritten(rule)


def coalesce(kernel: Kernel, address: Callable[[Access], Integer], keep: Atom | None) -> Kernel:
    """Merge neighbouring loops wherever every address runs straight through both."""
    expressions = [address(place) for place in kernel.accesses]
    expressions += [guard for place in kernel.accesses for guard in place.guards]
    expressions += [x.attribute for x in kernel.terms + kernel.epilogue if x.op is Op.EXTENT]
    expressions += kernel.reduction.guards if kernel.reduction else ()
    for group in (kernel.variables, kernel.reduction.variables if kernel.reduction else ()):
        for position, (outer, inner) in enumerate(itertools.pairwise(group)):
            if keep in (outer, inner) or not isinstance(inner.extent, int) or inner.extent == 0:
                continue
            merged = integers.variable(outer.name, outer.extent * inner.extent)
            bindings = {outer: merged.value // inner.extent, inner: merged.value % inner.extent}
            if all(_is_linear(integers.substitute(x, bindings), merged) for x in expressions):
                variables = (*group[:position], merged, *group[position + 2 :])
                new = _substituted(kernel, bindings)
                reduction = new.reduction
                if reduction:
                    guards = tuple(integers.substitute(x, bindings) for x in reduction.guards)
                    reduction = reduction._replace(guards=guards)
                if reduction and group is not kernel.variables:
                    new = Kernel(new.variables, new.stores, reduction._replace(variables=variables))
                else:
                    new = Kernel(variables, new.stores, reduction)
                return coalesce(new, address, keep)
    return kernel


def _is_linear(value: Integer, variable: Atom) -> bool:
    atoms = [atom for monomial in integers.terms_of(value) for atom in monomial]
    return all(atom == variable or variable not in atom.leaves for atom in atoms)


def _result_of(kernel: Kernel) -> Node:
    return next(node for node in kernel.epilogue if node.op is Op.REDUCED)


def split_epilogue(kernel: Kernel) -> tuple[Kernel, Kernel]:
    """The bare reduction, into a new buffer, and the epilogue as a kernel that reads it."""
    result = _result_of(kernel)
    buffer = Buffer(tuple(variable.extent for variable in kernel.variables), result.dtype)
    place = Access(buffer, tuple(variable.value for variable in kernel.variables))
    epilogue = Kernel(kernel.variables, kernel.stores)
    return (
        Kernel(kernel.variables, (Store(place, result),), kernel.reduction),
        epilogue.rewritten(lambda node: kernels.load(place) if node is result else node),
    )


def split_groups(
    kernel: Kernel, groups: Integer, group: Integer, done: Integer
) -> tuple[Kernel, Kernel]:
    """A reduction in two stages, so that its order does not depend on who does which part.

    The first kernel is run on one part of the terms at a time, and folds it into the result of
    `group`, of which `done` parts came before. The second combines the groups in order.
    """
    assert kernel.reduction
    kind, result = kernel.reduction.kind, _result_of(kernel)
    buffer = Buffer((groups, *[variable.extent for variable in kernel.variables]), result.dtype)
    indices = [variable.value for variable in kernel.variables]
    place = Access(buffer, (group, *indices))
    earlier = kernels.load(place._replace(guards=(done - 1,)))
    if kind != "sum":
        start = primitives.constant(primitives.identity(kind, result.dtype), result.dtype)
        earlier = primitives.elementwise(Op.SELECT, kernels.holds(done - 1), earlier, start)
    total = primitives.elementwise(COMBINE[kind], earlier, result)
    counter = integers.variable("group", groups)
    term = kernels.load(Access(buffer, (counter.value, *indices)))
    return (
        Kernel(kernel.variables, (Store(place, total),), kernel.reduction),
        Kernel(kernel.variables, kernel.stores, Reduction(kind, (counter,), term)),
    )
