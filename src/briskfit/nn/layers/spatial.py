"""The base of the layers that work on sequences, images or volumes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph.tracer import Array
from briskfit.graph.windows import Axes, axes_of_format
from briskfit.nn.layers.base import Layer
from briskfit.nn.tracing.symbolic import OpenShape, open_shape

_AXIS_NAMES = {1: "steps", 2: "height, width", 3: "depth, height, width"}


class Spatial(Layer):
    """A layer for inputs with a batch axis, `rank` spatial axes, and channels last or first."""

    rank: ClassVar[int]

    def __init__(self, data_format: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        with self._naming_errors():
            self.data_format = data_format

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        """Say in which layer a check failed, since the checks themselves know of no layers."""
        try:
            yield
        except (ArgumentError, ShapeError) as error:
            error.args = (f"In {self.name}: {error}",)
            raise

    def _axes_of_shape(self, shape: OpenShape) -> Axes:
        self._one_array(shape)
        if len(shape) == self.rank + 2:
            return axes_of_format(self.data_format, shape)
        space = _AXIS_NAMES[self.rank]
        form, widened = f"{space}, channels", "x[..., None]"
        if self.data_format == "channels_first":
            form, widened = f"channels, {space}", "x[:, None]"
        hint = "Reshape the input, or use the layer for that many dimensions."
        if len(shape) == self.rank + 1:
            hint = f"For one channel, as in greyscale images, pass {widened}."
        raise ShapeError(f"{self.name} needs (batch, {form}), got {shape}. {hint}")

    def _axes_of(self, inputs: Array) -> Axes:
        """Where the axes of `inputs` are, if it is one array of the right rank."""
        self._one_array(inputs)
        return self._axes_of_shape(open_shape(inputs))
