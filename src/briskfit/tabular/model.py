"""A network together with its preprocessing, which is what `briskfit train` saves."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from briskfit.backends.protocol import Values
from briskfit.errors import DataError, ShapeError, StateError
from briskfit.files import FilePath
from briskfit.formats.arrays import Arrays
from briskfit.formats.tables import Cells, Table
from briskfit.nn.models.model import Model
from briskfit.tabular import PREPROCESSING, TRAINING
from briskfit.tabular.preprocessing import Data, Preprocessing
from briskfit.tabular.targets import Classes, Scores

#: Encoded inputs that exist at one time while predicting.
_INPUTS_AT_ONCE = 1 << 21


class TableModel:
    """Predicts from raw columns, matched by name. `network` takes the encoded ones."""

    def __init__(self, network: Model, preprocessing: Preprocessing) -> None:
        self.network, self.preprocessing = network, preprocessing

    def predict(self, frame: Any, verbose: Any = 0) -> Values:
        """A label or a number for each row of a data frame, or of a dict of columns."""
        outputs = self.outputs(self._cells(frame), verbose)
        if isinstance(self.preprocessing.target, Classes):
            return self.classes_[outputs.argmax(axis=1)]
        return outputs[:, 0]

    __call__ = predict

    def predict_proba(self, frame: Any) -> Values:
        """For each row, the probability of each of `classes_`."""
        self._classes()
        return self.outputs(self._cells(frame))

    def evaluate(self, frame: Any) -> Scores:
        """What `briskfit evaluate --json` prints, for a frame that has the target column."""
        return self.score(self._cells(frame))

    @property
    def classes_(self) -> Values:
        return self._classes().typed_labels()

    def summary(self) -> None:
        self.network.summary()

    def count_params(self) -> int:
        return self.network.count_params()

    def get_weights(self) -> list[Values]:
        return self.network.get_weights()

    def save(self, path: FilePath) -> None:
        self.network.extras[PREPROCESSING] = self.preprocessing.to_dict()
        self.network.save(path, include_optimizer=False)

    def export(self, path: FilePath) -> None:
        """Write the network as ONNX. `preprocessing.inputs` says what each of its inputs is."""
        self.network.export(path)

    def _classes(self) -> Classes:
        target = self.preprocessing.target
        if not isinstance(target, Classes):
            raise StateError(f"{target.name!r} is a quantity, so it has no classes. Call predict.")
        return target

    def _cells(self, frame: Any) -> Cells:
        return self.preprocessing.cells(Table.from_frame(frame))

    def outputs(self, data: Data, verbose: Any = 0) -> Values:
        """For each row, the quantities or a score for each class."""
        if isinstance(data, Arrays):
            outputs = self.network.predict(self._shaped(data)).reshape(len(data), -1)
        else:
            outputs = self._from_table(data, verbose)
        if isinstance(self.preprocessing.target, Classes) and outputs.shape[1] == 1:
            return np.hstack([1 - outputs, outputs])
        return outputs

    def _from_table(self, data: Cells, verbose: Any) -> Values:
        if not self.preprocessing.features:
            raise DataError(
                f"The model was trained on arrays, but {data.table.source} is a table. "
                "Give it an .npz or a FANN file."
            )
        values = self.preprocessing.read(data)
        step = max(1, _INPUTS_AT_ONCE // len(self.preprocessing.inputs))
        # The type that the network was trained with: float64 where float32 would blur the data.
        dtype = self.network.extras.get(TRAINING, {}).get("input_type", "float32")
        rows = np.arange(len(data.table))
        parts = [
            self.network.predict(self.preprocessing.encode(values, part, dtype), verbose=verbose)
            for part in np.split(rows, rows[step::step])
        ]
        return np.concatenate(parts).reshape(len(rows), -1)

    def _shaped(self, arrays: Arrays) -> Values:
        """The inputs in the network's shape, if they differ only by flattening or axes of 1."""
        if self.preprocessing.features and TRAINING in self.network.extras:
            raise DataError(
                f"The model was trained on a table, but {arrays.source} holds arrays. "
                "Give it a table with the same columns."
            )
        wanted, got = self.network.inputs[0].shape[1:], arrays.x.shape[1:]
        if None in wanted:
            return arrays.x
        sizes = [[size for size in shape if size and size != 1] for shape in (wanted, got)]
        flat = 1 in map(len, sizes) and math.prod(sizes[0]) == math.prod(sizes[1])
        if sizes[0] != sizes[1] and not flat:
            raise ShapeError(
                f"The model takes rows of shape {wanted}, but those of {arrays.source} have {got}."
            )
        return arrays.x.reshape(-1, *wanted)

    def score(self, data: Data, target: str | None = None) -> Scores:
        """The scores on the rows that have a true value. `target` names another column of them."""
        outputs = self.outputs(data)
        truth, rows = self.preprocessing.truth(data, target)
        scores = self.preprocessing.target.score(truth[rows], outputs[rows])
        return scores | {"rows_without_target": len(truth) - len(rows)}
