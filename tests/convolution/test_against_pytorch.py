"""Outputs and all gradients of random layers, and of random stacks of them, are PyTorch's."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import briskfit as bf
from briskfit import layers
from convolution import draws
from nn.support import normal

#: The error allowed, as a share of the largest value that is compared.
TOLERANCE = {"float32": 2e-5, "float64": 1e-11}


@pytest.fixture(scope="module")
def torch(need):
    module = need("torch")
    module.set_num_threads(1)
    return module


def laid_out(array, data_format):
    return array if data_format == "channels_first" else np.moveaxis(array, 1, -1)


def randomise(model):
    """Biases and scales start as 0 and 1, at which a mistake in using them would not show."""
    for seed, weight in enumerate(model.trainable_weights):
        weight.assign(normal(*weight.shape, seed=seed + 2) / math.prod(weight.shape[:-1]) ** 0.5)


def by_pytorch(torch, stack, built, x):
    """The outputs, a random gradient for them, and then the input's and the weights' gradients."""
    values = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    leaves = [values]
    for draw, layer in zip(stack, built, strict=True):
        weights = [torch.tensor(w.numpy().astype(float)) for w in layer.trainable_weights]
        leaves += [weight.requires_grad_() for weight in weights]
        values = draw.reference(torch, values, *weights)
    direction = normal(*values.shape, seed=1)
    gradients = torch.autograd.grad(values, leaves, torch.tensor(direction.astype(float)))
    return values.detach().numpy(), direction, [each.numpy() for each in gradients]


def assert_close(ours, theirs, dtype, label=""):
    assert [each.shape for each in ours] == [each.shape for each in theirs], label
    for mine, reference in zip(ours, theirs, strict=True):
        allowed = TOLERANCE[dtype] * max(1, np.abs(reference).max())
        np.testing.assert_allclose(mine, reference, rtol=0, atol=allowed, err_msg=label)


def make_model(stack, shape, data_format, dtype):
    inputs = bf.Input(laid_out(np.empty((0, *shape)), data_format).shape[1:])
    built = [draw.layer() for draw in stack]
    model = bf.Sequential([inputs, *built], data_format=data_format, dtype=dtype)
    randomise(model)
    return model, built


@pytest.mark.parametrize("family", draws.FAMILIES)
@settings(max_examples=60)
@given(data=st.data())
def test_one_layer_on_the_evaluator(torch, family, data):
    def choose(options):
        return data.draw(st.sampled_from(options))

    space = [choose(range(1, 8)) for _ in range(choose([1, 2, 3]))]
    shape, data_format = (choose([1, 2, 3, 4, 6]), *space), choose(draws.FORMATS)
    draw = family(choose, *shape)
    note(f"{draw} on {shape}, {data_format}")
    model, (layer,) = make_model([draw], shape, data_format, "float64")
    x = normal(choose([1, 3]), *shape, dtype="float64")
    outputs, direction, gradients = by_pytorch(torch, [draw], [layer], x)
    x, outputs, direction, gradients[0] = (
        laid_out(array, data_format) for array in (x, outputs, direction, gradients[0])
    )
    assert model.output_shape == (None, *outputs.shape[1:])
    by_input, by_weights = layer.backward(x, direction, training=True)
    ours = [layer(x, training=True), by_input, *by_weights]
    assert_close(ours, [outputs, *gradients], "float64")


def draw_stack(choose, shape, families):
    stack = []
    for family in families:
        stack.append(family(choose, *shape))
        probe = bf.Sequential([bf.Input(shape), stack[-1].layer()], data_format="channels_first")
        shape = probe.output_shape[1:]
    return stack


def projection(direction, outputs):
    return np.sum(direction * outputs, tuple(range(1, outputs.ndim)))


@pytest.mark.parametrize("seed", range(32))
def test_a_compiled_stack(torch, seed):
    """Every family at every batch size, behind a convolution that needs its input's gradient."""
    choose = random.Random(seed).choice
    family, rows = draws.FAMILIES[seed % 8], [1, 4, 20, 50][seed // 8 % 4]
    rank, dtype = 1 + seed % 3, "float64" if seed % 5 == 4 else "float32"
    sizes = {1: range(9, 41), 2: range(6, 15), 3: range(4, 7)}[rank]
    shape = (choose([1, 2, 3, 6]), *[choose(sizes) for _ in range(rank)])
    last = choose([draws.convolution, draws.depthwise, draws.pooling])
    stack = draw_stack(choose, shape, [draws.convolution, family, last])
    data_format = choose(draws.FORMATS)
    label = f"{stack} on {shape}, {data_format}"
    model, built = make_model(stack, shape, data_format, dtype)
    x = normal(rows, *shape, dtype=dtype)
    outputs, direction, (_, *gradients) = by_pytorch(torch, stack, built, x)
    x, outputs, direction = (laid_out(array, data_format) for array in (x, outputs, direction))

    if not any(isinstance(layer, layers.BatchNormalization) for layer in built):
        assert_close([model.predict(x)], [outputs], dtype, label)
    before = [weight.numpy() for weight in model.trainable_weights]
    model.compile(bf.optimizers.SGD(1.0), projection)
    loss = model.train_on_batch(x, direction)
    steps = [old - new.numpy() for old, new in zip(before, model.trainable_weights, strict=True)]
    assert_close(steps, [gradient / rows for gradient in gradients], dtype, label)
    terms = direction * outputs / rows
    assert loss == pytest.approx(terms.sum(), abs=TOLERANCE[dtype] * np.abs(terms).sum()), label
