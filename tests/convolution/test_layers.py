"""What the comparisons with other libraries leave out: layouts, open sizes, options and errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import briskfit as bf
from briskfit import layers, ops
from briskfit.errors import ArgumentError, ArgumentTypeError, ShapeError
from nn.support import assert_all_close, assert_same_bits, normal


def network(shape, **options):
    block = [layers.DepthwiseConv2D(3, padding="same"), layers.GroupNormalization(2)]
    stack = [
        layers.Conv2D(4, 3, 2, "same", use_bias=False),
        layers.BatchNormalization(momentum=0.5),
        layers.ReLU(),
        layers.Residual(block),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.Cropping2D(1),
        layers.MaxPooling2D(3, 2, "same"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(2),
    ]
    return bf.Sequential([bf.Input(shape), *stack], seed=0, **options)


def test_both_layouts_train_alike_on_any_number_of_threads():
    x, y = normal(71, 9, 8, 3), normal(71, 2, seed=1)

    def trained(x, threads, **options):
        model = network(x.shape[1:], **options).compile("sgd", "mse", threads=threads)
        model.fit(x, y, batch_size=35, verbose=0)  # The last batch is one row.
        return model.get_weights()

    weights = trained(x, 2)
    assert_same_bits(trained(x, 1), weights)
    assert_all_close(trained(np.moveaxis(x, -1, 1), 2, data_format="channels_first"), weights)


def test_a_layers_own_layout_wins():
    stack = [layers.MaxPooling1D(), layers.MaxPooling1D(data_format="channels_last")]
    model = bf.Sequential([bf.Input((6, 8)), *stack], data_format="channels_first")
    assert [layer.output.shape for layer in stack] == [(None, 6, 4), (None, 3, 4)]
    assert model.output_shape == (None, 3, 4)


def test_open_sizes_serve_images_of_any_size():
    model = network((None, None, 3))
    for shape in [(9, 8, 3), (5, 12, 3)]:
        x = normal(3, *shape)
        assert_allclose(model.predict(x), network(shape).predict(x), 1e-5, 1e-6)


def test_batch_normalization_tracks_each_channel_of_images():
    x = normal(6, 3, 4, 5) * [[[1]], [[2]], [[3]]] + [[[5]], [[0]], [[-5]]]
    layer = layers.BatchNormalization(momentum=0)
    model = bf.Sequential([layer], data_format="channels_first").compile("sgd", "mse")
    model.train_on_batch(x, x)
    assert_all_close(layer.get_weights()[2:], [x.mean((0, 2, 3)), x.var((0, 2, 3))])


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_spatial_dropout_drops_whole_channels(rank, data_format):
    layer = getattr(layers, f"SpatialDropout{rank}D")(0.25, seed=0, data_format=data_format)
    x = np.moveaxis(np.ones((40, 50, *[3] * rank)), 1, layer.channel_axis)
    assert_array_equal(layer(x), x)
    planes = np.moveaxis(layer(x, training=True), layer.channel_axis, 1).reshape(40, 50, -1)
    assert (planes == planes[..., :1]).all()
    assert np.unique(planes) == pytest.approx([0, 4 / 3])
    assert np.mean(planes == 0) == pytest.approx(0.25, abs=0.04)
    assert len(np.unique(planes, axis=0)) == 40


def test_initializers_regularizers_and_steepness_reach_their_weights():
    layer = layers.SeparableConv1D(
        1,
        2,
        activation="tanh",
        steepness=0.01,
        depthwise_initializer=bf.initializers.Constant(2),
        pointwise_initializer=bf.initializers.Constant(3),
        bias_initializer=bf.initializers.Constant(5),
        depthwise_regularizer=bf.regularizers.L1(1),
        pointwise_regularizer=bf.regularizers.L1(10),
        bias_regularizer=bf.regularizers.L1(100),
    )
    model = bf.Sequential([layer]).compile("sgd", "mse")
    x, y = np.ones((1, 2, 1)), np.full((1, 1, 1), np.tanh(0.17))
    assert_allclose(layer(x), y, 1e-6)
    assert model.evaluate(x, y, verbose=0) == pytest.approx(4 + 30 + 500)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.Conv2D(3, 1, groups=2), "groups must divide filters=3"),
        (lambda: layers.Conv2D(1, 1, padding="causal"), "only for convolutions of one dimension"),
        (lambda: layers.Conv1DTranspose(1, 1, padding="causal"), "not transposed"),
        (lambda: layers.MaxPooling1D(padding="causal"), "padding must be 'valid' or 'same'"),
        (lambda: layers.Conv2D(1, 3, padding=1), "ZeroPadding"),
        (lambda: layers.Conv2D(1, 3, data_format="NCHW"), "data_format must be"),
        (lambda: layers.Conv2DTranspose(1, 3, 2, output_padding=2), "less than strides"),
        (lambda: layers.ZeroPadding2D(-1), "at least 0"),
        (lambda: layers.Cropping2D((1, 2, 3)), "for each of 2 axes"),
        (lambda: layers.UpSampling2D(interpolation="bicubic"), "'nearest', 'bilinear'"),
        (lambda: layers.Permute((0, 1)), "each axis from 1 on"),
        (lambda: layers.GroupNormalization(0), "groups of group_normalization"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()


@pytest.mark.parametrize("options", [{"lora_rank": 2}, {"depthwise_initializer": "ones"}])
def test_unsupported_arguments_raise(options):
    with pytest.raises(ArgumentTypeError, match=f"Conv2D does not support .*{next(iter(options))}"):
        layers.Conv2D(1, 1, **options)


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: layers.Conv1D(2, 1, groups=2), (4, 3), "cannot split 3 channels"),
        (lambda: layers.Conv1D(2, 1), (4, None), "fixed number of channels"),
        (lambda: layers.Conv2D(2, 1), (4, 4), r"pass x\[..., None\]"),
        (lambda: layers.Conv2D(2, 1, data_format="channels_first"), (4, 4), r"pass x\[:, None\]"),
        (lambda: layers.Cropping1D(2), (4, 3), "would leave nothing of axis 1"),
        (lambda: layers.GroupNormalization(), (4, 48), "groups=32 divides"),
        (lambda: layers.Permute((2, 1)), (4,), "needs 2 axes after the batch"),
    ],
)
def test_inputs_that_do_not_fit(make, shape, message):
    layer = make()
    with pytest.raises(ShapeError, match=f"{layer.name} .*{message}"):
        layer(bf.Input(shape))


def test_more_channels_than_were_built_for_are_not_taken_as_groups():
    layer = layers.Conv1D(4, 1)
    layer(np.ones((1, 5, 2)))
    with pytest.raises(ShapeError, match="built for 2 channels"):
        layer(np.ones((1, 5, 4)))


def test_ops_take_plain_arrays_keywords_and_a_layers_weights():
    x, layer = normal(2, 5, 5, 3), layers.Conv2D(4, 2, use_bias=False)
    expected = layer(x)
    result = ops.conv(kernel=layer.kernel, inputs=x)
    assert type(result) is np.ndarray
    assert result.dtype == np.float32
    assert_array_equal(result, expected)
    assert ops.avg_pool([[[1], [2]]], 2).tolist() == [[[1.5]]]
    assert ops.max_pool(np.ones((1, 2, 2, 2, 2, 1)), 2).shape == (1,) * 6


def test_ops_in_a_users_layer():
    class Blur(bf.Layer):
        def call(self, inputs):
            return ops.depthwise_conv(inputs, np.full((2, 2, 3, 1), 0.25), 2)

    x = normal(20, 4, 6, 3)
    assert_allclose(bf.Sequential([Blur()]).predict(x), ops.avg_pool(x, 2), 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ops.conv(x, np.ones((2, 3, 1))), ShapeError, "needs a kernel of shape"),
        (lambda x: ops.conv(x, np.ones((2, 2, 3))), ShapeError, "a multiple of groups"),
        (lambda x: ops.conv(x, np.ones(2)), ShapeError, "needs a kernel of shape"),
        (lambda x: ops.depthwise_conv(x, np.ones((2, 2, 1))), ShapeError, "channels, multiplier"),
        (lambda x: ops.conv_transpose(x, np.ones((2, 4, 1))), ShapeError, "filters, channels"),
        (lambda x: ops.max_pool(x[0], 2), ShapeError, "batch, space and channels"),
        (lambda x: ops.max_pool(x, 2, 0), ArgumentError, "strides must be"),
        (lambda x: ops.max_pool(x, 2, data_format="NCW"), ArgumentError, "data_format"),
        (lambda x: ops.max_pool(x * 1j, 2), ArgumentTypeError, "real numbers"),
        (lambda x: ops.conv(x), ArgumentTypeError, "missing .* 'kernel'"),
    ],
)
def test_ops_reject_what_does_not_fit(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((1, 5, 4)))


@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 3), (4, 1), (2, 4, 3)])
def test_moving_a_bias_behind_max_pooling_changes_nothing(shape):
    """Only what is the same across a window may move; the last two shapes must stay."""
    x, bias = normal(2, 4, 3), normal(*shape, seed=1)

    def pooled(x, bias):
        return ops.max_pool(np.maximum(x + bias, bias * 0.5), 2)

    layer = layers.Lambda(lambda pair: pooled(*pair))
    assert_array_equal(layer([x, bias]), pooled(x, bias))
