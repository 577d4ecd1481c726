"""Inputs and targets from NumPy's `.npz` and FANN's `.train` files."""

from __future__ import annotations

import re
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from briskfit.errors import DataError
from briskfit.files import accessing
from briskfit.formats.fann_files import read_text, read_train
from briskfit.formats.phrases import listed
from briskfit.limits import check_memory

_COUNTS = re.compile(r"\s*(\d{1,10})\s+(\d{1,10})\s+(\d{1,10})\s")
_INPUT_NAMES = ("x", "inputs", "features", "images", "data")
_TARGET_NAMES = ("y", "target", "targets", "label", "labels")


@dataclass(eq=False)
class Arrays:
    """`x` has a row for each sample. `y` is (rows, outputs), if the file has targets."""

    source: str
    x: NDArray[Any]
    y: NDArray[Any] | None
    target_name: str = "y"
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.x)


def is_fann(path: Path) -> bool:
    """FANN's files also go by `.test` and `.data`, as many tables do, so the contents decide."""
    suffix = path.suffix.lower()
    if suffix not in (".train", ".test", ".data"):
        return False
    text = read_text(path)
    start = _COUNTS.match(text)
    if start is None or suffix == ".train":
        return start is not None
    # A table of whole numbers starts in the same way, but its first three do not add up.
    rows, inputs, outputs = map(int, start.groups())
    return sum(len(line.split()) for line in text.splitlines()) == 3 + rows * (inputs + outputs)


def read_fann(path: Path) -> Arrays:
    return _checked(Arrays(str(path), *read_train(path)))


def read_npz(path: Path, part: str, target: str | None) -> Arrays:
    """Read `x` and `y`, or names like them. With `part` "test", `x_test` and `y_test` go first."""
    with accessing(path, "read"), open(path, "rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file)
            names = _choose(path, archive.files, part, target)
            sizes = {
                x.filename.removesuffix(".npy"): x.file_size
                for x in zipfile.ZipFile(file).infolist()
            }
            check_memory(f"The arrays in {path}", sum(map(sizes.__getitem__, names)), "Use fewer.")
            x, *y = [np.asarray(archive[name]) for name in names]
        except DataError:
            raise
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise DataError(
                f"{path} cannot be read: {error}. Save arrays of numbers with numpy.savez."
            ) from None
    arrays = Arrays(str(path), x, y[0] if y else None, names[1] if y else "y")
    if len(archive.files) > len(names):
        arrays.notes.append(f"Used {listed(names)} of its {len(archive.files)} arrays.")
    return _checked(arrays)


def _choose(path: Path, present: list[str], part: str, target: str | None) -> list[str]:
    """The name of the inputs, and of the targets if there are any."""
    lowered = {name.lower(): name for name in present}

    def first(stems: tuple[str, ...], forms: list[str]) -> tuple[str | None, str]:
        """The first name that is present, and its form."""
        found = [(form.format(stem), form) for form in forms for stem in stems]
        return next(((lowered[x], form) for x, form in found if x in lowered), (None, "{}"))

    x, form = first(_INPUT_NAMES, ["{}_" + part, part + "_{}", "{}", "{}_train", "train_{}"])
    # The targets that go with those inputs: a model trained on y_train is scored on y_test.
    stem = re.sub(r"_(train|test)$|^(train|test)_", "", (target or "y").lower())
    y = first(_TARGET_NAMES if stem == "y" else (stem,), [form])[0] or lowered.get(stem)
    others = [name for name in present if name != y]
    x = x or (others[0] if len(others) == 1 else None)
    if x is None or x == y:
        raise DataError(
            f"{path} must hold arrays named x and y, or x_train and y_train; got "
            f"{listed(present)}. With two arrays of other names, name the targets with --target."
        )
    return [x] if y is None else [x, y]


def _checked(arrays: Arrays) -> Arrays:
    source, x, y = arrays.source, arrays.x, arrays.y
    if x.dtype.kind not in "biuf" or not x.ndim or not x.size:
        raise DataError(f"{source}: the inputs must be rows of numbers, got {x.dtype} {x.shape}.")
    arrays.x = x[:, None] if x.ndim == 1 else x
    if y is not None:
        if y.shape[:1] != x.shape[:1] or not y.size:
            raise DataError(
                f"{source}: the inputs have shape {x.shape}, but the targets {y.shape}."
            )
        arrays.y = y.reshape(len(y), -1)
    if x.dtype.kind == "f" and not np.isfinite([x.min(), x.max()]).all():
        flat = x.reshape(len(x), -1)
        row, column = np.unravel_index(np.isfinite(flat).argmin(), flat.shape)
        raise DataError(
            f"{source}, row {row}, column {column} (from 0): expected a finite number, got "
            f"{flat[row, column]}. Fill it in, or use a table, where cells may be missing."
        )
    return arrays
