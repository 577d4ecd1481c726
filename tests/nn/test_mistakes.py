"""A wrong call gets an error of ours that says what to do."""

import numpy as np
import pytest

import briskfit as bf
from briskfit import layers, optimizers
from nn.support import assert_same_bits, classifier, labelled, normal

X, Y = labelled(10)


class Forgetful(layers.Layer):
    def __init__(self):
        pass


class CustomStep(bf.Model):
    def train_step(self, data):
        pass


def chain(*stack, **options):
    return bf.Sequential([bf.Input((4,)), *stack], **options)


def called_twice(layer):
    layer(normal(2, 4))
    layer(normal(2, 5))


def forked(**options):
    inputs = bf.Input((4,))
    outputs = [layers.Dense(1, name=name)(inputs) for name in "ab"]
    return bf.Model(inputs, outputs).compile("sgd", **{"loss": "mse", **options})


MISTAKES = [
    (lambda: layers.Dense(0), ValueError, "units must be at least 1"),
    (lambda: layers.Dense(2.5), ValueError, "units must be an integer"),
    (lambda: layers.Dense(2, "rleu"), ValueError, "Did you mean 'relu'"),
    (lambda: layers.Dense(2, layers.ReLU), TypeError, r"ReLU\(\)"),
    (lambda: layers.Dense(2, lora_rank=2), TypeError, "lora_rank"),
    (lambda: layers.Dense(2, kernel_initializer="nope"), ValueError, "Unknown initializer"),
    (lambda: layers.Dense(2)(np.ones(3)), ValueError, "at least 2 axes"),
    (lambda: layers.Dense(2)([X, X]), ValueError, "takes one array"),
    (lambda: layers.Dense(2).backward(X, X), ValueError, r"expected \(10, 2\), got \(10, 4\)"),
    (lambda: layers.Dense(2)(X, mask=X), TypeError, "mask"),
    (lambda: layers.Dense(2).output, RuntimeError, "until it is part of a model"),
    (lambda: called_twice(layers.Dense(2)), ValueError, "built for 4 features"),
    (lambda: called_twice(layers.BatchNormalization()), ValueError, r"built for shape \(None, 4\)"),
    (lambda: layers.Dropout(1.0), ValueError, r"rate must be .* \[0, 1\)"),
    (lambda: layers.Normalization(mean=0), ValueError, "both mean and variance"),
    (lambda: layers.Normalization().adapt([[np.nan]]), ValueError, "nan in row 0"),
    (lambda: layers.Add()(X), ValueError, "takes a list"),
    (lambda: layers.Add(name="sum")([X, X[:, :3]]), ValueError, "sum cannot merge shapes"),
    (lambda: layers.Layer()(X), TypeError, "must define call"),
    (lambda: Forgetful()(X), RuntimeError, r"super\(\).__init__"),
    (lambda: bf.Input(4), ValueError, r"such as \(8,\)"),
    (lambda: chain(layers.Reshape((3,), name="r")), ValueError, "r cannot reshape"),
    (lambda: chain(layers.Residual([layers.Dense(3)])), ValueError, "must keep the shape"),
    (lambda: chain(layers.BatchNormalization(0)), ValueError, "axes of fixed size"),
    (lambda: chain(layers.Dense), TypeError, r"Make one: Dense\(...\)"),
    (lambda: chain(bf.Input((4,))), ValueError, "must come first"),
    (lambda: chain(layers.Dense(2, name="a"), layers.Dense(2, name="a")), ValueError, "distinct"),
    (lambda: chain(dtype="float16"), ValueError, "dtype must be one of"),
    (lambda: chain(layers.Dense(1, dtype="float64"), dtype="float32"), ValueError, "one float"),
    (lambda: bf.Sequential([bf.Input((None,)), layers.Dense(2)]), ValueError, "Give that axis"),
    (lambda: bf.Sequential([layers.Dense(2)]).count_params(), RuntimeError, "not built"),
    (lambda: bf.Model(bf.Input((1,)), bf.Input((1,), name="z") * 2), ValueError, "need z"),
    (lambda: bf.Model(X, X), TypeError, "must come from bf.Input"),
    (lambda: chain(layers.Softmax(3)), ValueError, "axis=3"),
    (lambda: bf.Input((1,), dtype="string"), ValueError, "type of real numbers"),
    (lambda: chain().compile("sgd", lambda y, p: None).fit(X, X), ValueError, "must return"),
    (
        lambda: chain(layers.Lambda(np.sum)).compile("sgd", "mse").fit(X, Y),
        ValueError,
        "one number",
    ),
    (lambda: CustomStep(), TypeError, "defines train_step"),
    (lambda: chain().fit(X, X), RuntimeError, "Call compile first"),
    (lambda: chain().compile("adam").fit(X, X), ValueError, "nothing to minimise"),
    (lambda: chain().compile("adm", "mse"), ValueError, "Did you mean 'adam'"),
    (lambda: chain().compile("adam", "mse", metrics=["f1"]), ValueError, "Unknown metric"),
    (lambda: chain().compile("adam", "mse", device="tpu"), ValueError, "Unknown device"),
    (lambda: chain().compile("adam", "mse", threads=0), ValueError, "threads"),
    (lambda: chain().compile("adam", "mse", run_eagerly=True), TypeError, "run_eagerly"),
    (lambda: forked(loss={"c": "mse"}), ValueError, r"keys \['c'\]"),
    (lambda: forked(metrics=["mae"]), ValueError, "an entry for each"),
    (lambda: forked().fit(X, Y), ValueError, "y needs an entry for each"),
    (lambda: forked().fit(X, {"a": Y}), ValueError, r"y\['b'\] is missing"),
    (lambda: classifier().fit(X, Y, 3), TypeError, "by name"),
    (lambda: classifier().fit(X, Y, batch_size=0), ValueError, "batch_size"),
    (lambda: classifier().fit(X, Y, steps_per_epoch=0), ValueError, "steps_per_epoch"),
    (lambda: classifier().fit(X, Y, validation_split=1), ValueError, "validation_split"),
    (lambda: classifier().fit(X, Y, validation_split=0.95), ValueError, "leaves none"),
    (lambda: classifier().fit(X, Y, validation_data=X), TypeError, r"must be \(x, y\)"),
    (
        lambda: classifier().fit(X, Y, validation_data=[(X, Y)], validation_batch_size=5),
        ValueError,
        "validation_batch_size cannot be used",
    ),
    (lambda: classifier().fit(X, Y, sample_weight=2.0), ValueError, "is one number"),
    (lambda: classifier().build((None, 5)), ValueError, "already built"),
    (lambda: bf.utils.pad_sequences([[1], [2**40]]), ValueError, "Sequence 1.*does not fit int32"),
    (lambda: bf.utils.pad_sequences([[1]], value=np.nan), ValueError, "nan.*another dtype"),
    (lambda: classifier().fit(object(), Y), TypeError, "x must be an array"),
    (lambda: classifier().predict(X[0]), ValueError, r"For one row, pass x\[None\]"),
    (lambda: classifier().predict([[1, 2, 3, 4], [1]]), ValueError, "differ in shape"),
    (lambda: classifier().get_layer("nope"), ValueError, "name must be one of"),
    (lambda: classifier().summary(expand_nested=True), TypeError, "expand_nested"),
    (lambda: classifier().set_weights([]), ValueError, "has 4 weights, got 0"),
    (lambda: optimizers.Adam(lr=0.1), ValueError, "spelt learning_rate"),
    (lambda: optimizers.Adam(-0.1), ValueError, "learning_rate"),
    (lambda: optimizers.Adam(clipnorm=1, clipvalue=1), ValueError, "one way"),
    (lambda: optimizers.SGD(use_ema=True), TypeError, "use_ema"),
    (lambda: bf.losses.mse(X, X[:, 0]), ValueError, "do not fit"),
    (lambda: bf.losses.sparse_categorical_crossentropy([0.5], X[:1]), ValueError, "whole numbers"),
    (lambda: bf.utils.to_categorical([0, -1]), ValueError, "-1 in row 1"),
]


@pytest.mark.parametrize(("call", "kind", "message"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_mistakes(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, bf.BriskfitError)


@pytest.mark.parametrize("last", [np.zeros(2), np.full(3, np.nan)])
def test_bad_weights_change_nothing(last):
    model = classifier()
    before = model.get_weights()
    with pytest.raises(ValueError, match="bias"):
        model.set_weights([*[values + 1 for values in before[:-1]], last])
    assert_same_bits(model.get_weights(), before)
