"""Race whole calls of `fit`, `train_on_batch`, `evaluate` and `predict`, checks and all."""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from importlib.util import find_spec

import numpy as np

import briskfit
from benchmarks import contenders
from benchmarks.interfaces import keras_style
from benchmarks.interfaces.jobs import JOBS, Call, Data, Job, as_rows
from benchmarks.race import Entry, take_turns

_PEERS = ("torch", "jax", "onnxruntime", "keras")
_TARGET = 2
_LINE = "{:<22} {:>13} {:>13} {:<22} {:>7} {}"


def _predictors(library: str, job: Job, data: Data) -> Iterator[tuple[str, Call]]:
    module, rows = contenders.load(library), as_rows(data.x).copy()
    for variant in module.variants(job.workload):
        predict = module.Runner(job.workload, variant, rows, data.y).predictor(rows)

        def converting(predict: Call = predict) -> object:
            rows[:] = data.x.to_numpy()  # The peer reads this array's own memory.
            return predict()

        yield variant, converting if job.form == "frame" else predict


def _rivals(library: str, job: Job, data: Data) -> Iterator[tuple[str, Call]]:
    """The set-ups of one peer that can do the job, each with its name."""
    if job.task == "predict":
        yield from _predictors(library, job, data)
    elif library == "keras":
        keras, steps = importlib.import_module("keras"), 64 if job.task == "fit" else 1
        yield (
            "",
            keras_style.call_for(keras, job, data, jit_compile=True, steps_per_execution=steps),
        )
    elif library != "onnxruntime":
        module = importlib.import_module(f"benchmarks.interfaces.in_{library}")
        for variant in module.VARIANTS:
            yield variant, module.call_for(job, data, variant)


def _take_over(entry: Entry) -> None:
    """Wait until the last contender's threads have stopped spinning, and set up this one's."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.001:
            break
    if entry.library == "torch":
        sys.modules["torch"].set_num_threads(contenders.THREADS[entry.variant])


def _seconds_each(entry: Entry, call: Call, seconds: float) -> float:
    _take_over(entry)
    calls, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds or not calls:
        # The clock is read ever less often, as it costs a share of the shortest calls.
        for _ in range(more := 1 + calls // 8):
            call()
        calls += more
    return elapsed / calls


def _check_same_job(job: Job, lanes: Sequence[tuple[Entry, Call]]) -> None:
    """Compare the first calls, which also compile. In `fit`, each library has its own shuffle."""
    ours, *others = (np.ravel(call()) for _, call in lanes)
    for (entry, _), result in zip(lanes[1:], others, strict=True):
        if not np.allclose(result, ours, rtol=0.1 if job.task == "fit" else 2e-3, atol=1e-5):
            raise SystemExit(f"In {job.name}, {entry} gives {result}, and briskfit {ours}.")


def run(job: Job, peers: Sequence[str], rounds: int, seconds: float) -> list[Entry]:
    """An entry for briskfit, then one for each rival. Their figures are seconds a call."""
    data = job.data()
    lanes = [(Entry("briskfit", ""), keras_style.call_for(briskfit, job, data))]
    for peer in peers:
        lanes += [(Entry(peer, variant), call) for variant, call in _rivals(peer, job, data)]
    timers = [(lane[0], functools.partial(_seconds_each, *lane, seconds)) for lane in lanes]
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        _check_same_job(job, lanes)
        take_turns(timers, rounds, speed=lambda figure: 1 / figure)
    return [entry for entry, _ in lanes]


def _line(job: Job, ours: Entry, *rivals: Entry) -> str:
    cells = ["", "", "", ""]
    if rivals:
        best = min(rivals, key=lambda entry: entry.median)
        ratio = best.median / ours.median
        cells = [_time(best), str(best), f"{ratio:.2f}×", "" if ratio >= _TARGET else "MISSED"]
    return _LINE.format(job.name, _time(ours), *cells).rstrip()


def _time(entry: Entry) -> str:
    return f"{entry.median * 1e6:,.1f} µs"


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks interfaces", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help=f"beginnings of: {', '.join(job.name for job in JOBS)}")
    add("--peers", help=f"none, or some of {','.join(_PEERS)} (default: those installed but keras)")
    add("--rounds", type=int, default=5, help="turns for each contender (default: 5)")
    add("--seconds", type=float, default=0.1, help="the length of a turn (default: 0.1)")
    options = parser.parse_args(arguments)
    if options.rounds < 1 or options.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    installed = [name for name in _PEERS if all(map(find_spec, contenders.PEERS[name]))]
    # Keras adds its own costs to JAX's, so by default it would only make the race longer.
    given = options.peers.split(",") if options.peers else [x for x in installed if x != "keras"]
    options.peers = [name for name in given if name != "none"]
    if missing := set(options.peers) - set(installed):
        parser.error(f"{', '.join(missing)}: not an installed peer here.")
    for start in options.rows:
        if not any(job.name.startswith(start) for job in JOBS):
            parser.error(f"no row's name begins with {start}")
    options.jobs = [job for job in JOBS if job.name.startswith(tuple(options.rows or [""]))]
    return options


def main(arguments: Sequence[str]) -> int:
    options = _parse(arguments)
    os.environ.update(KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
    print(_LINE.format("row", "briskfit", "best peer", "", "ratio", f"(target {_TARGET}×)"))
    for job in options.jobs:
        print(_line(job, *run(job, options.peers, options.rounds, options.seconds)), flush=True)
    return 0
