"""A script ports from Keras by changing its import, and Keras's weights load as they are."""

import inspect
import itertools

import numpy as np
import pytest

import briskfit as bf
from nn.support import assert_all_close, normal

FIRST = {"data_format": "channels_first"}


@pytest.fixture(scope="module")
def keras(need):
    return need("keras")


def sequences(k):
    return (20, 4), [
        k.ZeroPadding1D((1, 2)),
        k.Conv1D(6, 3, padding="causal", dilation_rate=2, groups=2, activation="relu"),
        k.MaxPool1D(3, 2, "same"),
        k.DepthwiseConv1D(2, depth_multiplier=2, padding="SAME"),
        k.UpSampling1D(),
        k.SeparableConv1D(3, 4, 2, use_bias=False),
        k.Cropping1D(),
        k.SpatialDropout1D(0.5),
        k.Conv1DTranspose(2, 3, 2, "same", 1),
        k.AvgPool1D(2),
        k.Permute((2, 1)),
    ]


def images(k, axis=-1, **layout):
    return (8, 9, 8), [
        k.ZeroPadding2D((1, 2), **layout),
        k.Conv2D(6, (3, 2), 2, "same", activation="tanh", **layout),
        k.BatchNormalization(axis),
        k.UpSampling2D((3, 2), interpolation="bilinear", **layout),
        k.MaxPooling2D(**layout),
        k.DepthwiseConv2D(3, 1, "same", 2, **layout),
        k.GroupNormalization(3, axis),
        k.SeparableConv2D(4, 2, depth_multiplier=2, **layout),
        k.Conv2DTranspose(3, (2, 4), (3, 2), **layout),
        k.Cropping2D(((1, 0), (2, 3)), **layout),
        k.AveragePooling2D(3, 2, "same", **layout),
        k.Flatten(**layout),
        k.Dense(3),
    ]


def volumes(k):
    return (5, 6, 4, 2), [
        k.ZeroPadding3D(),
        k.Conv3D(4, (2, 3, 3), activation="relu"),
        k.MaxPooling3D(),
        k.Conv3DTranspose(3, 3, 2, "same", "channels_last"),
        k.Cropping3D(),
        k.UpSampling3D((1, 2, 1)),
        k.AveragePooling3D(2),
        k.GlobalMaxPool3D(),
    ]


@pytest.mark.parametrize(
    "script",
    [sequences, images, lambda k: images(k, 1, **FIRST), volumes],
    ids=["sequences", "images", "images channels first", "volumes"],
)
def test_keras_weights_give_the_same_predictions(keras, script, monkeypatch):
    # JAX takes seconds to compile a random draw for each shape, and the weights are replaced below.
    monkeypatch.setattr(
        keras.initializers.GlorotUniform, "__call__", keras.initializers.Zeros.__call__
    )
    models = []
    for library in (bf, keras):
        shape, stack = script(library.layers)
        models.append(library.Sequential([library.Input(shape), *stack]))
    ours, theirs = models
    generator = np.random.default_rng(0)
    for weight in theirs.weights:  # Biases and statistics start as constants, which hide mistakes.
        if weight.ndim == 1:
            weight.assign(generator.uniform(0.2, 1, weight.shape).astype("float32"))
        else:
            weight.assign(generator.normal(0, 0.3, weight.shape).astype("float32"))
    ours.set_weights(theirs.get_weights())
    assert [x.output.shape for x in ours.layers] == [x.output.shape for x in theirs.layers]
    x = normal(5, *shape)
    assert_all_close([ours.predict(x)], [theirs.predict(x, verbose=0)], 1e-5, 1e-5)


def test_transposed_convolutions_are_cropped_as_in_keras(keras):
    x = normal(1, 3, 1)
    for size, (stride, extra), padding in itertools.product(
        [1, 2, 3, 6], [(1, None), (2, None), (3, None), (2, 0), (2, 1), (3, 2)], ["valid", "same"]
    ):
        arguments = (x, normal(size, 1, 1, seed=1), stride, padding, extra)
        assert_all_close(
            [bf.ops.conv_transpose(*arguments)], [keras.ops.conv_transpose(*arguments)]
        )


def arguments_of(function):
    """The positional arguments, with a default such as (1, 1) reduced to its one number."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            default = parameter.default
            found.append((parameter.name, *np.unique(default).tolist()))
    return found


def test_arguments_have_the_order_and_defaults_of_keras(keras):
    convolutions = ["conv", "depthwise_conv", "separable_conv", "conv_transpose"]
    for name in [*convolutions, "max_pool", "average_pool"]:
        assert arguments_of(getattr(bf.ops, name)) == arguments_of(getattr(keras.ops, name))
    names = [name for name in bf.layers.__all__ if name.endswith(("D", "DTranspose"))]
    assert len(names) > 50
    for name in names:
        ours, theirs = (arguments_of(getattr(k.layers, name).__init__) for k in (bf, keras))
        if name.startswith(("AveragePool", "AvgPool")):  # Keras has no default for the size.
            ours[1] = theirs[1]
        shared = min(len(ours), len(theirs))
        assert ours[:shared] == theirs[:shared], name
