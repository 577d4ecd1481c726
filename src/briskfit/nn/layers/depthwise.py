"""Convolutions that filter each channel by itself."""

from __future__ import annotations

from typing import Any

from briskfit import ops
from briskfit.graph.tracer import Array
from briskfit.nn.layers.convolution import Convolution


class DepthwiseConv(Convolution):
    """Filter each channel with `depth_multiplier` windows of its own.

    The kernel is (*kernel_size, channels, depth_multiplier).
    """

    _kernels = ("depthwise",)

    def __init__(
        self,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        **options: Any,
    ) -> None:
        geometry = (kernel_size, strides, padding, data_format, dilation_rate)
        super().__init__(*geometry, activation, use_bias, **options)
        self.depth_multiplier = self._count("depth_multiplier", depth_multiplier)

    def _build_kernels(self, channels: int) -> int:
        shape = (*self.kernel_size, channels, self.depth_multiplier)
        self.kernel = self._add_by_recipe("depthwise", shape, "depthwise_kernel")
        return channels * self.depth_multiplier

    def _convolve(self, inputs: Array, **geometry: Any) -> Array:
        return ops.depthwise_conv(inputs, self.kernel, **geometry)


class SeparableConv(Convolution):
    """A depthwise convolution, and then a pointwise one that mixes its channels into `filters`.

    The kernels are (*kernel_size, channels, depth_multiplier) and
    (1, ..., channels · depth_multiplier, filters).
    """

    _kernels = ("depthwise", "pointwise")

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        depth_multiplier: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        **options: Any,
    ) -> None:
        geometry = (kernel_size, strides, padding, data_format, dilation_rate)
        super().__init__(*geometry, activation, use_bias, **options)
        self.filters = self._count("filters", filters)
        self.depth_multiplier = self._count("depth_multiplier", depth_multiplier)

    def _build_kernels(self, channels: int) -> int:
        first = (*self.kernel_size, channels, self.depth_multiplier)
        second = (*[1] * self.rank, channels * self.depth_multiplier, self.filters)
        self.depthwise_kernel = self._add_by_recipe("depthwise", first, "depthwise_kernel")
        self.pointwise_kernel = self._add_by_recipe("pointwise", second, "pointwise_kernel")
        return self.filters

    def _convolve(self, inputs: Array, **geometry: Any) -> Array:
        return ops.separable_conv(inputs, self.depthwise_kernel, self.pointwise_kernel, **geometry)


class DepthwiseConv1D(DepthwiseConv):
    rank = 1


class DepthwiseConv2D(DepthwiseConv):
    rank = 2


class SeparableConv1D(SeparableConv):
    rank = 1


class SeparableConv2D(SeparableConv):
    rank = 2
