"""Opening what the commands are given, and guarding it against what they write."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from briskfit import fann
from briskfit.errors import ArgumentError, FileAccessError, MissingFileError
from briskfit.formats import arrays
from briskfit.formats.tables import Spelling, Table, read_table
from briskfit.nn.models import saved
from briskfit.nn.models.model import Model


class Reading(NamedTuple):
    """The options for reading a table. `None` leaves one to the file's own evidence."""

    header: bool | None
    separator: str | None
    decimal: str | None
    dates: str | None
    missing: Sequence[str] | None

    @property
    def spelling(self) -> Spelling:
        decimal, dates = (None if x is None else str(x) for x in (self.decimal, self.dates))
        return Spelling(decimal, dates, self.missing or ())


def read_data(
    path: Path, reading: Reading, part: str, target: str | None, expected: Collection[str]
) -> Table | arrays.Arrays:
    """`part` says which arrays of an .npz to prefer, and `expected` helps to find a header."""
    is_npz = path.suffix.lower() == ".npz"
    if is_npz or arrays.is_fann(path):
        if any(option is not None for option in reading):
            raise ArgumentError(f"{path} holds arrays. Leave out the options for reading a table.")
        return arrays.read_npz(path, part, target) if is_npz else arrays.read_fann(path)
    separator = reading.separator
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise ArgumentError(f"--separator must be one ASCII sign or 'tab', got {separator!r}.")
    return read_table(path, expected, reading.header, separator)


def column_names(given: list[str] | None, source: Table | arrays.Arrays) -> list[str]:
    """Split each entry at its commas, unless they are part of a column's name."""
    whole = [x for x in given or () if isinstance(source, Table) and source.find(x)]
    return [name for x in given or () for name in ([x] if x in whole else x.split(","))]


def load_network(path: Path, device: str = "cpu") -> Model:
    """From a model file, or from FANN's."""
    if path.suffix.lower() == ".net":
        return fann.load(path).compile("rprop", "mse", device=device)
    return saved.load(path, device=device)


def check_output(path: Path, option: str, others: Sequence[Path]) -> None:
    """Refuse, before any work is done, a path that cannot be written or that is in use."""
    # Links and other spellings can give one file two names.
    target = Path(os.path.realpath(path.expanduser()))
    for other in others:
        source = Path(os.path.realpath(other.expanduser()))
        if source == target or (target.exists() and source.exists() and target.samefile(source)):
            raise ArgumentError(
                f"{option} is {path}, which would overwrite {other}. Choose another name."
            )
    if target.is_dir():
        raise FileAccessError(f"{option} must name a file, but {path} is a folder.")
    if not target.parent.is_dir():
        raise MissingFileError(f"Cannot write {path}: there is no folder {path.parent}. Make it.")
    if not os.access(target.parent, os.W_OK):
        raise FileAccessError(f"Cannot write {path}: its folder is read-only. Choose another.")
