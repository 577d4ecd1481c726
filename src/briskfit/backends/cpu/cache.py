"""Keeps compiled code, in memory and on disk. A cache that fails only costs a recompile."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import llvmlite
import platformdirs

from briskfit.backends.cpu.native import Library

#: Past this, the files that were used longest ago are deleted.
MOST_BYTES = 256 << 20
_MOST_LIBRARIES = 128
_SUFFIX = ".briskfit-object"

_libraries: dict[str, Library] = {}


def directory() -> Path:
    return Path(os.environ.get("BRISKFIT_CACHE_DIR") or platformdirs.user_cache_dir("briskfit"))


def clear_memory() -> None:
    _libraries.clear()


@functools.cache
def _versions() -> str:
    """The compiler's own source stands for its version, so an edit can never meet old code."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256(f"{sys.version} {llvmlite.__version__}".encode())
    for folder in ("graph", "lowering", "backends/cpu"):
        for path in sorted((package / folder).rglob("*.py*")):
            if path.parent.name != "__pycache__":
                digest.update(path.read_bytes())
    return digest.hexdigest()


def library(description: str, build: Callable[[], bytes]) -> Library:
    """The code for a description of everything that `build` depends on."""
    key = hashlib.sha256((_versions() + description).encode()).hexdigest()
    found = _libraries.pop(key, None)
    if found is None:
        path = directory() / (key + _SUFFIX)
        content = _read(path)
        if content is None:
            content = build()
            with contextlib.suppress(OSError):
                _write(path, content)
        found = Library(content)
    _libraries[key] = found
    for old in list(_libraries)[:-_MOST_LIBRARIES]:
        _libraries.pop(old, None)
    return found


def _checksum(path: Path, content: bytes) -> bytes:
    """LLVM crashes on a damaged object. The name counts too, which catches a misplaced one."""
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    if stored[:32] != _checksum(path, stored[32:]):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return stored[32:]


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A rename is atomic, so other processes see the whole file or none of it.
    handle, temporary = tempfile.mkstemp(_SUFFIX, dir=path.parent)
    with open(handle, "wb") as file:
        file.write(_checksum(path, content) + content)
    os.replace(temporary, path)
    entries = [(x.stat(), x.path) for x in os.scandir(path.parent) if x.name.endswith(_SUFFIX)]
    excess = sum(status.st_size for status, _ in entries) - MOST_BYTES
    for status, name in sorted(entries, key=lambda entry: entry[0].st_mtime):
        if excess > 0:
            os.unlink(name)
            excess -= status.st_size
