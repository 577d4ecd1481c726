"""The ways that people write one cell: a missing value, a number, a date or a category.

A reader returns NaN for a missing value, and `UNREADABLE` for text of another kind.
"""

from __future__ import annotations

import math
import re
import unicodedata
from datetime import UTC, datetime

from briskfit.formats.tables.table import spell

UNREADABLE = math.inf

MISSING = frozenset(["", "?", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "\\n"])
#: Among words these may be real answers, but among numbers or dates they mark a gap.
GAPS = MISSING | {"none", "-", "--", "–", "—", "."}

_GROUPING = {".": " '’,", ",": " '’."}
_UNGROUP = {mark: str.maketrans(mark, ".", signs) for mark, signs in _GROUPING.items()}
_NUMBER = {
    mark: re.compile(
        rf"(?P<before>[-+(]?[$€£¥]? ?-?)(?=[{mark}]?\d)"
        rf"(?P<digits>(?:\d*|[1-9]\d{{0,2}}(?:[{signs}]\d{{2,3}})*[{signs}]\d{{3}})"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?) ?(?P<unit>[$€£¥%]?)(?P<after>[-)]?)"
    )
    for mark, signs in _GROUPING.items()
}
_SIGNS = {"": 1.0, "+": 1.0, "-": -1.0, "()": -1.0}

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, None)
}
_CLOCK = r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?"
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?([-/. ]) ?(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?,?\2 ?"
    rf"(\d{{4}}|\d\d?)(?:,?[ t]{_CLOCK}(?: utc)?)?"
)
_TIME = re.compile(_CLOCK)
_ISO = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:[\d:.,]+(Z|[-+][\d:]+)?)?)?|(19|20)\d{6}")
_EPOCH, _LOCAL_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
_DECIMAL = re.compile(r"[-+]?\d{1,15}(\.\d*)?")


def _plain(word: str) -> str:
    return word if word.isascii() else unicodedata.normalize("NFKC", word).replace("−", "-")


def read_number(word: str, decimal: str) -> float:
    """Read "1,234.5", "(12)", "12-", "$3" or "45%", with `decimal` as the decimal mark."""
    if word.isdecimal() and len(word) < 100:
        return float(word)
    match = _NUMBER[decimal].fullmatch(_plain(word))
    if match is None:
        return math.nan if word.lower() in GAPS else UNREADABLE
    before, digits, unit, after = match.groups()
    sign = _SIGNS.get(re.sub("[$€£¥ ]", "", before + after)) if before or after else 1.0
    size = float(digits.translate(_UNGROUP[decimal])) / (100 if unit == "%" else 1)
    return UNREADABLE if sign is None or size == math.inf else sign * size


def read_date(word: str, order: str) -> float:
    """Seconds since 1970, in UTC if a zone is given. `order`, "dmy" or "mdy", settles 1/2/2024."""
    try:
        moment = _moment(_plain(word), order)
    except (ValueError, KeyError):
        return UNREADABLE
    if moment is None:
        return math.nan if word.lower() in GAPS else UNREADABLE
    return (moment - (_EPOCH if moment.tzinfo else _LOCAL_EPOCH)).total_seconds()


def _moment(word: str, order: str) -> datetime | None:
    if _ISO.fullmatch(word):
        return datetime.fromisoformat(word + "-01" if len(word) == 7 else word)
    if time := _TIME.fullmatch(word.lower()):
        return _at(1970, 1, 1, *time.groups())
    if date := _DATE.fullmatch(word.lower()):
        first, mark, second, third, *clock = date.groups()
        if len(first) == 4 and first.isdigit():
            year, month, day = first, second, third
        elif second.isalpha() or (first.isdigit() and (order == "dmy" or mark == ".")):
            day, month, year = first, second, third
        else:
            month, day, year = first, second, third
        if len(year) == 1:
            return None
        # POSIX reads two digits as a year from 1969 to 2068.
        full_year = int(year) if len(year) == 4 else (int(year) - 69) % 100 + 1969
        return _at(full_year, _MONTHS[month] if month.isalpha() else int(month), int(day), *clock)
    return None


def _at(year: int, month: int, day: int, *clock: str | None) -> datetime:
    hours, minutes, seconds, half = clock
    hour = int(hours or 0) % 12 + 12 * (half == "pm") if half else int(hours or 0)
    whole, millionths = divmod(round(float(seconds or 0) * 1e6), 10**6)
    return datetime(year, month, day, hour, int(minutes or 0), whole, millionths, UTC)


def is_value(word: str) -> bool:
    """Whether the cell is a number or a date in any spelling."""
    numbers = (read_number(word, mark) for mark in ".,")
    dates = (read_date(word, order) for order in ("dmy", "mdy"))
    return any(map(math.isfinite, numbers)) or any(map(math.isfinite, dates))


def category_key(word: str) -> str:
    """What all spellings of a category share: "Red" and "RED ", or "1" and "1.0". "" is missing."""
    plain = " ".join(unicodedata.normalize("NFKC", word).split())
    if plain.lower() in MISSING:
        return ""
    if _DECIMAL.fullmatch(plain):
        return spell(float(plain))
    # Codes of one letter often use both cases, for different things.
    return plain if len(plain) == 1 else plain.casefold()
