"""The named rows of the benchmark, and the families of random ones."""

from __future__ import annotations

import math
import random
import re
from dataclasses import replace

from benchmarks.description import (
    BatchNorm,
    Conv,
    Dense,
    Dropout,
    Flatten,
    Layer,
    LayerNorm,
    Pool,
    Recurrent,
    Residual,
    Shape,
    Workload,
    output_shape,
)


def _dense(*widths: int, activation: str = "relu") -> tuple[Layer, ...]:
    return (*[Dense(width, activation) for width in widths[:-1]], Dense(widths[-1]))


def _convolutions(*pairs: tuple[int, int]) -> tuple[Layer, ...]:
    return (*[layer for pair in pairs for layer in (Conv(*pair, "relu"), Pool())], Flatten())


def _predicting(model: Workload, rows: int) -> Workload:
    layers = (*model.layers[:-1], replace(model.layers[-1], activation="softmax"))
    name, target = f"predict-{model.name}-{rows}", 2.0 if rows == 1 else None
    return Workload(name, model.input_shape, layers, rows, task="predict", target=target)


def _estimating(model: Workload, bits: int) -> Workload:
    """scikit-learn's default perceptron, on that model's data."""
    shape, layers = model.input_shape, _dense(100, model.outputs)
    name, target = f"mlp-{model.name}-{bits}", 8 if bits == 32 else 4
    return Workload(name, shape, layers, 200, task="estimator", target=target, dtype=f"float{bits}")


TINY = Workload("tiny", (8,), _dense(32, 32, 2), 32, target=5)
TABULAR = Workload("tabular", (54,), _dense(128, 128, 7), 64, target=3)
MNIST = Workload("mnist", (784,), _dense(128, 10), 32, target=2.5)
LENET = Workload(
    "lenet", (28, 28, 1), _convolutions((6, 5), (16, 5)) + _dense(120, 84, 10), 64, target=6.5
)

GROUPS = {
    "dense": [
        TINY,
        TABULAR,
        MNIST,
        Workload("wide", (784,), _dense(512, 512, 10), 256, target=1.15),
    ],
    "conv": [
        LENET,
        Workload(
            "convnet", (28, 28, 1), _convolutions((32, 3), (64, 3)) + _dense(10), 128, target=2.2
        ),
        Workload("conv1d", (128, 6), _convolutions((32, 7), (32, 5)) + _dense(6), 32, target=2.8),
        Workload(
            "conv3d", (16, 16, 16, 1), _convolutions((8, 3), (16, 3)) + _dense(4), 16, target=5
        ),
    ],
    "recurrent": [
        Workload("gru", (32, 12), (Recurrent("GRU", 64), Dense(9)), 32, target=3),
        Workload("lstm", (32, 12), (Recurrent("LSTM", 64), Dense(9)), 32, target=2),
    ],
    "predict": [_predicting(model, rows) for model in (TINY, MNIST, LENET) for rows in (1, 4096)],
    "start": [
        replace(TINY, name="cold-start", task="cold start", target=2),
        replace(TINY, name="warm-start", task="warm start", target=4),
    ],
    "memory": [replace(MNIST, name="memory", task="memory", target=None)],
    "MLPClassifier": [
        _estimating(model, bits) for model in (TINY, TABULAR, MNIST) for bits in (32, 64)
    ],
    "custom": [
        Workload(
            "custom",
            (54,),
            _dense(128, 128, 7, activation="silu"),
            64,
            "huber",
            task="custom",
            target=0.9,
        )
    ],
}
GROUPS["all"] = [workload for group in GROUPS.values() for workload in group]
ROWS = {workload.name: [workload] for workload in GROUPS["all"]} | GROUPS

ACTIVATIONS = ["relu", "tanh", "sigmoid", "gelu", "silu", "elu", "leaky_relu", "softplus"]
LOSSES = [
    "sparse_categorical_crossentropy",
    "categorical_crossentropy",
    "binary_crossentropy",
    "mse",
    "mae",
    "huber",
]
OPTIMIZERS = ["adam", "adamw", "sgd", "rmsprop", "adagrad", "adamax", "adadelta"]
FULL_BATCH_OPTIMIZERS = ["rprop", "quickprop", "adam"]
#: A longer step would make a race take minutes.
_MOST_STEP_FLOPS = 2 * 10**10


def named(name: str) -> list[Workload]:
    """A row, a group of rows, or a random model such as dense-0-3; nothing for another name."""
    if found := re.fullmatch(r"(dense|conv|recurrent)-(\d+)-(\d+)", name):
        return [draw(found[1], int(found[2]), int(found[3]))]
    return ROWS.get(name, [])


def draw(family: str, seed: int, number: int) -> Workload:
    """A model that depends only on these three, so that one of a series can be run again."""
    source = random.Random(f"{family} {seed} {number}")
    # The first entries are the most used in practice, so they are drawn more often.
    activation, loss, optimizer = (
        source.choice(names + names[:1] * 2) for names in (ACTIVATIONS, LOSSES, OPTIMIZERS)
    )
    shape, layers, batch = FAMILIES[family](source, activation)
    head = Dense(_size(source, 2 if "categorical" in loss else 1, 30))
    name, dtype = f"{family}-{seed}-{number}", "float64" if source.random() < 0.2 else "float32"
    model = Workload(name, shape, (*layers, head), batch, loss, optimizer, dtype=dtype)
    if family == "dense" and source.random() < 0.2:
        rows, optimizer = _size(source, 100, 30_000), source.choice(FULL_BATCH_OPTIMIZERS)
        model = replace(model, batch=rows, optimizer=optimizer, full_batch=True)
    return replace(model, batch=min(model.batch, _MOST_STEP_FLOPS // model.flops))


def _size(source: random.Random, least: int, most: int) -> int:
    """Uniform in its logarithm. Half of the sizes are powers of two, as people tend to choose."""
    exponent = source.uniform(math.log2(least), math.log2(most))
    return min(
        max(2 ** round(exponent) if source.random() < 0.5 else round(2**exponent), least), most
    )


def _draw_dense(source: random.Random, activation: str) -> tuple[Shape, list[Layer], int]:
    """From under 100 weights to about 5 million."""
    width, depth = _size(source, 6, 1400), source.randint(1, 4)
    batch = _size(source, 1, 4096)
    # One row has no batch statistics.
    norm = source.choice([None] * 5 + [LayerNorm, BatchNorm if batch > 1 else None])
    dropout = [Dropout(source.choice([0.1, 0.2, 0.5]))] * (source.random() < 0.25)
    layers: list[Layer] = []
    for _ in range(depth):
        units = _size(source, max(4, width // 2), width * 4 // 3)
        layers += [Dense(units), norm(activation)] if norm else [Dense(units, activation)]
        layers += dropout
    return (_size(source, 2, 1024),), layers, batch


def _draw_conv(source: random.Random, activation: str) -> tuple[Shape, list[Layer], int]:
    images = [(28, 28, 1), (32, 32, 3), (32, 32, 3), (45, 37, 2), (96, 96, 3)]
    first = shape = source.choice([(128, 6), (500, 1), *images, (16, 16, 16, 1), (12, 20, 20, 2)])
    layers: list[Layer] = []
    filters = _size(source, 4, 32)
    for _ in range(source.randint(2, 3)):
        if min(shape[:-1]) < 4:
            break
        for layer in _draw_block(source, shape, filters, activation, first=not layers):
            layers.append(layer)
            shape = output_shape(layer, shape)
        filters = min(2 * filters, 96)
    layers.append(Flatten() if math.prod(shape) < 4096 else Pool("average", None))
    if source.random() < 0.4:
        layers.append(Dense(_size(source, 16, 128), activation))
    if source.random() < 0.25:
        layers.append(Dropout(0.5))
    return first, layers, source.choice([4, 16, 32, 50, 64, 128, 256])


def _draw_block(
    source: random.Random, shape: Shape, filters: int, activation: str, first: bool
) -> list[Layer]:
    """Layers that halve the size of each spatial axis, or a little more."""
    # Keras's interface has no depthwise layer in three dimensions.
    extra = [] if first else ["residual", "depthwise"][: 1 if len(shape) == 4 else 2]
    kind, stride = source.choice(["plain", "normalised", *extra]), source.choice([1, 1, 2])
    size = source.choice([3, 3, 5]) if min(shape[:-1]) >= 10 else 3
    conv = Conv(filters, size, activation, stride, source.choice(["valid", "same"]))
    layers: list[Layer] = [conv]
    if kind == "normalised":
        layers = [replace(conv, activation="linear"), BatchNorm(activation)]
    elif kind == "depthwise":
        layers = [replace(conv, filters=None), Conv(filters, 1, activation)]
    elif kind == "residual":
        inner = Conv(shape[-1], 3, padding="same")
        layers = [Residual((replace(inner, activation=activation), inner), activation), conv]
    return layers + [Pool(source.choice(["max", "max", "average"]))] * (stride == 1)


def _draw_recurrent(source: random.Random, activation: str) -> tuple[Shape, list[Layer], int]:
    last = Recurrent(
        source.choice(["GRU", "GRU", "LSTM", "LSTM", "SimpleRNN"]), _size(source, 8, 256)
    )
    layers: list[Layer] = [replace(last, sequences=True)] * (source.random() < 0.3)
    layers.append(last)
    if source.random() < 0.4:
        layers.append(Dense(_size(source, 16, 128), activation))
    return (_size(source, 8, 128), _size(source, 1, 64)), layers, _size(source, 2, 256)


FAMILIES = {"dense": _draw_dense, "conv": _draw_conv, "recurrent": _draw_recurrent}
