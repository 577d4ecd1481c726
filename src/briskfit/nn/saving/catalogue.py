"""The only classes and functions that a file can name: our public ones, and NumPy's maths.

The names are the public ones, such as "layers.Dense", so code may move without breaking files.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
from typing import Any

import numpy as np

from briskfit.graph.tracer import FUNCTIONS, UFUNCS
from briskfit.nn.configurable import Configurable
from briskfit.nn.metrics.means import AnyAccuracy
from briskfit.nn.tracing.symbolic import Operation

#: The public modules whose exported classes may be named. A new class needs no entry here.
_CLASSES = (
    "models",
    "layers",
    "metrics",
    "optimizers",
    "optimizers.schedules",
    "losses",
    "initializers",
    "regularizers",
    "constraints",
    "fann",
)
#: Those whose functions may be named too, but for the helpers.
_FUNCTIONS = ("activations", "losses", "ops")
_HELPERS = ("get", "serialize")
_NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"


@functools.cache
def entries() -> dict[str, Any]:
    """Everything by its name. Names may be added, but never taken away."""
    table: dict[str, Any] = {
        "briskfit.Operation": Operation,
        "briskfit.metrics.AnyAccuracy": AnyAccuracy,
        "python.getitem": operator.getitem,
    }
    for path in dict.fromkeys(_CLASSES + _FUNCTIONS):
        module = importlib.import_module(f"briskfit.{path}")
        for name in module.__all__:
            value = getattr(module, name)
            is_class = isinstance(value, type) and issubclass(value, Configurable)
            is_function = path in _FUNCTIONS and inspect.isfunction(value)
            if is_class or (is_function and name not in _HELPERS):
                table[f"briskfit.{path}.{name}"] = value
    for name in [*UFUNCS, *FUNCTIONS, *_NUMBERS.split()]:
        family, _, last = name.rpartition(".")
        home = {"": np, "linalg": np.linalg}.get(family)
        if home is not None and callable(value := vars(home).get(last)):
            table[f"numpy.{name}"] = value
    return table | {f"python.{kind.__name__}": kind for kind in (bool, int, float)}


@functools.cache
def _names() -> dict[int, str]:
    # Of several spellings, the one that the object itself goes by comes last, and wins.
    def is_own(entry: tuple[str, Any]) -> bool:
        return entry[0].endswith(f".{entry[1].__name__}")

    return {id(value): name for name, value in sorted(entries().items(), key=is_own)}


def name_of(value: Any) -> str | None:
    return _names().get(id(value))
