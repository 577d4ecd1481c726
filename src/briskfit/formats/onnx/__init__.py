"""ONNX files from graphs. Only primitives are translated, so users' layers export as ours do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from briskfit.extras import needs_extra
from briskfit.formats.onnx.translation import Translator
from briskfit.graph.nodes import Node


def to_onnx(
    name: str,
    inputs: Mapping[str, Node],
    outputs: Mapping[str, Node],
    known: Mapping[Node, NDArray[Any]],
) -> bytes:
    """The file for a graph from named placeholders to named results.

    `known` has the values of all other placeholders. Symbolic extents stay free, by their names.
    """
    with needs_extra("onnx", "Exporting a model"):
        from briskfit.formats.onnx.writer import serialise

    translate = Translator(known)
    return serialise(name, inputs, {key: translate(node) for key, node in outputs.items()})
