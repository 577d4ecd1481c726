"""ONNX Runtime reproduces the predictions of exported models."""

import collections
import inspect
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import briskfit as bf
from briskfit import layers as L
from briskfit import ops
from briskfit.fann import FannNeurons
from briskfit.nn.activations import NAMES

SHIFT = np.array([0.5, -1, 2, 0])


class Attention(L.Layer):
    def build(self, input_shape):
        self.mixing = self.add_weight((3, input_shape[-1], 4))

    def call(self, inputs):
        query, key, value = np.einsum("btf,nfu->nbtu", inputs, self.mixing)
        return bf.activations.softmax(query @ key.mT / 2) @ value + SHIFT


def smoothed(x):
    def step(level, item):
        level = 0.7 * level + np.tanh(item)
        return level, level

    return ops.scan(step, x[:, 0], np.swapaxes(x, 0, 1))[1].swapaxes(0, 1)


def repeated(x):
    return ops.scan(lambda y, _: (np.sin(y) + x, None), x, length=3)[0]


def branches(x):
    a, b = L.Dense(4)(x), L.Dense(4)(x)
    merges = (L.Add, L.Subtract, L.Multiply, L.Average, L.Maximum, L.Minimum)
    return L.Concatenate()(
        [
            *[merge()([a, b]) for merge in merges],
            L.Dot(-1)([a, L.PReLU(bf.initializers.Constant(0.3))(b)]),
        ]
    )


def nested(function, shape):
    inputs = L.Input(shape)
    return bf.Model(inputs, function(inputs))


def spatial(rank, **layout):
    """Layers that keep at least a few positions of 9 or more, with odd and even windows."""

    def make(name, *arguments, **options):
        return getattr(L, name.format(f"{rank}D"))(*arguments, **layout, **options)

    first = bool(layout)
    plain = {} if rank == 1 else layout
    return [
        make("Conv{}", 4, 2, padding="same", activation="relu"),
        make("MaxPooling{}", 3, 2, padding="same"),
        make("Conv{}Transpose", 4, 3, strides=2, activation="tanh"),
        make("Conv{}", 6, 2, dilation_rate=2, groups=2),
        L.BatchNormalization(axis=1 if first else -1),
        make("AveragePooling{}", 2, 1, padding="same"),
        getattr(L, f"UpSampling{rank}D")(2, **plain),
        getattr(L, f"Cropping{rank}D")(1, **plain),
        make("Conv{}", 4, 4, strides=3, padding="same", use_bias=False),
        make("ZeroPadding{}", 1),
        make("SpatialDropout{}", 0.5),
        make("MaxPooling{}", 2),
        make("Conv{}Transpose", 2, 2, strides=3, padding="same"),
        make("AveragePooling{}", 2),
    ]


def recurrent():
    return [
        L.GRU(5, return_sequences=True),
        L.Bidirectional(L.LSTM(3, return_sequences=True)),
        L.TimeDistributed(L.Dense(4)),
        L.GRU(4, reset_after=False, go_backwards=True, return_sequences=True),
        L.SimpleRNN(3),
    ]


#: Each case is the shape of a row, and a function that makes the layers.
CASES = {
    "dense": (
        (6,),
        lambda: [
            L.Normalization(mean=1.0, variance=4.0),
            L.Rescaling(2, 1),
            L.Dense(8, "relu", steepness=0.5),
            L.Dropout(0.5),
            L.GaussianNoise(1),
            L.LayerNormalization(),
            L.Residual([L.Dense(8), L.LeakyReLU(), L.ELU()]),
            L.GroupNormalization(2),
            L.ReLU(max_value=1, negative_slope=0.1),
            nested(branches, (8,)),
            L.Dense(24),
            L.Reshape((4, 6)),
            L.Permute((2, 1)),
            L.Softmax(1),
            L.Flatten(),
            L.RepeatVector(2),
            L.Dense(3),
        ],
    ),
    "activations": (
        (9,),
        lambda: [nested(lambda x: L.concatenate([L.Activation(f)(x) for f in NAMES]), (9,))],
    ),
    "fann": ((3,), lambda: [FannNeurons([0, 2, 4, 7, 17], [1, 1, 0.5, 2, 1], sparse=True)]),
    "1d": ((11, 2), lambda: [*spatial(1), L.Conv1D(3, 3, 2, "causal"), L.GlobalMaxPooling1D()]),
    "2d": ((9, 12, 2), lambda: [*spatial(2), L.Flatten(), L.Dense(3, "softmax")]),
    "3d": ((5, 6, 5, 1), lambda: [*spatial(3), L.GlobalMaxPooling3D()]),
    "channels first": (
        (2, 9, 12),
        lambda: [
            *spatial(2, data_format="channels_first"),
            L.GlobalMaxPooling2D("channels_first", keepdims=True),
        ],
    ),
    "free steps": ((None, 2), lambda: [*spatial(1), L.GlobalAveragePooling1D()]),
    "depthwise 1d": ((9, 3), lambda: [L.DepthwiseConv1D(3, 2), L.SeparableConv1D(4, 2)]),
    "depthwise 2d": (
        (None, None, 3),
        lambda: [
            L.DepthwiseConv2D(3, depth_multiplier=2),
            L.UpSampling2D(2, interpolation="bilinear"),
            L.SeparableConv2D(4, 3, strides=2, padding="same"),
            L.GlobalAveragePooling2D(),
        ],
    ),
    "volume": ((3, 4, 2, 2), lambda: [L.GlobalAveragePooling3D()]),
    "recurrent": ((5, 3), recurrent),
    "tokens": ((None,), lambda: [L.Embedding(7, 3), *recurrent()]),
    "masked tokens": ((None,), lambda: [L.Embedding(3, 3, mask_zero=True), *recurrent()]),
    "masked steps": (
        (8, 2),
        lambda: [
            L.Lambda(lambda x: x * (x[..., :1] > 0)),
            L.Masking(),
            L.Conv1D(3, 3, strides=2, padding="same"),
            L.MaxPooling1D(2, padding="same"),
            L.LSTM(3, return_sequences=True),
            L.GlobalAveragePooling1D(),
        ],
    ),
    "custom": ((None, 3), lambda: [Attention(), L.Lambda(smoothed), L.Lambda(repeated)]),
}


def rows_for(model, rows, free):
    generator = np.random.default_rng(rows)
    shape = (rows, *[size or free for size in model.input_shape[1:]])
    if isinstance(model.layers[0], L.Embedding):
        return generator.integers(model.layers[0].input_dim, size=shape, dtype=np.int32)
    return generator.normal(size=shape).astype(model.dtype)


def model_of(name, dtype="float32"):
    shape, make = CASES[name]
    inputs = L.Input(shape, dtype="int32" if "tokens" in name else None)
    model = bf.Sequential([inputs, *make()], seed=0, dtype=dtype)
    generator = np.random.default_rng(0)
    # Biases start at 0 and scales at 1, where a misplaced one would not show.
    model.set_weights([w + generator.uniform(0, 0.2, w.shape) for w in model.get_weights()])
    return model


@pytest.fixture
def exported(need, tmp_path):
    """Gives a session for a model's file, and how often each operator occurs in it."""
    onnx, runtime = need("onnx"), need("onnxruntime")

    def export(model):
        model.export(path := tmp_path / "model.onnx")
        onnx.checker.check_model(path, full_check=True)
        counts = collections.Counter(node.op_type for node in onnx.load(path).graph.node)
        return runtime.InferenceSession(path), counts

    return export


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*[(name, "float32") for name in CASES], ("1d", "float64"), ("recurrent", "float64")],
)
def test_predictions(name, dtype, exported):
    model = model_of(name, dtype)
    session, _ = exported(model)
    (socket,) = session.get_inputs()
    assert socket.shape[0] == "batch"
    tolerance = 1e-5 if dtype == "float32" else 1e-12
    for rows, free in ((5, 12), (1, 9)) if None in CASES[name][0] else ((5, 0),):
        x = rows_for(model, 5, free)
        (found,) = session.run(None, {socket.name: x[:rows]})
        assert_allclose(found, model.predict(x)[:rows], rtol=tolerance, atol=tolerance)


def test_the_cases_cover_every_layer():
    used = {type(layer) for name in CASES for layer in model_of(name)._family()}
    public = {kind for kind in vars(L).values() if inspect.isclass(kind)}
    assert public - used == {L.Layer}


def test_a_convolutional_net_is_made_of_onnxs_own_operators(exported):
    blocks = [L.Conv2D(4, 3, activation="tanh"), L.MaxPooling2D(2), L.Conv2D(4, 3, padding="same")]
    rest = [L.ReLU(), L.AveragePooling2D(2), L.Flatten(), L.Dense(3, "softmax")]
    _, counts = exported(bf.Sequential([L.Input((12, 12, 1)), *blocks, *rest]))
    assert counts - collections.Counter(Identity=1) == {
        **{"Conv": 2, "Tanh": 1, "MaxPool": 1, "Relu": 1, "AveragePool": 1},
        **{"Transpose": 2, "Reshape": 1, "Gemm": 1, "Softmax": 1},
    }


@pytest.mark.parametrize("name", ["1d", "2d", "3d", "channels first", "free steps"])
def test_padded_strided_and_grouped_windows_get_operators_too(name, exported):
    _, counts = exported(model_of(name))
    found = [counts[kind] for kind in ("Conv", "ConvTranspose", "MaxPool", "AveragePool")]
    assert found == [3 + (name == "1d"), 2, 2, 2]


def test_inputs_and_outputs_keep_their_names(exported):
    tokens, extra = L.Input((3,), dtype="int64", name="tokens"), L.Input((2,), name="extra")
    hidden = L.concatenate([L.Flatten()(L.Embedding(5, 2)(tokens)), extra])
    outputs = {"score": L.Dense(1)(hidden), "extra": extra}
    model = bf.Model({"tokens": tokens, "extra": extra}, outputs)
    session, _ = exported(model)
    x = {"tokens": np.array([[4, 0, 1], [2, 2, 3]]), "extra": np.eye(2, dtype=np.float32)}
    score, same = session.run(["score", "extra_1"], x)
    assert_allclose(score, model.predict(x)["score"], atol=1e-6)
    assert_allclose(same, x["extra"])


def test_refusals_leave_no_file(tmp_path, need, monkeypatch):
    need("onnx")
    model, path = bf.Sequential([L.Dense(2)]), tmp_path / "model.onnx"
    with pytest.raises(RuntimeError, match="not built"):
        model.export(path)
    model.build((None, 3))
    with pytest.raises(ValueError, match=r"end in \.onnx"):
        model.export(tmp_path / "model.tflite")
    with pytest.raises(ValueError, match="format"):
        model.export(path, format="tf_saved_model")
    with pytest.raises(FileNotFoundError, match="absent"):
        model.export(tmp_path / "absent" / "model.onnx")
    with pytest.raises(bf.BriskfitError, match="random numbers"):
        nested(lambda x: L.Dropout(0.5)(x, training=True), (3,)).export(path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "briskfit.formats.onnx.writer", raising=False)
    with pytest.raises(ImportError, match=r'pip install "briskfit\[onnx\]"'):
        model.export(path)
    assert not list(tmp_path.iterdir())
