"""FANN's text formats, read into plain arrays: `.train` for data and `.net` for networks."""

from __future__ import annotations

import itertools
import json
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from briskfit.errors import FileFormatError
from briskfit.files import FilePath, accessing, as_path

Values = NDArray[Any]

_NEURONS = "neurons (num_inputs, activation_function, activation_steepness)"
_CONNECTIONS = "connections (connected_to_neuron, weight)"
_PUNCTUATION = str.maketrans("(),", "   ")


class Scaling(NamedTuple):
    """A network sees raw · scale + offset in place of raw values."""

    scale: Values
    offset: Values


class Net(NamedTuple):
    """A network whose neurons are numbered from 0 through all layers, bias neurons included."""

    #: The numbers of each layer's neurons, from the inputs to the outputs, less its bias neuron.
    layers: list[range]
    #: For each neuron.
    activations: Values
    steepnesses: Values
    #: For each connection.
    sources: Values
    targets: Values
    weights: Values
    #: For the inputs and for the outputs, if the file has them.
    scalings: tuple[Scaling, Scaling] | None


def read_text(path: FilePath) -> str:
    with accessing(path := as_path(path), "read"):
        content = path.read_bytes()
    # This tells UTF-8 from the UTF-16 that Windows tools write, in any text that starts in ASCII.
    return content.decode(json.detect_encoding(content), errors="replace")


def _is_number(word: str) -> bool:
    try:
        return bool(np.isfinite(float(word)))
    except ValueError:
        return False


def _numbers(text: str, place: str, first_line: int = 1) -> Values:
    """The words of the text as finite floats."""
    try:
        values = np.array(text.split(), np.float64)
        if np.isfinite(values).all():
            return values
    except ValueError:
        pass
    line, word = next(
        (number, word)
        for number, line in enumerate(text.splitlines(), first_line)
        for word in line.split()
        if not _is_number(word)
    )
    raise FileFormatError(
        f"{place}, line {line}: expected a finite number, got {word[:40]!r}. "
        "Write numbers with a decimal point, and separate them by whitespace."
    )


def _are_counts(values: Values, least: int = 0) -> bool:
    return bool(((values == np.floor(values)) & (values >= least) & (values < 2**31)).all())


def read_train(path: FilePath) -> tuple[Values, Values]:
    """The inputs and the outputs in a `.train` file, as float64 arrays with a row for each pair."""
    values = _numbers(read_text(path), str(path))
    if len(values) < 3 or not _are_counts(values[:3], 1):
        raise FileFormatError(
            f"{path} must start with three positive integers: the numbers of rows, inputs and "
            f"outputs. Got {values[:3].tolist()}."
        )
    rows, inputs, outputs = map(int, values[:3])
    if len(values) - 3 != rows * (inputs + outputs):
        raise FileFormatError(
            f"{path} declares {rows} rows of {inputs} inputs and {outputs} outputs, which is "
            f"{rows * (inputs + outputs)} numbers, but holds {len(values) - 3}. Correct its first "
            "line, or look for a missing or extra value."
        )
    table = values[3:].reshape(rows, -1)
    return table[:, :inputs].copy(), table[:, inputs:].copy()


class _Fields:
    """The `key=value` lines of a `.net` file."""

    def __init__(self, path: FilePath) -> None:
        self.path = path
        lines = read_text(path).splitlines()
        version = next((line.strip() for line in lines if line.strip()), "")
        if version not in ("FANN_FLO_2.1", "FANN_FLO_2.0"):
            fixed = version.startswith("FANN_FIX")
            raise FileFormatError(
                f"{path} must start with FANN_FLO_2.1 or FANN_FLO_2.0, got {version[:40]!r}. "
                + "Fixed-point files are not supported. " * fixed
                + "Pass a network that fann_save wrote."
            )
        pairs = [line.partition("=") for line in lines]
        self.texts = {key.strip(): (n, text) for n, (key, _, text) in enumerate(pairs, 1)}

    def require(self, condition: Any, problem: str) -> None:
        if not condition:
            raise FileFormatError(f"{self.path} is damaged: {problem}. Save the network again.")

    def _text(self, key: str) -> tuple[int, str]:
        self.require(key in self.texts, f"it has no line that starts with {key}=")
        return self.texts[key]

    def numbers(self, key: str, count: int | None = None) -> Values:
        line, text = self._text(key)
        values = _numbers(text, str(self.path), line)
        self.require(count in (None, len(values)), f"{key} needs {count} values, got {len(values)}")
        return values

    def columns(self, key: str, rows: int, width: int) -> Values:
        """The columns of a list such as `(1, 0.5) (2, 0.25)`."""
        line, text = self._text(key)
        group = r"\((?:[^(),]++,)" + f"{{{width - 1}}}" + r"[^(),]++\)"
        found = len(re.findall(group, text))
        values = _numbers(text.translate(_PUNCTUATION), str(self.path), line)
        self.require(
            found == rows and len(values) == rows * width,
            f"line {line} must list {rows} {key.split()[0]} of {width} numbers each, got {found}",
        )
        return values.reshape(rows, width).T

    def scaling(self, side: str, count: int) -> Scaling:
        mean, deviation, least, factor = (
            self.numbers(f"scale_{name}_{side}", count)
            for name in ("mean", "deviation", "new_min", "factor")
        )
        constant = deviation == 0
        self.require((constant | (factor != 0)).all(), f"scale_factor_{side} has a 0")
        scale = np.where(constant, 1, factor / np.where(constant, 1, deviation))
        return Scaling(scale, np.where(constant, 0, factor + least - mean * scale))


def _layers(fields: _Fields) -> tuple[list[range], int]:
    """Each layer's neurons but its bias, and how many neurons there are in all."""
    (kind,), (count,) = fields.numbers("network_type", 1), fields.numbers("num_layers", 1)
    fields.require(kind in (0, 1), f"network_type must be 0 or 1, got {kind:g}")
    sizes = fields.numbers("layer_sizes", int(count))
    fields.require(len(sizes) > 1 and _are_counts(sizes), "layer_sizes needs two or more counts")
    ends = [0, *itertools.accumulate(map(int, sizes))]
    # In a shortcut net, the inputs' bias serves all layers.
    layers = [
        range(start, end - (kind == 0 or not start)) for start, end in itertools.pairwise(ends)
    ]
    fields.require(all(layers), "layer_sizes leaves a layer with no neurons")
    return layers, ends[-1]


def read_net(path: FilePath) -> Net:
    """The network in a `.net` file. Each connection is checked to lead to a later layer."""
    fields = _Fields(path)
    layers, neurons = _layers(fields)
    counts, activations, steepnesses = fields.columns(_NEURONS, neurons, 3)
    fields.require(
        _are_counts(counts) and _are_counts(activations),
        "each neuron's number of inputs and activation must be whole numbers",
    )
    sources, weights = fields.columns(_CONNECTIONS, int(counts.sum()), 2)
    targets = np.repeat(np.arange(neurons), counts.astype(int))
    starts = np.array([layer.start for layer in layers])
    own_starts = starts[np.searchsorted(starts, targets, "right") - 1]
    fields.require(
        _are_counts(sources) and (sources < own_starts).all(),
        "each connection must come from a neuron in an earlier layer",
    )
    scalings = None
    if "scale_included" in fields.texts and fields.numbers("scale_included", 1)[0]:
        scalings = fields.scaling("in", len(layers[0])), fields.scaling("out", len(layers[-1]))
    ids = activations.astype(int)
    return Net(layers, ids, steepnesses, sources.astype(int), targets, weights, scalings)
