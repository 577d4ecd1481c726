"""The table of commands, and what they all share."""

from __future__ import annotations

import io
import sys
from typing import Annotated

import typer

import briskfit
from briskfit.cli.apply import evaluate, predict
from briskfit.cli.demo import demo
from briskfit.cli.devices import devices
from briskfit.cli.models import export, inspect
from briskfit.cli.train import train

application = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
for command in (demo, train, evaluate, predict, inspect, export, devices):
    application.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"briskfit {briskfit.__version__}")
        raise typer.Exit


@application.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train small and medium models fast, by compiling the whole epoch."""


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the terminal's encoding lacks must not end the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        application(prog_name="briskfit")
    except briskfit.BriskfitError as error:
        # These messages already say what to do, and a traceback would bury that.
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Use fewer rows, fewer columns or a smaller network.")
    except OSError as error:
        sys.exit(f"Error: {error}")
