"""Gives each node that has a buffer its loop nest, with views turned into index arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from briskfit.graph import integers, primitives
from briskfit.graph.integers import Atom, Integer
from briskfit.graph.nodes import BOOL, ELEMENTWISE, Node, Op, Shape, replace, walk
from briskfit.graph.program import Program
from briskfit.graph.scan import Scan
from briskfit.lowering import kernels
from briskfit.lowering.boundaries import choose_boundaries, is_view, pieces
from briskfit.lowering.kernels import PICKED, Buffer, Kernel, Loop, Reduction, Role, Step, Store
from briskfit.lowering.rewrites import prepare

Indices = tuple[Integer, ...]


def build_steps(program: Program) -> list[Step]:
    """One kernel for each boundary, then those that write the outputs and the new state."""
    inputs = [*program.inputs, *program.tables]
    buffers = {x: Buffer(x.shape, x.dtype, Role.INPUT, i) for i, x in enumerate(inputs)}
    for i, node in enumerate(program.state):
        guarded = program.guarded and node.dtype.kind == "f"
        buffers[node] = Buffer(node.shape, node.dtype, Role.STATE, i, guarded)
    targets = [
        Buffer(node.shape, node.dtype, Role.OUTPUT, i, program.guarded and i == 0)
        for i, node in enumerate(program.outputs)
    ]
    block = _Block(buffers, depth=0)
    roots = prepare(program.roots)
    count = len(targets)
    block.build(
        [(target, (), root) for target, root in zip(targets, roots, strict=False)],
        dict(zip([buffers[node] for node in program.updates], roots[count:], strict=True)),
    )
    return _without_empty(block.steps)


def _without_empty(steps: Sequence[Step]) -> list[Step]:
    return [
        Loop(step.counter, tuple(_without_empty(step.steps))) if isinstance(step, Loop) else step
        for step in steps
        if all(
            x.extent != 0 for x in ([step.counter] if isinstance(step, Loop) else step.variables)
        )
    ]


class _Block:
    """The steps of a program, or of the body of one of its loops."""

    def __init__(self, buffers: dict[Node, Buffer], depth: int) -> None:
        self.buffers, self.depth = buffers, depth
        self.steps: list[Step] = []
        self._values: dict[tuple[Node, Indices], Node] = {}

    def build(
        self, outputs: Sequence[tuple[Buffer, Indices, Node]], updates: dict[Buffer, Node]
    ) -> None:
        """Write each output below a leading index, and then overwrite the updated buffers."""
        updates = {old: new for old, new in updates.items() if self.buffers.get(new) is not old}
        roots = [node for _, _, node in outputs] + list(updates.values())
        used = walk(roots, self.buffers)
        # New values go to temporaries first, so that every read sees the old ones. Fusion
        # removes the copy wherever it can.
        boundaries = choose_boundaries(roots, self.buffers, set(updates.values()))
        for node in boundaries:
            if node.op is Op.SCAN:
                self._add_loop(node, [x for x in used if x.op is Op.RESULT and x.inputs[0] is node])
            elif node in self.buffers:
                continue
            elif (search := _search_for(node)) and search in boundaries:
                self._add_search(search)
            else:
                self.buffers[node] = self._compute(node)
        fresh = {
            old: self._compute(new) if self.buffers[new] in updates else self.buffers[new]
            for old, new in updates.items()
        }
        for target, leading, node in outputs:
            self._write(target, node, leading)
        self.steps += [kernels.copy_kernel(new, old) for old, new in fresh.items()]

    def _write(self, target: Buffer, node: Node, leading: Indices = (), at: Indices = ()) -> None:
        variables, indices = kernels.loop_variables(node.shape, "i")
        shifted = [i + offset for i, offset in zip(indices, at, strict=True)] if at else indices
        store = Store(kernels.access(target, (*leading, *shifted)), self.value(node, indices))
        self.steps.append(Kernel(variables, (store,)))

    def _compute(self, node: Node) -> Buffer:
        target = Buffer(node.shape, node.dtype)
        variables, indices = kernels.loop_variables(node.shape, "i")
        if node in self.buffers:
            self._write(target, node)
        elif joined := pieces(node):
            for offset, piece in joined[1]:
                self._write(
                    target, piece, at=tuple(offset * (i == joined[0]) for i in range(node.rank))
                )
        elif node.op is Op.SCATTER_ADD:
            self._write(target, primitives.full(node.shape, 0, node.dtype))
            self.steps.append(self._scatter(node, target))
        elif node.op in (Op.REDUCE, Op.CONTRACT, Op.FOLD):
            reduction = self._reduction(node, indices)
            looped = bool(reduction.variables)
            value = (
                kernels.reduced(node.dtype) if looped else _where(reduction.guards, reduction.term)
            )
            store = Store(kernels.access(target, indices), value)
            self.steps.append(Kernel(variables, (store,), reduction if looped else None))
        else:
            self._write(target, node)
        return target

    def _add_search(self, search: Node) -> None:
        """One pass finds a maximum and its position. Fusion drops whichever is not used."""
        variables, indices = kernels.loop_variables(search.shape, "i")
        largest = primitives.reduce("max", search.inputs[0], search.attribute[1])
        stores = []
        for node, value in ((largest, kernels.reduced(largest.dtype)), (search, kernels.WINNER)):
            self.buffers[node] = Buffer(node.shape, node.dtype)
            stores.append(Store(kernels.access(self.buffers[node], indices), value))
        self.steps.append(Kernel(variables, tuple(stores), self._reduction(search, indices)))

    def _reduction(self, node: Node, indices: Indices) -> Reduction:
        operand = node.inputs[0]
        if node.op is Op.REDUCE:
            kind, axes = node.attribute
            variables, inner = kernels.loop_variables(tuple(operand.shape[i] for i in axes), "r")
            sources = {False: iter(indices), True: iter(inner)}
            whole = tuple(next(sources[axis in axes]) for axis in range(operand.rank))
            return Reduction(kind, variables, self.value(operand, whole))
        if node.op is Op.CONTRACT:
            labels = node.attribute
            sizes = dict(zip(labels.left, operand.shape, strict=True))
            summed = sorted(set(labels.left) - set(labels.result))
            variables, inner = kernels.loop_variables(tuple(sizes[x] for x in summed), "r")
            known = dict(zip([*labels.result, *summed], indices + inner, strict=True))
            factors = [
                self.value(factor, tuple(known[label] for label in side))
                for factor, side in zip(node.inputs, labels, strict=False)
            ]
            return Reduction("sum", variables, primitives.elementwise(Op.MULTIPLY, *factors))
        if is_view(node) and (operand.op is not Op.CONTRACT or operand in self.buffers):
            return Reduction("sum", (), self.value(node, indices))
        variables, cell, guards = _fold_terms(node, indices)
        if operand.op is Op.CONTRACT and operand not in self.buffers:
            inside = self._reduction(operand, cell)
        else:
            inside = Reduction("sum", (), self.value(operand, cell))
        return Reduction("sum", variables + inside.variables, inside.term, guards)

    def _scatter(self, node: Node, target: Buffer) -> Kernel:
        updates, index = node.inputs
        variables, indices = kernels.loop_variables(updates.shape, "i")
        place = kernels.access(target, (*indices[: node.attribute], PICKED, *indices[index.rank :]))
        picked = self.value(index, indices[: index.rank])
        return Kernel(variables, (Store(place, self.value(updates, indices), picked, True),))

    def _add_loop(self, loop: Node, used: Sequence[Node]) -> None:
        body: Scan = loop.attribute
        counter = integers.variable(f"t{self.depth}", body.length)
        time = body.length - 1 - counter.value if body.reverse else counter.value
        carries, meanings = {}, {}
        for i, (parameter, operand) in enumerate(zip(body.parameters, loop.inputs, strict=True)):
            if i < body.carries:
                meanings[parameter] = primitives.placeholder(operand.shape, operand.dtype)
                carries[meanings[parameter]] = Buffer(operand.shape, operand.dtype)
                self._write(carries[meanings[parameter]], operand)
            elif i < body.varying:
                step = primitives.along(Op.SLICE, operand, 0, time, 1)
                meanings[parameter] = primitives.reshape(step, parameter.shape)
            else:
                meanings[parameter] = operand
        results = replace(body.results, meanings)
        inner = _Block(self.buffers | carries, self.depth + 1)
        stacks = []
        for result in used:
            if result.attribute < body.carries:
                self.buffers[result] = list(carries.values())[result.attribute]
            else:
                self.buffers[result] = Buffer(result.shape, result.dtype)
                stacks.append((self.buffers[result], (time,), results[result.attribute]))
        inner.build(stacks, dict(zip(carries.values(), results, strict=False)))
        self.steps.append(Loop(counter, tuple(inner.steps)))

    def value(self, node: Node, indices: Indices) -> Node:
        """One element of a node, as a scalar graph."""
        if node in self.buffers:
            return kernels.load(kernels.access(self.buffers[node], indices))
        if (node, indices) not in self._values:
            self._values[node, indices] = self._inline(node, indices)
        return self._values[node, indices]

    def _inline(self, node: Node, indices: Indices) -> Node:
        if node.op in (Op.CONSTANT, Op.EXTENT):
            return node
        if node.op is Op.IOTA:
            return primitives.extent(indices[0])
        if node.op in ELEMENTWISE:
            operands = [self.value(x, _broadcast_index(indices, x.shape)) for x in node.inputs]
            return Node(node.op, tuple(operands), (), node.dtype, node.attribute)
        if node.op is Op.GATHER:
            source, index = node.inputs
            place = (*indices[: node.attribute], PICKED, *indices[index.rank :])
            picked = self.value(index, indices[: index.rank])
            return kernels.load(kernels.access(self.buffers[source], place), picked)
        assert is_view(node), f"{node} is neither an input of the program nor computed from them."
        inner, guards = _through_view(node, indices)
        return _where(guards, self.value(node.inputs[0], inner))


def _search_for(node: Node) -> Node | None:
    """The argmax that goes with a max, or that the node itself is."""
    if node.op is Op.REDUCE and node.attribute[0] in ("max", "argmax"):
        return primitives.reduce("argmax", node.inputs[0], node.attribute[1])
    return None


def _where(guards: Sequence[Integer], value: Node) -> Node:
    """The value where no guard is negative, and zero elsewhere."""
    needed = [x for x in guards if value.op is not Op.LOAD or x not in value.attribute.guards]
    if not needed:
        return value
    both = functools.partial(primitives.elementwise, Op.AND)
    condition = functools.reduce(both, map(kernels.holds, needed))
    if value.op is Op.CONSTANT and value.dtype == BOOL and primitives.value_of(value):
        return condition
    return primitives.elementwise(Op.SELECT, condition, value, primitives.constant(0, value.dtype))


def _broadcast_index(indices: Indices, shape: Shape) -> Indices:
    trailing = indices[len(indices) - len(shape) :]
    return tuple(0 if size == 1 else i for i, size in zip(trailing, shape, strict=True))


def _through_view(node: Node, indices: Indices) -> tuple[Indices, Indices]:
    """The element of the operand that a view shows, and the guards under which it does."""
    source = node.inputs[0].shape
    guards: list[Integer] = []
    match node.op:
        case Op.BROADCAST:
            return _broadcast_index(indices, source), ()
        case Op.TRANSPOSE:
            return tuple(indices[node.attribute.index(axis)] for axis in range(node.rank)), ()
        case Op.RESHAPE:
            return _reshaped_index(indices, node.shape, source), ()
        case Op.SLICE:
            inner = [s.start + i * s.step for s, i in zip(node.attribute, indices, strict=True)]
        case Op.PAD:
            pairs = zip(node.attribute, indices, strict=True)
            inner = [_stride_count(i - s.start, s.step, guards) for s, i in pairs]
        case Op.UNFOLD:
            inner = list(indices[: len(source)])
            for w, cell in zip(node.attribute, indices[len(source) :], strict=True):
                inner[w.axis] = w.start + inner[w.axis] * w.stride + cell * w.dilation
        case _:
            _, cell_index, cell_guards = _fold_terms(node, indices)
            return cell_index, cell_guards
    moved = [(i, size) for i, size, old in zip(inner, source, indices, strict=False) if i != old]
    resized = [
        (i, size) for i, size, new in zip(inner, source, node.shape, strict=False) if size != new
    ]
    checked = list(dict.fromkeys(moved + resized))
    return tuple(inner), (
        *guards,
        *kernels.bounds([i for i, _ in checked], [n for _, n in checked]),
    )


def _stride_count(distance: Integer, step: int, guards: list[Integer]) -> Integer:
    """How many steps make the distance, with a guard that they do so exactly."""
    distance = distance if step > 0 else -distance
    if distance % abs(step) != 0:
        guards.append(-(distance % abs(step)))
    return distance // abs(step)


def _fold_terms(node: Node, indices: Indices) -> tuple[tuple[Atom, ...], Indices, Indices]:
    """The cells that land on one position: variables over them, their index, and its guards."""
    variables, inner, cells = [], list(indices), []
    for number, window in enumerate(node.attribute):
        distance = indices[window.axis] - window.start
        # Only every so many cells can land here; without dilation, the loop visits just those.
        jump = window.stride if window.dilation == 1 else 1
        count = -(-window.size // jump)
        cell = distance % jump
        if count > 1:
            variables.append(integers.variable(f"w{number}", count))
            cell = cell + variables[-1].value * jump
        cells.append(cell)
    guards: list[Integer] = []
    for window, cell in zip(node.attribute, cells, strict=True):
        distance = indices[window.axis] - window.start
        if window.dilation == 1:
            inner[window.axis] = (
                distance // window.stride - (cell - distance % window.stride) // window.stride
            )
        else:
            inner[window.axis] = _stride_count(
                distance - cell * window.dilation, window.stride, guards
            )
    shape = node.inputs[0].shape
    axes = [window.axis for window in node.attribute] + list(range(node.rank, len(shape)))
    index = (*inner, *cells)
    limits = kernels.bounds([index[axis] for axis in axes], [shape[axis] for axis in axes])
    return tuple(variables), index, (*guards, *limits)


def _reshaped_index(indices: Indices, shape: Shape, source: Shape) -> Indices:
    """Convert group by group, so that an axis that the reshape leaves alone keeps its index."""
    result: list[Integer] = []
    start = 0
    for end in range(len(shape) + 1):
        size = integers.product(shape[start:end])
        for stop in range(len(result) + 1, len(source) + 1):
            group = source[len(result) : stop]
            if end > start and integers.product(group) == size and size != 0:
                flat = kernels.flat_index(indices[start:end], shape[start:end])
                long = iter(kernels.split_index(flat, [n for n in group if n != 1]))
                result += [0 if n == 1 else next(long) for n in group]
                start = end
                break
    return (*result, *[0] * (len(source) - len(result)))
