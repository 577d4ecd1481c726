"""A model and its job as plain data, from which every contender builds the same thing.

Shapes leave out the batch and are channels-last; weights have Keras's order and layout.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]
Values: TypeAlias = np.ndarray[Any, Any]

LEARNING_RATE = 1e-3
MOMENTUM = 0.9
WEIGHT_DECAY = 0.01
#: Keras's defaults, which the other libraries are told to use.
NORM_MOMENTUM, NORM_EPSILON, LEAK = 0.99, 1e-3, 0.2


@dataclass(frozen=True)
class Dense:
    units: int
    activation: str = "linear"


@dataclass(frozen=True)
class Conv:
    """A convolution of the input's rank. With no `filters` it is depthwise."""

    filters: int | None
    size: int
    activation: str = "linear"
    stride: int = 1
    padding: Literal["valid", "same"] = "valid"

    def pads(self, shape: Shape) -> list[tuple[int, int]]:
        """The zeros before and after each spatial axis of the input."""
        totals = [max(self.size - 1 - (n - 1) % self.stride, 0) for n in shape[:-1]]
        return [(n // 2, n - n // 2) if self.padding == "same" else (0, 0) for n in totals]


@dataclass(frozen=True)
class Pool:
    """Windows that do not overlap. With no `size`, one window covers everything."""

    kind: Literal["max", "average"] = "max"
    size: int | None = 2
    activation: str = "linear"


@dataclass(frozen=True)
class BatchNorm:
    activation: str = "linear"


@dataclass(frozen=True)
class LayerNorm:
    activation: str = "linear"


@dataclass(frozen=True)
class Dropout:
    rate: float
    activation: str = "linear"


@dataclass(frozen=True)
class Flatten:
    activation: str = "linear"


@dataclass(frozen=True)
class Recurrent:
    """Keras's layer over (time, features). It gives its last output, or with `sequences` all."""

    kind: Literal["SimpleRNN", "GRU", "LSTM"]
    units: int
    sequences: bool = False
    activation: str = "linear"

    @property
    def width(self) -> int:
        """Of all the gates together."""
        return self.units * {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}[self.kind]


@dataclass(frozen=True)
class Residual:
    """x + layers(x)."""

    layers: tuple[Layer, ...]
    activation: str = "linear"


Layer: TypeAlias = (
    Dense | Conv | Pool | BatchNorm | LayerNorm | Dropout | Flatten | Recurrent | Residual
)


def output_shape(layer: Layer, shape: Shape) -> Shape:
    match layer:
        case Recurrent(sequences=True):
            return (shape[0], layer.units)
        case Dense() | Recurrent():
            return (layer.units,)
        case Conv():
            padded = [n + sum(pad) for n, pad in zip(shape, layer.pads(shape), strict=False)]
            space = [(n - layer.size) // layer.stride + 1 for n in padded]
            return (*space, layer.filters or shape[-1])
        case Pool():
            return (*[n // layer.size for n in shape[:-1]], shape[-1]) if layer.size else shape[-1:]
        case Flatten():
            return (math.prod(shape),)
    return shape


def with_shapes(layers: Sequence[Layer], shape: Shape) -> Iterator[tuple[Layer, Shape]]:
    """Each layer with the shape of its input."""
    for layer in layers:
        yield layer, shape
        shape = output_shape(layer, shape)


def _flattened(layers: Sequence[Layer], shape: Shape) -> Iterator[tuple[Layer, Shape]]:
    for layer, given in with_shapes(layers, shape):
        yield from (
            _flattened(layer.layers, given) if isinstance(layer, Residual) else [(layer, given)]
        )


def _kernel_shape(layer: Dense | Conv, shape: Shape) -> Shape:
    if isinstance(layer, Dense):
        return (shape[0], layer.units)
    return (*[layer.size] * (len(shape) - 1), shape[-1], layer.filters or 1)


def _products(layer: Layer, shape: Shape) -> list[int]:
    """The multiplications with each of the layer's kernels, for one sample."""
    if isinstance(layer, Recurrent):
        return [shape[0] * depth * layer.width for depth in (shape[1], layer.units)]
    if isinstance(layer, Dense | Conv):
        return [math.prod(_kernel_shape(layer, shape) + output_shape(layer, shape)[:-1])]
    return []


@dataclass(frozen=True)
class Workload:
    """Training runs on logits, shuffled. Prediction takes `batch` rows a call."""

    name: str
    input_shape: Shape
    layers: tuple[Layer, ...]
    batch: int
    loss: str = "sparse_categorical_crossentropy"
    optimizer: str = "adam"
    task: Literal[
        "train", "predict", "custom", "estimator", "cold start", "warm start", "memory"
    ] = "train"
    #: The ratio to reach. If none, twice the fastest peer or 80% of peak, whichever is less.
    target: float | None = None
    dtype: str = "float32"
    #: Whether the data is one batch, which nobody needs to shuffle.
    full_batch: bool = False
    #: Where briskfit runs, and whether its peers must use a GPU to be on the same hardware.
    device: str = "cpu"
    on_gpu: bool = False

    @property
    def steps(self) -> list[tuple[Layer, Shape]]:
        return list(with_shapes(self.layers, self.input_shape))

    @property
    def outputs(self) -> int:
        return output_shape(*self.steps[-1])[0]

    @property
    def is_recurrent(self) -> bool:
        return isinstance(self.layers[0], Recurrent)

    @property
    def weight_count(self) -> int:
        return sum(array.size for array in self.weights())

    @property
    def flops(self) -> int:
        """For one sample, counting only the products with weights."""
        layers = _flattened(self.layers, self.input_shape)
        costs = [2 * count for layer, shape in layers for count in _products(layer, shape)]
        # The backward pass has two products for each, but the data needs no gradient.
        return sum(costs) if self.task == "predict" else 3 * sum(costs) - costs[0]

    @property
    def rows(self) -> int:
        """The size of the data: that of MNIST, unless an epoch would be too long or too large."""
        if self.task == "predict" or self.full_batch:
            return self.batch
        if self.task.endswith("start"):
            return 32 * self.batch
        rows = min(60_000, 50_000_000 // math.prod(self.input_shape), 50 * 10**9 // self.flops)
        return min(max(rows // self.batch, 4), 4000) * self.batch

    def weights(self, channels_first: bool = False) -> list[Values]:
        """Starting weights. `channels_first` suits a model that flattens images in that order."""
        generator = np.random.default_rng(0)
        weights, flattened = [], None
        for layer, shape in _flattened(self.layers, self.input_shape):
            if isinstance(layer, Flatten) and channels_first:
                flattened = shape
            elif isinstance(layer, BatchNorm | LayerNorm):
                centres = (1, 0, 0, 1) if isinstance(layer, BatchNorm) else (1, 0)
                weights += [generator.uniform(x - 0.1, x + 0.1, shape[-1]) for x in centres]
            elif isinstance(layer, Recurrent):
                depths = (shape[1], layer.units)
                weights += [generator.normal(0, n**-0.5, (n, layer.width)) for n in depths]
                rows = (2,) if layer.kind == "GRU" else ()
                weights.append(generator.normal(0, 0.05, (*rows, layer.width)))
            elif isinstance(layer, Dense | Conv):
                sizes, width = _kernel_shape(layer, shape), output_shape(layer, shape)[-1]
                kernel = generator.normal(0, (width / math.prod(sizes)) ** 0.5, sizes)
                if flattened:
                    kernel = np.moveaxis(kernel.reshape(*flattened, -1), -2, 0).reshape(sizes)
                    flattened = None
                weights += [kernel, generator.normal(0, 0.05, width)]
        return [array.astype(self.dtype) for array in weights]

    def data(self, rows: int) -> tuple[Values, Values]:
        """Noisy targets that can be learnt in part, so that gradients neither vanish nor die."""
        generator = np.random.default_rng(1)
        x = generator.random((rows, *self.input_shape), np.dtype(self.dtype))
        x -= 0.5
        # What a recurrent layer read last is what it can learn from soonest.
        cues = (x[:, -1] if self.is_recurrent else x.reshape(rows, -1))[:, :8]
        scores = cues @ generator.normal(size=(cues.shape[1], self.outputs))
        scores += generator.normal(0, 0.5, scores.shape)
        if self.loss == "sparse_categorical_crossentropy":
            return x, scores.argmax(1)
        if self.loss == "categorical_crossentropy":
            scores = scores == scores.max(1, keepdims=True)
        return x, (scores > 0 if self.loss == "binary_crossentropy" else scores).astype(self.dtype)

    def __str__(self) -> str:
        model = f"{'×'.join(map(str, self.input_shape))}: {' '.join(map(_abbreviate, self.layers))}"
        recipe = "" if self.task == "predict" else f", {self.loss}, {self.optimizer}"
        batch = f"{'full ' * self.full_batch}batch {self.batch}"
        return f"{model}, {batch}{recipe}" + ", float64" * (self.dtype == "float64")


def _abbreviate(layer: Layer) -> str:
    match layer:
        case Dense():
            text = str(layer.units)
        case Conv():
            text = f"c{layer.filters}×{layer.size}" if layer.filters else f"depthwise{layer.size}"
            text += f"/{layer.stride}" * (layer.stride > 1) + "s" * (layer.padding == "same")
        case Pool():
            text = f"{layer.kind}{layer.size}" if layer.size else f"global-{layer.kind}"
        case Recurrent():
            text = f"{layer.kind}{layer.units}"
        case Dropout():
            text = f"dropout{layer.rate}"
        case Residual():
            text = f"+[{' '.join(map(_abbreviate, layer.layers))}]"
        case _:
            text = type(layer).__name__.lower()
    return text if layer.activation == "linear" else f"{text}({layer.activation})"
