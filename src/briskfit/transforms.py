"""`jit`, `grad` and `jacobian`: the compiler, for any NumPy function."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Literal

import numpy as np

from briskfit.autodiff import rules
from briskfit.autodiff.forward import push_forward
from briskfit.autodiff.reverse import gradients, pull_back
from briskfit.backends import get_backend
from briskfit.backends.protocol import Executable
from briskfit.errors import ArgumentError, ArgumentTypeError, ShapeError
from briskfit.graph import integers, primitives, trees
from briskfit.graph.capture import Recording
from briskfit.graph.nodes import FLOAT32, FLOAT64, Node, Op, replace
from briskfit.graph.program import Program
from briskfit.graph.refusals import refuse, scope
from briskfit.graph.tracer import Array, Tracer, current, is_traced, node_of, promote, trace
from briskfit.graph.vmap import vmap

Function = Callable[..., Any]

#: How many derivatives are being traced around the present call.
_depth = ContextVar("depth", default=0)


def jit(function: Function) -> Function:
    """Compile a NumPy function to native code, once for each set of shapes and types.

    Arguments and results may be arrays, or tuples, lists and dicts of arrays. Arrays and floats
    are traced; integers, booleans, strings and other objects stay Python values. The function is
    traced at every call, so changes to what it captures are seen, and numbers cause no recompile.
    Assignments to an argument reach the caller's array when the function returns.
    """

    @functools.wraps(function)
    def compiled(*arguments: Any, **options: Any) -> Any:
        given = (arguments, options)
        leaves = trees.leaves(given)
        if current.get() is not None or is_traced(*leaves):
            return function(*arguments, **options)
        arrays = {i: _as_input(leaf) for i, leaf in enumerate(leaves) if _is_data(leaf)}
        # As in NumPy, a Python float takes the width of the arrays that it meets.
        numbers = [i for i in arrays if type(leaves[i]) is float]
        widths = [a.dtype for i, a in arrays.items() if a.dtype.kind == "f" and i not in numbers]
        width = max(widths, default=FLOAT64)
        arrays.update({i: arrays[i].astype(width) for i in numbers})
        inputs = {
            i: primitives.placeholder(a.shape, a.dtype, ("argument", i)) for i, a in arrays.items()
        }
        with scope("jit"):
            traced = [trace(inputs[i]) if i in inputs else leaf for i, leaf in enumerate(leaves)]
            positional, named = trees.refill(given, traced)
            recording = Recording(lambda: function(*positional, **named), "jit", width)
            changed = {i: traced[i].node for i in inputs if traced[i].node is not inputs[i]}
        for i in changed:
            _check_assignable(leaves[i], [leaves[other] for other in inputs if other != i])
        outputs = (*changed.values(), *trees.leaves(recording.nodes))
        executable = _compile((*inputs.values(), *recording.captures), outputs)
        results = executable.call(*arrays.values(), *recording.values)
        for i, result in zip(changed, results, strict=False):
            leaves[i][...] = result
        return trees.refill(
            recording.nodes, [x if x.ndim else x[()] for x in results[len(changed) :]]
        )

    return compiled


def _check_assignable(array: Any, others: Sequence[Any]) -> None:
    writeable = isinstance(array, np.ndarray) and array.flags.writeable
    if not writeable or any(np.shares_memory(array, other) for other in others):
        refuse(
            "The function assigns to an argument that is read-only or shares memory with another.",
            "Pass a copy of that argument.",
        )


def _is_data(value: Any) -> bool:
    # Looking at the class leaves out types such as `np.float32` itself.
    return isinstance(value, float) or hasattr(type(value), "__array__")


def _as_input(value: Any) -> Array:
    array = np.asarray(value)
    masked = isinstance(value, np.ndarray) and hasattr(value, "mask") and np.ma.is_masked(value)
    if array.dtype.kind not in "biuf" or masked:
        kind = "masked values" if masked else array.dtype
        raise ArgumentTypeError(f"Only arrays of real numbers can be traced, not of {kind}.")
    if array.dtype.kind == "f":
        return array.astype(FLOAT32 if array.itemsize <= 4 else FLOAT64, copy=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


@functools.lru_cache(maxsize=256)
def _compile(inputs: tuple[Node, ...], outputs: tuple[Node, ...]) -> Executable:
    return get_backend().compile(Program(inputs, outputs))


def _differentiate(
    function: Function,
    argnums: int | Sequence[int],
    derive: Callable[[Node, tuple[Node, ...]], Any],
) -> Function:
    """A compiled function that returns `derive(result, sources)`, nested like those arguments."""
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    @jit
    def derivative(*arguments: Any, **options: Any) -> Any:
        chosen = [arguments[position] for position in positions]
        values = [promote([leaf], floating=True)[0] for leaf in trees.leaves(chosen)]
        # Placeholders of its own tell an argument from other uses of the same value. They are
        # named by depth, so that a repeated call finds the same graph and its derivative.
        depth = _depth.get()
        sources = tuple(
            primitives.placeholder(value.shape, value.dtype, ("source", depth, i))
            for i, value in enumerate(values)
        )
        token = _depth.set(depth + 1)
        try:
            with scope("grad or jacobian"):
                replaced, named = trees.map_leaves(_private, (list(arguments), options))
                nests = trees.refill(chosen, map(trace, sources))
                for position, nest in zip(positions, nests, strict=True):
                    replaced[position] = nest
                result = node_of(function(*replaced, **named))
        finally:
            _depth.reset(token)
        found = _derive_at(derive, result, sources, tuple(values))
        nests = trees.refill(chosen, map(trace, found))
        return nests[0] if isinstance(argnums, int) else tuple(nests)

    @functools.wraps(function)
    def checked(*arguments: Any, **options: Any) -> Any:
        if not all(-len(arguments) <= position < len(arguments) for position in positions):
            raise ArgumentError(
                f"argnums is {argnums}, but the call has {len(arguments)} arguments."
            )
        if len({position % len(arguments) for position in positions}) < len(positions):
            raise ArgumentError(f"argnums must name each argument once, got {argnums}.")
        prepared = list(arguments)
        for position in positions:
            prepared[position] = _numbers_as_array(arguments[position])
        return derivative(*prepared, **options)

    return checked


def _private(value: Any) -> Any:
    """A handle of its own, so that assigning to it leaves the caller's array alone."""
    return value.copy() if isinstance(value, Tracer) else value


def _numbers_as_array(value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(x, int | float) for x in trees.leaves(value)):
        # Lists of unequal lengths, or of dicts, stay nests of scalars.
        with contextlib.suppress(ValueError, TypeError):
            return np.asarray(value, float)
    return value


@functools.lru_cache(maxsize=256)
def _derive_at(
    derive: Any, result: Node, sources: tuple[Node, ...], values: tuple[Node, ...]
) -> list[Node]:
    return replace(derive(result, sources), dict(zip(sources, values, strict=True)))


def grad(function: Function, argnums: int | Sequence[int] = 0) -> Function:
    """The compiled gradient of a function that returns a scalar, by reverse mode.

    It is taken with respect to the argument at `argnums`, and has that argument's shape and
    nesting; several positions give a tuple.
    """
    return _differentiate(function, argnums, _gradient)


def _gradient(result: Node, sources: tuple[Node, ...]) -> list[Node]:
    if result.shape:
        raise ShapeError(
            f"grad needs a function that returns a scalar, but it returned shape {result.shape}. "
            "Sum the result, or use jacobian."
        )
    return gradients(result, sources)


def jacobian(
    function: Function,
    mode: Literal["auto", "forward", "reverse"] = "auto",
    argnums: int | Sequence[int] = 0,
) -> Function:
    """The compiled Jacobian, of shape (*result.shape, *argument.shape).

    Forward mode costs a pass for each input, and reverse mode one for each output; `auto` takes
    the one with fewer passes.
    """
    if mode not in _JACOBIANS:
        raise ArgumentError(f'mode must be "auto", "forward" or "reverse", not {mode!r}.')
    return _differentiate(function, argnums, _JACOBIANS[mode])


def _size(node: Node) -> int:
    return math.prod(integers.resolve(size, {}, default=1 << 30) for size in node.shape)


def _along_basis(like: Node, linear: Callable[[Node], Node]) -> Node:
    """Apply a linear map to every unit array of a shape: (*like.shape, *image.shape)."""
    size = integers.product(like.shape)
    places = primitives.iota(size)
    identity = primitives.elementwise(Op.EQUAL, primitives.reshape(places, (size, 1)), places)
    basis = primitives.reshape(primitives.cast(identity, like.dtype), (size, *like.shape))
    direction = primitives.placeholder(like.shape, like.dtype)
    image = linear(direction)
    return primitives.reshape(vmap([image], {direction: basis}, size)[0], like.shape + image.shape)


def _forward_block(result: Node, source: Node) -> Node:
    columns = _along_basis(
        source, lambda change: rules.or_zeros(push_forward([result], {source: change})[0], result)
    )
    return primitives.transpose(columns, [*range(source.rank, columns.rank), *range(source.rank)])


def _reverse_block(result: Node, source: Node) -> Node:
    return _along_basis(
        result, lambda change: rules.or_zeros(pull_back([(result, change)], [source])[0], source)
    )


def _cheaper_block(result: Node, source: Node) -> Node:
    return (_forward_block if _size(source) <= _size(result) else _reverse_block)(result, source)


def _blocks(block: Any, result: Node, sources: tuple[Node, ...]) -> list[Node]:
    floating = promote([trace(result)], floating=True)[0]
    return [block(floating, source) for source in sources]


_JACOBIANS = {
    "auto": functools.partial(_blocks, _cheaper_block),
    "forward": functools.partial(_blocks, _forward_block),
    "reverse": functools.partial(_blocks, _reverse_block),
}
