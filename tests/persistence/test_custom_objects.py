"""Users' classes and functions are named in a file, and supplied again by the user."""

import dataclasses
import functools

import numpy as np
import pytest

import briskfit as bf
from briskfit import layers
from nn.support import assert_same_bits
from persistence.support import COPIES, X, in_numpy, reloaded, small


class Scale(layers.Layer):
    def __init__(self, factor, axis=-1, bend=np.tanh):
        super().__init__()
        self.factor, self.axis, self.bend = 2 * factor, axis, bend

    def build(self, input_shape):
        self.axis = [self.axis % len(input_shape)]
        self.gain = self.add_weight(input_shape[1:], "random_normal")

    def call(self, inputs):
        return self.bend(inputs * self.gain * self.factor).cumsum(*self.axis)


class InKerasStyle(layers.Layer):
    def __init__(self, inner, shift, **options):
        super().__init__(**options)
        self.inner, self.offset = inner, shift

    def call(self, inputs):
        return self.inner(inputs) + self.offset

    def get_config(self):
        return super().get_config() | {"inner": self.inner.get_config(), "shift": self.offset}

    @classmethod
    def from_config(cls, config):
        return cls(layers.Dense.from_config(config.pop("inner")), **config)


class Stack(layers.Layer):
    def __init__(self, *parts, **options):
        super().__init__(**options)
        self.parts = parts

    def call(self, inputs):
        return functools.reduce(lambda value, part: part(value), self.parts, inputs)


@dataclasses.dataclass(eq=False)
class Shift(layers.Layer):
    by: float = 0.0

    def __post_init__(self):
        super().__init__()

    def call(self, inputs):
        return inputs + self.by


class Coder(bf.Model):
    def __init__(self, width):
        super().__init__()
        self.encoder = layers.Dense(width)
        self.decoder = bf.Sequential([layers.Dense(4)])

    def call(self, inputs):
        return self.encoder(inputs)


def wobble(x):
    return x + np.sin(x)


def cauchy(y_true, y_pred):
    return np.log1p((y_true - y_pred) ** 2).mean(-1)


CUSTOM = {x.__name__: x for x in (Scale, InKerasStyle, Stack, Shift, Coder, wobble, cauchy)}


@pytest.mark.parametrize("copy_of", COPIES)
def test_layers_need_no_config_and_may_have_one(copy_of, tmp_path):
    shared = layers.Dense(4, wobble)
    keras_style = InKerasStyle(layers.Dense(4, kernel_initializer=bf.initializers.Ones()), 1.0)
    parts = layers.Residual(layers.Dense(4) for _ in range(2))
    model = small(Scale(1.5), keras_style, Stack(shared, Shift(3.0)), shared, parts)
    keras_style.offset = 2.0
    # Twice, since a copy's record of its arguments must be as good as the original's.
    twin = COPIES[copy_of](model, tmp_path, custom_objects=CUSTOM)
    twin = reloaded(twin, tmp_path, custom_objects=CUSTOM)
    assert twin.layers[2].parts[0] is twin.layers[3]
    assert [layer.name for layer in twin.layers] == [layer.name for layer in model.layers]
    assert_same_bits([in_numpy(twin, X)], [in_numpy(model, X)])


def test_a_subclass_keeps_even_the_parts_that_its_call_does_not_use(tmp_path):
    model = Coder(2)
    decoded = in_numpy(model.decoder, model.predict(X))
    twin = reloaded(model, tmp_path, custom_objects=CUSTOM)
    assert_same_bits([in_numpy(twin.decoder, twin.predict(X))], [decoded])


def test_all_that_is_missing_is_named_at_once(tmp_path):
    model = small(Scale(1), layers.Dense(1, wobble)).compile("sgd", cauchy)
    with pytest.raises(ValueError, match=r"custom_objects=\{'wobble': ..., 'cauchy': ...\}"):
        reloaded(model, tmp_path, custom_objects={"Scale": Scale})
    bare = reloaded(model, tmp_path, custom_objects=CUSTOM | {"cauchy": None}, compile=False)
    with pytest.raises(RuntimeError, match="compile"):
        bare.fit(X, X[:, 0])
    assert reloaded(model, tmp_path, custom_objects=CUSTOM)._heads[0].loss.function is cauchy


def test_functions_of_one_name_are_told_apart(tmp_path):
    functions = [lambda x: x + 1, lambda x: x * 2, functools.partial(np.maximum, 0.5)]
    model = small(*map(layers.Lambda, functions))
    custom = dict(zip(["<lambda>", "<lambda>_1", "partial"], functions, strict=True))
    twin = reloaded(model, tmp_path, custom_objects=custom)
    assert_same_bits([in_numpy(twin, X)], [np.maximum((X + 1) * 2, 0.5)])
    with pytest.raises(ValueError, match="instance"):
        reloaded(model, tmp_path, custom_objects=custom | {"partial": functools.partial})


def test_a_weight_as_an_argument_is_refused_before_the_file_is_touched(tmp_path):
    dense = layers.Dense(4)
    dense.build((None, 4))
    with pytest.raises(TypeError, match="Give it the layer"):
        small(dense, Shift(dense.bias)).save(tmp_path / "model.safetensors")
    assert not list(tmp_path.iterdir())
