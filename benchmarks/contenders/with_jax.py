"""JAX with Optax: a jitted step or a scan over the epoch, with donated buffers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import optax
from jax import lax
from jax import numpy as jnp

from benchmarks import description
from benchmarks.contenders.optimizers_in_jax import OPTIMIZERS
from benchmarks.description import (
    BatchNorm,
    Conv,
    Dense,
    Dropout,
    Layer,
    LayerNorm,
    Pool,
    Recurrent,
    Residual,
    Shape,
    Values,
    Workload,
)

_ACTIVATIONS: dict[str, Any] = {
    "linear": lambda x: x,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "leaky_relu": functools.partial(jax.nn.leaky_relu, negative_slope=description.LEAK),
}
_LOSSES: dict[str, Any] = {
    "sparse_categorical_crossentropy": optax.softmax_cross_entropy_with_integer_labels,
    "categorical_crossentropy": optax.softmax_cross_entropy,
    "binary_crossentropy": optax.sigmoid_binary_cross_entropy,
    "mse": optax.squared_error,
    "mae": lambda predicted, wanted: jnp.abs(predicted - wanted),
    "huber": optax.huber_loss,
}


def variants(workload: Workload) -> list[str]:
    if workload.on_gpu and jax.default_backend() == "cpu":
        return []
    if workload.task == "predict":
        return ["jit"]
    if workload.full_batch:
        return ["step", "scan"]
    if workload.is_recurrent:
        return ["step", "scan", "scan, unrolled"]
    # XLA runs convolutions inside a loop many times slower, so the scan would only waste minutes.
    if len(workload.input_shape) > 1:
        return ["step", "scan"] if workload.on_gpu else ["step"]
    # One flat vector of optimizer state helps small models, and ruins large ones.
    small = workload.weight_count < 50_000
    return ["step", "scan", "scan, unrolled", "scan, preshuffled" + ", flat" * small]


class _Pass:
    """One forward pass. It takes its weights in order, and collects the new moving moments."""

    def __init__(
        self, parameters: Sequence[Any], moments: Sequence[Any], key: Any = None, unroll: int = 1
    ) -> None:
        """A pass that has a random `key` is one of training."""
        self.parameters, self.moments, self.key = iter(parameters), iter(moments), key
        self.training = key is not None
        self.new_moments: list[Any] = []
        self.unroll = unroll

    def run(self, layers: Sequence[Layer], x: Any) -> Any:
        for layer in layers:
            activation = _ACTIVATIONS.get(layer.activation) or getattr(jax.nn, layer.activation)
            x = activation(self._layer(layer, x, x.shape[1:]))
        return x

    def _layer(self, layer: Layer, x: Any, shape: Shape) -> Any:
        match layer:
            case Dense():
                return x @ next(self.parameters) + next(self.parameters)
            case Conv():
                return _convolve(layer, x, next(self.parameters)) + next(self.parameters)
            case Pool(size=None):
                return (jnp.max if layer.kind == "max" else jnp.mean)(x, range(1, len(shape)))
            case Pool(size=int(size)):
                return _pool(layer.kind, size, x)
            case Recurrent():
                return self._recur(layer, x)
            case BatchNorm():
                return self._normalise(x)
            case LayerNorm():
                standard = jax.nn.standardize(x, epsilon=description.NORM_EPSILON)
                return standard * next(self.parameters) + next(self.parameters)
            case Dropout():
                return self._drop(x, layer.rate) if self.training else x
            case Residual():
                return x + self.run(layer.layers, x)
        return x.reshape(len(x), -1)

    def _drop(self, x: Any, rate: float) -> Any:
        self.key, key = jax.random.split(self.key)
        kept = jax.random.bits(key, x.shape, jnp.uint32) >= np.uint32(rate * 2**32)
        return jnp.where(kept, x * (1 / (1 - rate)), 0)

    def _recur(self, layer: Recurrent, x: Any) -> Any:
        kernel, recurrent, bias = (next(self.parameters) for _ in range(3))
        sigmoid, zeros = jax.nn.sigmoid, jnp.zeros((len(x), layer.units), x.dtype)

        def simple(state: Any, projected: Any) -> Any:
            return (jnp.tanh(projected + state[0] @ recurrent),)

        def gru(state: Any, projected: Any) -> Any:
            given, echo = (jnp.split(a, 3, -1) for a in (projected, state[0] @ recurrent + bias[1]))
            update, reset = sigmoid(given[0] + echo[0]), sigmoid(given[1] + echo[1])
            candidate = jnp.tanh(given[2] + reset * echo[2])
            return (candidate + update * (state[0] - candidate),)

        def lstm(state: Any, projected: Any) -> Any:
            admit, retain, candidate, emit = jnp.split(projected + state[0] @ recurrent, 4, -1)
            cell = sigmoid(retain) * state[1] + sigmoid(admit) * jnp.tanh(candidate)
            return (sigmoid(emit) * jnp.tanh(cell), cell)

        def step(state: Any, projected: Any) -> Any:
            state = {"SimpleRNN": simple, "GRU": gru, "LSTM": lstm}[layer.kind](state, projected)
            return state, state[0] if layer.sequences else None

        first = (zeros, zeros) if layer.kind == "LSTM" else (zeros,)
        projected = x.swapaxes(0, 1) @ kernel + jnp.atleast_2d(bias)[0]
        last, outputs = lax.scan(step, first, projected, unroll=self.unroll)
        return outputs.swapaxes(0, 1) if layer.sequences else last[0]

    def _normalise(self, x: Any) -> Any:
        mean, variance = old = next(self.moments), next(self.moments)
        if self.training:
            mean, variance = new = x.mean(range(x.ndim - 1)), x.var(range(x.ndim - 1))
            self.new_moments += optax.incremental_update(old, new, description.NORM_MOMENTUM)
        scale = next(self.parameters) * lax.rsqrt(variance + description.NORM_EPSILON)
        return (x - mean) * scale + next(self.parameters)


def _convolve(layer: Conv, x: Any, kernel: Any) -> Any:
    space, pads = "DHW"[: x.ndim - 2], layer.pads(x.shape[1:])
    if layer.filters:
        names = (f"N{space}C", f"{space}IO", f"N{space}C")
        strides = [layer.stride] * len(space)
        return lax.conv_general_dilated(x, kernel, strides, pads, dimension_numbers=names)
    # On a CPU, XLA's grouped convolution is far slower than a sum of shifted products.
    counts = description.output_shape(layer, x.shape[1:])[:-1]
    padded, total = jnp.pad(x, [(0, 0), *pads, (0, 0)]), 0
    for cell in np.ndindex(kernel.shape[:-2]):
        ends = zip(cell, counts, strict=True)
        region = [slice(at, at + (n - 1) * layer.stride + 1, layer.stride) for at, n in ends]
        total += padded[:, *region] * kernel[cell][:, 0]
    return total


def _pool(kind: str, size: int, x: Any) -> Any:
    """Windows that do not overlap are a reshape, whose gradient is faster than reduce_window's."""
    counts = [n // size for n in x.shape[1:-1]]
    cropped = x[:, *[slice(n * size) for n in counts]]
    cells = cropped.reshape(len(x), *[each for n in counts for each in (n, size)], -1)
    return (jnp.max if kind == "max" else jnp.mean)(cells, range(2, cells.ndim - 1, 2))


def _is_moment(layers: Sequence[Layer]) -> Iterator[bool]:
    """For each weight, whether it is a moving moment, which the optimizer leaves alone."""
    for layer in layers:
        if isinstance(layer, Residual):
            yield from _is_moment(layer.layers)
        yield from [False] * 2 * isinstance(layer, Dense | Conv | BatchNorm | LayerNorm)
        yield from [False] * 3 * isinstance(layer, Recurrent)
        yield from [True] * 2 * isinstance(layer, BatchNorm)


class Runner:
    def __init__(self, workload: Workload, variant: str, x: Values, y: Values) -> None:
        self.workload, self.variant = workload, variant
        jax.config.update("jax_enable_x64", workload.dtype == "float64")
        # In a recurrent model, it is the loop over time that gains from being unrolled.
        unroll = 4 if "unrolled" in variant else 1
        self.unroll_time, self.unroll_epoch = (unroll, 1) if workload.is_recurrent else (1, unroll)
        self.data = jnp.asarray(x), jnp.asarray(y)
        self.generator = np.random.default_rng(0)
        self.optimizer = OPTIMIZERS[workload.optimizer]()
        if "flat" in variant:
            self.optimizer = optax.flatten(self.optimizer)
        weights = list(zip(workload.weights(), _is_moment(workload.layers), strict=True))
        parameters, moments = ([jnp.array(w) for w, m in weights if m == kind] for kind in (0, 1))
        # On a CPU, this generator is the fastest of JAX's.
        key = jax.random.key(0, impl="unsafe_rbg")
        self.state = parameters, moments, self.optimizer.init(parameters), key
        work: Any = self._step if variant == "step" else self._epoch
        if workload.full_batch:
            work = self._update if variant == "step" else self._repeat
        self.advance = jax.jit(work, donate_argnums=0)
        self.forward = jax.jit(lambda p, m, x: _Pass(p, m).run(workload.layers, x))

    def _update(self, state: Any, batch: Any) -> Any:
        parameters, moments, slots, key = state

        def loss(parameters: Any) -> Any:
            forward = _Pass(parameters, moments, key, self.unroll_time)
            logits = forward.run(self.workload.layers, batch[0])
            mean = _LOSSES[self.workload.loss](logits, batch[1]).mean()
            return mean, (forward.new_moments, forward.key)

        gradients, (moments, key) = jax.grad(loss, has_aux=True)(parameters)
        updates, slots = self.optimizer.update(gradients, slots, parameters)
        return optax.apply_updates(parameters, updates), moments, slots, key

    def _repeat(self, state: Any, data: Any, epochs: Any) -> Any:
        return lax.fori_loop(0, epochs, lambda _, state: self._update(state, data), state)

    def _step(self, state: Any, data: Any, rows: Any) -> Any:
        return self._update(state, _gather(data, rows))

    def _epoch(self, state: Any, data: Any, order: Any) -> Any:
        if "preshuffled" in self.variant:
            step, items = self._update, _gather(data, order)
        else:
            step, items = (lambda state, batch: self._step(state, data, batch)), order
        return lax.scan(
            lambda *given: (step(*given), None), state, items, unroll=self.unroll_epoch
        )[0]

    def _calls(self, rows: int, epochs: int) -> Iterator[tuple[Any, ...]]:
        """What each call of `advance` takes, after the state and the data."""
        if self.workload.full_batch:
            yield from [()] * epochs if self.variant == "step" else [(epochs,)]
            return
        for _ in range(epochs):
            # NumPy shuffles many times faster than JAX does on a CPU.
            order = (
                self.generator.permutation(rows).astype(np.int32).reshape(-1, self.workload.batch)
            )
            yield from zip(order) if self.variant == "step" else [(order,)]

    def train(self, rows: int, epochs: int) -> None:
        for arguments in self._calls(rows, epochs):
            self.state = self.advance(self.state, self.data, *arguments)
        jax.block_until_ready(self.state)

    def predictor(self, x: Values) -> Callable[[], Any]:
        parameters, moments, *_ = self.state
        return lambda: np.asarray(self.forward(parameters, moments, x))


def _gather(data: Any, rows: Any) -> Any:
    return [array.at[rows].get(mode="promise_in_bounds") for array in data]
