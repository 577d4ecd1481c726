"""A learnt vector for each token."""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit.graph import primitives
from briskfit.graph.nodes import INT32
from briskfit.graph.tracer import Array, node_of, trace
from briskfit.nn import initializers, regularizers
from briskfit.nn.arguments import whole
from briskfit.nn.layers.base import Layer


class Embedding(Layer):
    """Map whole numbers below `input_dim` to rows of a table, on a new last axis.

    `weights` is a table to start from. `input_length` gives a model its input's shape.
    """

    autocast = False

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        *,
        weights: Any = None,
        input_length: int | None = None,
        **options: Any,
    ) -> None:
        if input_length is not None:
            options["input_shape"] = (input_length,)
        super().__init__(**options)
        self.input_dim = whole("input_dim", input_dim)
        self.output_dim = whole("output_dim", output_dim)
        self.embeddings_initializer = initializers.get(embeddings_initializer)
        self.embeddings_regularizer = regularizers.get(embeddings_regularizer)
        if weights is not None:
            self.build(None)
            self.set_weights(weights if np.ndim(weights) == 3 else [weights])

    def build(self, input_shape: Any = None) -> None:
        if not self.built:
            self.embeddings = self.add_weight(
                (self.input_dim, self.output_dim),
                self.embeddings_initializer,
                regularizer=self.embeddings_regularizer,
                name="embeddings",
            )

    def call(self, inputs: Array) -> Array:
        self._one_array(inputs)
        return trace(primitives.gather(self.embeddings.node, node_of(inputs, INT32)))
