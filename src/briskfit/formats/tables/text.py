"""From a file's bytes to text that is ready to split: its encoding, separator and quotes."""

from __future__ import annotations

import math
import re

import charset_normalizer
import numpy as np

from briskfit.errors import DataError
from briskfit.formats.tables.table import PADDING

#: In order of preference: text is hardly ever valid UTF-8 by chance.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
#: The lines, and the characters, that are searched for the separator and the header.
TOP_LINES, _TOP_CHARACTERS = 200, 1 << 14
_QUOTED = r'"(?:[^"]++|"")*+"'


def decode(source: str, data: bytearray) -> str:
    """The text, in which every line ends in one line feed, and the last is not empty."""
    # The library ranks by how much a reading looks like prose, which tables never do.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None:
        raise DataError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    # Fixed-width exports pad with NULs, and old DOS ones end in Ctrl-Z.
    text = str(match).replace("\0", "").lstrip("\ufeff")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not re.search(f"[^{PADDING}\x1a]", text):
        raise DataError(f"{source} is empty.")
    ends_well = text[-1] == "\n" and text[-2] not in "\n\x1a"
    return text if ends_well else text.rstrip("\n\x1a") + "\n"


def find_separator(text: str) -> str:
    # Whole lines, and several of them however long they are.
    lines = text[: 64 * _TOP_CHARACTERS].split("\n", TOP_LINES)[:-1]
    enough = np.searchsorted(np.cumsum([len(line) for line in lines]), _TOP_CHARACTERS)
    sample = "\n".join(lines[: max(3, int(enough))]) or text[:_TOP_CHARACTERS]
    unquoted = re.sub(_QUOTED, "", sample)
    candidates = [sign for sign in ",;\t|" if sign in unquoted]
    if len(candidates) == 1:
        return candidates[0]
    # It takes longer to import than most tables take to read.
    import clevercsv

    # Cells hold spaces so often that those separate only where nothing else could.
    dialect = clevercsv.Detector().detect(sample, delimiters=candidates or [" "])
    return (dialect and dialect.delimiter) or next(iter(candidates), ",")


def prepare_quotes(source: str, text: str, separator: str) -> tuple[str, bool]:
    """The text without spaces that would hide a field's quotes, and whether quotes are special."""
    if separator == " ":
        text = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))
    edge = re.escape(separator) + r"\n"
    if separator != " " and re.search(rf'"(?: +[{edge}]|(?<= "))', text):
        text = re.sub(rf"(?<![^{edge}]) *+({_QUOTED}) *+(?=[{edge}])", r"\1", text)
    # A quote that opens a field and never closes it would swallow the rows below.
    sound = re.match(rf'(?:[^"]++|(?<![^{edge}]){_QUOTED}(?=[{edge}])|(?<=[^{edge}])")*+', text)
    assert sound is not None
    if sound.end() == len(text):
        return text, True
    if separator == "\t":
        # Tab-separated files are often written with no quoting at all.
        return text, False
    before = re.sub(rf"(?<![^{edge}]){_QUOTED}", "", text[: sound.end()])
    row, column = before.count("\n") + 1, before[before.rfind("\n") + 1 :].count(separator) + 1
    raise DataError(
        f"{source}, row {row}, column {column}: the field opens with a quote but does not end "
        'with one. Close it, and write a quote inside a field as "".'
    )
