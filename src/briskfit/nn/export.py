"""Traces a network for inference, and writes it as ONNX."""

from __future__ import annotations

import numpy as np

from briskfit.errors import ArgumentError, TraceError
from briskfit.files import FilePath, as_path, write_atomically
from briskfit.formats.onnx import to_onnx
from briskfit.graph import integers, ragged, trees
from briskfit.graph.nodes import DType, Node, walk
from briskfit.graph.program import ROWS
from briskfit.nn.arguments import unique
from briskfit.nn.models.network import Network
from briskfit.nn.programs.predictions import trace_prediction
from briskfit.nn.tracing.forward import KEY
from briskfit.nn.tracing.symbolic import Symbolic, stand_in


def _placeholder(wanted: Symbolic, width: DType) -> Node:
    dtype = np.promote_types(wanted.dtype, width) if wanted.dtype.kind == "f" else wanted.dtype
    return stand_in(wanted.shape, dtype).node


def export(network: Network, path: FilePath) -> None:
    if as_path(path).suffix.lower() != ".onnx":
        raise ArgumentError(
            f"export writes ONNX, so the name must end in .onnx; got {str(path)!r}. "
            "For a file that briskfit can load again, use save."
        )
    width = np.dtype(network.dtype)
    inputs = [_placeholder(wanted, width) for wanted in network.inputs]
    forward, results, _ = trace_prediction(network, inputs)
    outputs = trees.leaves(results)
    if KEY in walk(outputs):
        raise TraceError(
            f"{network.name} draws random numbers when it predicts, which cannot be exported. "
            "Remove training=True from the calls of its Dropout and noise layers."
        )
    # In ONNX, inputs and outputs cannot share a name.
    names = network.input_names
    for name in network.output_names:
        names.append(unique(name, names))
    batch = dict.fromkeys(integers.leaves(ROWS), integers.symbol("batch"))
    named = list(zip(names, ragged.resize(inputs + outputs, batch), strict=True))
    sides = dict(named[: len(inputs)]), dict(named[len(inputs) :])
    write_atomically(path, to_onnx(network.name, *sides, forward.known_values()))
