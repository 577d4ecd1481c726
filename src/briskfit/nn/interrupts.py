"""Making Ctrl-C wait for a short block that must not be cut in two."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """The program's own handler gets any Ctrl-C when the block ends."""
    handler = signal.getsignal(signal.SIGINT)
    # Python runs handlers only in the main thread.
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[Any] = []
    try:
        signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])
