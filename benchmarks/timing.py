"""Races between calls in this process, printed a line at a time."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

from benchmarks.race import Entry, take_turns

Call = Callable[[], Any]

_LINE = "{:<28} {:>13} {:>13}  {:<21} {:>13} {:>7} {}"


def seconds_per_call(call: Call, least: float = 0.05) -> float:
    """The mean time of as many calls as fill `least` seconds, and at least one."""
    began, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < least or not calls:
        call()
        calls += 1
    return elapsed / calls


def print_heading(title: str) -> None:
    print(_LINE.format(title, "briskfit", "first call", "peer", "", "ratio", ""))


def race(name: str, ours: Call, peers: dict[str, Call], rounds: int, target: float = 2) -> None:
    """Print our time and the fastest peer's. A call's first time is kept out of its median."""
    first = seconds_per_call(ours, 0)
    entries = [Entry(library, "") for library in ("briskfit", *peers)]
    timers = [functools.partial(seconds_per_call, call) for call in (ours, *peers.values())]
    take_turns(list(zip(entries, timers, strict=True)), rounds, speed=lambda time: 1 / time)
    own, best = entries[0].median, min(entries[1:], key=lambda entry: entry.median)
    times = [f"{1e3 * seconds:,.3f} ms" for seconds in (own, first, best.median)]
    ratio, verdict = best.median / own, f"missed {target}×" * (best.median < target * own)
    print(_LINE.format(name, *times[:2], str(best), times[2], f"{ratio:.2f}×", verdict), flush=True)
