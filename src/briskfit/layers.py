"""The layers that models are made of, and `Layer`, the base of users' own."""

from briskfit.nn.layers.activation import ELU, Activation, LeakyReLU, ReLU, Softmax
from briskfit.nn.layers.base import Layer
from briskfit.nn.layers.core import Dense, Flatten, Input, InputLayer, Lambda, Rescaling, Reshape
from briskfit.nn.layers.merging import (
    Add,
    Average,
    Concatenate,
    Maximum,
    Minimum,
    Multiply,
    Residual,
    Subtract,
    add,
    average,
    concatenate,
    multiply,
    subtract,
)
from briskfit.nn.layers.noise import Dropout, GaussianNoise
from briskfit.nn.layers.normalization import BatchNormalization, LayerNormalization, Normalization

__all__ = [
    "ELU",
    "Activation",
    "Add",
    "Average",
    "BatchNormalization",
    "Concatenate",
    "Dense",
    "Dropout",
    "Flatten",
    "GaussianNoise",
    "Input",
    "InputLayer",
    "Lambda",
    "Layer",
    "LayerNormalization",
    "LeakyReLU",
    "Maximum",
    "Minimum",
    "Multiply",
    "Normalization",
    "ReLU",
    "Rescaling",
    "Reshape",
    "Residual",
    "Softmax",
    "Subtract",
    "add",
    "average",
    "concatenate",
    "multiply",
    "subtract",
]
