"""Limits beyond which a job is refused at once, where it would otherwise hang or be killed."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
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
#: The order of `np.diff`, each of which is traced in turn.
DIFFERENCES = 1_000

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _cgroup_numbers(controller: str, *spellings: list[str]) -> Iterator[list[int]]:
    """The numbers in the files of each spelling, in this process's cgroup and those above it."""
    groups = [Path()]
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                groups += [Path(name.lstrip("/")), *Path(name.lstrip("/")).parents]
    # The second version of cgroups has one tree, and the first has one for each controller.
    for root, names in zip((_CGROUPS, _CGROUPS / controller), spellings, strict=True):
        for group in groups:
            with contextlib.suppress(OSError, ValueError):
                yield [
                    int(word)
                    for name in names
                    for word in (root / group / name).read_text().split()
                ]


def available_threads() -> int:
    """The cores that this process may use, by its affinity, its cgroup and `OMP_NUM_THREADS`."""
    limits = [
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ]
    with contextlib.suppress(KeyError, ValueError):
        limits.append(int(os.environ["OMP_NUM_THREADS"].split(",")[0]))
    quotas = _cgroup_numbers("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    limits += [-(-quota // period) for quota, period in quotas]
    return min(limit for limit in limits if limit > 0)


@functools.cache
def total_memory() -> int:
    """The bytes that the machine has, or that a cgroup allows if that is less."""
    limits = [sys.maxsize]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for numbers in _cgroup_numbers("memory", ["memory.max"], ["memory.limit_in_bytes"]):
        limits += numbers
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
