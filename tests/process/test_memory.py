"""Memory stays flat, and a job that cannot fit is refused before it starts."""

import sys
import tracemalloc

import numpy as np
import pytest

import briskfit as bf
from briskfit import layers, limits
from briskfit.errors import LimitError
from nn.support import labelled, normal
from process.support import python


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_500_cycles_of_build_fit_and_delete():
    printed = python("""
        import gc
        x, y = labelled(64)
        for cycle in range(1, 501):
            model = classifier(layers.Dense(100), layers.Dense(100), seed=cycle)
            model.fit(x, y, verbose=0)
            del model
            if cycle in (100, 500):
                gc.collect()
                resident = int(open("/proc/self/statm").read().split()[1])
                print(resident * os.sysconf("SC_PAGE_SIZE"), len(gc.get_objects()))
    """)
    growth = np.diff([list(map(int, line.split())) for line in printed.splitlines()], axis=0)
    # The 400 models in between had 60 MB of weights and slots.
    assert growth[0, 0] < 4e6 and growth[0, 1] < 400


def test_more_rows_take_no_more_memory_than_their_order_does():
    model = bf.Sequential([layers.Dense(64, "relu"), layers.Dense(1)]).compile("adam", "mse")
    x, peaks = normal(500_000, 16), []
    for rows in (100, 50_000, 500_000):
        tracemalloc.start()
        model.fit(x[:rows], x[:rows, 0], verbose=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # A row is 64 bytes, and its place in the shuffled order takes 4, and 8 while it is drawn.
    assert peaks[2] - peaks[1] < 13 * 450_000


def test_a_weight_larger_than_any_machine_is_refused_at_build():
    with pytest.raises(LimitError, match=r"huge/kernel.*MiB"):
        bf.Sequential([bf.Input((10**7,)), layers.Dense(10**7, name="huge")])


@pytest.mark.parametrize(
    ("membership", "name"),
    [("0::/a/b", "a/memory.max"), ("4:memory:/a", "memory/a/memory.limit_in_bytes")],
)
def test_the_optimizers_slots_count_against_a_cgroups_memory(membership, name, cgroup):
    cgroup(membership, {name: 40 << 20})
    model = bf.Sequential([bf.Input((2000,)), layers.Dense(2000)]).compile("adam", "mse")
    with pytest.raises(MemoryError, match=r"slots.*45 MiB.*at most 40 MiB"):
        model.fit(np.ones((2, 2000)), np.ones((2, 2000)))


def test_a_graph_beyond_the_limit_is_refused_before_it_is_compiled(compilations, monkeypatch):
    monkeypatch.setattr(limits, "OPERATIONS", 500)

    def unrolled(x):
        for _ in range(limits.OPERATIONS):
            x = np.sin(x)
        return x

    with pytest.raises(LimitError, match=r"operations.*ops\.scan"):
        bf.Sequential([layers.Lambda(unrolled)]).predict(labelled()[0])
    assert not compilations
