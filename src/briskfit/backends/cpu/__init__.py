"""The CPU back end: programs become LLVM IR, and then native code on a pool of threads."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from briskfit import limits
from briskfit.backends.cpu import pool
from briskfit.backends.cpu.executable import Executable
from briskfit.backends.cpu.target import Target, host
from briskfit.backends.cpu.tensors import Tensor
from briskfit.backends.protocol import Values
from briskfit.graph.program import Program


@dataclass(frozen=True)
class CpuBackend:
    target: Target

    def tensor(self, values: Values) -> Tensor:
        return Tensor(np.asarray(values), self.target)

    def compile(
        self, program: Program, state: Sequence[Any] = (), threads: int | None = None
    ) -> Executable:
        # More threads than cores would only wait for each other at the barriers.
        limit = min(threads or pool.MOST_THREADS, pool.MOST_THREADS, limits.available_threads())
        return Executable(program, state, self.target, limit)


@functools.cache
def host_backend() -> CpuBackend:
    return CpuBackend(host())
