"""The arrays of many fits: which are shared, which have an entry for each curve, and their rows."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from briskfit.errors import DataError, ShapeError
from briskfit.extras import is_lazy
from briskfit.fitting import arguments
from briskfit.fitting.calls import Values
from briskfit.fitting.residuals import Loss, Target
from briskfit.fitting.trust_region import Bounds

Leading = tuple[int, ...]
#: Curves by their flat positions.
Rows = slice | Values

_CHECKED_AT_ONCE = 1 << 19
_REFUSALS = {
    "sigma": "sigma must be positive, but is not in curve {}. Leave such points out with mask.",
    "y": 'Curve {} contains NaN. Pass nan_policy="omit" to leave such points out.',
    "x": 'x contains NaN. Pass nan_policy="omit" to leave such points out.',
}


class Operand(NamedTuple):
    """An array that all curves share, or one whose shape starts with the curves' leading shape."""

    array: Any
    per_curve: bool = False


def as_array(value: Any, name: str) -> Any:
    """Dask arrays stay lazy, and masked arrays keep their masks."""
    if is_lazy(value):
        return value
    array = arguments.real_array(value, name)
    return array if arguments.mask_of(value) is None else value


def by_leading_shape(array: Any, leading: Leading, own_axes: int) -> Operand:
    """Per curve if the shape starts with `leading` and has at least `own_axes` more."""
    fits = array.shape[: len(leading)] == leading and array.ndim >= len(leading) + own_axes
    return Operand(array, fits and bool(leading))


def by_broadcasting(array: Any, name: str, shape: tuple[int, ...]) -> Operand:
    """An array that broadcasts to `shape`, which is the leading shape and one more axis."""
    try:
        whole = np.broadcast_to(array, shape)
    except ValueError:
        raise ShapeError(
            f"{name} must broadcast to shape {shape}, but has shape {array.shape}. "
            f"For one value for each curve, pass {name}[..., None]."
        ) from None
    if math.prod(array.shape[:-1]) != 1:
        return Operand(whole, per_curve=True)
    return Operand(np.broadcast_to(array.reshape(-1), shape[-1:]))


def read_x(x: Any, shape: tuple[int, ...], predicts_one_curve: Callable[[Any], bool]) -> Operand:
    """A tuple always lists predictors. The first axis of an array may do so, or count curves."""
    leading = shape[:-1]
    if isinstance(x, tuple) and x and all(np.ndim(each) for each in x):
        parts = [as_array(each, "x") for each in x]
        if not any(part.shape == shape for part in parts):
            return Operand(as_array(parts, "x"))
        whole = [np.broadcast_to(by_broadcasting(p, "x", shape).array, shape) for p in parts]
        return Operand(np.stack(whole, -2), per_curve=True)
    operand = by_leading_shape(as_array(x, "x"), leading, own_axes=1)
    may_list_predictors = operand.per_curve and len(leading) == 1 and 1 < leading[0] <= 16
    if may_list_predictors and predicts_one_curve(operand.array):
        raise ShapeError(
            f"x of shape {operand.array.shape} is ambiguous: it could hold {leading[0]} predictors "
            "that the curves share, or a row for each curve. Pass shared predictors as a tuple."
        )
    return operand


@dataclass(frozen=True)
class Curves:
    """Operands by name: y, x, p0, and perhaps sigma, mask, lower, upper and numbered args."""

    operands: Mapping[str | int, Operand]
    dtype: np.dtype[Any]
    loss: Loss
    nan_policy: str | None

    @property
    def leading(self) -> Leading:
        return self.operands["y"].array.shape[:-1]

    @property
    def data_names(self) -> list[str | int]:
        return ["x", *[name for name in self.operands if isinstance(name, int)]]

    def varies(self, name: str | int) -> bool:
        return name in self.operands and self.operands[name].per_curve

    def _raw(self, name: str | int, rows: Rows) -> Values:
        array, per_curve = self.operands[name]
        if not per_curve:
            return array
        count = math.prod(self.leading)
        # Merging the leading axes of a strided array would copy all of it.
        with contextlib.suppress(ValueError):
            np.asarray(array).reshape(count, *array.shape[len(self.leading) :], copy=False)
            return array.reshape(count, *array.shape[len(self.leading) :])[rows]
        places = np.arange(*rows.indices(count)) if isinstance(rows, slice) else rows
        return array[np.unravel_index(places, self.leading)]

    def take(self, name: str | int, rows: Rows) -> Values:
        """Those rows, or the shared array, in C order. Only `args` may stay integers."""
        array = np.asarray(self._raw(name, rows))
        whole = isinstance(name, int) and array.dtype.kind != "f"
        return np.asarray(array, np.int32 if whole else self.dtype, order="C")

    def bounds(self, rows: Rows) -> Bounds:
        if "lower" not in self.operands:
            return None
        return self.take("lower", rows), self.take("upper", rows)

    def _used(self, rows: Rows) -> Values | None:
        """Which points count. It has a row for each curve only if something that it reads has."""
        points = self.operands["y"].array.shape[-1]
        kept: list[Any] = [self._raw("mask", rows)] if "mask" in self.operands else []
        for name in ("y", "x"):
            flags = []
            if arguments.mask_of(self.operands[name].array) is not None:
                flags.append(arguments.mask_of(self._raw(name, rows)))
            if self.nan_policy == "omit":
                flags.append(np.isnan(np.asarray(self._raw(name, rows))))
            for flag in flags:
                if flag is not None and flag.shape[-1:] == (points,):
                    outer = flag.shape[: self.varies(name)]
                    kept.append(~flag.reshape(*outer, -1, points).any(-2))
        return np.logical_and.reduce(np.broadcast_arrays(*kept)) if kept else None

    def target(self, rows: Rows) -> Target:
        y, used = self.take("y", rows), self._used(rows)
        if "sigma" not in self.operands:
            return Target(y, None if used is None else used.astype(self.dtype), self.loss)
        with np.errstate(all="ignore"):
            weight = 1 / self.take("sigma", rows)
        return Target(y, weight if used is None else np.where(used, weight, 0), self.loss)

    def check(self) -> None:
        """Refuse what is a mistake of the whole call, rather than one curve's bad luck."""
        names = ["sigma"] * ("sigma" in self.operands) + ["x", "y"] * (self.nan_policy == "raise")
        size = max(1, _CHECKED_AT_ONCE // self.operands["y"].array.shape[-1])
        for begin in range(0, math.prod(self.leading) if names else 0, size):
            rows = slice(begin, begin + size)
            for name in names:
                array = self.take(name, rows)
                # NaN in sigma, as from a curve of NaN, spoils only that curve.
                bad = array <= 0 if name == "sigma" else np.isnan(array)
                if bad.any() and name != "x" and (used := self._used(rows)) is not None:
                    bad = bad & used
                if bad.any():
                    curve = begin + int(np.argwhere(bad)[0, 0]) * (bad.ndim > 1 and name != "x")
                    raise DataError(_REFUSALS[name].format(curve))
