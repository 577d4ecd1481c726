"""CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from briskfit.formats.tables.table import Column

_ROWS_AT_ONCE = 1 << 14
_FORMULA = re.compile(r"\s*[-+=@－＋＝＠]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
#: Some spreadsheets split at semicolons or tabs, which would start a new cell inside a text.
_SPECIAL = re.compile(r'[",;\t\r\n]')


def as_field(text: str) -> str:
    """An apostrophe in front keeps a spreadsheet from running a text as a formula."""
    if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _SPECIAL.search(text) else text


def csv_chunks(columns: Sequence[Column]) -> Iterator[bytes]:
    """The header and then the rows, in UTF-8."""
    yield (",".join(as_field(column.name) for column in columns) + "\n").encode()
    cells = [
        np.array(list(map(as_field, x.cells)), object) if isinstance(x.cells, list) else x.cells
        for x in columns
    ]
    for start in range(0, len(columns[0].codes), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        fields = [_texts(values[x.codes[rows]]) for x, values in zip(columns, cells, strict=True)]
        yield ("\n".join(map(",".join, zip(*fields, strict=True))) + "\n").encode()


def _texts(values: NDArray[Any]) -> list[str]:
    if values.dtype == object:
        return values.tolist()
    # NumPy writes the fewest digits that the array's own float width needs.
    texts = values.astype(str).tolist()
    for place in np.flatnonzero(np.isnan(values) | (values == np.floor(values))).tolist():
        texts[place] = "" if texts[place] == "nan" else texts[place].removesuffix(".0")
    return texts
