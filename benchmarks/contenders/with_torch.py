"""PyTorch: tensors in memory, fused optimizers, functional calls, and either memory layout."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.nn import functional

from benchmarks import description
from benchmarks.contenders import THREADS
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

# Before any thread starts, so that all inherit it: decayed Adam moments would otherwise crawl.
torch.set_flush_denormal(True)

Step = Callable[[Any], Any]

_ACTIVATIONS: dict[str, Step] = {
    "relu": torch.relu_,
    "tanh": torch.tanh_,
    "sigmoid": torch.sigmoid_,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "elu": functional.elu_,
    "leaky_relu": lambda x: functional.leaky_relu_(x, description.LEAK),
    "softplus": functional.softplus,
    "softmax": lambda x: torch.softmax(x, -1),
}
_LOSSES: dict[str, Any] = {
    "sparse_categorical_crossentropy": functional.cross_entropy,
    "categorical_crossentropy": functional.cross_entropy,
    "binary_crossentropy": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,
}
_OPTIMIZERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "adam": (torch.optim.Adam, {"fused": True}),
    "adamw": (torch.optim.AdamW, {"fused": True, "weight_decay": description.WEIGHT_DECAY}),
    "sgd": (torch.optim.SGD, {"fused": True, "momentum": description.MOMENTUM}),
    "rmsprop": (torch.optim.RMSprop, {"foreach": True, "alpha": 0.9}),
    "adagrad": (torch.optim.Adagrad, {"fused": True, "initial_accumulator_value": 0.1}),
    "adamax": (torch.optim.Adamax, {"foreach": True, "eps": 1e-7}),
    "adadelta": (torch.optim.Adadelta, {"foreach": True, "rho": 0.95, "eps": 1e-7}),
    "rprop": (torch.optim.Rprop, {"foreach": True}),
}
_CHANNELS_LAST = {3: torch.channels_last, 4: torch.channels_last_3d}


def _gpu() -> str | None:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else None


def variants(workload: Workload) -> list[str]:
    if workload.optimizer not in _OPTIMIZERS:
        return []
    layouts = [", channels-last", ""] if len(workload.input_shape) in _CHANNELS_LAST else [""]
    places = list(filter(None, [_gpu()])) if workload.on_gpu else list(THREADS)
    return [place + layout for layout in layouts for place in places]


class Runner:
    def __init__(self, workload: Workload, variant: str, x: Values, y: Values) -> None:
        place, _, layout = variant.partition(", ")
        self.device = "cpu" if place in THREADS else place
        self.threads, self.workload = THREADS.get(place, 1), workload
        self.format = _CHANNELS_LAST[len(workload.input_shape)] if layout else None
        self.weights = map(self._tensor, workload.weights(channels_first=not layout))
        self.parameters: list[Any] = []
        self.forward = self._chain(workload.layers, workload.input_shape)
        self.x, self.y = self._stored(x), self._tensor(y)

    @functools.cached_property
    def optimizer(self) -> Any:
        make, settings = _OPTIMIZERS[self.workload.optimizer]
        return make(self.parameters, description.LEARNING_RATE, **settings)

    def _tensor(self, array: Values) -> Any:
        return torch.from_numpy(array).to(self.device)

    def _stored(self, x: Values) -> Any:
        """Rows whose memory is in the order that the model wants, so a batch is one plain copy."""
        tensor = self._tensor(x)
        as_given = self.format or self.workload.is_recurrent
        return tensor if as_given else tensor.movedim(-1, 1).contiguous()

    def _parameter(self, tensor: Any) -> Any:
        layout = self.format if tensor.ndim > 2 and self.format else torch.contiguous_format
        self.parameters.append(tensor.clone(memory_format=layout).requires_grad_())
        return self.parameters[-1]

    def _chain(self, layers: Sequence[Layer], shape: Shape) -> Step:
        steps = []
        for layer, given in description.with_shapes(layers, shape):
            steps.append(self._layer(layer, given))
            if layer.activation != "linear":
                steps.append(_ACTIVATIONS[layer.activation])

        def forward(x: Any) -> Any:
            for step in steps:
                x = step(x)
            return x

        return forward

    def _layer(self, layer: Layer, shape: Shape) -> Step:
        rank, weights = len(shape) - 1, self.weights
        match layer:
            case Dense():
                kernel, bias = self._parameter(next(weights).T), self._parameter(next(weights))
                return lambda x: functional.linear(x, kernel, bias)
            case Conv():
                return self._convolution(layer, shape)
            case Recurrent():
                return self._recurrence(layer, shape)
            case Pool(size=None):
                reduce = torch.amax if layer.kind == "max" else torch.mean
                return lambda x: reduce(x, list(range(2, 2 + rank)))
            case Pool():
                pool = getattr(functional, f"{'max' if layer.kind == 'max' else 'avg'}_pool{rank}d")
                return lambda x: pool(x, layer.size)
            case BatchNorm():
                scale, shift = self._parameter(next(weights)), self._parameter(next(weights))
                moments = next(weights), next(weights)
                settings = 1 - description.NORM_MOMENTUM, description.NORM_EPSILON
                return lambda x: functional.batch_norm(
                    x, *moments, scale, shift, torch.is_grad_enabled(), *settings
                )
            case LayerNorm():
                scale, shift = self._parameter(next(weights)), self._parameter(next(weights))
                return lambda x: functional.layer_norm(
                    x, shape, scale, shift, description.NORM_EPSILON
                )
            case Dropout():
                return lambda x: functional.dropout(x, layer.rate, torch.is_grad_enabled())
            case Residual():
                branch = self._chain(layer.layers, shape)
                return lambda x: x + branch(x)
        return lambda x: (x.movedim(1, -1) if self.format else x).flatten(1)

    def _convolution(self, layer: Conv, shape: Shape) -> Step:
        order = (0, 1) if layer.filters else (1, 0)
        kernel = self._parameter(next(self.weights).movedim((-1, -2), order))
        convolve = functools.partial(
            getattr(functional, f"conv{len(shape) - 1}d"),
            weight=kernel,
            bias=self._parameter(next(self.weights)),
            stride=layer.stride,
            padding=[before for before, _ in layer.pads(shape)],
            groups=1 if layer.filters else shape[-1],
        )
        # PyTorch pads both ends alike, so the odd cell of a strided `same` costs it a copy.
        odd = [n for before, after in layer.pads(shape)[::-1] for n in (0, after - before)]
        return (lambda x: convolve(functional.pad(x, odd))) if any(odd) else convolve

    def _recurrence(self, layer: Recurrent, shape: Shape) -> Step:
        kernel, recurrent, bias = (next(self.weights) for _ in range(3))
        make = getattr(torch.nn, layer.kind.removeprefix("Simple"))
        module = make(shape[1], layer.units, batch_first=True, dtype=kernel.dtype)
        # PyTorch's GRU has the first two gates the other way round, and the others a second bias.
        order, biases = (
            ([1, 0, 2], bias)
            if layer.kind == "GRU"
            else ([*range(layer.width // layer.units)], (bias, 0 * bias))
        )
        given = (kernel.T, recurrent.T, *biases)
        for parameter, values in zip(module.to(self.device).parameters(), given, strict=True):
            parameter.data.copy_(values.unflatten(0, (len(order), -1))[order].flatten(0, 1))
        module.bias_hh_l0.requires_grad_(layer.kind == "GRU")
        self.parameters += [each for each in module.parameters() if each.requires_grad]
        return lambda x: module(x)[0] if layer.sequences else module(x)[0][:, -1]

    def _model(self, rows: Any) -> Any:
        return self.forward(rows.movedim(-1, 1) if self.format else rows)

    def _batches(self, rows: int) -> Iterable[tuple[Any, Any]]:
        if self.workload.full_batch:
            return [(self.x, self.y)]
        order = torch.randperm(rows, device=self.device).view(-1, self.workload.batch)
        return ((self.x.index_select(0, each), self.y.index_select(0, each)) for each in order)

    def train(self, rows: int, epochs: int) -> None:
        torch.set_num_threads(self.threads)
        loss, optimizer = _LOSSES[self.workload.loss], self.optimizer
        for _ in range(epochs):
            for x, y in self._batches(rows):
                loss(self._model(x), y).backward()
                optimizer.step()
                for parameter in self.parameters:
                    parameter.grad = None
        getattr(torch, self.device).synchronize()

    def predictor(self, x: Values) -> Callable[[], Any]:
        torch.set_num_threads(self.threads)
        rows = self._stored(x)

        def predict() -> Any:
            with torch.inference_mode():
                return self._model(rows).numpy()

        def predict_on_gpu() -> Any:
            with torch.inference_mode():
                return self._model(self._stored(x)).cpu().numpy()

        return predict if self.device == "cpu" else predict_on_gpu
