"""The model file: safetensors, with a versioned JSON document among its metadata."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from briskfit import limits
from briskfit.errors import (
    ArgumentError,
    BriskfitError,
    ExistingFileError,
    FileAccessError,
    FileFormatError,
    LimitError,
)
from briskfit.files import FilePath, accessing, as_path, write_atomically
from briskfit.formats import plain

FORMAT, VERSION = "briskfit", 1


def checked_path(path: FilePath) -> Path:
    """The path, unless its name promises one of Keras's formats."""
    path = as_path(path)
    if path.suffix.lower() in (".keras", ".h5", ".hdf5"):
        raise ArgumentError(
            f"briskfit cannot read or write Keras's {path.suffix} files. "
            f"Use a name such as {path.with_suffix('.safetensors').name!r}."
        )
    return path


def _check_header(size: int) -> None:
    remedy = "Keep large values in NumPy arrays, which do not count."
    limits.check_count("bytes in a model file's header", size, limits.HEADER_BYTES, remedy)


def write(path: FilePath, document: dict[str, Any], overwrite: bool = True) -> None:
    """Save plain values and arrays, atomically."""
    import json

    path = checked_path(path)
    if not overwrite and path.exists():
        raise ExistingFileError(f"{path} exists. Choose another name, or pass overwrite=True.")
    tree, tensors = plain.split(document)
    text = json.dumps(tree, separators=(",", ":"), allow_nan=False)
    metadata = {"format": FORMAT, "version": str(VERSION), "document": text}
    # With the widest types first, every tensor is aligned.
    tensors = dict(sorted(tensors.items(), key=lambda pair: -pair[1].itemsize))
    header = json.dumps({"__metadata__": metadata} | _entries(tensors)).encode()
    header += b" " * (-len(header) % 8)
    # A file that could not be read again must not replace one that can.
    _check_header(len(header))
    # The library's writers either copy the whole file twice in memory, or lose the system's errors.
    arrays = [array.data for array in tensors.values() if array.size]
    write_atomically(path, [len(header).to_bytes(8, "little"), header, *arrays])


def _entries(tensors: dict[str, NDArray[Any]]) -> dict[str, Any]:
    """What the header of a safetensors file says of tensors that lie end to end."""
    entries, end = {}, 0
    for name, array in tensors.items():
        kind, start, end = array.dtype.kind, end, end + array.nbytes
        dtype = "BOOL" if kind == "b" else f"{kind.upper()}{8 * array.itemsize}"
        entries[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": (start, end)}
    return entries


@contextlib.contextmanager
def blaming(path: FilePath) -> Iterator[None]:
    """Report whatever goes wrong while a file's contents are used as a fault in that file."""
    try:
        yield
    except (FileFormatError, FileAccessError):
        raise
    except MemoryError as error:
        raise LimitError(f"Cannot load {path}. {error}") from error
    except Exception as error:
        cause = str(error) if isinstance(error, BriskfitError) else repr(error)
        raise FileFormatError(
            f"Cannot load {path}: it is damaged, or does not fit the code that loads it. "
            f"The cause: {cause:.500}"
        ) from error


def read(path: FilePath) -> dict[str, Any]:
    """What `write` was given, with every array checked against its checksum."""
    import json

    import safetensors

    path = checked_path(path)
    with blaming(path), accessing(path, "read"):
        _check_start(path)
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata)
            # Each tensor serves once, so the file's size bounds the memory that it can claim.
            names = file.keys()
            unread = {name: name for name in names}
            tree = json.loads(metadata["document"])
            return dict(plain.join(tree, lambda name: file.get_tensor(unread.pop(name))))


def _check_start(path: Path) -> None:
    size = path.stat().st_size
    if not path.is_file():
        raise FileAccessError(f"Cannot read {path}: it is not a file. Give a file's name.")
    with open(path, "rb") as file:
        start = file.read(9)
    header = int.from_bytes(start[:8], "little")
    if start[8:] != b"{" or 8 + header > size:
        raise FileFormatError(
            f"{path} is not a safetensors file, or has been cut short. "
            "Load a whole file that model.save wrote."
        )
    _check_header(header)
    limits.check_memory("Its arrays", size)


def _check_version(path: Path, metadata: dict[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise FileFormatError(
            f"{path} is a safetensors file, but briskfit did not write it as a model. "
            "Read its arrays with the safetensors package, and pass them to set_weights."
        )
    if not 1 <= int(metadata["version"]) <= VERSION:
        raise FileFormatError(
            f"{path} is in version {metadata['version']} of the format, and this briskfit reads "
            f"up to version {VERSION}. Upgrade it: pip install --upgrade briskfit"
        )
