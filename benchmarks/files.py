"""Race `save` and `load` against PyTorch and Keras, and the command against a pandas script.

briskfit flushes a saved file to the disk (fsync) and checksums its arrays. Neither peer flushes,
so each also saves with an fsync added. PyTorch's file has no architecture, and its load checks no
sums. A command's time is that of its whole process.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import briskfit as bf
from benchmarks.processes import HANDICAPS
from benchmarks.timing import Call, print_heading, race

#: The sizes of each dense network's layers, by about how many weights it has.
NETWORKS = {"100": (8, 8, 3), "100k": (784, 128, 10), "5m": (784, 1870, 1870, 10)}
#: For each table: its rows, and the epochs and the batch size that both sides train with.
TABLES = {"300": (300, 150, 32), "30k": (30_000, 20, 128), "1m": (1_000_000, 3, 512)}
ROWS = [*[f"model-{size}" for size in NETWORKS], *[f"table-{size}" for size in TABLES]]

_SCRIPT = Path(__file__).parent / "contenders" / "table_script.py"


def _keras_style(library: Any, sizes: Sequence[int], path: Path) -> tuple[Call, Call]:
    """Calls that save and load a network with Adam's state."""
    dense = [library.layers.Dense(units, "relu") for units in sizes[1:]]
    model = library.Sequential([library.Input(sizes[:1]), *dense])
    model.compile(optimizer="adam", loss="mse")
    model.train_on_batch(np.ones((2, sizes[0]), np.float32), np.ones((2, sizes[-1]), np.float32))
    return functools.partial(model.save, path), functools.partial(library.models.load_model, path)


def _torch(sizes: Sequence[int], path: Path) -> tuple[Call, Call]:
    import torch

    def make(device: str) -> Any:
        pairs = itertools.pairwise(sizes)
        layers = [(torch.nn.Linear(*pair, device=device), torch.nn.ReLU()) for pair in pairs]
        return torch.nn.Sequential(*itertools.chain(*layers))

    model = make("cpu")
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2, sizes[0])).sum().backward()
    optimizer.step()

    def load() -> None:
        # On the meta device no first weights are drawn, and `assign` saves a copy.
        loaded, (weights, slots) = make("meta"), torch.load(path)
        loaded.load_state_dict(weights, assign=True)
        torch.optim.Adam(loaded.parameters()).load_state_dict(slots)

    return lambda: torch.save([model.state_dict(), optimizer.state_dict()], path), load


def _flushed(save: Call, path: Path) -> None:
    save()
    with open(path, "rb+") as file:
        os.fsync(file.fileno())


def race_model(size: str, folder: Path, rounds: int) -> None:
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import keras

    sizes, paths = NETWORKS[size], {"PyTorch": folder / "m.pt", "Keras": folder / "m.keras"}
    save, load = _keras_style(bf, sizes, folder / "m.safetensors")
    peers = {
        "PyTorch": _torch(sizes, paths["PyTorch"]),
        "Keras": _keras_style(keras, sizes, paths["Keras"]),
    }
    for call in itertools.chain(*peers.values()):
        call()
    for peer, (their_save, their_load) in peers.items():
        flushed = functools.partial(_flushed, their_save, paths[peer])
        race(f"save-{size}", save, {peer: their_save}, rounds)
        race(f"save-{size}", save, {f"{peer} and fsync": flushed}, rounds)
        race(f"load-{size}", load, {peer: their_load}, rounds)


def write_table(path: Path, rows: int, seed: int) -> None:
    """Eight columns of numbers, one with gaps, three of categories, and a label."""
    import pyarrow.csv

    generator = np.random.default_rng(seed)
    numbers = generator.normal(size=(8, rows))
    groups = [generator.integers(count, size=rows) for count in (2, 6, 20)]
    signal = numbers[0] * numbers[1] + np.sin(2 * numbers[2]) + groups[1] % 2 - groups[0]
    numbers[7, generator.random(rows) < 0.05] = np.nan
    # From a few hundred distinct values a column to nearly one a row.
    columns = {f"x{n}": (100 * values).round(n % 4) for n, values in enumerate(numbers)}
    columns |= {f"group{n}": np.char.add("kind ", x.astype(str)) for n, x in enumerate(groups)}
    columns["label"] = np.array(["low", "middle", "high"])[np.digitize(signal, [-0.5, 0.5])]
    table = pyarrow.table({x: pyarrow.array(columns[x], from_pandas=True) for x in columns})
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))


def race_table(size: str, folder: Path, rounds: int) -> None:
    """Every epoch is run on both sides. briskfit's first calls find no compiled code."""
    rows, epochs, batch_size = TABLES[size]
    write_table(folder / "train.csv", rows, seed=0)
    write_table(folder / "test.csv", rows, seed=1)
    environment = {key: value for key, value in os.environ.items() if key not in HANDICAPS}
    environment["BRISKFIT_CACHE_DIR"] = str(folder / "cache")
    outputs: dict[str, bytes] = {}

    def run(program: list[str], arguments: str) -> None:
        command = [sys.executable, *program, *arguments.split()]
        options: Any = {"cwd": folder, "env": environment, "stderr": subprocess.DEVNULL}
        outputs[arguments] = subprocess.check_output(command, **options)

    schedule = f"--epochs {epochs} --patience {epochs} --batch-size {batch_size}"
    jobs = {
        "train": (
            f"train.csv --target label {schedule}",
            f"train.csv label m {epochs} {batch_size}",
        ),
        "predict": ("model.safetensors test.csv --out ours.csv", "m test.csv theirs.csv"),
        "evaluate": ("model.safetensors test.csv --json", "m test.csv label"),
    }
    for job, arguments in jobs.items():
        ours = functools.partial(run, ["-m", "briskfit", job], arguments[0])
        theirs = functools.partial(run, [str(_SCRIPT), job], arguments[1])
        race(f"{job}-{size}", ours, {"pandas, scikit-learn": theirs}, rounds)
    scores, score = (json.loads(outputs[arguments]) for arguments in jobs["evaluate"])
    print(f"    accuracy {scores['accuracy']:.1%}, and the script's {score:.1%}")


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks files", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--rounds", type=int, help="turns (default: 3, or 1 for table-1m)")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"no row is called {unknown[0]}. Choose from {', '.join(ROWS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be positive")
    print_heading("")
    for name in options.rows or ROWS:
        kind, size = name.split("-")
        rounds = options.rounds or (1 if name == "table-1m" else 3)
        with tempfile.TemporaryDirectory() as folder:
            (race_model if kind == "model" else race_table)(size, Path(folder), rounds)
    return 0
