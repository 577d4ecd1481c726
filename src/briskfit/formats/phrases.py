"""Lists and counts, as messages and reports word them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np


def listed(items: Iterable[Any], most: int = 8) -> str:
    """Items for a message: quoted, cut short, and with a count in place of a long tail."""
    every = [str(item)[:57] + "..." if len(str(item)) > 60 else item for item in items]
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(map(repr, every[:most])) + rest


def counted(count: int | np.integer[Any], noun: str, plural: str = "") -> str:
    """Such as "1 row" and "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
