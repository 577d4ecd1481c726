"""Columns from Arrow's arrays, which is how both text files and Parquet arrive.

Arrow's own conversions to NumPy import pandas where it is installed, which takes longer than
reading most tables. DLPack does not.
"""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow import compute, types

from briskfit.errors import DataError
from briskfit.formats.tables.spellings import GAPS
from briskfit.formats.tables.table import PADDING, Column, Table, distinct_names
from briskfit.limits import check_memory

#: With more distinct cells than this, plain numbers are worth converting outside Python.
_MANY = 4096
_GAP = "(?i)^(" + "|".join(map(re.escape, sorted(GAPS))) + ")$"
#: A column of nothing else may have points between its thousands.
_MAYBE_GROUPED = r"^(nan|-?[1-9]\d{0,2}(\.\d{3})?|0)$"


def from_arrow(name: str, chunks: Any) -> Column:
    """A column from a chunked array of any type that can be written as text."""
    if types.is_floating(chunks.type):
        array = chunks.combine_chunks()
        return Column(name, _floats(array), np.arange(len(array)), partial(_texts, array))
    cells, codes = _distinct(chunks.cast(pyarrow.large_string()).combine_chunks())
    trimmed = compute.utf8_trim(cells, PADDING)
    if not trimmed.equals(cells):
        cells, merged = _distinct(trimmed)
        codes = merged[codes]
    numbers = _plain_numbers(cells) if len(cells) > _MANY else None
    if numbers is not None:
        return Column(name, numbers, codes, partial(_texts, cells))
    return Column(name, _texts(cells), codes)


def _texts(array: Any) -> list[str]:
    return [cell or "" for cell in array.cast(pyarrow.large_string()).to_pylist()]


def _distinct(array: Any) -> tuple[Any, Any]:
    """The distinct values, and the place of each of the array's among them."""
    encoded = array.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, np.from_dlpack(encoded.indices)


def _floats(array: Any) -> Any:
    values = np.full(len(array), np.nan)
    present = np.from_dlpack(array.is_valid().cast(pyarrow.uint8())).astype(bool)
    values[present] = np.from_dlpack(array.drop_null().cast(pyarrow.float64()))
    return values


def _plain_numbers(cells: Any) -> Any:
    """The cells as floats, if they are all plain numbers or gaps, and no digit is lost."""
    cells = compute.replace_substring_regex(cells, _GAP, "nan")
    try:
        numbers = _floats(cells.cast(pyarrow.float64()))
    except pyarrow.ArrowInvalid:
        return None
    # Codes with a zero in front, or of many digits, must keep their spelling.
    code = compute.any(compute.match_substring_regex(cells, r"^(0\d+|\d{16,})$")).as_py()
    grouped = compute.all(compute.match_substring_regex(cells, _MAYBE_GROUPED)).as_py()
    return None if code or grouped else numbers


def read_parquet(path: Path) -> Table:
    # Only Parquet files should pay for this import.
    from pyarrow import parquet

    source = str(path)
    with open(path, "rb") as stream:
        try:
            file = parquet.ParquetFile(stream)
            cells = file.metadata.num_rows * file.metadata.num_columns
            check_memory(f"The cells of {source}", 16 * cells, "Use fewer rows or columns.")
            fields = file.read()
        except (pyarrow.ArrowException, OSError) as error:
            raise DataError(f"{source} cannot be read as Parquet: {error}") from None
    if not len(fields):
        raise DataError(f"{source} has no rows of data.")
    table = Table(source, [], np.arange(1, len(fields) + 1))
    for name, chunks in zip(distinct_names(fields.column_names), fields.columns, strict=True):
        try:
            table.columns.append(from_arrow(name, chunks))
        except (pyarrow.ArrowNotImplementedError, pyarrow.ArrowInvalid):
            table.notes.append(f"Skipped column {name!r}, which holds {chunks.type}.")
    return table
