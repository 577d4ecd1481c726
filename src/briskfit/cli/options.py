"""The arguments and options that several commands share."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

_READING = "Reading a table"


class Decimal(StrEnum):
    POINT = "."
    COMMA = ","


class DateOrder(StrEnum):
    DAY_FIRST = "dmy"
    MONTH_FIRST = "mdy"


ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")]
DataPath = Annotated[
    Path, typer.Argument(metavar="DATA", help="A CSV, TSV, Parquet, .npz or FANN .train file.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Device = Annotated[str, typer.Option(metavar="NAME", help="One of those in `briskfit devices`.")]
Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header", help="Whether a row names the columns.", rich_help_panel=_READING
    ),
]
Separator = Annotated[
    str | None,
    typer.Option(metavar="SIGN", help="One character, or 'tab'.", rich_help_panel=_READING),
]
DecimalMark = Annotated[
    Decimal | None, typer.Option(help="The decimal mark.", rich_help_panel=_READING)
]
Dates = Annotated[
    DateOrder | None, typer.Option(help="How to read 1/2/2024.", rich_help_panel=_READING)
]
Missing = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TEXT", help="A cell that means 'missing'. Repeatable.", rich_help_panel=_READING
    ),
]
