"""Threads, the guard against divergence, and manners towards the calling process."""

import functools
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from briskfit import BriskfitError, jit, limits
from briskfit.backends import get_backend
from briskfit.backends.cpu import CpuBackend, executable, pool
from briskfit.backends.cpu.tuner import Tuner
from cpu.steps import Step, dense, draw, recurrent, runnable_targets


@pytest.fixture
def any_threads(monkeypatch):
    """Use as many threads as are asked for, whatever the cores and the clock say, and list them."""
    used = []
    monkeypatch.setattr(limits, "available_threads", lambda: pool.MOST_THREADS)
    monkeypatch.setattr(executable, "_CYCLES_PER_CALL", 1)
    monkeypatch.setattr(executable, "_CYCLES_PER_BARRIER", 0)
    monkeypatch.setattr(Tuner, "record", lambda tuner, *timing: used.append(tuner.threads))
    return used


@pytest.mark.parametrize(
    ("loss", "shape", "hint"),
    [
        (dense(128), (784,), 32),
        (dense(16), (9,), 2000),
        (functools.partial(recurrent, units=40), (12, 3), 64),
        (*draw(4), 48),
    ],
)
def test_the_same_bits_on_any_number_of_threads(loss, shape, hint, any_threads):
    step, backend = Step(loss, shape, hint, np.float32), CpuBackend(runnable_targets(4)["host"])
    data = step.data([hint, hint, 5, hint + 3])
    losses, state, _ = step.run(backend, *data, threads=1)
    for threads in (2, 3, 7):
        other_losses, other_state, _ = step.run(backend, *data, threads=threads)
        assert any_threads[-1] == threads <= pool.current.threads
        for first, second in zip([losses, *state], [other_losses, *other_state], strict=True):
            assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("poison", [np.nan, 1e30])
def test_a_run_ends_at_the_step_that_is_not_finite_and_keeps_finite_state(
    threads, poison, any_threads
):
    step = Step(dense(40), (11,), 64, np.float32)
    (x, y, order), steps = step.data([64] * 6)
    y[order[3 * 64 + 5]] = poison
    losses, state, diverged = step.run(get_backend(), [x, y, order], steps, threads)
    assert diverged and len(losses) == 4 and np.isfinite(losses[:3]).all()
    assert all(np.isfinite(values).all() for values in state)


def test_an_update_that_overflows_trips_the_guard_although_the_loss_is_finite():
    step = Step(dense(5), (3,), 8, np.float32, rate=3e38)
    (x, y, order), steps = step.data([8, 8])
    losses, state, diverged = step.run(get_backend(), [x, y * 1e4, order], steps)
    assert diverged and len(losses) == 1 and np.isfinite(losses[0])
    assert all(np.isfinite(values).all() for values in state)


def test_wrong_arrays_never_reach_native_code():
    step, backend = Step(dense(5), (3,), 8), get_backend()
    (x, y, order), steps = step.data([8])
    for inputs in ([x[:, :2], y, order], [x, y[:7], order], [x.astype("f4"), y, order], [x, y]):
        with pytest.raises(BriskfitError):
            step.run(backend, inputs, steps)
    with pytest.raises(BriskfitError):
        step.run(backend, [x, y, order], {"start": np.array([-1]), "rows": np.array([8])})
    with pytest.raises(BriskfitError):
        backend.compile(step.program, [backend.tensor(np.zeros(3))])


def test_rows_beyond_the_data_read_as_zeros():
    step = Step(dense(5), (3,), 32)
    (x, y, order), _ = step.data([40])
    order[:3] = -1, 40, 2**31 - 1
    step.check(
        get_backend(), [x, y, order], {"start": np.array([0, 30]), "rows": np.array([32, 32])}
    )


def test_the_callers_floating_point_mode_is_kept():
    smallest = np.array([5e-324])
    assert jit(lambda x: x * 3)(smallest)[0] == 0
    assert (smallest * 3).view("i8")[0] == 3


def _product(seed):
    matrix = np.random.default_rng(seed).normal(size=(300, 300))
    return np.allclose(jit(lambda a: np.tanh(a @ a))(matrix), np.tanh(matrix @ matrix))


def test_many_threads_call_at_once():
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(_product, range(64)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_its_own_workers():
    assert _product(0)
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(7 * _product(1)))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 7


def test_omp_num_threads_limits_the_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert limits.available_threads() == 1


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/jobs/one", {"cpu.max": "max 100000", "jobs/cpu.max": "250000 100000"}),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "30000", "cpu/cpu.cfs_period_us": "10000"}),
    ],
)
def test_a_cgroups_quota_limits_the_threads(membership, files, monkeypatch, tmp_path):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert limits.available_threads() == 3


@pytest.mark.parametrize(
    "paces", [{1: 8, 2: 4, 4: 2, 8: 1}, {1: 2, 2: 1, 4: 3, 8: 50}, {1: 1, 2: 9, 4: 90, 8: 900}]
)
def test_the_tuner_settles_on_the_fastest_count_and_follows_a_change(paces):
    tuner = Tuner(8)
    for current in (paces, {1: 4, 2: 2.5, 4: 1, 8: 1.5}):
        spent = []
        for _ in range(30_000):
            spent.append(current[tuner.threads])
            tuner.record(1e-3 * spent[-1], 1)
        assert np.mean(spent[20_000:]) < 1.05 * min(current.values())
