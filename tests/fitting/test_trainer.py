"""`Trainer` against closed forms, finite differences and a plain line search."""

import math
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import briskfit as bf
from briskfit.fitting import NotCompiledWarning
from fitting.samples import noise

X = np.linspace(0, 4, 50)
Y = 3 * X - 2 + noise(50)
BEST = np.polyfit(X, Y, 1)
pytestmark = pytest.mark.filterwarnings("error")


def line(params, x):
    return params[0] * x + params[1]


def mse(params):
    return np.mean((line(params, X) - Y) ** 2)


def mse_gradient(params):
    return 2 * np.vander(X, 2).T @ (line(params, X) - Y) / len(X)


@pytest.mark.parametrize("start", [2, BEST + 1e-3], ids=["few trials", "many trials"])
@pytest.mark.parametrize("options", [{}, {"bounds": (-9, 9)}, {"project": np.add}])
def test_the_line_search_follows_its_description(start, options):
    trainer = bf.Trainer(line, start, **options)
    params = start if np.ndim(start) else np.random.default_rng(0).uniform(-0.5, 0.5, 2)
    size = 1.0
    assert_allclose(trainer.params, params)
    for _ in range(12):
        direction = -mse_gradient(params) / np.linalg.norm(mse_gradient(params))
        while mse(params + size * direction) >= mse(params):
            size *= 0.7
        params, size = params + size * direction, 2 * size
        assert trainer.step(X, Y) is True
        assert_allclose([*trainer.params, trainer.last_cost], [*params, mse(params)], rtol=1e-9)


def test_fit_ends_when_no_step_helps_and_then_nothing_changes():
    trainer = bf.Trainer(line, 2)
    assert not trainer.fit(X, Y, max_steps=3).converged
    history = trainer.fit(X, Y)
    assert history.converged
    assert np.all(np.diff(history.history["loss"]) < 0)
    assert_allclose(trainer.predict(X), line(BEST, X), atol=1e-6)
    while trainer.step(X, Y):
        pass
    params, cost = trainer.params.copy(), trainer.last_cost
    assert trainer.step(X, Y) is False
    assert_array_equal([*trainer.params, trainer.last_cost], [*params, cost])


@pytest.mark.parametrize("seed", range(3))
def test_reaches_a_line_far_from_its_start(seed):
    trainer = bf.Trainer(line, 2, seed=seed)
    trainer.fit(np.arange(10), 30 * np.arange(10) + 5000)
    assert_allclose(trainer.params, [30, 5000], rtol=1e-4)


def test_a_trial_whose_cost_is_nan_is_rejected():
    trainer = bf.Trainer(lambda p, x: np.log(p[0]) + x, [0.5])
    trainer.fit(X, X + np.log(0.001))
    assert_allclose(trainer.params, [0.001], rtol=1e-5)


def nearest_cells(params, x):
    cells = params.reshape(-1, 3)
    distances = (cells[:, 0] - x) ** 2
    cell = cells[np.argmin(distances)]
    return np.stack([cell[1] * (x - cell[0]) + cell[2], params[0] * np.sum(cells[:, 2])])


def recurrence(params, x):
    return bf.ops.scan(lambda h, _: (np.tanh(params[0] * h + params[1]), None), x, length=5)[0]


def coupling(y_true, y_pred):
    return np.sqrt(np.mean((y_pred - np.mean(y_pred) - y_true) ** 2))


def logistic(params, x):
    return bf.ops.sigmoid(line(params, x))


def log_loss(y, p):
    return -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))


PROBLEMS = {
    "picks": (nearest_cells, 12, "mae", np.c_[Y, X], lambda y, p: np.mean(np.abs(y - p))),
    "scan": (recurrence, 2, coupling, Y, coupling),
    "logits": (logistic, 2, "binary_crossentropy", Y > 3, log_loss),
}


@pytest.mark.parametrize(
    ("mode", "criticality"), [("dense", None), ("hybrid", None), ("hybrid", 1), ("reverse", None)]
)
@pytest.mark.parametrize("name", PROBLEMS)
def test_every_mode_matches_finite_differences(name, mode, criticality):
    model, count, loss, y, oracle = PROBLEMS[name]
    start = np.random.default_rng(1).uniform(0.1, 4 if count > 2 else 1, count)
    trainer = bf.Trainer(model, start, loss, differentiation=mode, criticality=criticality)

    def cost(params):
        return oracle(y, np.array([model(params, x) for x in X]))

    slopes = [(cost(start + step) - cost(start - step)) / 2e-6 for step in 1e-6 * np.eye(count)]
    assert_allclose(trainer.gradient(X, y), slopes, rtol=1e-6, atol=1e-8)
    assert trainer.derivatives == mode


def test_auto_takes_reverse_mode_when_samples_read_many_parameters():
    trainer = bf.Trainer(lambda p, x: np.tanh(p @ x), 40)
    trainer.step(noise((9, 40)), noise(9))
    assert trainer.derivatives == "reverse"


def hinge(params, x):
    return np.where(params[0] * x > 1, params[0] * x + params[1], params[1] * x)


def hinge_by_branch(params, x):
    return params[0] * x + params[1] if params[0] * x > 1 else params[1] * x


def hinge_by_floats(params, x):
    return hinge_by_branch([float(p) for p in params], x)


def loss_by_loop(y_true, y_pred):
    return (
        sum((p - t) ** 2 if p > t else (t - p) ** 2 for p, t in zip(y_pred, y_true, strict=True))
        / 50
    )


@pytest.mark.parametrize(
    ("model", "loss", "way"),
    [
        (hinge_by_branch, "mse", "duals"),
        (hinge, loss_by_loop, "duals"),
        (hinge_by_floats, "mse", "finite differences"),
    ],
)
def test_untraceable_code_trains_like_its_twin(model, loss, way):
    twin, trainer = bf.Trainer(hinge, [1.1, 0.2]), bf.Trainer(model, [1.1, 0.2], loss)
    twin.fit(X, Y, 3)
    with pytest.warns(NotCompiledWarning):
        trainer.fit(X, Y, 3)
    assert trainer.derivatives == way
    assert_allclose(trainer.predict(X), twin.predict(X), rtol=1e-6)


@pytest.mark.parametrize("project", [None, np.add])
def test_adam_follows_its_formula_and_sees_a_new_rate(project):
    trainer = bf.Trainer(line, [1.0, 1.0], optimizer=bf.optimizers.Adam(0.1), project=project)
    params, first, second = np.ones(2), 0, 0
    for step, rate in enumerate([0.1, 0.1, 0.02], 1):
        trainer.optimizer.learning_rate = rate
        slope = mse_gradient(params)
        first, second = 0.9 * first + 0.1 * slope, 0.999 * second + 0.001 * slope**2
        params -= rate * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        assert trainer.step(X, Y)
        assert_allclose([*trainer.params, trainer.last_cost], [*params, mse(params)], rtol=1e-12)


def test_optimizers_converge_with_schedules_or_by_name():
    schedule = bf.optimizers.schedules.ExponentialDecay(0.1, 1000, 0.9)
    for optimizer in ("rprop", bf.optimizers.SGD(schedule, momentum=0.5)):
        trainer = bf.Trainer(line, 2, optimizer=optimizer)
        assert trainer.fit(X, Y, 5000).converged
        assert_allclose(trainer.params, BEST, rtol=1e-4)


@pytest.mark.parametrize("bounds", [None, (-0.6, 0.6)])
def test_many_steps_in_one_call_are_those_made_one_by_one(bounds):
    def fresh():
        rate = bf.optimizers.schedules.ExponentialDecay(0.05, 10, 0.9)
        return bf.Trainer(line, 2, optimizer=bf.optimizers.Adam(rate), bounds=bounds)

    together, apart, costs = fresh(), fresh(), []
    history = together.fit(X, Y, 30)
    for _ in range(30):
        apart.step(X, Y)
        costs.append(mse(apart.params))
    assert_allclose(history.history["loss"], costs, rtol=1e-10)
    together.stochastic_step(X, Y, 8)
    apart.stochastic_step(X, Y, 8, lambda index, trainer: None)
    assert_allclose(together.params, apart.params, rtol=1e-10)
    assert together.optimizer.iterations == apart.optimizer.iterations == 37


def test_trainers_that_share_a_trace_keep_their_own_losses_and_extras():
    def scaled(params, x, extra):
        return extra["gain"] * line(params, x) + extra["offset"][0]

    for gain, offset, delta in [(1, 0.0, 1.0), (2, 0.0, 1.0), (2, 1.0, 1.0), (2, 1.0, 0.1)]:
        extra = {"gain": gain, "offset": np.array([offset])}
        trainer = bf.Trainer(scaled, [1.0, 1.0], bf.losses.Huber(delta), extra=extra)
        errors = np.clip(gain * (X + 1) + offset - Y, -delta, delta)
        assert_allclose(trainer.gradient(X, Y), gain * np.vander(X, 2).T @ errors / len(X))


def test_a_change_to_the_loss_or_to_what_it_reads_is_seen():
    gain = 1.0
    huber = bf.Trainer(line, [1.0, 1.0], bf.losses.Huber(1e3))
    own = bf.Trainer(line, [1.0, 1.0], lambda y, p: gain * np.mean((y - p) ** 2))
    for gain, delta in [(1.0, 1e3), (3.0, 0.1)]:
        huber.loss.delta, errors = delta, np.clip(X + 1 - Y, -delta, delta)
        assert_allclose(huber.gradient(X, Y), np.vander(X, 2).T @ errors / len(X))
        assert_allclose(own.gradient(X, Y), gain * mse_gradient([1.0, 1.0]))


def test_divergence_leaves_finite_parameters():
    trainer = bf.Trainer(line, 2, optimizer=bf.optimizers.SGD(1e30))
    with pytest.raises(bf.DivergenceError, match="learning rate"):
        trainer.fit(X, Y)
    assert np.isfinite(trainer.params).all()


def test_a_stochastic_pass_never_raises_the_full_cost():
    trainer, seen = bf.Trainer(line, 2), []
    first = mse(trainer.params)
    assert trainer.stochastic_step(
        X, Y, 8, lambda i, t: seen.append((i, mse(t.params), t.last_cost))
    )
    indices, costs, reported = zip(*seen, strict=True)
    assert indices == tuple(range(7))
    assert all(after <= before for before, after in pairwise((first, *costs)))
    assert_allclose(reported, costs)
    twin = bf.Trainer(line, 2)
    twin.stochastic_step(X, Y, 8)
    assert_array_equal(twin.params, trainer.params)


@pytest.mark.parametrize("optimizer", ["line_search", "sgd"])
def test_cheap_stochastic_passes_learn(optimizer):
    trainer = bf.Trainer(line, 2, optimizer=optimizer)
    assert trainer.stochastic_step(X, Y, 5, accept_on="batch")
    for _ in range(100):
        trainer.stochastic_step(X, Y, 5, accept_on="batch")
    assert_allclose(trainer.last_cost, mse(trainer.params))
    assert trainer.last_cost < 0.05


@pytest.mark.parametrize("start", [2, [1.0, 5.0], [2.5, -5.0]])
@pytest.mark.parametrize("optimizer", ["line_search", "rprop"])
def test_bounds_always_hold_and_do_not_trap(start, optimizer):
    lower, upper = np.array([1, -5]), np.array([2.5, 5])
    trainer = bf.Trainer(line, start, optimizer=optimizer, bounds=(lower, upper))
    for act in (lambda: None, lambda: trainer.step(X, Y), lambda: trainer.shake(50)):
        act()
        assert np.all((lower <= trainer.params) & (trainer.params <= upper))
    trainer.fit(X, Y)
    assert_allclose(trainer.params, [2.5, np.mean(Y - 2.5 * X)], rtol=1e-6)


def test_project_gets_the_parameters_and_the_step():
    trainer = bf.Trainer(line, [0.0, 1.0], project=lambda params, step: params + step * [1, 0])
    trainer.shake(1)
    trainer.fit(X, Y)
    assert_allclose(trainer.params, [X @ (Y - 1) / (X @ X), 1], rtol=1e-6)


def test_shake_adds_uniform_noise():
    trainer = bf.Trainer(line, np.zeros(5000))
    trainer.shake(0.2)
    assert_allclose(np.percentile(trainer.params, [0, 25, 100]), [-0.1, -0.05, 0.1], atol=0.004)


def test_changes_to_extra_and_to_captured_values_are_seen_without_compiling(compilations):
    extra, gain = {"table": np.array([1.0, 2.0, 3.0]), "offset": 0.5}, 1.0

    def model(params, index, extra):
        return gain * params[0] * extra["table"][index] + extra["offset"]

    trainer, x = bf.Trainer(model, [2.0], extra=extra), np.array([2, 0, 1, 2])
    assert_allclose(trainer.predict(x), [6.5, 2.5, 4.5, 6.5])
    extra["table"][0] = 10
    assert_allclose(trainer.predict(x[:3]), [6.5, 20.5, 4.5])
    extra["offset"] = 0.25
    assert_allclose(trainer.predict(x[:2]), [6.25, 20.25])
    gain = 2.0
    assert_allclose(trainer.predict(x[:2]), [12.25, 40.25])
    assert len(compilations) == 1


def test_labels_and_parameters_of_any_shape_in_float32():
    x = noise((600, 2), 1)
    labels = np.argmax(x @ [[1, 0, -1], [0, 1, -1]], 1)
    loss = "sparse_categorical_crossentropy"
    trainer = bf.Trainer(lambda w, x: x @ w, np.zeros((2, 3)), loss, dtype="float32")
    trainer.fit(x, labels, 100)
    assert np.mean(trainer.predict(x).argmax(1) == labels) > 0.97
    with pytest.raises(ValueError, match="0 to 2"):
        trainer.step(x, labels + 1)


def test_verbose_shows_cost_step_size_and_gradient_norm(capsys):
    bf.Trainer(line, 2).fit(X, Y, 2)
    assert not capsys.readouterr().out
    trainer = bf.Trainer(line, 2, verbose=True)
    trainer.fit(X, Y, 2)
    shown = capsys.readouterr().out
    assert all(x in shown for x in (f"{trainer.last_cost:.4f}", "step_size", "gradient_norm"))


@pytest.mark.parametrize("suffix", [".txt", ".safetensors"])
def test_saving_and_loading(suffix, tmp_path):
    path, trainer = tmp_path / f"params{suffix}", bf.Trainer(line, 2, seed=1)
    before = trainer.params.copy()
    with pytest.raises(FileNotFoundError):
        trainer.load(path)
    assert not list(tmp_path.iterdir())
    for count in (1, 3):
        bf.Trainer(line, count).save(path)
        with pytest.raises(bf.BriskfitError, match="shape"):
            trainer.load(path)
    for content in (b"1.0\nabc\n", b"\xff" * 20, b"1\nnan\n", path.read_bytes()[:9]):
        path.write_bytes(content)
        with pytest.raises(bf.BriskfitError):
            trainer.load(path)
    assert_array_equal(trainer.params, before)
    saved = bf.Trainer(line, [math.pi, 1e-300])
    saved.save(path)
    trainer.load(path)
    assert_array_equal(trainer.params, saved.params)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: bf.Trainer(line, 0), "params"),
        (lambda: bf.Trainer(line, 2.0), "count"),
        (lambda: bf.Trainer(line, [1, np.nan]), "params"),
        (lambda: bf.Trainer(line, [9, 0], bounds=(0, 1)), "within the bounds"),
        (lambda: bf.Trainer(line, 2, differentiation="sparse"), "differentiation"),
        (lambda: bf.Trainer(line, 2, optimizer="newton"), "optimizer"),
        (lambda: bf.Trainer(line, 2).step(X, Y[1:]), "as many rows"),
        (lambda: bf.Trainer(line, 2).step([], []), "a row for each sample"),
        (lambda: bf.Trainer(line, 2).step(X, np.c_[Y, Y]), "shape"),
        (lambda: bf.Trainer(line, 2).step(X, np.where(X > 2, np.nan, Y)), "y .* index 25"),
        (lambda: bf.Trainer(line, 2, project=lambda p, step: 0).step(X, Y), "project"),
        (lambda: bf.Trainer(line, 2).stochastic_step(X, Y, 0), "batch_size"),
        (lambda: bf.Trainer(line, 2).save("params.npy"), "safetensors"),
    ],
)
def test_bad_input(use, message):
    with pytest.raises(bf.BriskfitError, match=message):
        use()
