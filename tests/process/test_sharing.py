"""Training where cores, a cache or a model are shared with other processes and threads."""

import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from briskfit import layers, limits
from briskfit.callbacks import LambdaCallback
from nn.support import assert_same_bits, classifier, labelled, normal
from process.support import finished, python, started

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, affinity and /proc")

#: It defines `trained`, which gives a digest of a model that is wide enough to use threads.
TRAINING = """
import zlib
from briskfit.backends.cpu import pool

def trained():
    model = classifier(layers.Dense(300, "relu"), layers.Dense(300), layers.Dropout(0.1))
    model.fit(*labelled(3000), batch_size=128, verbose=0)
    return zlib.crc32(b"".join(weight.tobytes() for weight in model.get_weights()))
"""
REPORT = "print(trained(), pool.current.threads)"


@linux
def test_processes_agree_under_any_limit_while_filling_one_cache_and_after_its_damage(tmp_path):
    pinned = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    jobs = [("", "1"), (pinned, "8"), ("", "8"), ("", "8")]
    with contextlib.ExitStack() as stack:
        children = [
            stack.enter_context(
                started(
                    first + TRAINING + REPORT,
                    OMP_NUM_THREADS=threads,
                    BRISKFIT_CACHE_DIR=str(tmp_path),
                )
            )
            for first, threads in jobs
        ]
        digests, threads = zip(*[finished(child).split() for child in children], strict=True)
    assert len(set(digests)) == 1 and threads[:2] == ("1", "1")
    assert threads[2] != "1" or limits.available_threads() == 1
    assert any(tmp_path.iterdir())
    for file in tmp_path.iterdir():
        os.truncate(file, file.stat().st_size // 2)
    assert python(TRAINING + REPORT, BRISKFIT_CACHE_DIR=str(tmp_path)).split()[0] == digests[0]


@linux
def test_forked_children_train_after_their_parent_has():
    source = """
import multiprocessing
first = trained()
def again(_):
    return trained()
with multiprocessing.get_context("fork").Pool(3) as children:
    assert children.map(again, range(3)) == [first] * 3
assert trained() == first
"""
    python(TRAINING + source)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "9", "cpu/a/cpu.cfs_period_us": "10"}),
    ],
)
def test_a_cgroups_quota_limits_the_threads(membership, files, cgroup):
    cgroup(membership, files)
    assert limits.available_threads() == 1


def test_eight_threads_predict_from_a_model_that_has_never_run():
    model, batches = classifier(layers.Dense(200)), [normal(70 + i, 4, seed=i) for i in range(8)]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(model.predict, batches * 25))
    assert_same_bits(results, [model.predict(x) for x in batches] * 25)


def test_threads_train_models_of_their_own():
    def trained(_):
        model = classifier(layers.Dense(200))
        return model.fit(*labelled(2000), epochs=2, verbose=0).history

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(trained, range(6))) == [trained(0)] * 6


def test_denormals_work_after_a_fit_and_inside_its_callbacks():
    def tripled(*_):
        seen.append((np.array([5e-324]) * 3).view("i8")[0])

    seen = []
    model = classifier(layers.Dense(200))
    model.fit(*labelled(64), verbose=0, callbacks=[LambdaCallback(on_batch_end=tripled)])
    tripled()
    assert seen == [3, 3, 3]
