"""Mistakes that other libraries have made in convolution and pooling."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import briskfit as bf
from briskfit import layers, ops
from briskfit.errors import ArgumentError, ShapeError
from compiler.harness import Graph
from nn.support import normal


@pytest.fixture(params=["evaluator", "compiled", "compiled over rows"])
def run(request, backend):
    """Run a function. Over a run-time count of rows, a back end takes its way for batches."""

    def run(function, *arrays):
        arrays = [np.asarray(array, np.float32) for array in arrays]
        graph = Graph(function, *arrays, rows=len(arrays) * request.param.endswith("rows"))
        if request.param == "evaluator":
            return graph(*arrays)
        return backend.compile(graph.program()).call(*arrays)

    return run


def steps(*values):
    return np.reshape(values, (1, -1, 1))


def slopes(function, x):
    return bf.grad(lambda values: np.sum(function(values)))(x)


@pytest.mark.parametrize("n", range(1, 12))
def test_output_sizes(n):
    x = np.ones((1, n, 1))
    for size, stride, rate in np.ndindex(4, 4, 3):
        size, stride, rate = size + 1, stride + 1, rate + 1
        kernel, span = np.ones((size, 1, 1)), rate * (size - 1) + 1
        assert ops.conv(x, kernel, stride, "same", None, rate).shape[1] == math.ceil(n / stride)
        if span <= n:
            valid = ops.conv(x, kernel, stride, "valid", None, rate)
            assert valid.shape[1] == (n - span) // stride + 1


def test_same_counts_in_integers():
    n = 2**53 + 1  # No float holds it.
    layer = layers.MaxPooling1D(2, padding="same")
    assert layer.compute_output_shape((None, n, 1)) == (None, 2**52 + 1, 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Conv2D(2, 3, dilation_rate=3, name="culprit"),
        lambda: layers.DepthwiseConv2D((1, 7), name="culprit"),
        lambda: layers.SeparableConv2D(2, 7, name="culprit"),
        lambda: layers.MaxPooling2D(7, name="culprit"),
        lambda: layers.AveragePooling2D((7, 1), name="culprit"),
    ],
)
def test_a_window_larger_than_the_input_names_the_layer(make):
    with pytest.raises(ShapeError, match=r"culprit.*spans 7 does not fit.*6, 6"):
        bf.Sequential([bf.Input((6, 6, 1)), make()])
    model = bf.Sequential([bf.Input((None, None, 1)), make()])
    with pytest.raises(ShapeError, match=r"culprit.*spans 7 does not fit"):
        model.predict(np.ones((2, 6, 6, 1)))


def test_the_odd_cell_of_padding_goes_last(run):
    kernel = np.array([1, 10], np.float32).reshape(2, 1, 1)
    (result,) = run(lambda x: ops.conv(x, kernel, padding="same"), steps(1, 2, 3))
    assert_array_equal(result, steps(21, 32, 3))


def test_an_average_does_not_count_padding(run):
    (result,) = run(lambda x: ops.avg_pool(x, 3, 2, "same"), steps(10, 20))
    assert_array_equal(result, steps(15))


def test_padding_never_wins_a_maximum(run):
    lowest = np.finfo(np.float32).min
    (result,) = run(lambda x: ops.max_pool(x, 3, 1, "same"), steps(-3, -2, -5, -np.inf, lowest))
    assert_array_equal(result, steps(-2, -2, -2, -5, lowest))


def test_the_first_unpadded_cell_takes_the_gradient_of_a_tie(run):
    pools = [
        lambda x: ops.max_pool(x, 2),
        lambda x: ops.max_pool(x, 3, 1, "same"),
        lambda x: ops.max_pool(x + 1, 2),
        layers.GlobalMaxPooling2D(),
    ]
    x = np.ones((3, 4, 4, 2)) * np.reshape([7, 0, -np.inf], (3, 1, 1, 1))
    found = run(lambda x: [slopes(pool, x) for pool in pools], x)
    # Along one axis, how many windows have each position as their first.
    firsts = [[1, 0, 1, 0], [2, 1, 1, 0], [1, 0, 1, 0], [1, 0, 0, 0]]
    for gradient, counts in zip(found, firsts, strict=True):
        assert_array_equal(gradient, np.broadcast_to(np.outer(counts, counts)[..., None], x.shape))


def pools_of_nan(x):
    return [
        ops.max_pool(x, 3),
        ops.max_pool(np.maximum(x + 1, 0), 3),
        ops.max_pool(x, 4, 3, "same"),
        ops.avg_pool(x, 3),
    ]


def test_nan_in_a_window_gives_nan_in_every_channel(run):
    # Row r has NaN at step r, so it comes first, in the middle and last; row 3 has none.
    arrays = [normal(4, 3, channels) for channels in range(1, 18)]
    for array in arrays:
        array[range(3), range(3)] = np.nan
    results = run(lambda *given: [pools_of_nan(x) for x in given], *arrays)
    assert len(results) == 17 * 4
    for result in results:
        assert np.isnan(result[:3]).all()
        assert np.isfinite(result[3]).all()


def test_overlapping_windows_add_their_gradients(run):
    pools = [lambda x: ops.max_pool(x, 3, 2), lambda x: 3 * ops.avg_pool(x, 3, 2)]
    by_max, by_mean = run(lambda x: [slopes(pool, x) for pool in pools], steps(1, 2, 9, 3, 4))
    assert_array_equal(by_max, steps(0, 0, 2, 0, 0))
    assert_array_equal(by_mean, steps(1, 1, 2, 1, 1))


def test_a_model_of_one_pooling_layer(capsys):
    x = normal(2, 3, 6, 6)
    expected = x.reshape(2, 3, 3, 2, 3, 2).max((3, 5))
    pool = layers.MaxPooling2D((2, 2), input_shape=(3, 6, 6))
    model = bf.Sequential([pool], data_format="channels_first").compile("rmsprop", "mse")
    model.summary()
    assert pool.strides == (2, 2)
    assert "(None, 3, 3, 3)" in capsys.readouterr().out
    assert model.fit(x, expected + 2, verbose=0).history["loss"] == pytest.approx([4])
    assert_array_equal(model.predict(x), expected)


@pytest.mark.parametrize(
    ("kind", "options", "argument"),
    [
        (layers.Conv2D, {"filters": 1, "kernel_size": 0}, "kernel_size"),
        (layers.Conv2D, {"filters": 1, "kernel_size": (3, 3, 3)}, "kernel_size"),
        (layers.Conv2D, {"filters": 0, "kernel_size": 1}, "filters"),
        (layers.Conv1D, {"filters": 1, "kernel_size": 1, "strides": 0}, "strides"),
        (layers.Conv3D, {"filters": 1, "kernel_size": 1, "dilation_rate": 0}, "dilation_rate"),
        (layers.DepthwiseConv2D, {"kernel_size": 1, "depth_multiplier": 0}, "depth_multiplier"),
        (layers.MaxPooling2D, {"pool_size": (2, 0)}, "pool_size"),
        (layers.MaxPooling1D, {"pool_size": 1.5}, "pool_size"),
        (layers.MaxPooling1D, {"pool_size": True}, "pool_size"),
        (layers.AveragePooling3D, {"pool_size": 2, "strides": 0}, "strides"),
        (layers.UpSampling2D, {"size": 0}, "size"),
    ],
)
def test_a_bad_size_is_an_error_at_construction(kind, options, argument):
    with pytest.raises(ArgumentError, match=f"culprit: {argument} must be"):
        kind(**options, name="culprit")


@pytest.mark.parametrize("shape", [(6,), (6, 6), (6, 6, 6, 1)])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Conv2D", (1, 1)),
        ("Conv2DTranspose", (1, 1)),
        ("DepthwiseConv2D", (1,)),
        ("SpatialDropout2D", (0.5,)),
        *[(name, ()) for name in ("MaxPool2D", "GlobalAvgPool2D", "ZeroPadding2D", "Cropping2D")],
        ("UpSampling2D", ()),
    ],
)
def test_the_wrong_rank_is_an_error_at_build(name, arguments, shape):
    with pytest.raises(ShapeError, match=r"culprit needs \(batch, height, width, channels\), got"):
        bf.Sequential([bf.Input(shape), getattr(layers, name)(*arguments, name="culprit")])
