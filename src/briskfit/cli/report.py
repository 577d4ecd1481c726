"""What the commands print. Results go to standard output, and notes to standard error."""

from __future__ import annotations

import json
import math
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import typer

from briskfit.formats.phrases import counted, listed
from briskfit.tabular import TRAINING
from briskfit.tabular.model import TableModel
from briskfit.tabular.preprocessing import Preprocessing
from briskfit.tabular.targets import Classes, Scores, Target

_MARGIN = 12
#: Beyond this many columns or classes, a line for each would bury the rest.
_MOST_LINES = 24


def printable(text: str) -> str:
    """Text from a file, with nothing that could steer a terminal."""
    return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in text)


def section(title: str, lines: Iterable[str]) -> None:
    """Print the lines beside a title in the margin. With no lines, nothing is printed."""
    width = max(60, shutil.get_terminal_size((120, 0)).columns - 1) - _MARGIN
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
    )
    for line in lines:
        for part in wrapper.wrap(printable(line)):
            typer.echo(typer.style(title.ljust(_MARGIN), bold=bool(title)) + part)
            title = ""


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """A line for each row. `sides` has "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)
        )
        for row in rows
    ]


def print_notes(source: str, notes: Iterable[str]) -> None:
    for note in dict.fromkeys(notes):
        typer.echo(printable(f"Note: {source}: {note}"), err=True)


def print_json(result: dict[str, Any]) -> None:
    typer.echo(json.dumps(result))


def print_columns(preprocessing: Preprocessing, every: bool = False) -> None:
    target = preprocessing.target
    if isinstance(target, Classes):
        task = f"classification into {len(target.labels):,} classes: {listed(target.labels, 10)}"
    else:
        task = f"regression of {target.width} outputs" if target.width > 1 else "regression"
    position = "" if preprocessing.has_header else "column "
    section("Target", [f"{position}{target.name}: {task}"])
    described = [(position + x.name, x.describe()) for x in preprocessing.features]
    aside = [(position + name, reason) for name, reason in preprocessing.set_aside.items()]
    for title, rows in (("Features", described), ("Set aside", aside)):
        if every or len(rows) <= _MOST_LINES:
            section(title, aligned(rows, "<<"))
        else:
            shown = aligned(rows[: _MOST_LINES // 2], "<<")
            more = f"and {len(rows) - len(shown):,} more, which `briskfit inspect` lists"
            section(title, [*shown, more])


def print_training(model: TableModel) -> None:
    network, record = model.network, model.network.extras[TRAINING]
    held, shape = record["validation_rows"], network.inputs[0].shape[1:]
    sizes = [math.prod(size or 0 for size in shape), *record["hidden"], network.outputs[0].shape[1]]
    validation = f"{held:,}" if held else "none"
    rows = f"{record['training_rows']:,} to train; {validation} to validate, {record['split']}"
    section("Rows", [rows])
    section("Network", [f"{'-'.join(map(str, sizes))}, with {network.count_params():,} weights"])
    end = "stopped early" if record["stopped_early"] else "reached the limit of --epochs"
    kept = f"kept epoch {record['best_epoch']:,}, the best"
    section("Training", [f"{counted(record['epochs'], 'epoch')}, {end}; {kept}"])
    rows = "validation rows" if held else "training rows, which flatter it"
    print_scores(model.preprocessing.target, record["scores"], rows)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= value < 1e12 else f"{value:.4g}"


def print_scores(target: Target, scores: Scores, rows: str) -> None:
    """`rows` says which rows were scored, as in "validation rows"."""
    on = f"on {scores['rows']:,} {rows}"
    if isinstance(target, Classes):
        _print_accuracy(target, scores, on)
    else:
        _print_errors(scores, on)


def _print_baseline(text: str, beaten: bool) -> None:
    section("Baseline", [text if beaten else f"{text}; the model does no better"])


def _print_accuracy(target: Classes, scores: Scores, on: str) -> None:
    section("Accuracy", [f"{scores['accuracy']:.1%} {on}"])
    if target.usual is not None:
        usual, baseline = listed([target.labels[target.usual]]), scores["baseline_accuracy"]
        text = f"{baseline:.1%} by always answering {usual}"
        _print_baseline(text, scores["accuracy"] > baseline)
    classes = [
        (printable(label), f"{each['recall']:.1%}", "of", f"{each['rows']:,}")
        for label, each in scores["classes"].items()
    ]
    if len(classes) <= _MOST_LINES:
        section("By class", aligned(classes, "<><>"))


def _print_errors(scores: Scores, on: str) -> None:
    errors = f"R² {scores['r2']:.3f}, RMSE {_figure(scores['rmse'])}, MAE {_figure(scores['mae'])}"
    section("Score", [f"{errors} {on}"])
    if (baseline := scores.get("baseline_rmse")) is not None:
        text = f"RMSE {_figure(baseline)} by always answering the mean"
        _print_baseline(text, scores["rmse"] < baseline)


def describe(model: TableModel) -> dict[str, Any]:
    """What was decided and how it went, for `--json`."""
    preprocessing, target = model.preprocessing, model.preprocessing.target
    record = dict(model.network.extras[TRAINING])
    scores = record.pop("scores")
    return {
        "task": target.task,
        "target": target.name,
        **({"labels": target.labels} if isinstance(target, Classes) else {}),
        "features": {feature.name: feature.describe() for feature in preprocessing.features},
        "set_aside": preprocessing.set_aside,
        "inputs": preprocessing.inputs,
        **record,
        **scores,
    }
