"""Tables: CSV and its relatives, Parquet, and data frames."""

from __future__ import annotations

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from briskfit.errors import DataError
from briskfit.extras import needs_extra
from briskfit.files import FilePath, accessing, as_path
from briskfit.formats.tables.cells import Cells, Spelling
from briskfit.formats.tables.table import Column, Table
from briskfit.limits import check_count

__all__ = ["Cells", "Column", "Spelling", "Table", "read_table"]

#: Text is held whole while it is split.
TEXT_BYTES = 1 << 30

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NOT_TABLES = {".xlsx", ".xls", ".ods", ".zip", ".json", ".jsonl", ".npy", ".safetensors"}


def read_table(
    path: FilePath,
    expected: Collection[str] = (),
    header: bool | None = None,
    separator: str | None = None,
) -> Table:
    """Read a file. The `expected` names of columns help to find the header, if there is one."""
    path = as_path(path)
    suffix = path.suffix.lower()
    if suffix in _NOT_TABLES:
        raise DataError(f"{path}: {suffix} files cannot be read as data. Use CSV or Parquet.")
    with needs_extra("tables", "Reading a table"):
        from briskfit.formats.tables import arrow, delimited, text
    with accessing(path, "read"):
        if suffix in (".parquet", ".pq"):
            return arrow.read_parquet(path)
        decoded = text.decode(str(path), _read_bytes(path))
    return delimited.read_delimited(str(path), decoded, expected, header, separator)


def _read_bytes(path: Path) -> bytearray:
    def check(size: int) -> None:
        check_count(f"the bytes of text in {path}", size, TEXT_BYTES, "Convert it to Parquet.")

    check(path.stat().st_size)
    content = bytearray()
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            while part := file.read(1 << 24):
                content += part
                check(len(content))
    except (EOFError, lzma.LZMAError, zlib.error) as error:
        raise DataError(f"{path} is damaged or cut short: {error}.") from None
    return content
