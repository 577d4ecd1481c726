"""A user's function together with its data, called on plain numbers or on any other kind."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from briskfit.errors import ArgumentTypeError, ShapeError

Values = NDArray[Any]


class Call(NamedTuple):
    """`function(x, *params, *args)`, for `data = (x, *args)`, with a result of that `shape`."""

    function: Callable[..., Any]
    data: tuple[Any, ...]
    shape: tuple[int, ...]

    def __call__(self, params: Any, data: Sequence[Any] | None = None) -> Any:
        x, *args = data or map(private_copy, self.data)
        return self.function(x, *params, *args)

    def predict(self, params: Values) -> Values:
        """The flat result of a call on ordinary numbers. It is a copy, which nothing shares.

        Callers silence NumPy's warnings, since doing so takes a good part of a small call's time.
        """
        result = np.asarray(self(params))
        if result.dtype.kind not in "biuf":
            raise ArgumentTypeError(
                f"The function must return real numbers, but returned {result.dtype}. "
                "To fit complex data, join its real and imaginary parts in one array."
            )
        if result.shape == self.shape:
            return result.astype(params.dtype, order="C").ravel()
        if result.size != 1:
            raise ShapeError(
                f"The function must return one value for each point, shape {self.shape}, but "
                f"returned shape {result.shape}. Check that x and y have the same points."
            )
        return np.full(math.prod(self.shape), result.item(), params.dtype)


def private_copy(value: Any) -> Any:
    """A copy, so that a function which works in place cannot change the data between calls."""
    return value.copy() if isinstance(value, np.ndarray) else value


def agree(found: Values, expected: Values) -> bool:
    """Whether another way of running a function gave what the plain call did."""
    if (found == expected).all():
        return True
    tolerance = float(np.finfo(expected.dtype).eps) ** 0.4
    size = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
    return bool(np.allclose(found, expected, tolerance, tolerance * size, equal_nan=True))
