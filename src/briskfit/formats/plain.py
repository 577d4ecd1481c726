"""Plain Python values and arrays, split into JSON and named tensors, and joined again.

What JSON lacks is written as an object with one key, its tag.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from briskfit import limits
from briskfit.errors import ArgumentTypeError

_TAGS = frozenset(["$tuple", "$pairs", "$float", "$slice", "$ellipsis", "$tensor", "$scalar"])
_JSON_LEAVES = frozenset([type(None), bool, int, str])
_NUMPY_VALUES = (np.ndarray, np.number, np.bool_)


def is_leaf(value: Any) -> bool:
    """Whether this can be stored as it is, and holds nothing that could not."""
    if isinstance(value, _NUMPY_VALUES):
        return value.dtype.kind in "biuf" and value.dtype.itemsize <= 8
    return value is None or value is ... or isinstance(value, (int, float, str))


def _check_depth(depth: int) -> None:
    limits.check_count("nesting in a model file", depth, limits.HEADER_DEPTH, "Nest less deeply.")


def split(tree: Any) -> tuple[Any, dict[str, NDArray[Any]]]:
    """What `json` can write, and the arrays that it names, each by its path in the tree."""
    tensors: dict[str, NDArray[Any]] = {}

    def visit(value: Any, *path: Any) -> Any:
        _check_depth(len(path))
        if type(value) in _JSON_LEAVES:
            return value
        if isinstance(value, dict):
            if all(isinstance(key, str) for key in value) and _TAGS.isdisjoint(value):
                return {key: visit(item, *path, key) for key, item in value.items()}
            return {"$pairs": visit([list(pair) for pair in value.items()], *path)}
        if isinstance(value, list | tuple):
            items = [visit(item, *path, place) for place, item in enumerate(value)]
            return items if isinstance(value, list) else {"$tuple": items}
        if isinstance(value, slice):
            return {"$slice": visit([value.start, value.stop, value.step], *path)}
        return _split_leaf(value, "/".join(map(str, path)), tensors)

    return visit(tree), tensors


def _split_leaf(value: Any, name: str, tensors: dict[str, NDArray[Any]]) -> Any:
    """What stands for a leaf in the JSON. An array is entered in `tensors`."""
    if not is_leaf(value):
        raise ArgumentTypeError(
            f"Cannot save {name}, which is {value!r:.60}. A file holds numbers, strings, None, "
            "arrays of real numbers, and lists, tuples and dicts of them."
        )
    if isinstance(value, _NUMPY_VALUES):
        name = name.encode(errors="replace").decode()
        while name in tensors:
            name += "_"
        tensors[name] = array = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
        tag = "$tensor" if isinstance(value, np.ndarray) else "$scalar"
        return {tag: [name, zlib.crc32(array.data)]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    return {"$ellipsis": None} if value is ... else value


def join(tree: Any, take: Callable[[str], NDArray[Any]]) -> Any:
    """The inverse of `split`. `take` gives the tensor of a name."""

    def visit(value: Any, depth: int) -> Any:
        _check_depth(depth)
        if isinstance(value, list):
            return [visit(item, depth + 1) for item in value]
        if not isinstance(value, dict):
            return value
        if _TAGS.isdisjoint(value):
            return {key: visit(item, depth + 1) for key, item in value.items()}
        ((tag, content),) = value.items()
        if tag in ("$tensor", "$scalar"):
            name, checksum = content
            array = take(name)
            if not is_leaf(array) or zlib.crc32(array.data) != checksum:
                raise ValueError(f"the tensor {name} does not match its checksum")
            return array if tag == "$tensor" else array[()]
        return _MAKERS[tag](visit(content, depth))

    return visit(tree, 0)


_MAKERS: dict[str, Callable[[Any], Any]] = {
    "$tuple": tuple,
    "$pairs": dict,
    "$float": float,
    "$slice": lambda bounds: slice(*bounds),
    "$ellipsis": lambda _: ...,
}
