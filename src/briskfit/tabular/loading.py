"""Giving a loaded network its preprocessing."""

from __future__ import annotations

import math

from briskfit.errors import DataError
from briskfit.files import FilePath
from briskfit.formats.model_file import blaming
from briskfit.nn.models.model import Model
from briskfit.tabular import PREPROCESSING
from briskfit.tabular.features import Number
from briskfit.tabular.model import TableModel
from briskfit.tabular.preprocessing import Preprocessing
from briskfit.tabular.targets import Classes, Quantities, Target


def with_preprocessing(network: Model, path: FilePath) -> TableModel:
    """The saved preprocessing, or for a model from a script, what its shapes and loss imply."""
    if PREPROCESSING not in network.extras:
        return TableModel(network, _implied(network, path))
    with blaming(path):
        return TableModel(network, Preprocessing.from_dict(network.extras[PREPROCESSING]))


def _implied(network: Model, path: FilePath) -> Preprocessing:
    if not network.built or len(network.inputs) != 1 or len(network.outputs) != 1:
        raise DataError(
            f"The command runs models with one input and one output, and {path} is not one. "
            "Load it in Python, with briskfit.load."
        )
    width = math.prod(size or 0 for size in network.outputs[0].shape[1:])
    wanted = {kind for head in network._heads for kind in head.targets}
    activation = getattr(getattr(network.layers[-1], "activation", None), "__name__", "")
    target: Target = Quantities("y", width)
    if wanted & {"labels", "one_hot"} or activation == "softmax":
        target = Classes("y", [str(label) for label in range(width)])
    elif "binary" in wanted and width == 1 and activation == "sigmoid":
        target = Classes("y", ["0", "1"])
    # A model that was fitted on a data frame knows the names of its columns.
    names = [str(name) for name in network._columns.get("x", [])]
    return Preprocessing(target, [Number(name) for name in names], names)
