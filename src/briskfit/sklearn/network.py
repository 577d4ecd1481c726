"""The compiled side of an estimator. Estimators keep only arrays, and borrow one of these."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from briskfit.autodiff.reverse import gradients
from briskfit.backends import get_backend
from briskfit.backends.protocol import Values
from briskfit.graph.tracer import trace
from briskfit.layers import Dense, Dropout, Input, Layer
from briskfit.models import Model, Sequential
from briskfit.nn.data.datasets import Dataset, Part
from briskfit.nn.objective import Head
from briskfit.nn.optimizers import SGD, Optimizer
from briskfit.nn.programs import builders
from briskfit.nn.programs.feeds import Feed
from briskfit.nn.programs.loops import Loop
from briskfit.nn.programs.plans import Device, Plan
from briskfit.nn.programs.predictions import Prediction
from briskfit.nn.programs.totals import Totals
from briskfit.nn.tracing.forward import Pass
from briskfit.nn.weights import Weight
from briskfit.sklearn.maths import ACTIVATIONS, PaperAdam, PenalisedLoss

#: Sparse rows are made dense this many values at a time.
_PIECE = 1 << 22
#: The rows that whole-data programs are planned for. One number serves all folds of a search.
_TYPICAL_ROWS = 256


class Rows(NamedTuple):
    """Checked data. `x` may be a CSR matrix, and `y` has class numbers or a column per output."""

    x: Any
    y: Values
    weights: Values | None

    def take(self, rows: Any) -> Rows:
        weights = None if self.weights is None else self.weights[rows]
        return Rows(self.x[rows], self.y[rows], weights)

    def dense(self) -> Rows:
        return self._replace(x=_dense(self.x))

    @property
    def dataset(self) -> Dataset:
        return Dataset([self.x], [self.y], [self.weights])

    @property
    def resident(self) -> list[Values]:
        """The arrays that programs are given again and again, and that a GPU should keep."""
        return [] if sparse.issparse(self.x) else self.dataset.arrays

    @property
    def total_weight(self) -> float:
        return len(self.y) if self.weights is None else float(self.weights.sum(dtype=np.float64))


def _dense(x: Any) -> Values:
    return x.toarray() if sparse.issparse(x) else x


def _pieces(x: Any, rows: int, multiple: int = 1) -> Iterator[slice]:
    """Runs of rows that may be dense at one time."""
    size = multiple * max(1, _PIECE // x.shape[1] // multiple) if sparse.issparse(x) else rows
    return (slice(start, start + size) for start in range(0, rows, size))


class Design(NamedTuple):
    """All that the forward pass depends on."""

    sizes: tuple[int, ...]
    hidden: str
    output: str
    dropout: float
    dtype: str
    device: str


class Network:
    """A perceptron that stops short of its output activation. Programs are made on first use."""

    def __init__(self, design: Design) -> None:
        self._device, self.dtype = Device(get_backend(design.device), None), np.dtype(design.dtype)
        layers: list[Layer] = []
        for units in design.sizes[1:-1]:
            layers += [Dense(units, ACTIVATIONS[design.hidden]), Dropout(design.dropout)]
        self._model = Sequential(
            [Input(design.sizes[:1]), *layers, Dense(design.sizes[-1])], dtype=design.dtype
        )
        #: The kernels, and then the biases.
        self.weights = [*self._model.weights[::2], *self._model.weights[1::2]]
        ends = itertools.accumulate(weight.size for weight in self.weights)
        self._flat_parts = [
            (slice(end - weight.size, end), weight.shape)
            for weight, end in zip(self.weights, ends, strict=True)
        ]
        self.loss = PenalisedLoss(design.output, self._model.weights[::2])
        self.optimizers: dict[str, Optimizer] = {"adam": PaperAdam(), "sgd": SGD()}
        self._plans: dict[Any, Any] = {}

    def slots(self, optimizer: Optimizer) -> list[Weight]:
        return [slot for weight in self.weights for slot in optimizer.slots(weight)]

    def write(self, weights: Sequence[Weight], arrays: Sequence[Values]) -> None:
        """As `assign`, without the copy and the checks that would outlast a small step."""
        for weight, array in zip(weights, arrays, strict=True):
            weight.tensor(self._device.backend).write(np.asarray(array, self.dtype))

    def write_flat(self, vector: Values) -> None:
        """Take all the kernels and biases from one vector."""
        self.write(self.weights, [vector[part].reshape(shape) for part, shape in self._flat_parts])

    def train(
        self, data: Rows, order: Values, batch_size: int, optimizer: Optimizer, key: int
    ) -> float:
        """One pass over the rows in `order`, and its mean loss."""
        total = 0.0
        for piece in _pieces(data.x, len(order), batch_size):
            part, picks = data, order[piece]
            if sparse.issparse(data.x):
                part, picks = data.take(picks).dense(), np.arange(len(picks), dtype=np.int32)
            rows, totals = Part(part.dataset, picks, batch_size, batch_size), Totals()
            loop = self._loop(rows.data, batch_size, optimizer)
            loop.run(rows, loop.arguments(key) or (), optimizer, totals)
            total += totals.logs()["loss"] * len(picks)
        return total / len(order)

    def _loop(self, data: Dataset, batch_size: int, optimizer: Optimizer) -> Loop:
        key = (optimizer.name, optimizer.structure(), batch_size, data.signature)
        if key not in self._plans:
            heads = [Head("output", self.loss, 1.0, {})]
            self._plans[key] = builders.training(
                self._device, self._model, heads, optimizer, data, batch_size
            )
        return self._plans[key]

    def loss_and_gradient(self, data: Rows, alpha: float) -> Values:
        """The loss of all rows as one batch, and after it the flattened gradients."""
        if not sparse.issparse(data.x):
            return self._differentiate(data, alpha)
        total: Any = 0.0
        for piece in _pieces(data.x, len(data.y)):
            part = data.take(piece).dense()
            # Each piece carries the share of the penalty that it has of the mean.
            share = part.total_weight / data.total_weight
            total += share * self._differentiate(part, alpha * share)
        return total

    def _differentiate(self, rows: Rows, alpha: float) -> Values:
        self.loss.set_alpha(alpha)
        data = rows.dataset
        plan = self._differentiation(data)
        results = plan.executable.call(*data.arrays, *(plan.arguments(0) or ()))
        return np.concatenate(results, axis=None, dtype=np.float64)

    def _differentiation(self, data: Dataset) -> Plan:
        if data.signature not in self._plans:
            with Pass(self.dtype).entered() as forward:
                feed = Feed(forward, data, "all")
                x, y, *weights = map(trace, feed.inputs)
                loss = self.loss(y, self._model(x), *weights).node
                outputs = [loss, *gradients(loss, [weight.placeholder for weight in self.weights])]
            self._plans[data.signature] = Plan(self._device, forward, feed, outputs, _TYPICAL_ROWS)
        return self._plans[data.signature]

    def sums(self, x: Any) -> Values:
        """What the last layer gives for each row, before its activation."""
        results = []
        for piece in _pieces(x, x.shape[0]):
            rows = _dense(x[piece])
            if "sums" not in self._plans:
                options = (Dataset([rows], [], []), _TYPICAL_ROWS, False, Model._outputs_for)
                self._plans["sums"] = Prediction(self._device, self._model, *options)
            results += self._plans["sums"].executable.call(rows)
        return results[0] if len(results) == 1 else np.concatenate(results)


def borrow(design: Design, parameters: Sequence[Values]) -> Network:
    """This thread's network of that design, with the given kernels and biases.

    Folds, candidates and calls of `partial_fit` then share one trace, as well as one compilation.
    """
    network = _network(design, threading.get_ident())
    network.write(network.weights, parameters)
    return network


@functools.lru_cache(maxsize=8)
def _network(design: Design, thread: int) -> Network:
    return Network(design)


def read(weights: Sequence[Weight]) -> list[Values]:
    return [weight.numpy() for weight in weights]
