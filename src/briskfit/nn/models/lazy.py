"""Predictions for Dask arrays: a task for each run of rows, on a copy of the model."""

from __future__ import annotations

import functools
import math
import operator
import pickle
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import cloudpickle
import dask
import dask.array
import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import ShapeError
from briskfit.extras import is_lazy
from briskfit.graph import integers, primitives, trees
from briskfit.graph.nodes import Node
from briskfit.graph.program import ROWS
from briskfit.nn.data import matching
from briskfit.nn.data.sequences import Sequences
from briskfit.nn.programs.predictions import trace_prediction

if TYPE_CHECKING:
    from briskfit.nn.models.predictor import Predictor


def predict(model: Predictor, x: Any, batch_size: int | None) -> Any:
    """Lazy outputs, from the weights as they are now. Shapes are checked at once."""
    inputs = _placeholders(model, x)
    given = matching.per_name(x, model.input_names, model.inputs[0].ndim, "x")
    arrays = [dask.array.asanyarray(array) for array in given]
    if len(arrays) > 1:
        _require_known_rows(arrays, "several inputs")
        matching.check_rows(dict(zip(inputs, arrays, strict=True)))
    _, nesting, couples_rows = trace_prediction(model, list(inputs.values()))
    outputs = trees.leaves(nesting)
    if any(y.shape[:1] != (ROWS,) or integers.leaves(*y.shape[1:]) for y in outputs):
        raise ShapeError(
            f"Each output of {model.name} must have one row for each row of a Dask array, but "
            f"their shapes are {[y.shape for y in outputs]}. Pass x.compute()."
        )
    rows: Any = next(array for array in given if is_lazy(array)).chunks[0]
    if couples_rows:
        # Chunks must then end where batches do.
        _require_known_rows(arrays, "layers that mix the rows of a batch")
        rows = (
            -1 if batch_size is None else integers.ceil_divide(max(rows), batch_size) * batch_size
        )
    pairs = []
    for position, array in enumerate(arrays):
        own = [f"{position}.{axis}" for axis in range(1, array.ndim)]
        chunks = dict.fromkeys(range(1, array.ndim), -1)
        chunks |= {} if math.isnan(array.shape[0]) else {0: rows}
        pairs += [array.rechunk(chunks), ("rows", *own)]
    # As a task of its own, the model is in the graph once, and reaches each worker once.
    frozen = dask.delayed(cloudpickle.dumps(model), pure=True)
    empty = [np.empty((0, *integers.static(y.shape[1:])), y.dtype) for y in outputs]
    blocks = dask.array.blockwise(
        functools.partial(_predict_block, empty, batch_size),
        ("rows",),
        *(frozen, None, *pairs),
        token="predict",
        concatenate=True,
        align_arrays=False,
        meta=np.empty(0, object),
    )
    return trees.refill(nesting, [_output(blocks, *entry) for entry in enumerate(empty)])


def _placeholders(model: Predictor, x: Any) -> dict[str, Node]:
    """For each input, by its name in errors. A blank row checks shapes, and builds the model."""

    def blank(array: Any) -> Values:
        if any(map(math.isnan, np.shape(array)[1:])):
            raise ShapeError("The shape of x's rows is unknown. Call x.compute_chunk_sizes().")
        return np.zeros((1, *np.shape(array)[1:]), np.float32)

    try:
        columns = model._named_inputs(trees.map_leaves(blank, x))
    except ShapeError as error:
        error.args = (f"For one row of a Dask array: {error}",)
        raise
    placeholders = {}
    for name, column in columns.items():
        steps = int(column.lengths[0]) if isinstance(column, Sequences) else 0
        sizes = [steps if size is None else size for size in column.shape[1:]]
        placeholders[name] = primitives.placeholder((ROWS, *sizes), column.dtype)
    return placeholders


def _require_known_rows(arrays: Sequence[Any], cause: str) -> None:
    if any(math.isnan(array.shape[0]) for array in arrays):
        raise ShapeError(
            f"A model with {cause} must know how many rows each chunk has. "
            "Call x.compute_chunk_sizes() first."
        )


@functools.lru_cache(maxsize=4)
def _thawed(frozen: bytes) -> Predictor:
    """A pickled model has no native code, so each worker compiles for its own processor, once."""
    return pickle.loads(frozen)


def _predict_block(
    empty: list[Values], batch_size: int | None, frozen: bytes, *arrays: Values
) -> list[Values]:
    if not len(arrays[0]):
        return empty
    return trees.leaves(_thawed(frozen)._predict(list(arrays), batch_size))


def _output(blocks: Any, position: int, empty: Values) -> Any:
    """One output, from blocks that each are a list of all."""
    return blocks.map_blocks(
        operator.itemgetter(position),
        chunks=(blocks.chunks[0], *[(size,) for size in empty.shape[1:]]),
        new_axis=range(1, empty.ndim),
        meta=empty,
    )
