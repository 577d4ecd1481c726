"""Losses, metrics and optimizers, as a compiled model uses them."""

import numpy as np
import pytest

import briskfit as bf
from briskfit import layers, losses, metrics, optimizers
from briskfit.errors import ArgumentError
from briskfit.graph.nodes import FLOAT32
from briskfit.nn.tracing.analysis import is_linear
from briskfit.nn.tracing.forward import Pass
from briskfit.nn.tracing.symbolic import stand_in
from nn.support import SPARSE, assert_all_close, identity, normal, regressor

ENDINGS = [
    (lambda: [], True),
    (lambda: [layers.Activation("linear", steepness=2), layers.Flatten()], True),
    (lambda: [layers.BatchNormalization(), layers.Dropout(0.5)], True),
    (lambda: [layers.Residual([layers.Dense(3, "relu")])], True),
    (lambda: [layers.Activation("log_softmax")], True),
    (lambda: [layers.Activation("sigmoid"), layers.Dropout(0.5), layers.Rescaling(0.9)], False),
    *[
        (lambda name=name: [layers.Activation(name)], False)
        for name in sorted(
            set(bf.activations.__all__) - {"get", "serialize", "linear", "log_softmax"}
        )
    ],
]


@pytest.mark.parametrize("training", [False, True])
def test_which_outputs_are_read_as_logits(training):
    for ending, expected in ENDINGS:
        model = bf.Sequential([bf.Input((2,)), layers.Dense(3), *ending()])
        with Pass(FLOAT32, training).entered():
            assert is_linear(model(stand_in((None, 2), FLOAT32))) == expected, model.layers


def test_other_endings_use_the_clipped_formula():
    x = np.array([[0.0, 0.5, 1.5]])
    assert identity(3, SPARSE, "relu").evaluate(x, [1], verbose=0) == pytest.approx(np.log(4))
    explicit = identity(3, losses.SparseCategoricalCrossentropy(from_logits=False))
    assert explicit.evaluate(x, [0], verbose=0) == pytest.approx(-np.log(1e-7))


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_from_logits_after_a_squashing_activation_is_an_error(activation):
    model = identity(3, losses.SparseCategoricalCrossentropy(from_logits=True), activation)
    with pytest.raises(ArgumentError, match="from_logits=True"):
        model.fit(normal(2, 3), [0, 1])


def test_a_softmax_is_folded_in_wherever_it_was_written():
    model = bf.Sequential([layers.Lambda(lambda z: bf.activations.softmax(z))])
    model.compile("sgd", lambda y, p: 2 * losses.sparse_categorical_crossentropy(y, p))
    assert model.evaluate([[500.0, -500.0]], [1], verbose=0) == pytest.approx(2000)


def test_classification_metrics_are_exact_over_the_epoch(need):
    scores = need("sklearn.metrics")
    logits = normal(1001, 1)
    y = (logits + normal(1001, 1, seed=1) > 0.7).astype(int)
    counts = ["true_negatives", "false_positives", "false_negatives", "true_positives"]
    wanted = ["accuracy", "precision", "recall", "auc", *counts]
    extra = metrics.BinaryAccuracy("explicit", threshold=1.0)
    model = identity(1, "binary_crossentropy", metrics=[*wanted, extra])
    said = logits > 0
    expected = {
        "loss": scores.log_loss(y, 1 / (1 + np.exp(-logits))),
        "accuracy": scores.accuracy_score(y, said),
        "precision": scores.precision_score(y, said),
        "recall": scores.recall_score(y, said),
        # AUC sees scores only as finely as its 200 thresholds.
        "auc": scores.roc_auc_score(y, np.ceil(199 / (1 + np.exp(-logits)))),
        **dict(zip(counts, scores.confusion_matrix(y, said).ravel(), strict=True)),
        "explicit": scores.accuracy_score(y, logits > 1),
    }
    history = model.fit(logits, y, batch_size=7, verbose=0).history
    assert {name: values[0] for name, values in history.items()} == pytest.approx(expected)
    assert model.evaluate(logits, y, verbose=0, return_dict=True) == pytest.approx(expected)


def test_regression_metrics_are_exact_over_the_epoch_far_from_zero(need):
    scores = need("sklearn.metrics")
    y = normal(999, 2) + 10_000
    x, weights = y + normal(999, 2, seed=1) / 2, np.abs(normal(999, seed=2))
    model = identity(2, losses.Quantile(0.9), weighted_metrics=["rmse", "mae", metrics.R2Score()])
    history = model.fit(x, y, sample_weight=weights, batch_size=10, verbose=0).history
    pair, options = (y.astype(float), x.astype(float)), {"sample_weight": weights}
    expected = {
        "loss": scores.mean_pinball_loss(*pair, alpha=0.9, **options) * weights.mean(),
        "rmse": np.sqrt(scores.mean_squared_error(*pair, **options)),
        "mae": scores.mean_absolute_error(*pair, **options),
        "r2_score": scores.r2_score(*pair, **options),
    }
    assert {name: values[0] for name, values in history.items()} == pytest.approx(expected, 1e-5)


def test_r2_of_a_constant_target():
    assert metrics.R2Score()([3, 3, 3], [3, 3, 3]) == 1
    assert metrics.R2Score()([0.1, 0.1, 0.1], [1, 2, 3]) == 0


def test_a_users_metric_and_loss_classes():
    class Bias(metrics.Metric):
        def sums(self, batch):
            return batch.total(batch.y_pred), batch.total(batch.y_true)

        def finish(self, predicted, actual):
            return predicted / actual

    class Scaled(losses.Loss):
        scale = 2.0

        def call(self, y_true, y_pred):
            return self.scale * np.abs(y_true - y_pred).sum(-1)

    x, loss = np.arange(1.0, 101.0)[:, None], Scaled()
    model = identity(1, loss, metrics=[Bias()])
    assert model.evaluate(x, 2 * x, verbose=0, return_dict=True) == {"loss": 101, "bias": 0.5}
    loss.scale = 4.0
    assert model.test_on_batch(x, 2 * x) == [202, 0.5]


def test_weights_for_each_step_of_a_sequence():
    x, y, weights = normal(5, 3, 2), normal(5, 3, 2, seed=1), np.abs(normal(5, 3, seed=2))
    model = bf.Sequential([bf.Input((3, 2))]).compile("sgd", "mse")
    expected = np.mean(((x - y) ** 2).mean(-1) * weights)
    assert model.evaluate(x, y, sample_weight=weights, verbose=0) == pytest.approx(expected)


def rprop(gradient, memory):
    size, last = memory or (0.05, 0.0)
    if gradient * last < 0:
        return 0.0, (max(size * 0.5, 1e-6), 0.0)
    size = min(size * 1.2, 0.1) if gradient * last > 0 else size
    return -np.sign(gradient) * size, (size, gradient)


def quickprop(gradient, memory):
    last_step, last_slope = memory or (0.0, 0.0)
    slope, way, step = -gradient, np.sign(last_step), 0.0
    if way * slope >= 0:
        step += 0.05 * slope
    if way * slope > way * last_slope * 1.75 / 2.75:
        step += 1.75 * last_step
    elif way:
        step += last_step * max(-1.75, min(1.75, slope / (last_slope - slope)))
    return step, (step, slope)


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (lambda: optimizers.RProp(0.05, max_step=0.1), rprop),
        (lambda: optimizers.Quickprop(0.05), quickprop),
    ],
)
def test_full_batch_optimizers_match_a_scalar_reference(make, rule):
    x, y = normal(30, 4, dtype="float64"), normal(30, 1, seed=1, dtype="float64")
    model = bf.Sequential([layers.Dense(1, use_bias=False, input_dim=4)], seed=0, dtype="float64")
    (kernel,), memories = model.get_weights(), [None] * 4
    for _ in range(20):
        for place, gradient in enumerate(2 * x.T @ (x @ kernel - y)[:, 0] / 30):
            step, memories[place] = rule(gradient, memories[place])
            kernel[place] += step
    model.compile(make(), "mse").fit(x, y, batch_size=30, epochs=20, verbose=0)
    assert_all_close(model.get_weights(), [kernel], 1e-9, 1e-11)


@pytest.mark.parametrize("optimizer", ["rprop", "quickprop"])
def test_full_batch_optimizers_learn_xor(optimizer):
    x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    model = bf.Sequential([layers.Dense(6, "tanh"), layers.Dense(1, "sigmoid")], seed=0)
    model.compile(optimizer, "mse").fit(x, y, epochs=200, verbose=0)
    assert_all_close(model.predict(x)[:, 0], y, 0, 0.1)


def test_rates_change_between_calls_and_within_an_epoch():
    # The loss falls by 1 for each unit that the bias rises, so the bias adds up the rates.
    x, y = np.zeros((10, 4)), np.full(10, 1e3)
    model, scale = regressor(optimizers.SGD(1.0), "mae"), [2.0]

    def rise():
        before = model.get_weights()[1][0]
        model.fit(x, y, batch_size=2, verbose=0)
        return model.get_weights()[1][0] - before

    assert rise() == 5
    model.optimizer.learning_rate = 3.0
    assert rise() == 15
    model.optimizer.learning_rate = lambda step: scale[0] * step
    assert rise() == 2 * sum(range(10, 15))
    scale[0] = 1.0
    assert rise() == sum(range(15, 20))
    assert model.optimizer.learning_rate == 20


@pytest.mark.parametrize(
    "schedule",
    [
        optimizers.schedules.CosineDecayRestarts(0.5, 3, 2.0, 0.7, 0.1),
        optimizers.schedules.PolynomialDecay(0.5, 7, 0.1, 1.5, cycle=True),
        optimizers.schedules.PiecewiseConstantDecay([3, 10], [0.5, 0.25, 0.1]),
        optimizers.schedules.InverseTimeDecay(0.5, 7, 2.0, staircase=True),
    ],
    ids=lambda schedule: schedule.name,
)
def test_schedules_give_the_same_rates_in_native_code(schedule):
    model = regressor(optimizers.SGD(schedule), "mae")
    model.fit(np.zeros((50, 4)), np.full(50, 1e3), batch_size=1, verbose=0)
    assert model.get_weights()[1][0] == pytest.approx(sum(map(schedule, range(50))), 1e-5)


def test_a_users_optimizer():
    class Sign(optimizers.Optimizer):
        boost = 1.0

        def rule(self, rate, step):
            return lambda gradient: (self.boost * rate * np.sign(gradient),)

    model = regressor(Sign(0.5))
    for boost, expected in ((1.0, 0.5), (4.0, 2.5)):
        model.optimizer.boost = boost
        model.train_on_batch(np.zeros((2, 4)), [9, 9])
        assert model.get_weights()[1] == expected


def test_a_loop_of_ones_own_takes_the_same_steps():
    x, y = normal(8, 4), normal(8)
    native, manual = regressor("adamw"), regressor("adamw")
    for _ in range(5):
        native.train_on_batch(x, y)
        pairs = zip(manual.gradients(x, y), manual.trainable_weights, strict=True)
        manual.optimizer.apply_gradients(pairs)
    assert_all_close(manual.get_weights(), native.get_weights())
