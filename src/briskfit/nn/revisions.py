"""A clock of changes, by which a model knows that its compiled programs are still current."""

from __future__ import annotations

import itertools
from typing import Any

_clock = itertools.count(1)

#: The time of the last change to anything. While it stands still, nothing needs a closer look.
latest = 0


class Revised:
    """An object whose public attributes are compiled in, so that setting one counts as a change."""

    _revision = 0

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name[0] != "_":
            self._revise()

    def __getstate__(self) -> dict[str, Any]:
        # A time on this process's clock could hide changes from another's.
        return {name: value for name, value in vars(self).items() if name != "_revision"}

    def _revise(self) -> None:
        global latest
        self._revision = latest = next(_clock)
