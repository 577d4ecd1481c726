"""What a model remembers from call to call, or copies, must never show in a result."""

import signal
import sys
import tracemalloc
import warnings

import numpy as np
import pytest

import briskfit as bf
from briskfit import layers, limits
from briskfit.backends.cpu import executable, pool
from briskfit.backends.cpu.tuner import Tuner
from briskfit.callbacks import History, LambdaCallback
from briskfit.errors import DataError
from briskfit.nn.data import row_major
from briskfit.nn.models.supervised import Supervised
from briskfit.nn.rules import check_values, number_rule
from nn.support import assert_same_bits, classifier, identity, labelled, normal, regressor

X, Y = labelled(96)


def test_arrays_of_a_known_form_are_matched_once_and_checked_every_time(monkeypatch):
    model, ones = classifier(), np.ones(96)
    for _ in range(2):
        model.train_on_batch(X, Y[:, None], ones)
    monkeypatch.delattr(Supervised, "_match")
    model.train_on_batch(X, Y[:, None], ones)
    before = model.get_weights()
    for place, (name, value) in enumerate([("x", np.nan), ("y", 3), ("sample_weight", -1)]):
        given = [X.copy(), Y[:, None].copy(), ones.copy()]
        given[place][7] = value
        with pytest.raises(DataError, match=f"{name} has the value .* in row 7"):
            model.train_on_batch(*given)
    assert_same_bits(model.get_weights(), before)


def test_a_new_loss_brings_its_own_rule_for_a_known_form():
    model = regressor()
    for _ in range(2):
        model.evaluate(X, X[:, 0], verbose=0)
    with pytest.raises(DataError, match="binary targets"):
        model.compile("sgd", "binary_crossentropy").evaluate(X, X[:, 0], verbose=0)


def test_steps_one_by_one_have_the_bits_of_an_epoch():
    whole, streamed, stepped = (classifier(metrics=["accuracy"]) for _ in range(3))
    batches = [(X[start : start + 32], Y[start : start + 32]) for start in (0, 32, 64)]
    history = whole.fit(X, Y, shuffle=False, verbose=0)
    other = streamed.fit(iter(batches), verbose=0)
    losses = [stepped.train_on_batch(*batch)[0] for batch in batches]
    assert other.history == history.history and other.batching == history.batching
    assert np.mean(losses) == pytest.approx(history.history["loss"][0], rel=1e-14)
    for model in (streamed, stepped):
        assert_same_bits(model.get_weights(), whole.get_weights())


def test_get_weights_follows_a_layer_that_is_added_after_a_fit():
    model = regressor()
    model.fit(X, Y, verbose=0)
    assert len(model.get_weights()) == 2
    assert len(model.add(layers.Dense(1)).get_weights()) == 4


@pytest.mark.skipif(sys.platform == "win32", reason="needs a timer that signals")
def test_every_step_is_counted_wherever_a_signal_falls():
    def interrupt(*_):
        raise KeyboardInterrupt

    # The gradient of the bias is always 1, so the bias counts the steps that were taken.
    model = regressor(bf.optimizers.SGD(1.0), "mae")
    x, y = np.zeros((1, 4), np.float32), np.full(1, -1e7)
    model.train_on_batch(x, y)
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        for delay in np.linspace(1e-4, 3e-4, 300):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    model.train_on_batch(x, y)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert -model.get_weights()[1][0] == model.optimizer.iterations > 1


def test_a_call_that_finds_the_pool_busy_tells_the_tuner_nothing(monkeypatch):
    booked = []
    monkeypatch.setattr(limits, "available_threads", lambda: 2)
    monkeypatch.setattr(executable, "_CYCLES_PER_CALL", 1)
    monkeypatch.setattr(executable, "_CYCLES_PER_BARRIER", 0)
    monkeypatch.setattr(Tuner, "record", lambda tuner, *timing: booked.append(tuner.threads))
    model = classifier(layers.Dense(128), layers.Dense(128))
    with pool.current.lock:
        alone = model.predict(X)
    assert not booked
    assert_same_bits([model.predict(X)], [alone])
    assert booked == [2]


@pytest.mark.parametrize(("budget", "copied"), [(1 << 21, True), (1 << 19, False)])
def test_a_column_major_table_is_copied_only_within_the_budget(budget, copied, monkeypatch):
    monkeypatch.setattr(row_major, "BUDGET", budget)
    x, y, model, twin = normal(1000, 256), normal(1000), *[identity(256, "mse") for _ in "ab"]
    columns = np.asfortranarray(x)
    options = {"batching": bf.BatchConfig(seed=0), "verbose": 0}
    loss = model.fit(columns, x * y[:, None], **options).history["loss"]
    assert loss == pytest.approx(twin.fit(x, x * y[:, None], **options).history["loss"])
    tracemalloc.start()
    model.fit(columns, x, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak > x.nbytes) == copied


def test_a_callback_may_change_a_column_major_table_between_epochs():
    x = np.asfortranarray(np.ones((96, 4), np.float32))
    double = LambdaCallback(on_epoch_end=lambda *_: np.multiply(x, 2, out=x))
    history = identity(4, "mae").fit(x, 0 * X, epochs=3, verbose=0, callbacks=[double])
    assert history.history["loss"] == [1, 2, 4]


def test_a_frame_with_boolean_columns_never_becomes_python_objects(need):
    x, model = normal(20_000, 4), classifier()
    x[:, 3] = x[:, 3] > 0
    frame = need("pandas").DataFrame(x).astype({3: bool})
    expected = model.predict(x)
    model.predict(frame)
    tracemalloc.start()
    outputs = model.predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes
    np.testing.assert_allclose(outputs, expected, rtol=1e-5)


def test_a_fit_that_refuses_a_frame_does_not_remember_its_columns(need):
    frame, model = need("pandas").DataFrame(X, columns=list("abcd")), classifier()
    with pytest.raises(DataError, match="nan"):
        model.fit(frame.assign(a=np.nan), Y, verbose=0)
    model.fit(frame.rename(columns={"a": "e"}), Y, verbose=0)
    with pytest.raises(DataError, match=r"lacks.*'e'"):
        model.predict(frame)


def test_an_iterable_whose_length_is_unknown():
    class Loader:
        def __iter__(self):
            return iter([(X, Y)] * 2)

        def __len__(self):
            raise TypeError("As PyTorch's loader does, when its data set has no length.")

    assert classifier().fit(Loader(), epochs=2, verbose=0).batching.total_batches == 4


def test_a_history_passed_as_a_callback_goes_on_from_fit_to_fit():
    model, history = classifier(), History()
    own = [model.fit(X, Y, verbose=0, callbacks=[history]).history["loss"][0] for _ in range(2)]
    assert history.history["loss"] == own


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("rows", [3, 2048, 5000])
@pytest.mark.parametrize(("value", "dtype"), [(np.nan, "f4"), (-np.inf, "f4"), (1e39, "f8")])
def test_a_bad_value_is_found_anywhere_and_a_large_one_passes(order, rows, value, dtype):
    rule = number_rule(np.dtype("float32"))
    for row, column in ((0, 0), (rows // 2, 1), (rows - 1, 3)):
        x = np.ones((rows, 4), dtype, order)
        x[row, column] = value
        with pytest.raises(DataError, match=f"in row {row};"):
            check_values(x, "x", *rule)
        x[row, column] = -3e38
        with warnings.catch_warnings(action="error"):
            check_values(x, "x", *rule)


def test_predict_tells_apart_arrays_that_differ_only_in_how_they_lie():
    model, wide = identity(4, "mse"), normal(8, 8)
    packed = np.zeros(4, [("x", "f4", 4), ("gap", "u1")])["x"]
    packed[:] = wide[4:, 4:]
    for x in [wide[:4, :4], wide[:4, :4].T, wide[::2, ::-2], wide[:4, :4].copy(), packed] * 3:
        np.testing.assert_array_equal(model.predict(x), x)


@pytest.mark.parametrize(("units", "hints"), [(8, [4096]), (512, [128, 256])])
def test_few_rows_are_evaluated_by_their_own_program_only_if_that_pays(units, hints, compilations):
    model = classifier(layers.Dense(units), layers.Dense(units))
    x, y = labelled(600)
    losses = [model.evaluate(x[:rows], y[:rows], verbose=0) for rows in (100, 77, 600)]
    assert [program.hints["rows"] for program in compilations] == hints
    each = -np.log(model.predict(x)[np.arange(600), y])
    assert losses == pytest.approx([each[:rows].mean() for rows in (100, 77, 600)], rel=1e-5)
