"""Tells, without calling a function, that tracing it again would give the same recording.

Tracing takes longer than a small compiled fit. It can be skipped for a function that reads nothing
but its arguments, numbers, small arrays, NumPy, and other functions of that kind.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Hashable
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, Generic, TypeVar

import numpy as np

_LITERALS = {int, float, bool, str, type(None), np.float64, np.float32, np.int64, np.ufunc}
_LIBRARIES = frozenset(["numpy", "math", "scipy.special", "briskfit.ops"])
_BUILTINS = frozenset(
    ["abs", "enumerate", "float", "int", "len", "list", "pow", "range", "sum", "tuple", "zip"]
)
#: Names by which those libraries reach state.
_STATEFUL = frozenset(["random", "load", "loadtxt", "genfromtxt", "fromfile", "memmap"])
_SIDE_EFFECTS = frozenset(["STORE_GLOBAL", "STORE_ATTR", "IMPORT_NAME"])
_NUMPY_FUNCTION: type = type(np.where)
#: How deep calls are followed, and the largest array that is quicker to compare than to trace.
_DEEPEST, _MOST_BYTES = 4, 1 << 15
_MOST_REMEMBERED = 128

_Kept = TypeVar("_Kept")


class Memory(Generic[_Kept]):
    """What tracing gave, by a key that holds a fingerprint. The key `None` finds nothing."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, _Kept] = {}
        self.get, self.clear = self._kept.get, self._kept.clear

    def keep(self, key: Hashable | None, value: _Kept) -> _Kept:
        if key is not None:
            if len(self._kept) >= _MOST_REMEMBERED:
                self.clear()
            self._kept[key] = value
        return value


class _Changeable(Exception):
    pass


def fingerprint(value: Any) -> Hashable | None:
    """Something that is equal only for functions or literals that behave alike, or else `None`."""
    try:
        return _describe(value, _DEEPEST)
    except (_Changeable, ValueError):  # An empty cell raises ValueError.
        return None


def _describe(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind is ModuleType and value.__name__ in _LIBRARIES:
        return value
    if kind in _LITERALS:
        # 0.0 and -0.0 are equal, but dividing by them differs.
        return kind, value or repr(value)
    if kind is BuiltinFunctionType and value.__module__ == "math":
        return value
    if kind is _NUMPY_FUNCTION:
        return value
    if kind is np.ndarray and value.dtype.kind in "biuf" and value.nbytes <= _MOST_BYTES:
        return value.dtype, value.shape, value.tobytes()
    if kind is tuple:
        return tuple([_describe(item, depth) for item in value])
    if kind is not FunctionType or not depth or value.__dict__ or value.__kwdefaults__:
        raise _Changeable
    parts: list[Any] = [value.__code__]
    names = _globals_read(value.__code__)
    if names is None:
        raise _Changeable
    for name in names:
        if name in value.__globals__:
            parts.append(_describe(value.__globals__[name], depth - 1))
        elif name in _BUILTINS:
            parts.append(name)
        else:
            raise _Changeable
    for cell in value.__closure__ or ():
        parts.append(_describe(cell.cell_contents, depth - 1))
    if value.__defaults__:
        parts.append(_describe(value.__defaults__, depth - 1))
    return tuple(parts)


@functools.lru_cache(maxsize=512)
def _globals_read(code: CodeType) -> tuple[str, ...] | None:
    """The global names that the code reads, or `None` if it may have or see side effects."""
    names = set()
    for instruction in dis.get_instructions(code):
        rebinds = instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars
        if rebinds or instruction.opname in _SIDE_EFFECTS:
            return None
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.add(instruction.argval)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            if (found := _globals_read(inner)) is None:
                return None
            names.update(found)
    return tuple(sorted(names)) if _STATEFUL.isdisjoint(code.co_names) else None
