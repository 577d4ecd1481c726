"""Training steps, written straight on the graph, and their results by the NumPy evaluator."""

import math

import numpy as np
from numpy.testing import assert_allclose

from briskfit import ops
from briskfit.autodiff.reverse import gradients
from briskfit.backends.cpu.target import Target, host
from briskfit.graph import primitives
from briskfit.graph.evaluator import evaluate
from briskfit.graph.integers import symbol
from briskfit.graph.nodes import Op
from briskfit.graph.program import ROWS, Program
from briskfit.graph.tracer import trace, tracing

AVX2 = "+avx,+avx2,+fma,+sse4.1,+bmi2"
X86 = {
    "sse2": ("x86-64", "+sse2"),
    "avx2": ("haswell", AVX2),
    "avx512": ("skylake-avx512", AVX2 + ",+avx512f,+avx512bw,+avx512dq,+avx512vl"),
}


class NeonShaped(Target):
    """NEON's width and register count, in instructions that this machine can run."""

    vector_bytes, registers = 16, 32


def runnable_targets(cores=2):
    here = host()
    found = {"host": Target(here.triple, here.cpu, here.features, cores)}
    for name, (cpu, features) in X86.items() if here.is_x86 else ():
        if all(here.has(feature[1:]) for feature in features.split(",")):
            found[name] = Target(here.triple, cpu, features, cores)
    found["neon-shaped"] = NeonShaped(here.triple, here.cpu, here.features, cores)
    return found


class Step:
    """Momentum SGD on `loss(x, y, weight)`, where `weight(*shape)` makes a trainable array."""

    def __init__(self, loss, shape, hint, dtype=np.float64, stored=None, rate=0.05):
        self.shape, self.dtype, self.stored = shape, np.dtype(dtype), np.dtype(stored or dtype)
        random, self.initial = np.random.default_rng(0), {}

        def weight(*sizes):
            node = primitives.placeholder(sizes, dtype)
            self.initial[node] = (random.normal(size=sizes) / math.prod(sizes[:-1]) ** 0.5).astype(
                dtype
            )
            return trace(node)

        samples = symbol("samples")
        forms = [((samples, *shape), self.stored), ((samples,), dtype), ((samples,), np.int32)]
        inputs = [primitives.placeholder(*form) for form in forms]
        picks = primitives.along(Op.SLICE, inputs[2], 0, symbol("start"), ROWS)
        updates = {}
        with tracing(dtype):
            x, y = (trace(primitives.gather(data, picks)).astype(dtype) for data in inputs[:2])
            value = loss(x, y, weight).node
            weights = list(self.initial)
            for old, slope in zip(weights, gradients(value, weights), strict=True):
                velocity = primitives.placeholder(old.shape, dtype)
                self.initial[velocity] = np.zeros(old.shape, dtype)
                updates[velocity] = (0.9 * trace(velocity) + trace(slope)).node
                updates[old] = (trace(old) - rate * trace(updates[velocity])).node
        state, stepped = list(self.initial), ("start", "rows")
        self.program = Program(inputs, [value], state, updates, stepped, True, {"rows": hint})

    def data(self, batches, **symbols):
        random, count = np.random.default_rng(1), sum(batches)
        shape = [symbols.get(str(size), size) for size in self.shape]
        x = random.normal(size=(count, *shape))
        x = (x if self.stored.kind == "f" else np.abs(x) * 2).astype(self.stored)
        inputs = [
            x,
            random.normal(size=count).astype(self.dtype),
            random.permutation(count).astype("i4"),
        ]
        return inputs, {"start": np.cumsum([0, *batches[:-1]]), "rows": np.array(batches)}

    def run(self, backend, inputs, steps, threads=None):
        """The losses, the final state, and whether the run diverged."""
        state = [backend.tensor(values) for values in self.initial.values()]
        (losses,), diverged = backend.compile(self.program, state, threads).run(inputs, steps)
        return losses, [tensor.read() for tensor in state], diverged

    def check(self, backend, inputs, steps):
        program, values, expected = self.program, dict(self.initial), []
        symbols = program.bind([array.shape for array in inputs])
        for start, rows in zip(*(column.tolist() for column in steps.values()), strict=True):
            given = values | dict(zip(program.inputs, inputs, strict=True))
            loss, *new = evaluate(program.roots, given, symbols | {"start": start, "rows": rows})
            values.update(zip(program.updates, new, strict=True))
            expected.append(loss)
        losses, state, diverged = self.run(backend, inputs, steps)
        assert not diverged
        tolerance = 1e-9 if self.dtype == np.float64 else 1e-3
        for actual, wanted in zip([losses, *state], [expected, *values.values()], strict=True):
            assert_allclose(
                actual, wanted, rtol=0, atol=tolerance * (0.01 + np.max(np.abs(wanted)))
            )


def squared_error(hidden, y, weight):
    flat = hidden.reshape(hidden.shape[0], -1)
    return np.mean((np.tanh(flat @ weight(flat.shape[1])) - y) ** 2)


def dense(*widths):
    def loss(x, y, weight):
        for width in widths:
            x = np.maximum(x @ weight(x.shape[-1], width) + weight(width), 0)
        return squared_error(x, y, weight)

    return loss


def recurrent(x, y, weight, units=7):
    kernel = weight(units, 2 * units)

    def step(state, projected):
        gate, candidate = np.split(projected + state @ kernel, 2, axis=-1)
        state = ops.sigmoid(gate) * state + np.tanh(candidate)
        return state, state

    projected = np.swapaxes(x @ weight(x.shape[-1], 2 * units), 0, 1)
    last, states = ops.scan(step, np.zeros_like(y, shape=(y.shape[0], units)), projected)
    return squared_error(last + 0.1 * states.sum(0), y, weight)


def draw(seed):
    """A random network of odd shapes, and the shape of its input."""
    choose = np.random.default_rng(seed).choice
    rank = int(choose([0, 0, 1, 2, 2, 3]))
    space = [int(choose([5, 8, 13, 30][: 5 - rank])) for _ in range(rank)]
    shape = (*space, int(choose([1, 3, 8] if rank else [1, 3, 17, 64, 300])))

    def loss(x, y, weight):
        for _ in range(choose([1, 2, 3])):
            kind, channels = choose(["mix", "mix", "pool", "normalise", "branch"]), x.shape[-1]
            padding = choose(["same", "valid"]) if min(x.shape[1:-1], default=0) >= 3 else "same"
            size, stride = int(choose([1, 2, 3])), int(choose([1, 1, 2]))
            width = int(choose([1, 2, 6, 16, 19] if rank else [1, 7, 16, 33, 130, 400]))
            if kind == "normalise":
                axes = tuple(range(rank + 1)) if choose(2) else (-1,)
                x = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.1)
                x = x * weight(channels)
            elif kind == "branch":
                x = np.concatenate([x + np.tanh(x @ weight(channels, channels)), x[..., ::2]], -1)
            elif not rank:
                x = np.maximum(x @ weight(channels, width) + weight(width), 0)
            elif kind == "pool":
                pool = ops.max_pool if choose(2) else ops.avg_pool
                x = pool(x + weight(channels), size, stride, padding)
            else:
                depth, width = (channels, width) if choose(3) else (1, channels)
                x = ops.conv(x, weight(*[size] * rank, depth, width), stride, padding)
                x = np.tanh(x + weight(width))
        return squared_error(x, y, weight)

    return loss, shape
