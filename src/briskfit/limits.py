"""Limits beyond which a job is refused at once, where it would otherwise hang or be killed."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from pathlib import Path

from briskfit.errors import LimitError

#: Bytes of JSON in a model file, and how deeply it may nest.
HEADER_BYTES, HEADER_DEPTH = 16 << 20, 100
#: Uses of layers in one pass through a model, nested ones included.
LAYER_CALLS = 5_000
#: Operations in one compiled program.
OPERATIONS = 50_000
#: Thresholds in one metric.
THRESHOLDS = 100_000

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _cgroup_files() -> list[Path]:
    """Where a limit on this process's memory may be: its own cgroup, and each one above it."""
    groups = [Path()]
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers in ("", "memory"):
                groups += [Path(name.lstrip("/")), *Path(name.lstrip("/")).parents]
    second = [_CGROUPS / group / "memory.max" for group in groups]
    return second + [_CGROUPS / "memory" / group / "memory.limit_in_bytes" for group in groups]


@functools.cache
def total_memory() -> int:
    """The bytes that the machine has, or that a cgroup allows if that is less."""
    limits = [sys.maxsize]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _cgroup_files():
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return min(limit for limit in limits if limit > 0)


def check_memory(what: str, size: int, remedy: str = "Use a smaller model.") -> None:
    """Raise if `size` bytes cannot fit. Linux would grant them, and kill the process later."""
    if size > total_memory():
        raise LimitError(
            f"{what} would take {size >> 20:,} MiB, but this process can have at most "
            f"{total_memory() >> 20:,} MiB. {remedy}"
        )


def check_count(what: str, count: int, most: int, remedy: str) -> None:
    if count > most:
        raise LimitError(f"The limit on {what} is {most:,}, got {count:,} or more. {remedy}")
