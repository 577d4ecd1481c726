"""All that the code generator knows about a processor."""

from __future__ import annotations

import functools
import math
import os
from dataclasses import dataclass

import llvmlite.binding as llvm

from briskfit.graph.nodes import DType


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    #: LLVM's feature string, such as "+avx2,+fma".
    features: str
    #: The cores to plan for. It is the machine's count, whatever a process or a call may use.
    cores: int = 2

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @functools.cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @functools.cached_property
    def registers(self) -> int:
        return 32 if self.has("avx512f") or self.is_arm else 16

    @functools.cached_property
    def fetch_cycles(self) -> tuple[tuple[float, float], ...]:
        """For operands of up to so many bytes, the cycles that it takes to bring in a vector."""
        if self.vector_bytes == 64:
            return (24_000, 0.0), (530_000, 1.3), (math.inf, 5.0)
        # Cores with narrower vectors tend to have smaller caches too.
        return (18_000, 0.0), (265_000, 1.3), (math.inf, 3.0)

    @functools.cached_property
    def has_masks(self) -> bool:
        """Whether a masked load or store costs about the same as a plain one."""
        return self.has("avx512bw")

    @functools.cached_property
    def has_floor(self) -> bool:
        return self.is_arm or self.has("sse4.1") or self.has("avx2")

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(4, dtype.itemsize)

    def machine(self) -> llvm.TargetMachine:
        # LLVM's in-memory linker is at its best with ELF, which Windows can run as well.
        triple = self.triple + "-elf" * ("windows" in self.triple)
        features = self.features
        if self.is_arm and "windows" in self.triple:
            # LLVM aborts on some frames of that mixture. Linux's calls differ only in a register.
            triple, features = "aarch64-unknown-linux-gnu", f"{features},+reserve-x18"
        return _llvm_target(triple).create_target_machine(
            self.cpu, features, opt=2, reloc="pic", codemodel="small"
        )


@functools.cache
def _llvm_target(triple: str) -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


@functools.cache
def host() -> Target:
    cores = min(16, max(2, os.cpu_count() or 1))
    return Target(
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
        cores,
    )
