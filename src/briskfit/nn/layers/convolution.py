"""Convolutions, plain and transposed, and what every kind of convolution shares."""

from __future__ import annotations

from typing import Any, ClassVar

from briskfit import ops
from briskfit.errors import ArgumentError, ShapeError
from briskfit.graph.convolution import checked_output_padding
from briskfit.graph.tracer import Array
from briskfit.graph.windows import checked_padding, per_axis
from briskfit.nn.arguments import whole
from briskfit.nn.layers.activation import Activation
from briskfit.nn.layers.spatial import Spatial
from briskfit.nn.tracing.symbolic import open_shape


class Convolution(Spatial, Activation):
    """activation(steepness · (convolution + bias)). Subclasses make the kernels and apply them.

    Each keyword `<weight>_initializer`, `_regularizer` and `_constraint` is kept under its name.
    Subclasses spell out their signatures, as Keras puts each one's arguments in another order.
    """

    #: The names that the kernels have in those keywords.
    _kernels: ClassVar[tuple[str, ...]] = ("kernel",)
    _may_be_causal: ClassVar[bool] = True

    def __init__(
        self,
        kernel_size: Any,
        strides: Any,
        padding: str,
        data_format: str | None,
        dilation_rate: Any,
        activation: Any,
        use_bias: bool,
        **options: Any,
    ) -> None:
        recipes = {
            role: (
                options.pop(f"{role}_initializer", "zeros" if role == "bias" else "glorot_uniform"),
                options.pop(f"{role}_regularizer", None),
                options.pop(f"{role}_constraint", None),
            )
            for role in (*self._kernels, "bias")
        }
        super().__init__(data_format, activation=activation, **options)
        for role, recipe in recipes.items():
            self._keep_recipe(role, *recipe)
        self.use_bias = bool(use_bias)
        with self._naming_errors():
            self.kernel_size = per_axis(kernel_size, self.rank, "kernel_size")
            self.strides = per_axis(strides, self.rank, "strides")
            self.dilation_rate = per_axis(dilation_rate, self.rank, "dilation_rate")
            self.padding = checked_padding(padding, self._may_be_causal and self.rank == 1)

    def _count(self, name: str, value: Any) -> int:
        with self._naming_errors():
            return whole(name, value)

    def _build_kernels(self, channels: int) -> int:
        """Make the kernels for inputs with that many channels, and say how many come out."""
        raise NotImplementedError

    def _convolve(self, inputs: Array, **geometry: Any) -> Array:
        """The sums before the bias. `geometry` has the keywords that `ops.conv` takes."""
        raise NotImplementedError

    def build(self, input_shape: Any) -> None:
        channels = input_shape[self._axes_of_shape(input_shape).channel]
        if not channels:
            raise ShapeError(
                f"{self.name} needs a fixed number of channels on axis {self.channel_axis}, got "
                f"shape {input_shape}. Give that axis a size in Input, or check data_format."
            )
        self._channels, filters = channels, self._build_kernels(channels)
        self.bias = self._add_by_recipe("bias", (filters,)) if self.use_bias else None

    def call(self, inputs: Array) -> Array:
        """Map (batch, *space, channels) to (batch, *new space, filters)."""
        if inputs.shape[self._axes_of(inputs).channel] != self._channels:
            raise ShapeError(
                f"{self.name} was built for {self._channels} channels on axis "
                f"{self.channel_axis}, got shape {open_shape(inputs)}."
            )
        with self._naming_errors():
            sums = self._convolve(
                inputs,
                strides=self.strides,
                padding=self.padding,
                data_format=self.data_format,
                dilation_rate=self.dilation_rate,
            )
        if self.bias is not None:
            after = self.rank if self.data_format == "channels_first" else 0
            sums = sums + self.bias.reshape(-1, *[1] * after)
        return super().call(sums)


class Conv(Convolution):
    """Slide `filters` windows of `kernel_size` over the input.

    The kernel is (*kernel_size, channels / groups, filters). With `groups`, channels and filters
    are split into that many equal parts, and each part of the filters sees one of the channels.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        **options: Any,
    ) -> None:
        geometry = (kernel_size, strides, padding, data_format, dilation_rate)
        super().__init__(*geometry, activation, use_bias, **options)
        self.filters, self.groups = self._count("filters", filters), self._count("groups", groups)
        if self.filters % self.groups:
            raise ArgumentError(
                f"In {self.name}: groups must divide filters={filters}, got {groups}."
            )

    def _build_kernels(self, channels: int) -> int:
        if channels % self.groups:
            raise ShapeError(
                f"{self.name} cannot split {channels} channels into groups={self.groups}. "
                "Choose a divisor of the channels."
            )
        shape = (*self.kernel_size, channels // self.groups, self.filters)
        self.kernel = self._add_by_recipe("kernel", shape)
        return self.filters

    def _convolve(self, inputs: Array, **geometry: Any) -> Array:
        return ops.conv(inputs, self.kernel, **geometry)


class ConvTranspose(Convolution):
    """Spread each position over a window, so that `strides` enlarge the input.

    The kernel is (*kernel_size, filters, channels). A strided convolution maps several sizes to
    one, and `output_padding` picks among them.
    """

    _may_be_causal = False

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        output_padding: Any = None,
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        **options: Any,
    ) -> None:
        geometry = (kernel_size, strides, padding, data_format, dilation_rate)
        super().__init__(*geometry, activation, use_bias, **options)
        self.filters = self._count("filters", filters)
        with self._naming_errors():
            self.output_padding = checked_output_padding(output_padding, self.strides)

    def _build_kernels(self, channels: int) -> int:
        self.kernel = self._add_by_recipe("kernel", (*self.kernel_size, self.filters, channels))
        return self.filters

    def _convolve(self, inputs: Array, **geometry: Any) -> Array:
        extra = self.output_padding
        return ops.conv_transpose(inputs, self.kernel, output_padding=extra, **geometry)


class Conv1D(Conv):
    """Convolve (batch, steps, channels). With padding="causal", no step sees a later one."""

    rank = 1


class Conv2D(Conv):
    """Convolve (batch, height, width, channels)."""

    rank = 2


class Conv3D(Conv):
    """Convolve (batch, depth, height, width, channels)."""

    rank = 3


class Conv1DTranspose(ConvTranspose):
    rank = 1


class Conv2DTranspose(ConvTranspose):
    rank = 2


class Conv3DTranspose(ConvTranspose):
    rank = 3

    # Keras has `data_format` before `output_padding` in this one class.
    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        output_padding: Any = None,
        *others: Any,
        **options: Any,
    ) -> None:
        geometry = (kernel_size, strides, padding, output_padding, data_format)
        super().__init__(filters, *geometry, *others, **options)
