"""Checks on an estimator's data.

scikit-learn's own take longer than a small prediction or `partial_fit`, so arrays that they would
plainly accept go round them. All else, and so every error, is theirs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from briskfit.backends.protocol import Values
from briskfit.errors import ShapeError
from briskfit.nn.arguments import float_width
from briskfit.nn.rules import check_values
from briskfit.sklearn.errors import our_errors
from briskfit.sklearn.network import Rows

if TYPE_CHECKING:
    from briskfit.sklearn.base import Perceptron


def is_plain(array: Any, kinds: str, shape: tuple[int, ...]) -> bool:
    """Whether this is an array of that shape and of one of these kinds, with finite values."""
    if type(array) is not np.ndarray or array.shape != shape or array.dtype.kind not in kinds:
        return False
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())


def _as_fitted(estimator: Perceptron, x: Any) -> Values | None:
    """`x` in the estimator's float width, if it is plainly like what was fitted."""
    if type(x) is not np.ndarray or x.ndim != 2 or hasattr(estimator, "feature_names_in_"):
        return None
    if not (len(x) and hasattr(estimator, "coefs_")):
        return None
    dtype = estimator.coefs_[0].dtype
    if np.can_cast(x.dtype, dtype) and is_plain(x, "biuf", (len(x), estimator.n_features_in_)):
        return np.ascontiguousarray(x, dtype)
    return None


def prediction_inputs(estimator: Perceptron, x: Any) -> Any:
    """An array or a CSR matrix, in the estimator's float width."""
    if (plain := _as_fitted(estimator, x)) is not None:
        return plain
    with our_errors():
        check_is_fitted(estimator)
        dtype = estimator.coefs_[0].dtype
        return validate_data(estimator, x, reset=False, accept_sparse="csr", dtype=dtype, order="C")


def training_rows(estimator: Perceptron, x: Any, y: Any, weights: Any, fresh: bool) -> Rows:
    """The data, with its targets not yet encoded. With `fresh`, it sets what later data must be."""
    plain = None if fresh else _as_fitted(estimator, x)
    if plain is not None and is_plain(y, "biufU", (len(plain),)):
        x = plain
    else:
        x, y = _validated(estimator, x, y, fresh)
    return Rows(x, y, None if weights is None else _sample_weights(weights, len(y), x.dtype))


def _validated(estimator: Perceptron, x: Any, y: Any, fresh: bool) -> tuple[Any, Values]:
    dtype: Any = [np.float64, np.float32]
    if not fresh:
        dtype = estimator.coefs_[0].dtype
    elif estimator.dtype is not None:
        dtype = float_width(estimator.dtype)
    x, y = validate_data(
        estimator, x, y, reset=fresh, accept_sparse="csr", dtype=dtype, order="C", multi_output=True
    )
    y = y.toarray() if sparse.issparse(y) else y
    return x, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


def _sample_weights(given: Any, rows: int, dtype: Any) -> Values:
    given = np.full(rows, given) if np.isscalar(given) else given
    weights = check_array(
        given, dtype=dtype, order="C", ensure_2d=False, input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise ShapeError(f"sample_weight must have shape {(rows,)}, got {weights.shape}.")
    check_values(weights, "sample_weight", "weights must not be negative", 0)
    return weights
