"""Checks on arguments, with the errors that they raise."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from briskfit.checks import one_of, positive, real, whole
from briskfit.errors import ArgumentError, ArgumentTypeError
from briskfit.graph.nodes import DType

__all__ = [
    "float_width",
    "look_up",
    "one_of",
    "positive",
    "real",
    "real_type",
    "reject",
    "snake_case",
    "whole",
]

Entry = TypeVar("Entry")

#: Arguments of Keras that we lack, with the values at which they ask for nothing more than we do.
_IDLE: dict[str, tuple[Any, ...]] = {
    "axis": (-1,),
    "callbacks": ([], ()),
    "jit_compile": ("auto", True),
    "multi_label": (False,),
    "ragged": (False,),
    "rms_scaling": (False,),
    "run_eagerly": (False,),
    "sparse": (False,),
    "steps_per_execution": (1,),
    "summation_method": ("interpolation",),
    "synchronized": (False,),
    "use_ema": (False,),
    "use_multiprocessing": (False,),
    "workers": (1,),
}


def reject(owner: str, options: Mapping[str, Any]) -> None:
    """Raise for any of these leftover keyword arguments that asks for something."""
    for name, value in options.items():
        plain = isinstance(value, int | str | list | tuple)
        if value is not None and not (plain and value in _IDLE.get(name, ())):
            raise ArgumentTypeError(
                f"{owner} does not support the argument {name}={value!r:.60}. "
                "Check its spelling, or leave it out."
            )


def real_type(dtype: Any) -> DType:
    """A type of real numbers, from any of NumPy's spellings."""
    with contextlib.suppress(TypeError):
        if np.dtype(dtype).kind in "biuf":
            return np.dtype(dtype)
    raise ArgumentError(f'dtype must be a type of real numbers, such as "float32"; got {dtype!r}.')


def float_width(dtype: Any) -> DType:
    """The type in which a model computes."""
    return np.dtype(one_of("dtype", real_type(dtype).name, "float32", "float64"))


def look_up(kind: str, name: Any, table: Mapping[str, Entry]) -> Entry:
    """The entry of that name, whatever its case and underscores."""
    if not isinstance(name, str):
        raise ArgumentTypeError(f"{name!r} is not a valid {kind}. Pass a name or an instance.")
    wanted = name.replace("_", "").lower()
    for key, entry in table.items():
        if key.replace("_", "").lower() == wanted:
            return entry
    import difflib

    close = difflib.get_close_matches(name.lower(), table, 1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ArgumentError(f"Unknown {kind} {name!r}.{hint} The choices are: {', '.join(table)}.")


def snake_case(name: str) -> str:
    """`BatchNormalization` as batch_normalization, `ReLU` as re_lu and `Conv2D` as conv2d."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower().lstrip("_")


def unique(name: str, taken: Sequence[str]) -> str:
    """`name`, with the first suffix that sets it apart if it needs one."""
    candidates = [name, *[f"{name}_{number + 1}" for number in range(len(taken))]]
    return next(candidate for candidate in candidates if candidate not in taken)


def by_name(given: Any, names: Sequence[str], argument: str) -> list[Any]:
    """An entry for each name, from a list in their order, a dict, or for one name, the entry."""
    if given is None:
        return [None] * len(names)
    if isinstance(given, dict):
        unknown = [key for key in given if key not in names]
        if unknown:
            raise ArgumentError(f"{argument} has the keys {unknown}, but the model's are {names}.")
        return [given.get(name) for name in names]
    entries = list(given) if isinstance(given, list | tuple) else [given]
    if len(entries) != len(names):
        raise ArgumentError(
            f"{argument} needs an entry for each of {names}, as a list or a dict; "
            f"got {len(entries)}."
        )
    return entries
