"""Writes a graph of ONNX operators with the `onnx` package."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import checker, helper, numpy_helper

from briskfit.errors import LimitError
from briskfit.formats.onnx.operators import Operator, vector
from briskfit.graph import integers
from briskfit.graph.evaluator import evaluate
from briskfit.graph.nodes import Node, Op, walk
from briskfit.graph.scan import Scan
from briskfit.version import __version__

#: The first with bitwise operators.
OPSET = 18


def _value_info(name: str, node: Node) -> Any:
    """A symbol names its axis. An axis that is worked out from symbols is only said to vary."""
    shape = [
        size
        if isinstance(size, int)
        else str(size)
        if integers.as_atom(size) in size.leaves
        else None
        for size in node.shape
    ]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(node.dtype), shape)


def _is_constant(node: Node) -> bool:
    while node.op in (Op.RESHAPE, Op.TRANSPOSE):
        (node,) = node.inputs
    return node.op in (Op.CONSTANT, Op.TABLE)


class _File:
    """What a graph shares with the bodies of its loops."""

    def __init__(self, inputs: Mapping[str, Node], outputs: Iterable[str]) -> None:
        self._taken, self._numbers = {*inputs, *outputs}, itertools.count()
        #: For each symbol, the name and the axis of an input that has it.
        self.axes = {
            size: (name, i) for name, x in inputs.items() for i, size in enumerate(x.shape)
        }
        self.constants: dict[Node, Any] = {}

    def new_name(self, stem: str) -> str:
        names = (f"{stem}_{number}" for number in self._numbers)
        return next(name for name in names if name not in self._taken)

    def constant(self, node: Node) -> str:
        if node not in self.constants:
            (values,) = evaluate([node], {})
            self.constants[node] = numpy_helper.from_array(values, self.new_name("constant"))
        return self.constants[node].name


class _Graph:
    """The main graph or a loop's body. `names` has its inputs, and what it sees outside itself."""

    def __init__(self, file: _File, names: Mapping[Node, Any]) -> None:
        self._file, self._names = file, dict(names)
        self._nodes: list[Any] = []

    def finish(self, name: str, inputs: Mapping[str, Node], outputs: Mapping[str, Node]) -> Any:
        self._names |= {node: key for key, node in inputs.items()}
        for key, node in outputs.items():
            self._add("Identity", [self._name(node)], [key])
        sides = [[_value_info(*pair) for pair in side.items()] for side in (inputs, outputs)]
        return helper.make_graph(self._nodes, name, *sides)

    def _add(self, operator: str, inputs: Any, outputs: Any = None, **attributes: Any) -> Any:
        name = self._file.new_name(operator)
        self._nodes.append(
            helper.make_node(operator, inputs, outputs or [name], name, **attributes)
        )
        return outputs or name

    def _name(self, root: Node) -> Any:
        """The name of a value, after writing whatever it needs. A loop has a list of names."""
        if _is_constant(root):
            return self._file.constant(root)
        for node in walk([root], self._names):
            if node not in self._names and not _is_constant(node):
                self._names[node] = self._write(node)
        return self._names[root]

    def _write(self, node: Node) -> Any:
        operands, attribute = list(map(self._name, node.inputs)), node.attribute
        if isinstance(attribute, Operator):
            attributes = {
                key: helper.np_dtype_to_tensor_dtype(x) if isinstance(x, np.dtype) else x
                for key, x in attribute.attributes
            }
            return self._add(attribute.name, operands, **attributes)
        match node.op:
            case Op.EXTENT:
                name, axis = self._file.axes[attribute]
                return self._add("Shape", [name], start=axis, end=axis + 1)
            case Op.TRANSPOSE:
                return self._add("Transpose", operands, perm=attribute)
            case Op.RESHAPE:
                sizes = [size if isinstance(size, int) else -1 for size in node.shape]
                if sizes.count(-1) <= 1 and 0 not in sizes:
                    return self._add("Reshape", [*operands, self._name(vector(sizes))])
                shape = self._name(vector(node.shape))
                return self._add("Reshape", [*operands, shape], allowzero=1)
            case Op.SCAN:
                return self._scan(attribute, operands)
            case Op.RESULT:
                return operands[0][attribute]
        raise AssertionError(f"{node} was not translated.")

    def _scan(self, body: Scan, operands: list[str]) -> list[str]:
        new_name = self._file.new_name
        inputs = {new_name("step"): node for node in body.parameters}
        outputs = {new_name("next"): node for node in body.results}
        attributes = {
            "body": _Graph(self._file, self._names).finish(new_name("body"), inputs, outputs),
            "num_scan_inputs": body.sequences,
        }
        stacked = len(outputs) - body.carries
        if body.reverse:
            attributes["scan_input_directions"] = [1] * body.sequences
        if body.reverse and stacked:
            attributes["scan_output_directions"] = [1] * stacked
        results = [new_name("result") for _ in outputs]
        return self._add("Scan", operands[: body.varying], results, **attributes)


def serialise(name: str, inputs: Mapping[str, Node], outputs: Mapping[str, Node]) -> bytes:
    file = _File(inputs, outputs)
    graph = _Graph(file, {}).finish(name, inputs, outputs)
    size = sum(len(tensor.raw_data) for tensor in file.constants.values())
    if size > checker.MAXIMUM_PROTOBUF:
        raise LimitError(f"An ONNX file holds at most 2 GB, but {name} has {size:,} bytes.")
    graph.initializer.extend(file.constants.values())
    model = helper.make_model_gen_version(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="briskfit",
        producer_version=__version__,
    )
    return model.SerializeToString()
