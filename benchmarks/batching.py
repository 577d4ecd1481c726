"""Race the samplers and the collator against PyTorch's, and time samplers on ten million rows."""

from __future__ import annotations

import argparse
import collections
import functools
import itertools
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.race import Entry, take_turns
from benchmarks.timing import seconds_per_call
from briskfit.batching import BatchConfig, BatchSampler, Collator
from briskfit.batching.orders import STRATEGIES

_BATCH, _SIZES = 32, (150, 2_000, 100_000)
_LINE = "{:<24} {:>10} {:>10} {:>7} {:>7} {}"

#: A name, the rows in a call, the ratio to reach, our call and PyTorch's.
Pair = tuple[str, int, float, Callable[[], Any], Callable[[], Any]]


def _drain(batches: Iterable[Any]) -> None:
    collections.deque(batches, maxlen=0)


def _sampler(sampling: str, rows: int) -> Callable[[], BatchSampler]:
    generator = np.random.default_rng(0)
    columns = generator.integers(10, size=rows), generator.random(rows), generator.poisson(40, rows)
    return functools.partial(BatchSampler, rows, BatchConfig(_BATCH, sampling=sampling), *columns)


def sampler_pairs(rows: int) -> Iterator[Pair]:
    """A sampler's call is one epoch, batch by batch. Both sides are made beforehand.

    PyTorch's users balance classes by weights. It has nothing that stratifies or buckets, so
    those two race its plain shuffle, and have no target.
    """
    import torch
    from torch.utils import data

    shuffled = data.RandomSampler(range(rows))
    weighted = data.WeightedRandomSampler(torch.rand(rows, dtype=torch.float64), rows)
    theirs = {
        "sequential": (data.SequentialSampler(range(rows)), 5),
        "shuffle": (shuffled, 5),
        "random": (data.RandomSampler(range(rows), replacement=True), 5),
        "weighted": (weighted, 5),
        "balanced": (weighted, 5),
        "stratified": (shuffled, 0),
        "bucket": (shuffled, 0),
    }
    for name, (source, target) in theirs.items():
        both = _sampler(name, rows)(), data.BatchSampler(source, _BATCH, drop_last=False)
        ours, peer = (functools.partial(_drain, sampler) for sampler in both)
        yield f"{name} {rows:,}", rows, target, ours, peer


def padding_pairs() -> Iterator[Pair]:
    import torch

    generator = np.random.default_rng(0)
    for count, step in ((32, ()), (32, (12,)), (256, (64,))):
        lengths = generator.integers(5, 100, count)
        samples = [generator.random((length, *step), np.float32) for length in lengths]
        tensors = list(map(torch.from_numpy, samples))
        pad = functools.partial(torch.nn.utils.rnn.pad_sequence, tensors, batch_first=True)
        name = f"pad {count} of {'×'.join(['5–99', *map(str, step)])}"
        yield name, count, 1, functools.partial(Collator(), samples), pad


def _rate(call: Callable[[], Any], rows: int, seconds: float) -> float:
    return rows / seconds_per_call(call, seconds)


def race(sizes: Sequence[int], rounds: int, seconds: float) -> None:
    print(_LINE.format("million rows a second", "briskfit", "PyTorch", "ratio", "target", ""))
    for name, count, target, *calls in itertools.chain(*map(sampler_pairs, sizes), padding_pairs()):
        entries = Entry("briskfit", ""), Entry("torch", "")
        timers = [functools.partial(_rate, call, count, seconds) for call in calls]
        for call in calls:
            call()
        take_turns(list(zip(entries, timers, strict=True)), rounds, speed=float)
        ours, theirs = (entry.median / 1e6 for entry in entries)
        figures = f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.1f}×"
        verdict = "" if ours >= target * theirs else "missed"
        print(_LINE.format(name, *figures, f"{target}×" if target else "", verdict))


def scaling(sizes: Sequence[int]) -> None:
    """Making a sampler and drawing its first epoch. Costs a row that stay level are linear."""
    print(f"{'ns and bytes a row':<24}", *[f"{rows:>18,}" for rows in sizes])
    for sampling in STRATEGIES:
        cells = []
        for rows in sizes:
            make = _sampler(sampling, rows)
            tracemalloc.start()
            began = time.perf_counter()
            make().order(0)
            elapsed, peak = time.perf_counter() - began, tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            cells.append(f"{1e9 * elapsed / rows:>10.1f} {peak / rows:>7.1f}")
        print(f"{sampling:<24}", *cells)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks batching", description=__doc__)
    add = parser.add_argument
    add("--rows", type=int, nargs="+", default=_SIZES, help=f"for the samplers (default: {_SIZES})")
    add("--rounds", type=int, default=5, help="turns for each contender (default: 5)")
    add("--seconds", type=float, default=0.05, help="the length of a turn (default: 0.05)")
    add("--scaling", action="store_true", help="time one and ten million rows instead")
    options = parser.parse_args(arguments)
    if min(*options.rows, options.rounds, options.seconds) <= 0:
        parser.error("--rows, --rounds and --seconds must be positive")
    if options.scaling:
        scaling([1_000_000, 10_000_000])
    else:
        race(options.rows, options.rounds, options.seconds)
    return 0
