"""The command, run in this process, and tables to run it on."""

import contextlib
import io
import json
import sys
from types import SimpleNamespace

import numpy as np
import pandas
import pytest

from briskfit.cli.application import run


def _run(*arguments):
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(streams[0]),
        contextlib.redirect_stderr(streams[1]),
        pytest.raises(SystemExit) as ending,
    ):
        patch.setattr(sys, "argv", ["briskfit", *map(str, arguments)])
        run()
    out, err = (stream.buffer.getvalue().decode() for stream in streams)
    return ending.value.code, out, err


@pytest.fixture(scope="session")
def command():
    """`command(...)` must succeed. `command.fails(...)` must not, and returns its message."""

    def succeeds(*arguments):
        code, out, err = _run(*arguments)
        assert not code, (code, err)
        result = json.loads(out) if "--json" in arguments else None
        return SimpleNamespace(out=out, err=err, json=result)

    def fails(*arguments):
        code, _, err = _run(*arguments)
        assert code
        return f"{code} {err}"

    succeeds.fails = fails
    return succeeds


def _orders(rows, seed):
    """`speed` needs both a number and a category, and `price` needs the day of the week."""
    rng = np.random.default_rng(seed)
    weight = rng.uniform(1000, 9000, rows).round(1)
    city = rng.choice(["Köln", "Oslo", "Rome"], rows)
    days = np.datetime64("2023-01-01") + rng.integers(0, 700, rows)
    heavy = (weight > 5000) != (city == "Oslo")
    return pandas.DataFrame(
        {
            "order": [f"A-{seed}-{row}" for row in range(rows)],
            "weight": weight,
            "city": city,
            "day": days.astype(str),
            "rating": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows).round(2)),
            "price": (5e4 + weight / 100 + 40 * np.is_busday(days)).round(2),
            "speed": np.where(heavy, "slow", "=fast"),
        }
    )


@pytest.fixture(scope="session")
def orders(tmp_path_factory, command):
    """A table to train on, another to test on, and models for `speed` and for `price`."""
    folder = tmp_path_factory.mktemp("orders")
    made = SimpleNamespace(train=folder / "train.csv", test=folder / "test.csv")
    made.frame = _orders(200, 1)
    _orders(1500, 0).to_csv(made.train, index=False)
    made.frame.to_csv(made.test, index=False)
    made.speed, made.price = folder / "speed.safetensors", folder / "price.safetensors"
    made.report = command("train", made.train, "--target", "speed", "--out", made.speed).out
    made.record = command(
        "train", made.train, "--target", "price", "--out", made.price, "--json"
    ).json
    return made
