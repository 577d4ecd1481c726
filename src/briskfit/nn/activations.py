"""Activation functions, for traced arrays and ordinary ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from briskfit import ops
from briskfit.errors import ArgumentTypeError, ShapeError
from briskfit.graph.functions import normal, rectifiers
from briskfit.graph.numpy_api.shapes import axes_of
from briskfit.graph.tracer import Array
from briskfit.nn.arguments import look_up

Activation = Callable[..., Array]


def linear(x: Array) -> Array:
    """x."""
    return x


def relu(
    x: Array, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Array:
    """x above `threshold`, negative_slope · (x - threshold) below, and at most `max_value`."""
    if negative_slope or threshold:
        x = np.where(x > threshold, x, negative_slope * (x - threshold))
    else:
        x = np.maximum(x, 0)
    return x if max_value is None else np.minimum(x, max_value)


def relu6(x: Array) -> Array:
    """x, clipped to [0, 6]."""
    return np.clip(x, 0, 6)


def leaky_relu(x: Array, negative_slope: float = 0.2) -> Array:
    """x above 0, and negative_slope · x below."""
    return relu(x, negative_slope)


def elu(x: Array, alpha: float = 1.0) -> Array:
    """x above 0, and alpha · (eˣ - 1) below."""
    return rectifiers.elu(x) if alpha == 1 else np.where(x > 0, x, alpha * rectifiers.elu(x))


def selu(x: Array) -> Array:
    """ELU, scaled so that a layer keeps a mean of 0 and a variance of 1."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


def gelu(x: Array, approximate: bool = False) -> Array:
    """x · Φ(x), or its usual approximation."""
    if approximate:
        return x * ops.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return normal.gelu(x)


def silu(x: Array) -> Array:
    """x · sigmoid(x)."""
    return rectifiers.silu(x)


def softplus(x: Array) -> Array:
    """log(1 + eˣ)."""
    return rectifiers.softplus(x)


def softsign(x: Array) -> Array:
    """x / (1 + |x|)."""
    return x / (1 + np.abs(x))


def mish(x: Array) -> Array:
    """x · tanh(softplus(x))."""
    return rectifiers.mish(x)


def sigmoid(x: Array) -> Array:
    """1 / (1 + e⁻ˣ)."""
    return ops.sigmoid(x)


def hard_sigmoid(x: Array) -> Array:
    """x / 6 + 1/2, clipped to [0, 1]."""
    return np.clip(x / 6 + 0.5, 0, 1)


def tanh(x: Array) -> Array:
    """The hyperbolic tangent."""
    return np.tanh(x)


def exponential(x: Array) -> Array:
    """eˣ."""
    return np.exp(x)


def below_maximum(x: Array, axis: Any = -1) -> Array:
    """x less its maximum: the same to a softmax, and safe to exponentiate."""
    if all(np.shape(x)[each] == 1 for each in axes_of(axis, np.ndim(x))):
        raise ShapeError(
            "A softmax over one unit is always 1, so nothing could be learnt. "
            'Use one unit with "sigmoid" and "binary_crossentropy", or a unit for each class.'
        )
    return x - ops.stop_gradient(np.max(x, axis, keepdims=True))


def softmax(x: Array, axis: Any = -1) -> Array:
    """eˣ, scaled to sum to 1 along `axis`."""
    powers = np.exp(below_maximum(x, axis))
    return powers / np.sum(powers, axis, keepdims=True)


def log_softmax(x: Array, axis: Any = -1) -> Array:
    """The logarithm of `softmax`, without its underflow."""
    shifted = below_maximum(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def gaussian(x: Array) -> Array:
    """exp(-x²)."""
    return np.exp(-np.square(x))


def gaussian_symmetric(x: Array) -> Array:
    """2 · exp(-x²) - 1."""
    return 2 * gaussian(x) - 1


def elliott(x: Array) -> Array:
    """x / (2 · (1 + |x|)) + 1/2."""
    return 0.5 * softsign(x) + 0.5


def linear_piece(x: Array) -> Array:
    """x, clipped to [0, 1]."""
    return np.clip(x, 0, 1)


def linear_piece_symmetric(x: Array) -> Array:
    """x, clipped to [-1, 1]."""
    return np.clip(x, -1, 1)


def sin(x: Array) -> Array:
    """The sine."""
    return np.sin(x)


def cos(x: Array) -> Array:
    """The cosine."""
    return np.cos(x)


swish = silu
elliott_symmetric = softsign

_RECTIFIERS = (relu, relu6, leaky_relu, elu, selu, gelu, silu, softplus, mish, exponential)
_SQUASHING = (sigmoid, hard_sigmoid, tanh, softsign, softmax, log_softmax)
_FANN = (gaussian, gaussian_symmetric, elliott, linear_piece, linear_piece_symmetric, sin, cos)
NAMES: dict[str, Activation] = {
    **{function.__name__: function for function in (linear, *_RECTIFIERS, *_SQUASHING, *_FANN)},
    "swish": swish,
    "elliott_symmetric": elliott_symmetric,
}


def get(identifier: Any) -> Activation:
    """An activation from its name, a function or a layer; `None` is `linear`."""
    if isinstance(identifier, type):
        raise ArgumentTypeError(f"Pass an instance as the activation: {identifier.__name__}().")
    if identifier is None:
        return linear
    return identifier if callable(identifier) else look_up("activation", identifier, NAMES)
