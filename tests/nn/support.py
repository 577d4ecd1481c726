"""Data and small models that the tests of networks share."""

import numpy as np

import briskfit as bf
from briskfit import layers

SPARSE = "sparse_categorical_crossentropy"


def normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def labelled(rows=100, seed=0):
    """Four features, and three classes that can be learnt from them."""
    x = normal(rows, 4, seed=seed)
    return x, np.argmax(x[:, :3], axis=1)


def classifier(*middle, optimizer="adam", seed=0, threads=None, **options):
    stack = [bf.Input((4,)), layers.Dense(8, "relu"), *middle, layers.Dense(3, "softmax")]
    model = bf.Sequential(stack, seed=seed)
    return model.compile(optimizer, SPARSE, threads=threads, **options)


def regressor(optimizer="sgd", loss="mse", **options):
    return bf.Sequential([bf.Input((4,)), layers.Dense(1)], seed=0).compile(
        optimizer, loss, **options
    )


def identity(features, loss, activation="linear", **options):
    """A model with no weights, whose predictions are its inputs after an activation."""
    model = bf.Sequential([bf.Input((features,)), layers.Activation(activation)])
    return model.compile("sgd", loss, **options)


def assert_all_close(ours, theirs, rtol=1e-5, atol=1e-6):
    assert len(ours) == len(theirs)
    for mine, reference in zip(ours, theirs, strict=True):
        assert np.shape(mine) == np.shape(reference)
        np.testing.assert_allclose(mine, reference, rtol=rtol, atol=atol)


def assert_same_bits(ours, theirs):
    assert_all_close(ours, theirs, rtol=0, atol=0)


def central_differences(function, array, step=1e-6):
    """The slope of a scalar function for each element of a float64 array."""
    slopes = np.zeros_like(array)
    for place in np.ndindex(array.shape):
        change = np.zeros_like(array)
        change[place] = step
        slopes[place] = (function(array + change) - function(array - change)) / (2 * step)
    return slopes
