"""`briskfit evaluate` and `briskfit predict`: a saved model on new data."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from briskfit.backends.protocol import Values
from briskfit.cli import options, report
from briskfit.cli.files import Reading, check_output, column_names, load_network, read_data
from briskfit.errors import ArgumentError
from briskfit.files import write_atomically
from briskfit.formats.arrays import Arrays
from briskfit.formats.tables import Column, Table
from briskfit.formats.tables.writing import csv_chunks
from briskfit.tabular import TRAINING
from briskfit.tabular.features import Category
from briskfit.tabular.loading import with_preprocessing
from briskfit.tabular.model import TableModel
from briskfit.tabular.preprocessing import Data
from briskfit.tabular.targets import Classes


def _open(
    path: Path, data: Path, device: str, reading: Reading, target: str | None = None
) -> tuple[TableModel, Table | Arrays, Data]:
    """The model, the data as it was read, and the data as the model takes it."""
    model = with_preprocessing(load_network(path, device), path)
    preprocessing = model.preprocessing
    only_words = all(isinstance(feature, Category) for feature in preprocessing.features)
    if reading.header is None and not preprocessing.has_header and only_words:
        # A few rows of words cannot show that the first of them is not a header.
        reading = reading._replace(header=False)
    aim = target or preprocessing.target.name
    source = read_data(data, reading, "test", aim, preprocessing.columns)
    if isinstance(source, Arrays):
        return model, source, source
    return model, source, preprocessing.cells(source, reading.spelling)


def evaluate(
    model: options.ModelPath,
    data: options.DataPath,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The true values, if they have another name here."),
    ] = None,
    as_json: options.Json = False,
    device: options.Device = "cpu",
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.DecimalMark = None,
    dates: options.Dates = None,
    missing: options.Missing = None,
) -> None:
    """Score a model on data that has the true values."""
    reading = Reading(header, separator, decimal, dates, missing)
    loaded, source, readable = _open(model, data, device, reading, target)
    scores = loaded.score(readable, target)
    report.print_notes(source.source, source.notes)
    if as_json:
        report.print_json(scores)
    else:
        report.print_scores(loaded.preprocessing.target, scores, f"rows of {data}")


def predict(
    model: options.ModelPath,
    data: options.DataPath,
    out: Annotated[
        Path | None, typer.Option(metavar="CSV", help="By default, standard output.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMNS", help="Copy these columns, such as an id."),
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class.")
    ] = False,
    device: options.Device = "cpu",
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.DecimalMark = None,
    dates: options.Dates = None,
    missing: options.Missing = None,
) -> None:
    """Write a CSV with a prediction for each row of the data."""
    if out is not None:
        check_output(out, "--out", [model, data])
    reading = Reading(header, separator, decimal, dates, missing)
    loaded, source, readable = _open(model, data, device, reading)
    columns = [*_kept(source, keep), *_predictions(loaded, loaded.outputs(readable), probabilities)]
    report.print_notes(source.source, source.notes)
    if out is None:
        # As bytes, so that the file is UTF-8 whatever the locale.
        sys.stdout.buffer.writelines(csv_chunks(columns))
        sys.stdout.buffer.flush()
    else:
        write_atomically(out, csv_chunks(columns))
        report.section("Saved", [f"{out}, with a prediction for each of {len(source):,} rows"])


def _kept(source: Table | Arrays, names: list[str] | None) -> list[Column]:
    if isinstance(source, Table):
        return [source.choose(name).as_written() for name in column_names(names, source)]
    if names:
        raise ArgumentError(f"--keep copies columns of a table, but {source.source} holds arrays.")
    return []


def _predictions(model: TableModel, outputs: Values, every_class: bool) -> list[Column]:
    target = model.preprocessing.target
    if not isinstance(target, Classes):
        if every_class:
            raise ArgumentError("--probabilities needs classes, but this model predicts numbers.")
        names = ["prediction", *[f"prediction_{n + 1}" for n in range(1, outputs.shape[1])]]
        return list(map(Column.of, names, outputs.T))
    columns = [Column("prediction", target.labels, outputs.argmax(axis=1))]
    # A model from a script may end in logits.
    normalised = TRAINING in model.network.extras or np.allclose(outputs.sum(axis=1), 1)
    if normalised:
        columns.append(Column.of("probability", outputs.max(axis=1).round(6)))
    if every_class:
        names = [f"{'probability' if normalised else 'score'}_{x}" for x in target.labels]
        columns += map(Column.of, names, outputs.T.round(6))
    return columns
