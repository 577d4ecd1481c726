"""Parameters on disk: safetensors, or text with one number a line."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from briskfit.errors import ArgumentError, DataError, MissingFileError, ShapeError
from briskfit.files import write_atomically
from briskfit.fitting.arguments import require_finite
from briskfit.fitting.calls import Values


def _checked(path: str | os.PathLike[str]) -> Path:
    path = Path(path)
    if path.suffix not in (".safetensors", ".txt"):
        raise ArgumentError(f"The file's name must end in .safetensors or .txt, got {path.name!r}.")
    return path


def save(path: str | os.PathLike[str], params: Values) -> None:
    """Replace the file in one move, so that a crash leaves the old one whole."""
    path = _checked(path)
    if path.suffix == ".txt":
        content = "".join(f"{value!r}\n" for value in params.ravel().tolist()).encode()
    else:
        import safetensors.numpy

        content = safetensors.numpy.save({"params": np.ascontiguousarray(params)})
    write_atomically(path, content)


def load(path: str | os.PathLike[str], shape: tuple[int, ...]) -> Values:
    import safetensors.numpy

    path = _checked(path)
    if not path.is_file():
        raise MissingFileError(f"There is no file {path}. Check the path.")
    content = path.read_bytes()
    try:
        if path.suffix == ".txt":
            lines = content.decode("utf-8-sig").splitlines()
            values = np.array([float(line) for line in lines if line.strip()])
        else:
            values = safetensors.numpy.load(content)["params"]
    except (ValueError, KeyError, safetensors.SafetensorError) as error:
        raise DataError(f"{path} is not a file of parameters, or is damaged: {error}") from None
    if values.shape not in (shape, (int(np.prod(shape)),)):
        raise ShapeError(
            f"{path} holds parameters of shape {values.shape}, but the trainer has {shape}. "
            "Load it into a trainer of that size."
        )
    require_finite(values, str(path))
    return values.reshape(shape)
