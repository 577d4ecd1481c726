"""Errors for code that cannot be traced, and the scopes that catch a tracer used out of place."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import NoReturn

from briskfit.errors import TraceError

REWRITE = "Write it with simpler NumPy operations; docs/tracing.md lists those that can be traced."


class MissingAttributeError(TraceError, AttributeError):
    """An attribute that traced arrays lack. `hasattr` must be able to catch it."""


def is_library(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in ("briskfit", "numpy", "contextlib")


def refuse(problem: str, remedy: str, error: type[TraceError] = TraceError) -> NoReturn:
    """Raise an error that points at the innermost line of the user's code."""
    frame = sys._getframe()
    while frame.f_back and is_library(frame):
        frame = frame.f_back
    path, number = frame.f_code.co_filename, frame.f_lineno
    source = linecache.getline(path, number, frame.f_globals).strip()
    raise error(f'{problem}\n  File "{path}", line {number}\n    {source}\n{remedy}')


def unsupported(name: str) -> NoReturn:
    refuse(f"{name} cannot be traced.", REWRITE)


class Scope:
    """One traced call of a function whose arguments are placeholders.

    Those mean nothing outside the call, so its tracers must not outlive it or be stored in others.
    """

    def __init__(self, name: str) -> None:
        self.name, self.finished = name, False

    def refuse_read(self) -> NoReturn:
        refuse(
            f"A traced value was kept after the function given to {self.name} had returned.",
            "Return the value from that function, instead of storing it.",
        )

    def refuse_write(self) -> NoReturn:
        refuse(
            f"The function given to {self.name} changes a traced array that was made outside it.",
            "Change a copy, and return that.",
        )


current_scope: ContextVar[Scope] = ContextVar("scope", default=Scope("trace"))  # noqa: B039


@contextmanager
def scope(name: str) -> Iterator[None]:
    entered = Scope(name)
    token = current_scope.set(entered)
    try:
        yield
    finally:
        entered.finished = True
        current_scope.reset(token)
