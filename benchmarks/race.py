"""Times the contenders on one workload, in turns, so that a noisy machine treats all alike."""

from __future__ import annotations

import contextlib
import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.description import Workload
from benchmarks.processes import Worker, WorkerError


@dataclass
class Entry:
    """One set-up of one library. Its figures are samples a second, seconds or megabytes."""

    library: str
    variant: str
    figures: list[float] = field(default_factory=list)
    first_call: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.figures)

    def __str__(self) -> str:
        return f"{self.library} {self.variant}".strip()


class Race(contextlib.ExitStack):
    """Keeps the peers' processes from one workload to the next, since they are slow to start."""

    def __init__(self, peers: Sequence[str], rounds: int, seconds: float, on_gpu: bool) -> None:
        super().__init__()
        self.rounds, self.seconds = rounds, seconds
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.peers = [
            self.enter_context(Worker(name, self.folder, on_gpu=on_gpu)) for name in peers
        ]

    def run(self, workload: Workload) -> list[Entry]:
        """An entry for briskfit, then one for each of its rivals."""
        for name, array in zip("xy", workload.data(workload.rows), strict=True):
            np.save(self.folder / name, array)
        # A new process with an empty cache makes briskfit's first call a true one.
        with Worker("briskfit", self._empty_cache()) as ours:
            workers = [ours] if workload.task == "custom" else [ours, *self.peers]
            if workload.task == "estimator":
                workers = [ours, *[peer for peer in self.peers if peer.library == "sklearn"]]
            lanes = [
                (Entry(worker.library, variant), worker)
                for worker in workers
                for variant in worker("variants", workload)
            ]
            if workload.task in ("cold start", "warm start", "memory"):
                self._in_new_processes(workload, [entry for entry, _ in lanes])
            else:
                self._throughput(workload, lanes)
        return [entry for entry, _ in lanes]

    def _empty_cache(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def _throughput(self, workload: Workload, lanes: list[tuple[Entry, Worker]]) -> None:
        for worker in dict.fromkeys(worker for _, worker in lanes):
            worker("load", workload, self.folder)
        for entry, worker in lanes:
            entry.first_call = worker("warm_up", entry.variant, self.seconds)
        if len(lanes) > 1:
            # JAX's set-ups share one forward pass, which is slow to compile.
            _check_same_model([lane for lane in lanes if not lane[0].variant.startswith("scan")])
        timers = [
            (entry, functools.partial(worker, "rate", entry.variant)) for entry, worker in lanes
        ]
        take_turns(timers, self.rounds, speed=lambda figure: figure)

    def _in_new_processes(self, workload: Workload, entries: list[Entry]) -> None:
        warm, kept = workload.task == "warm start", self._empty_cache()

        def measure(entry: Entry) -> float:
            cache = kept if warm else self._empty_cache()
            start = time.perf_counter()
            with Worker(entry.library, cache, jax_cache=warm) as worker:
                worker("load", workload, self.folder)
                worker("once", entry.variant)
                return (
                    worker("memory") if workload.task == "memory" else time.perf_counter() - start
                )

        for entry in entries if warm else []:
            if entry.library in ("briskfit", "jax", "keras"):
                measure(entry)
        rounds = 1 if workload.task == "memory" else min(self.rounds, 3)
        timers = [(entry, functools.partial(measure, entry)) for entry in entries]
        take_turns(timers, rounds, speed=lambda figure: 1 / figure)


def take_turns(
    timers: Sequence[tuple[Entry, Callable[[], float]]],
    rounds: int,
    speed: Callable[[float], float],
) -> None:
    ours, *rivals = timers
    for number in range(rounds):
        for entry, timer in [ours, *rivals][:: -1 if number % 2 else 1]:
            entry.figures.append(timer())
        if rivals:
            # A set-up whose best round is this far behind will not turn out to be the fastest.
            bar = max(speed(entry.median) for entry, _ in rivals) * (0.8 if number else 0.4)
            rivals = [pair for pair in rivals if max(map(speed, pair[0].figures)) >= bar]


def _check_same_model(lanes: list[tuple[Entry, Worker]]) -> None:
    ours, *others = (worker("probe", entry.variant) for entry, worker in lanes)
    for (entry, _), outputs in zip(lanes[1:], others, strict=True):
        if outputs is not None and not np.allclose(outputs, ours, rtol=1e-3, atol=1e-4):
            gap = np.abs(outputs - ours).max()
            raise WorkerError(f"From equal weights, {entry} and briskfit differ by {gap:.2g}.")
