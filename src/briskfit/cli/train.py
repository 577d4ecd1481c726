"""`briskfit train`: from a raw file to a saved model, with every decision reported."""

from __future__ import annotations

import io
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from briskfit.backends import get_backend
from briskfit.checks import positive, real
from briskfit.cli import options, report
from briskfit.cli.files import Reading, check_output, column_names, read_data
from briskfit.cli.progress import Progress
from briskfit.errors import ArgumentError, DivergenceError
from briskfit.extras import needs_extra
from briskfit.files import write_atomically
from briskfit.formats.arrays import Arrays
from briskfit.formats.model_file import checked_path
from briskfit.formats.phrases import counted, listed
from briskfit.formats.tables import Cells, Table
from briskfit.nn.callbacks.history import History
from briskfit.tabular import TRAINING, training
from briskfit.tabular.preparing import Choices, prepare_arrays, prepare_table
from briskfit.tabular.training import Settings

_OUT, _HIDDEN = Path("model.safetensors"), ",".join(map(str, Settings.hidden))
_PICTURES = (".png", ".svg", ".pdf", ".jpg")
_DATA_SUFFIXES = (".csv", ".tsv", ".parquet", ".npz", ".train", ".onnx", ".net")


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


def _columns(text: str) -> Any:
    return typer.Option(metavar="COLUMNS", help=text, rich_help_panel="Columns")


def _setting(text: str, metavar: str = "N", **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Training", **limits)


def train(
    data: options.DataPath,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to save the model.")] = _OUT,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="What to predict: a name, or a position from 1."),
    ] = None,
    task: Annotated[Task | None, typer.Option(help="By default, told from the target.")] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="PICTURE", help="Draw the learning curves there.")
    ] = None,
    as_json: options.Json = False,
    device: options.Device = "cpu",
    drop: Annotated[list[str] | None, _columns("Leave these out.")] = None,
    categorical: Annotated[list[str] | None, _columns("Use these as categories.")] = None,
    numeric: Annotated[list[str] | None, _columns("Use these as numbers.")] = None,
    hidden: Annotated[str, _setting("The hidden layers; 0 for none.", "SIZES")] = _HIDDEN,
    epochs: Annotated[int, _setting("The most passes over the data.", min=1)] = Settings.epochs,
    rate: Annotated[float, _setting("Adam's first learning rate.", "RATE")] = Settings.rate,
    dropout: Annotated[float, _setting("After each hidden layer.", "SHARE")] = Settings.dropout,
    batch_size: Annotated[int | None, _setting("By default, from the rows.", min=1)] = None,
    patience: Annotated[int | None, _setting("Epochs to wait for a better loss.", min=1)] = None,
    validation: Annotated[float, _setting("The rows to hold out.", "SHARE")] = Choices.validation,
    threads: Annotated[int | None, _setting("The most threads to use.", min=1)] = None,
    seed: Annotated[int, _setting("The same seed gives the same model.", min=0)] = 0,
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.DecimalMark = None,
    dates: options.Dates = None,
    missing: options.Missing = None,
) -> None:
    """Train a network on a table or on arrays, and save it with its preprocessing."""
    began = time.perf_counter()
    rate, dropout = positive("--rate", rate), real("--dropout", dropout, 0, 1)
    settings = Settings(
        _sizes(hidden), epochs, rate, dropout, batch_size, patience, device, threads, seed
    )
    validation = real("--validation", validation, 0, 1)
    get_backend(device)
    _check_outputs(data, out, plot)

    reading = Reading(header, separator, decimal, dates, missing)
    source = read_data(data, reading, "train", target, [target] if target else [])
    drop, categorical, numeric = (column_names(x, source) for x in (drop, categorical, numeric))
    choices = Choices(target, task, drop, categorical, numeric, validation, seed)
    if isinstance(source, Arrays):
        prepared = prepare_arrays(source, choices)
    else:
        prepared = prepare_table(Cells(source, reading.spelling), choices)
    report.print_notes(source.source, source.notes)
    if not as_json:
        report.section("Data", [f"{data}: {_outline(source)}"])
        report.print_columns(prepared.preprocessing)

    try:
        with Progress() as progress:
            model, history = training.train(prepared, settings, [progress])
    except DivergenceError:
        raise DivergenceError(f"Training diverged at --rate {rate:g}. Try a lower one.") from None
    model.save(out)
    if plot is not None:
        _draw(history, model.network.extras[TRAINING]["best_epoch"], plot)
    seconds = time.perf_counter() - began
    if as_json:
        extra = {"model": str(out), "seconds": seconds, "notes": [*dict.fromkeys(source.notes)]}
        report.print_json(report.describe(model) | extra)
    else:
        report.print_training(model)
        written = f"{out} and {plot}" if plot else out
        report.section("Saved", [f"{written}, after {seconds:.1f} s"])


def _sizes(hidden: str) -> list[int]:
    words = [] if hidden.strip() == "0" else hidden.replace(",", " ").split()
    if not all(word.isdecimal() and len(word) < 10 and int(word) > 0 for word in words):
        raise ArgumentError(f"--hidden takes sizes above 0, such as 128,64; got {hidden!r}.")
    return list(map(int, words))


def _check_outputs(data: Path, out: Path, plot: Path | None) -> None:
    check_output(checked_path(out), "--out", [data])
    if out.suffix.lower() in _DATA_SUFFIXES:
        raise ArgumentError(
            f"--out is where the model goes, but {out} names another kind of file. "
            f"Use {out.with_suffix('.safetensors')}."
        )
    if plot is not None:
        check_output(plot, "--plot", [data, out])
        if plot.suffix.lower() not in _PICTURES:
            raise ArgumentError(f"--plot must end in one of {listed(_PICTURES)}; got {plot}.")
        with needs_extra("plot", "--plot"):
            import matplotlib  # noqa: F401


def _outline(source: Table | Arrays) -> str:
    rows = counted(len(source), "row")
    if isinstance(source, Arrays):
        return f"{rows} of {' × '.join(map(str, source.x.shape[1:]))} numbers"
    header = "" if source.has_header else ", with no header"
    return f"{rows} and {counted(len(source.columns), 'column')}{header}"


def _draw(history: History, best_epoch: int, path: Path) -> None:
    # The learning rate is among the logs, but it is no measure of the model.
    history.history.pop("learning_rate", None)
    figure, picture = history.plot(), io.BytesIO()
    losses = [x for name, curve in history.history.items() if "loss" in name for x in curve]
    if 0 < 20 * min(losses) < max(losses):
        # The first epochs would flatten all the others.
        figure.axes[0].set_yscale("log")
    for panel in figure.axes:
        panel.axvline(best_epoch, color="grey", linestyle=":", label="epoch kept")
        panel.legend()
    figure.savefig(picture, format=path.suffix[1:].lower())
    write_atomically(path, picture.getvalue())
