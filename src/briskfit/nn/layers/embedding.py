"""Where sequences enter a model: a vector for each token, and masks over padding."""

from __future__ import annotations

from typing import Any

import numpy as np

from briskfit.graph import primitives
from briskfit.graph.nodes import INT32
from briskfit.graph.tracer import Array, node_of, trace
from briskfit.nn.arguments import real, whole
from briskfit.nn.layers.base import Layer
from briskfit.nn.tracing import masks
from briskfit.nn.tracing.forward import Lookup, active


class Embedding(Layer):
    """Map whole numbers below `input_dim` to rows of a table, on a new last axis.

    With `mask_zero`, token 0 is padding, which all later layers and the loss leave out.
    `weights` is a table to start from. `input_length` gives a model its input's shape.
    """

    autocast = False
    #: Tells a model to check the data's tokens against the `Lookup` that `call` records.
    _looks_up = True

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        *,
        mask_zero: bool = False,
        weights: Any = None,
        input_length: int | None = None,
        **options: Any,
    ) -> None:
        if input_length is not None:
            options["input_shape"] = (input_length,)
        super().__init__(**options)
        self.input_dim = whole("input_dim", input_dim)
        self.output_dim = whole("output_dim", output_dim)
        self.mask_zero = bool(mask_zero)
        self._keep_recipe(
            "embeddings", embeddings_initializer, embeddings_regularizer, embeddings_constraint
        )
        if weights is not None:
            self.build(None)
            self.set_weights(weights if np.ndim(weights) == 3 else [weights])

    def build(self, input_shape: Any = None) -> None:
        if not self.built:
            self.embeddings = self._add_by_recipe("embeddings", (self.input_dim, self.output_dim))

    def call(self, inputs: Array) -> Array:
        """Map (batch, ...) tokens to (batch, ..., output_dim)."""
        self._one_array(inputs)
        if (forward := active.get()) is not None:
            # Compiled code reads zeros beyond the table, so the data's tokens are checked first.
            forward.lookups += (Lookup(inputs.node, self.input_dim, self.name),)
        tokens = trace(node_of(inputs, INT32))
        if self.mask_zero:
            tokens = masks.hide(tokens, tokens != 0, self.name)
        return trace(primitives.gather(self.embeddings.node, tokens.node))

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return np.not_equal(inputs, 0) if self.mask_zero else None

    @property
    def _sets_mask(self) -> bool:
        return self.mask_zero


class Masking(Layer):
    """Steps whose values all equal `mask_value` are padding, which later layers leave out."""

    _sets_mask = True

    def __init__(self, mask_value: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.mask_value = real("mask_value", mask_value)

    def call(self, inputs: Array) -> Array:
        self._one_array(inputs, 3)
        if self.data_format == "channels_first":
            steps = np.moveaxis(inputs, 1, -1)
            return np.moveaxis(masks.hide(steps, self.compute_mask(steps), self.name), -1, 1)
        return masks.hide(inputs, self.compute_mask(inputs), self.name)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return np.any(np.not_equal(inputs, self.mask_value), tuple(range(2, inputs.ndim)))
