"""Writing a file so that no crash can damage it, and errors that name the file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from briskfit.errors import ArgumentTypeError, FileAccessError, MissingFileError

FilePath = str | os.PathLike[str]


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"Expected the path of a file, got {path!r:.60}.")
    return Path(path).expanduser()


@contextlib.contextmanager
def accessing(path: Path, verb: str) -> Iterator[None]:
    """Turn the system's errors into ours. They keep their `errno`."""
    try:
        yield
    except FileAccessError:
        raise
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        remedy = "Check the path" if missing else "Check the path, its permissions and the disk"
        ours = (MissingFileError if missing else FileAccessError)(
            f"Cannot {verb} {path}: {error.strerror or error}. {remedy}."
        )
        ours.errno = error.errno
        raise ours from None


def write_atomically(path: FilePath, content: bytes | Iterable[bytes | memoryview]) -> None:
    """Put bytes, whole or in parts, at `path`. It always holds the whole old file or the new."""
    path = as_path(path)
    with accessing(path, "write"):
        # A link keeps pointing where it did.
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_file():
            raise FileAccessError(f"Cannot write {path}: it is not a file. Give a file's name.")
        draft = target.with_name(f".briskfit-{os.urandom(8).hex()}.part")
        try:
            with open(draft, "xb") as file:
                with contextlib.suppress(OSError):
                    draft.chmod(target.stat().st_mode)
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                # Otherwise a power cut could keep the new name and lose the new contents.
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
