"""Models, and ways to copy them and to alter their files, that the tests of saving share."""

import copy
import json
import pickle

import numpy as np
import safetensors
import safetensors.numpy

import briskfit as bf
from briskfit import layers
from nn.support import SPARSE, normal


def reloaded(model, folder, **options):
    model.save(folder / "model.safetensors")
    return bf.load(folder / "model.safetensors", **options)


COPIES = {
    "file": reloaded,
    "pickle": lambda model, folder, **options: pickle.loads(pickle.dumps(model)),
    "deepcopy": lambda model, folder, **options: copy.deepcopy(model),
}


def in_numpy(model, x, training=False):
    """The outputs by the NumPy evaluator, which waits for no compiler."""
    return layers.Layer._call_on_arrays(model, x, (), {"training": training})


def restless(seed=None):
    """A model with every kind of state: statistics, noise, slots and a schedule."""
    stack = [layers.Dense(8, "relu"), layers.BatchNormalization(), layers.Dropout(0.3)]
    model = bf.Sequential([*stack, layers.Dense(3, "softmax")], seed=seed)
    rate = bf.optimizers.schedules.CosineDecay(0.05, 40)
    return model.compile(bf.optimizers.AdamW(rate), SPARSE, metrics=["accuracy"])


def varied():
    """A small functional model that uses most of what the format has."""
    series = bf.Input((6, 2), name="series")
    tokens = bf.Input((3,), dtype="int32", name="tokens")
    scaled = layers.Normalization(mean=np.array([0.5, -1.0]), variance=[2.0, 4.0])(series)
    shared = layers.Dense(3, np.tanh, kernel_regularizer=bf.regularizers.L2(0.01), name="shared")
    filtered = layers.Conv1D(4, 3, padding="same", kernel_initializer="he_normal")(scaled)
    encoder = bf.Sequential([layers.MaxPooling1D(2), layers.Bidirectional(layers.GRU(2))])
    words = layers.GlobalAveragePooling1D()(layers.Embedding(7, 4, trainable=False)(tokens))
    gap = np.abs(shared(encoder(filtered)) - shared(words))[..., 1:] * np.float32(2)
    gap = layers.Dropout(0.25)(layers.BatchNormalization()(np.clip(gap, -np.inf, 3)))
    outputs = {"kind": layers.Dense(1, "sigmoid")(gap), "size": layers.Dense(1)(gap)}
    model = bf.Model([series, tokens], outputs, seed=7)
    model.extras = {"labels": ("no", "yes"), "edges": np.arange(3.0), 4: None}
    rate = bf.optimizers.schedules.ExponentialDecay(0.01, 10, 0.5)
    return model.compile(
        bf.optimizers.Adam(rate, clipnorm=1.0),
        {"kind": "binary_crossentropy", "size": bf.losses.Huber(0.5)},
        {"size": 0.5},
        {"kind": ["accuracy", bf.metrics.AUC(5)]},
    )


def varied_data():
    steps = np.arange(8 * 12).reshape(8, 6, 2)
    x = [np.sin(steps).astype("float32"), steps[:, :3, 0] % 7]
    return x, {"kind": np.arange(8) % 2, "size": np.cos(np.arange(8))}


def small(*stack):
    return bf.Sequential([bf.Input((4,)), *(stack or [layers.Dense(2)])], seed=0)


def opened(path):
    """A file's metadata, its JSON and its tensors."""
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    return metadata, json.loads(metadata["document"]), safetensors.numpy.load_file(path)


def rewrite(path, metadata, document, tensors):
    path.write_bytes(safetensors.numpy.save(tensors, metadata | {"document": json.dumps(document)}))


X = normal(5, 4)
