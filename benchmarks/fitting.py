"""Race `fit_many`, `curve_fit` and `Trainer` against SciPy and JAX, and score NIST's problems."""

from __future__ import annotations

import argparse
import functools
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

import briskfit as bf
from benchmarks import nist
from benchmarks.fitting_models import AWKWARD, CURVES, TRAINED
from briskfit.fitting import traced

_CURVES = 32768
#: Rounding errors steer a line search, so only a short one ends where its rival's does.
_STEPS = {"line_search": 50, "adam": 500}
_LINE = "{:<38} {:>11} {:>8}  {:<6} {:>11} {:>8} {:>7} {}"


class Runner(NamedTuple):
    """A call that does `jobs` fits or steps, and returns their parameters."""

    library: str
    run: Callable[[], Any]
    jobs: int = 1
    target: float = 0


def _jax() -> Any:
    from benchmarks.contenders import fitting_in_jax

    return fitting_in_jax


def _has_jax() -> bool:
    return all(map(find_spec, ("jax", "optax")))


def many(name: str, count: int = _CURVES, points: int | None = None) -> Iterator[Runner]:
    """The peers fit only the first curves. The high targets are for many short ones."""
    curve = CURVES[name]
    f, start, (x, curves) = curve.make(np), curve.start, curve.data(count, points)
    few, some, usual = curves[:64], curves[:2048], count == _CURVES

    def loop() -> Any:
        return np.array([scipy.optimize.curve_fit(f, x, y, start)[0] for y in few])

    yield Runner("briskfit", lambda: bf.fit_many(f, x, curves, start).params, count)
    yield Runner("SciPy", loop, len(few), target=100 if usual else 1)
    for block in ((128, 1024) if usual else {1, min(count, 16), count}) if _has_jax() else ():
        fit = _jax().many_fits(curve.make, x, start, block)
        yield Runner("JAX", functools.partial(fit, some), len(some), target=10 if usual else 1)


def many_on(device: str, name: str) -> Iterator[Runner]:
    """Against briskfit's own CPU rate, both in float32."""
    curve = CURVES[name]
    f, (x, curves) = curve.make(np), curve.data(_CURVES)

    def fit(place: str) -> Any:
        return bf.fit_many(f, x, curves, curve.start, dtype="float32", device=place).params

    yield Runner("briskfit", functools.partial(fit, device), _CURVES)
    yield Runner("CPU", functools.partial(fit, "cpu"), _CURVES, target=10)


def one(name: str, points: int | None) -> Iterator[Runner]:
    curve = CURVES[name]
    f, (x, (y,)) = curve.make(np), curve.data(1, points)
    yield Runner("briskfit", lambda: bf.curve_fit(f, x, y, curve.start)[0])
    target = 10 if points else 3
    yield Runner("SciPy", lambda: scipy.optimize.curve_fit(f, x, y, curve.start)[0], 1, target)


def awkward(name: str) -> Iterator[Runner]:
    f, x, y, options = AWKWARD[name]()
    yield Runner("briskfit", lambda: bf.curve_fit(f, x, y, **options)[0])
    yield Runner("SciPy", lambda: scipy.optimize.curve_fit(f, x, y, **options)[0], target=1)


def first_fit() -> Iterator[Runner]:
    """What a function's first fit takes, in a process that has fitted others."""
    ours, theirs = one("gaussian", 100)

    def run() -> Any:
        traced.forget()
        return ours.run()

    yield ours._replace(run=run)
    yield theirs._replace(target=1)


def trainer(name: str, optimizer: str) -> Iterator[Runner]:
    model, (x, y, start) = TRAINED[name].make(np), TRAINED[name].data()
    count = _STEPS[optimizer]

    def run() -> Any:
        trainer = bf.Trainer(model, start, optimizer=optimizer)
        for _ in range(count):
            trainer.step(x, y)
        return trainer.params

    yield Runner("briskfit", run, count)
    if _has_jax():
        steps = _jax().training(TRAINED[name].make, x, y, start, optimizer, count)
        yield Runner("JAX", steps, count, target=2)


ROWS: dict[str, Callable[[], Iterator[Runner]]] = {
    **{f"fit_many-{name}": functools.partial(many, name) for name in CURVES},
    **{
        f"fit_many-{count}x{points}": functools.partial(many, "gaussian", count, points)
        for count, points in ((1, 64), (16, 64), (256, 64), (256, 2048), (4, 30_000), (32, 30_000))
    },
    **{f"curve_fit-small-{name}": functools.partial(one, name, None) for name in CURVES},
    **{f"curve_fit-small-{name}": functools.partial(awkward, name) for name in AWKWARD},
    "curve_fit-small-first": first_fit,
    **{f"curve_fit-million-{name}": functools.partial(one, name, 10**6) for name in CURVES},
    **{
        f"trainer-{optimizer}-{name}": functools.partial(trainer, name, optimizer)
        for optimizer in ("line_search", "adam")
        for name in TRAINED
    },
}


def _seconds(runner: Runner, least: float) -> float:
    """For one fit or step, from as many calls as last `least` seconds."""
    began, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - began < least:
        runner.run()
        calls += 1
    return (time.perf_counter() - began) / calls / runner.jobs


def race(name: str, rounds: int, seconds: float) -> Iterator[str]:
    ours, *rivals = runners = list(ROWS[name]())
    first = _seconds(ours, 0) * ours.jobs
    for _ in range(100 if "small" in name else 2):
        answer = ours.run()
    for rival in rivals:
        np.testing.assert_allclose(rival.run()[:64], answer[:64], 1e-3, 1e-3, err_msg=rival.library)
    turns = [[_seconds(runner, seconds) for runner in runners] for _ in range(rounds)]
    mine, *others = map(statistics.median, zip(*turns, strict=True))
    for library, target in {rival.library: rival.target for rival in rivals}.items():
        best = min(t for t, rival in zip(others, rivals, strict=True) if rival.library == library)
        figures = [f"{each * 1e6:,.{2 if each < 1e-5 else 0}f} µs" for each in (mine, best)]
        ratio, missed = f"{best / mine:.1f}×", "MISSED" * (best / mine < target)
        cells = (
            name,
            figures[0],
            f"{first:.3f} s",
            library,
            figures[1],
            ratio,
            f"{target}×",
            missed,
        )
        yield _LINE.format(*cells).rstrip()


def score_nist(folder: Path) -> Iterator[str]:
    """Right digits of the worst parameter and of the worst deviation, from each start."""
    yield (
        "| problem | briskfit, start 1 | start 2 | SciPy, start 1 | start 2 |\n"
        + "| --- " * 5
        + "|"
    )
    solved = [0, 0]
    for name, f in nist.MODELS.items():
        problem, cells = nist.read(folder, name), [name]
        for side, fit in enumerate((bf.curve_fit, scipy.optimize.curve_fit)):
            for start in problem.starts:
                try:
                    with warnings.catch_warnings(action="ignore"):
                        params, covariance = fit(f, problem.x, problem.y, start)
                except RuntimeError:
                    cells.append("gives up")
                    continue
                digits = problem.digits(params, np.sqrt(np.diag(covariance)))
                cells.append("{:.1f} / {:.1f}".format(*digits))
                solved[side] += digits[0] >= 6
        yield f"| {' | '.join(cells)} |"
    yield f"Every parameter to 6 digits: briskfit {solved[0]}, SciPy {solved[1]}."


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks fitting", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"parts of these names: {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of a turn")
    parser.add_argument("--nist", type=Path, metavar="FOLDER", help="score NIST's .dat files")
    parser.add_argument("--device", default="cpu", help="race fit_many there against the CPU")
    options = parser.parse_args(arguments)
    if options.device != "cpu":
        ROWS.clear()
        ROWS.update(
            {f"fit_many-{x}": functools.partial(many_on, options.device, x) for x in CURVES}
        )
    names = [name for name in ROWS if any(part in name for part in options.rows or [""])]
    if not names or options.rounds < 1:
        parser.error("no row has such a name, or --rounds is not positive")
    if options.nist:
        print(*score_nist(options.nist), sep="\n")
        return 0
    print(_LINE.format("row", "briskfit", "first", "peer", "", "ratio", "target", "").rstrip())
    # An empty cache makes each first call a true one.
    with tempfile.TemporaryDirectory() as os.environ["BRISKFIT_CACHE_DIR"]:
        for name in names:
            for line in race(name, options.rounds, options.seconds):
                print(line, flush=True)
    return 0
