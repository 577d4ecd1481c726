"""The script that briskfit and Keras share: only the import differs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from benchmarks import description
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

_LOSSES = {
    "sparse_categorical_crossentropy": "SparseCategoricalCrossentropy",
    "categorical_crossentropy": "CategoricalCrossentropy",
    "binary_crossentropy": "BinaryCrossentropy",
}
_OPTIMIZERS: dict[str, tuple[str, dict[str, float]]] = {
    "adam": ("Adam", {"epsilon": 1e-8}),
    "adamw": ("AdamW", {"epsilon": 1e-8, "weight_decay": description.WEIGHT_DECAY}),
    "sgd": ("SGD", {"momentum": description.MOMENTUM}),
    "rmsprop": ("RMSprop", {}),
    "adagrad": ("Adagrad", {}),
    "adamax": ("Adamax", {}),
    "adadelta": ("Adadelta", {}),
    "rprop": ("RProp", {}),
    "quickprop": ("Quickprop", {}),
}


class KerasStyleRunner:
    def __init__(
        self,
        library: Any,
        workload: Workload,
        data: tuple[Values, Values],
        functions: dict[str, Callable[..., Any]],
        **options: Any,
    ) -> None:
        """`functions` replace activations and losses by name; `options` go to `compile`."""
        self.layers, self.functions = library.layers, functions
        self.data, self.batch = data, workload.batch
        outputs = inputs = library.Input(workload.input_shape)
        for layer, shape in workload.steps:
            outputs = self._apply(layer, shape, outputs)
        width = {} if workload.dtype == "float32" else {"dtype": workload.dtype}
        self.model = library.Model(inputs, outputs, **width)
        self.model.set_weights(workload.weights())
        if workload.task != "predict":
            loss = functions.get(workload.loss, workload.loss)
            if loss in _LOSSES:
                loss = getattr(library.losses, _LOSSES[workload.loss])(from_logits=True)
            name, settings = _OPTIMIZERS[workload.optimizer]
            optimizer = getattr(library.optimizers, name)(description.LEARNING_RATE, **settings)
            self.model.compile(optimizer, loss, **options)

    def _apply(self, layer: Layer, shape: Shape, x: Any) -> Any:
        layers, rank = self.layers, len(shape) - 1
        activation = self.functions.get(layer.activation, layer.activation)
        match layer:
            case Dense():
                return layers.Dense(layer.units, activation)(x)
            case Conv():
                name, filters = (
                    ("Conv", [layer.filters]) if layer.filters else ("DepthwiseConv", [])
                )
                make = getattr(layers, f"{name}{rank}D")
                options = {"strides": layer.stride, "padding": layer.padding}
                return make(*filters, layer.size, activation=activation, **options)(x)
            case Pool():
                name = f"{'' if layer.size else 'Global'}{layer.kind.title()}Pooling{rank}D"
                x = getattr(layers, name)(*[layer.size] * bool(layer.size))(x)
            case Recurrent():
                x = getattr(layers, layer.kind)(layer.units, return_sequences=layer.sequences)(x)
            case LayerNorm():
                x = layers.LayerNormalization()(x)
            case Dropout():
                x = layers.Dropout(layer.rate)(x)
            case BatchNorm():
                x = layers.BatchNormalization()(x)
            case Residual():
                branch = x
                for inner, given in description.with_shapes(layer.layers, shape):
                    branch = self._apply(inner, given, branch)
                x = layers.Add()([x, branch])
            case _:
                x = layers.Flatten()(x)
        return x if activation == "linear" else layers.Activation(activation)(x)

    def train(self, rows: int, epochs: int) -> None:
        x, y = self.data
        self.model.fit(x[:rows], y[:rows], batch_size=self.batch, epochs=epochs, verbose=0)
