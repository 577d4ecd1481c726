"""Race briskfit against the fastest set-up of each peer, on the same models, data and cores."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import importlib
import json
import signal
import sys
from importlib.util import find_spec

from benchmarks import peak, report, workloads
from benchmarks.contenders import CORES, PEERS
from benchmarks.processes import WorkerError
from benchmarks.race import Race
from briskfit.backends import describe_device
from briskfit.errors import BriskfitError

#: Modules that are commands of their own.
_OWN_OPTIONS = ("batching", "chart", "estimators", "files", "fitting", "interfaces", "scaling")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    names = ", ".join([*workloads.ROWS, *[f"{x} (with options of its own)" for x in _OWN_OPTIONS]])
    add("rows", nargs="*", help=f"{names}, or a random model's name (default: dense)")
    add("--peers", help=f"none, or some of {','.join(PEERS)} (default: all that are installed)")
    add("--rounds", type=int, default=5, help="turns for each contender (default: 5)")
    add("--seconds", type=float, default=0.2, help="the length of a turn (default: 0.2)")
    add("--random", type=int, default=0, metavar="N", help="also draw N models")
    add("--seed", type=int, default=0, help="of the drawn models (default: 0)")
    add("--family", choices=workloads.FAMILIES, default="dense", help="of the drawn models")
    add("--device", default="cpu", help="such as webgpu; PyTorch and JAX then use the GPU too")
    add("--verbose", action="store_true", help="show every set-up, not only the fastest")
    add("--json", action="store_true", help="print JSON, and the table on standard error")
    options = parser.parse_args()
    if options.rounds < 1 or options.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")

    try:
        options.adapter = describe_device(options.device)
    except BriskfitError as error:
        parser.error(str(error))
    # A software adapter runs on the processor, so that is where its peers run.
    options.on_gpu = options.adapter.kind.endswith("GPU")

    installed = [name for name, modules in PEERS.items() if all(map(find_spec, modules))]
    if options.device != "cpu":
        installed = [name for name in installed if name in ("torch", "jax")]
    given = installed if options.peers is None else options.peers.split(",")
    options.peers = [name for name in given if name != "none"]
    if missing := set(options.peers) - set(installed):
        parser.error(
            f'{", ".join(missing)}: not an installed peer here. Try pip install ".[peers]"'
        )

    default = "tiny" if options.adapter.kind == "software" else "dense"
    rows = options.rows or ([] if options.random else [default])
    rows += [f"{options.family}-{options.seed}-{number}" for number in range(options.random)]
    if unknown := [name for name in rows if not workloads.named(name)]:
        parser.error(f"no row is called {unknown[0]}. Choose from {names}")
    options.workloads = [workload for name in rows for workload in workloads.named(name)]
    if options.device != "cpu":
        if any(each.task not in ("train", "predict") for each in options.workloads):
            parser.error("--device serves the rows that train or predict")
        changes = {"device": options.device, "on_gpu": options.on_gpu, "target": 2.0}
        options.workloads = [dataclasses.replace(each, **changes) for each in options.workloads]
    return options


def main() -> int:
    if sys.argv[1:2] and sys.argv[1] in _OWN_OPTIONS:
        return importlib.import_module(f"benchmarks.{sys.argv[1]}").main(sys.argv[2:])
    options = parse_options()
    # Frozen workers cannot notice that this process has gone, so it must leave in good order.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    say = functools.partial(print, file=sys.stderr if options.json else sys.stdout, flush=True)
    flops = peak.measure()
    peers = ", ".join(options.peers) or "none"
    say(f"{CORES} cores, FMA peak {flops / 1e9:.0f} GFLOP/s; peers: {peers}")
    if options.device != "cpu":
        rule = "a peer that was built without GPU support sits out" if options.on_gpu else ""
        say(f"{options.adapter.adapter}: {rule or 'software, so no figure says anything of a GPU'}")
    say(report.HEADING)
    rows, failures = [], {}
    with Race(options.peers, options.rounds, options.seconds, options.on_gpu) as race:
        for workload in options.workloads:
            try:
                rows.append(report.record(workload, race.run(workload), flops))
            except WorkerError as error:
                failures[workload.name] = str(error)
                say(f"{workload.name} ({workload}): {error}")
                continue
            say(report.line(rows[-1]))
            if options.verbose or workload.name not in workloads.ROWS:
                say(f"    {workload}")
            if options.verbose:
                say(report.details(rows[-1]))
    if mean := report.geometric_mean(rows):
        say(f"Geometric mean of the training rows: {mean:.2f}×")
    if options.json:
        machine = {"cores": CORES, "peak_flops": flops, "adapter": options.adapter.adapter}
        print(
            json.dumps(
                machine | {"rows": rows, "failures": failures, "geometric_mean": mean}, indent=1
            )
        )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
