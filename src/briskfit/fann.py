"""Networks and data from the files of FANN, the Fast Artificial Neural Network library."""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentError, FileFormatError, LimitError
from briskfit.files import FilePath
from briskfit.formats.fann_files import Net, read_net, read_train
from briskfit.layers import Concatenate, Input, Rescaling
from briskfit.models import Model
from briskfit.nn.layers.fann import FannNeurons
from briskfit.nn.tracing.symbolic import Symbolic

__all__ = ["FannNeurons", "load", "read_train"]

#: Sparse layers are stored whole, so a small file could ask for any amount of memory.
_MOST_WEIGHTS = 1 << 27
#: The activation that gives 1 for a sum of 0.
_THRESHOLD = 1


def load(
    path: FilePath,
    scale: bool = True,
    *,
    dtype: Any = "float32",
    seed: int | None = None,
) -> Model:
    """A model from a layered, sparse, shortcut or cascade `.net` file. Compile it to train it.

    If the file has scaling parameters, the model takes and gives raw values. With `scale=False`
    it leaves scaling to the caller, as `fann_run` does.
    """
    net = read_net(path)
    scalings = net.scalings if scale else None
    inputs = outputs = Input((len(net.layers[0]),), name="inputs")
    if scalings:
        factor, offset = scalings[0]
        outputs = Rescaling(factor.tolist(), offset.tolist(), name="scaled")(outputs)
    values, layers, room = [outputs], {}, _MOST_WEIGHTS
    for position in range(1, len(net.layers)):
        feeding = _feeding_layers(net, position)
        room -= sum(len(net.layers[each]) for each in feeding) * len(net.layers[position])
        if room < 0:
            raise LimitError(
                f"The layers in {path} would have over {_MOST_WEIGHTS} weights, counting absent "
                "connections. That is more than can be loaded."
            )
        try:
            layer, weights = _make_layer(net, position, feeding)
        except ArgumentError as error:
            raise FileFormatError(f"In layer {position} of {path}: {error}") from None
        layers[layer] = weights
        values.append(layer(_joined([values[each] for each in feeding], position)))
    outputs = values[-1]
    if scalings:
        factor, offset = scalings[1]
        outputs = Rescaling((1 / factor).tolist(), (-offset / factor).tolist(), name="raw")(outputs)
    model = Model(inputs, outputs, dtype=dtype, seed=seed)
    for layer, weights in layers.items():
        layer.set_weights(weights)
    return model


def _joined(values: list[Symbolic], position: int) -> Symbolic:
    return values[0] if len(values) == 1 else Concatenate(name=f"before_{position}")(values)


def _leading_to(net: Net, neurons: range) -> slice:
    """The connections that end at these neurons."""
    return slice(*np.searchsorted(net.targets, [neurons.start, neurons.stop]))


def _feeding_layers(net: Net, position: int) -> list[int]:
    """The layer before this one, and any earlier ones that have a shortcut to it."""
    sources = net.sources[_leading_to(net, net.layers[position])]
    earlier = [
        place
        for place, neurons in enumerate(net.layers[: position - 1])
        if ((sources >= neurons.start) & (sources < neurons.stop)).any()
    ]
    return [*earlier, position - 1]


def _make_layer(net: Net, position: int, feeding: list[int]) -> tuple[FannNeurons, list[Values]]:
    """A layer, and the values for its weights."""
    neurons = net.layers[position]
    own, feeders = _leading_to(net, neurons), [n for each in feeding for n in net.layers[each]]
    # Every source that is in no layer is a bias neuron, and takes the last row.
    rows = np.full(neurons.start, len(feeders))
    rows[feeders] = np.arange(len(feeders))
    cells = rows[net.sources[own]], net.targets[own] - neurons.start
    weights = np.zeros((len(feeders) + 1, len(neurons)))
    connected = np.zeros(weights.shape, bool)
    np.add.at(weights, cells, net.weights[own])
    connected[cells] = True
    # FANN takes any neuron without connections for a bias, whatever its activation says.
    functions = np.where(connected.any(0), net.activations[neurons], _THRESHOLD)
    steepnesses = np.where(connected.any(0), net.steepnesses[neurons], 1)
    sparse = not connected.all()
    layer = FannNeurons(functions.tolist(), steepnesses.tolist(), sparse, name=f"layer_{position}")
    return layer, [weights[:-1], weights[-1], *[connected] * sparse]
