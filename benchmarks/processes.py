"""A worker process, which is frozen between calls so that its threads cannot spin."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, Self

#: These would hold a library to an older processor's kernels, or to fewer threads than it is given.
HANDICAPS = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
)


class WorkerError(Exception):
    """A contender failed, or computed something other than the model."""


class Worker:
    def __init__(
        self, library: str, cache: Path, jax_cache: bool = False, on_gpu: bool = False
    ) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in HANDICAPS}
        environment.update(BRISKFIT_CACHE_DIR=str(cache), KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
        if on_gpu:
            # The contenders share the card's memory, and all multiply in true float32.
            environment.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", NVIDIA_TF32_OVERRIDE="0")
            del environment["JAX_PLATFORMS"]
        if jax_cache:
            environment["JAX_COMPILATION_CACHE_DIR"] = str(cache / "jax")
            environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        self.library = library
        self.process: Any = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker", library],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[1],
            env=environment,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.process.kill()
        self.process.communicate()

    def __call__(self, name: str, *arguments: Any) -> Any:
        """Call a method of the worker's `Bench`."""
        self._signal("SIGCONT")
        try:
            self.process.stdin.write(pickle.dumps((name, arguments)))
            self.process.stdin.flush()
            succeeded, result = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            raise WorkerError(f"{self.library} died with status {self.process.wait()}.") from None
        self._signal("SIGSTOP")
        if not succeeded:
            raise WorkerError(f"{self.library} failed:\n{result}")
        return result

    def _signal(self, name: str) -> None:
        if hasattr(signal, name):  # Windows cannot freeze a process.
            self.process.send_signal(getattr(signal, name))
