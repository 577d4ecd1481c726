"""CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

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
        fields = []
        for column, values in zip(columns, cells, strict=True):
            part = values[column.codes[start : start + _ROWS_AT_ONCE]]
            if part.dtype == object:
                fields.append(part.tolist())
            else:
                # NumPy writes the fewest digits that the array's own float width needs.
                texts = np.where(np.isnan(part), "", part.astype(str)).tolist()
                fields.append([text.removesuffix(".0") for text in texts])
        yield "".join(",".join(row) + "\n" for row in zip(*fields, strict=True)).encode()
