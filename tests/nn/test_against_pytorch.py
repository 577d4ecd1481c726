"""From equal weights, the loss, the gradients and twenty steps agree with PyTorch."""

import numpy as np
import pytest

import briskfit as bf
from briskfit import layers, optimizers
from nn.support import SPARSE, assert_all_close, normal

OPTIMIZERS = {
    "sgd": (lambda: optimizers.SGD(0.05), "SGD", {"lr": 0.05}),
    "momentum": (lambda: optimizers.SGD(0.02, 0.9), "SGD", {"lr": 0.02, "momentum": 0.9}),
    "nesterov": (
        lambda: optimizers.SGD(0.02, 0.9, True),
        "SGD",
        {"lr": 0.02, "momentum": 0.9, "nesterov": True},
    ),
    "adam": (lambda: optimizers.Adam(0.01), "Adam", {"lr": 0.01}),
    "amsgrad": (
        lambda: optimizers.Adam(0.01, 0.8, 0.9, amsgrad=True),
        "Adam",
        {"lr": 0.01, "betas": (0.8, 0.9), "amsgrad": True},
    ),
    "adamw": (lambda: optimizers.AdamW(0.01, 0.3), "AdamW", {"lr": 0.01, "weight_decay": 0.3}),
    "rmsprop": (lambda: optimizers.RMSprop(0.003), "RMSprop", {"lr": 0.003, "alpha": 0.9}),
    "centered": (
        lambda: optimizers.RMSprop(0.001, momentum=0.5, centered=True),
        "RMSprop",
        {"lr": 0.001, "alpha": 0.9, "momentum": 0.5, "centered": True},
    ),
    "adagrad": (
        lambda: optimizers.Adagrad(0.05, epsilon=1e-30),
        "Adagrad",
        {"lr": 0.05, "initial_accumulator_value": 0.1, "eps": 0},
    ),
    "rprop": (lambda: optimizers.RProp(0.01), "Rprop", {"lr": 0.01}),
}
#: Hidden and output units, rows in a batch, and the loss.
SHAPES = [
    ((7, 17), 5, SPARSE),
    ((33, 1), 100, "binary_crossentropy"),
    ((1, 7), 1, "mse"),
    ((17, 33), 100, "categorical_crossentropy"),
    ((33, 7), 1, SPARSE),
    ((17, 1), 5, "mse"),
]
# Every optimizer meets both widths, and the shapes are dealt out in turn.
CASES = [
    (name, dtype, *SHAPES[(place + 3 * wide) % len(SHAPES)])
    for place, name in enumerate(OPTIMIZERS)
    for wide, dtype in enumerate(["float32", "float64"])
]
FINAL = {"mse": None, "binary_crossentropy": "sigmoid"}
TOLERANCE = {"float32": {"rtol": 1e-4, "atol": 1e-5}, "float64": {"rtol": 1e-9, "atol": 1e-11}}


def targets_for(loss, rows, units, dtype):
    labels = np.random.default_rng(1).integers(max(2, units), size=rows)
    if loss == "mse":
        return normal(rows, units, seed=1, dtype=dtype)
    if loss == "binary_crossentropy":
        return labels[:, None].astype(dtype)
    return labels if loss == SPARSE else np.eye(units, dtype=dtype)[labels]


@pytest.mark.parametrize(("name", "dtype", "units", "batch", "loss"), CASES, ids=str)
def test_twenty_steps(need, name, dtype, units, batch, loss):
    torch = need("torch")
    functional = torch.nn.functional
    make, twin_name, twin_options = OPTIMIZERS[name]
    x, y = normal(20 * batch, 9, dtype=dtype), targets_for(loss, 20 * batch, units[1], dtype)
    stack = [layers.Dense(units[0], "tanh"), layers.Dense(units[1], FINAL.get(loss, "softmax"))]
    model = bf.Sequential([bf.Input((9,)), *stack], seed=3, dtype=dtype).compile(make(), loss)

    weights = [torch.tensor(values, requires_grad=True) for values in model.get_weights()]
    twin = getattr(torch.optim, twin_name)(weights, **twin_options)
    criterion = {
        "mse": functional.mse_loss,
        "binary_crossentropy": functional.binary_cross_entropy_with_logits,
    }.get(loss, functional.cross_entropy)
    losses, gradients = [], []
    for rows, wanted in zip(
        torch.tensor(x).split(batch), torch.tensor(y).split(batch), strict=True
    ):
        twin.zero_grad()
        value = criterion(
            torch.tanh(rows @ weights[0] + weights[1]) @ weights[2] + weights[3], wanted
        )
        value.backward()
        losses.append(value.item())
        gradients.append([weight.grad.numpy().copy() for weight in weights])
        twin.step()

    tolerance = TOLERANCE[dtype]
    assert_all_close(model.gradients(x[:batch], y[:batch]), gradients[0], **tolerance)
    history = model.fit(x, y, batch_size=batch, shuffle=False, verbose=0)
    np.testing.assert_allclose(history.history["loss"], [np.mean(losses)], **tolerance)
    assert_all_close(model.get_weights(), [w.detach().numpy() for w in weights], **tolerance)
    assert {values.dtype.name for values in model.get_weights()} == {dtype}
    assert model.optimizer.iterations == 20
