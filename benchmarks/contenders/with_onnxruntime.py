"""ONNX Runtime, for prediction: its own fused operators, on data in its own layout."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks import description
from benchmarks.contenders import THREADS
from benchmarks.description import (
    BatchNorm,
    Conv,
    Dense,
    Layer,
    Pool,
    Residual,
    Shape,
    Values,
    Workload,
)


def variants(workload: Workload) -> list[str]:
    return list(THREADS) if workload.task == "predict" else []


class _Graph:
    def __init__(self, workload: Workload) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.weights = iter(workload.weights(channels_first=True))
        output = "x"
        for layer, shape in workload.steps:
            output = self._activated(layer, shape, output)
        *space, channels = workload.input_shape
        ends = [("x", [workload.batch, channels, *space]), (output, None)]
        first, last = (helper.make_tensor_value_info(x, TensorProto.FLOAT, n) for x, n in ends)
        graph = helper.make_graph(self.nodes, workload.name, [first], [last], self.constants)
        self.model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9
        )

    def _add(self, operator: str, *inputs: str | Values, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(value, f"w{len(self.constants)}"))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _activated(self, layer: Layer, shape: Shape, x: str) -> str:
        x = self._layer(layer, shape, x)
        match layer.activation:
            case "linear":
                return x
            case "silu":
                return self._add("Mul", x, self._add("Sigmoid", x))
            case "leaky_relu":
                return self._add("LeakyRelu", x, alpha=description.LEAK)
        return self._add(layer.activation.title(), x)

    def _layer(self, layer: Layer, shape: Shape, x: str) -> str:
        weights, rank = self.weights, len(shape) - 1
        match layer:
            case Dense():
                return self._add("Gemm", x, next(weights), next(weights))
            case Conv():
                kernel = np.moveaxis(next(weights), (-1, -2), (0, 1) if layer.filters else (1, 0))
                pads = np.transpose(layer.pads(shape)).ravel().tolist()
                options = {"strides": [layer.stride] * rank, "group": shape[-1] // kernel.shape[1]}
                return self._add("Conv", x, kernel, next(weights), pads=pads, **options)
            case Pool(size=None):
                return self._add("Flatten", self._add(f"Global{layer.kind.title()}Pool", x))
            case Pool():
                sizes = [layer.size] * rank
                return self._add(f"{layer.kind.title()}Pool", x, kernel_shape=sizes, strides=sizes)
            case BatchNorm():
                vectors = [next(weights) for _ in range(4)]
                return self._add(
                    "BatchNormalization", x, *vectors, epsilon=description.NORM_EPSILON
                )
            case Residual():
                branch = x
                for inner, given in description.with_shapes(layer.layers, shape):
                    branch = self._activated(inner, given, branch)
                return self._add("Add", x, branch)
        return self._add("Flatten", x)


class Runner:
    def __init__(self, workload: Workload, variant: str, x: Values, y: Values) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS[variant]
        model = _Graph(workload).model.SerializeToString()
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def predictor(self, x: Values) -> Callable[[], Any]:
        feed = {"x": np.ascontiguousarray(np.moveaxis(x, -1, 1))}
        return functools.partial(self.session.run, [self.session.get_outputs()[0].name], feed)
