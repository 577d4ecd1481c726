"""Measure how training holds up when fits compete for the cores, and when the data grows."""

from __future__ import annotations

import argparse
import contextlib
import functools
import multiprocessing
import os
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks import workloads
from benchmarks.contenders.with_briskfit import NetworkRunner

_FITS, _GROWTH = 4, 10
_MOST_SLOWDOWN = 1.3
#: Operations in the smaller epoch, and a limit on the values in the larger one's data.
_WORK, _MOST_VALUES = 3e9, 1e8


def _rows(name: str) -> int:
    workload = workloads.ROWS[name][0]
    values = workload.data(1)[0].size
    return int(min(_WORK / workload.flops, _MOST_VALUES / _GROWTH / values, 200_000))


@functools.cache
def _runner(name: str, rows: int) -> NetworkRunner:
    workload = workloads.ROWS[name][0]
    return NetworkRunner(workload, "", *workload.data(rows))


def _fit(name: str) -> None:
    _runner(name, _rows(name)).train(_rows(name), 10)


def _medians(jobs: Sequence[Callable[[], Any]], rounds: int) -> list[float]:
    """The seconds that each job takes, over interleaved rounds after a warm-up."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(1 + rounds):
        for job, record in zip(jobs, seconds, strict=True):
            began = time.perf_counter()
            job()
            record.append(time.perf_counter() - began)
    return [statistics.median(record[1:]) for record in seconds]


def crowding(name: str, rounds: int) -> str:
    """Four processes, each free to use every core: all at once, against one after another."""
    with contextlib.ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        # A process that has been crowded keeps to one thread for a while, which would flatter us.
        alone, *pools = [
            stack.enter_context(ProcessPoolExecutor(1, context)) for _ in range(1 + _FITS)
        ]

        def at_once() -> None:
            for future in [pool.submit(_fit, name) for pool in pools]:
                future.result()

        def in_turn() -> None:
            for _ in range(_FITS):
                alone.submit(_fit, name).result()

        together, apart = _medians([at_once, in_turn], rounds)
    verdict = "" if together <= _MOST_SLOWDOWN * apart else "  MISSED"
    return (
        f"{_FITS} fits at once {together:.2f} s, in turn {apart:.2f} s: "
        f"{together / apart:.2f}× (target {_MOST_SLOWDOWN}×){verdict}"
    )


def growth(name: str, rounds: int) -> str:
    """The time of an epoch, and the most that it allocates, at two numbers of rows."""
    counts = [_rows(name), _GROWTH * _rows(name)]
    jobs = [functools.partial(_runner(name, counts[1]).train, rows, 1) for rows in counts]
    few, many = _medians(jobs, rounds)
    peaks = []
    for job in jobs:
        tracemalloc.start()
        job()
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    _runner.cache_clear()
    return (
        f"{counts[0]:,} rows {few:.3f} s, {_GROWTH}× the rows {many:.3f} s: {many / few:.1f}×; "
        f"allocated {peaks[0]:.1f} MB and {peaks[1]:.1f} MB"
    )


def main(arguments: Sequence[str]) -> int:
    measures = {"crowding": crowding, "growth": growth}
    parser = argparse.ArgumentParser("python -m benchmarks scaling", description=__doc__)
    parser.add_argument("rows", nargs="*", default=["tiny", "tabular", "mnist", "lenet"])
    parser.add_argument("--only", choices=list(measures), help="take one of the two measures")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each job (default: 5)")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.rows if name not in workloads.ROWS]:
        parser.error(f"no row is called {unknown[0]}")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["BRISKFIT_CACHE_DIR"] = cache
        os.environ.pop("OMP_NUM_THREADS", None)
        for name in options.rows:
            for measure in [options.only] if options.only else measures:
                print(f"{name:<10} {measures[measure](name, options.rounds)}", flush=True)
    return 0
