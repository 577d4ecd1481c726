"""The two kinds of model, and their files, under Keras's names for them."""

from collections.abc import Mapping
from typing import Any

from briskfit.errors import ArgumentError
from briskfit.files import FilePath
from briskfit.nn.models import saved
from briskfit.nn.models.model import Model
from briskfit.nn.models.saved import save_model
from briskfit.nn.models.sequential import Sequential
from briskfit.tabular import PREPROCESSING

__all__ = ["Model", "Sequential", "load_model", "save_model"]


def load_model(
    filepath: FilePath,
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
    safe_mode: bool = True,
    *,
    device: str = "cpu",
    threads: int | None = None,
) -> Any:
    """The model that was saved. No code is run but briskfit's and `custom_objects`.

    `custom_objects` has your own classes and functions by name. Without `compile`, the loss and
    the optimizer are left out. A file does not say where it was trained: `device` chooses anew.
    A model that `briskfit train` made from a table comes with its preprocessing, as a `TableModel`.
    """
    if not safe_mode:
        raise ArgumentError(
            "A model file holds no code, so there is no unsafe mode. Leave out safe_mode, "
            "and pass your own functions in custom_objects."
        )
    model = saved.load(filepath, custom_objects, compile, device=device, threads=threads)
    if PREPROCESSING not in model.extras:
        return model
    # Only these models should pay for importing the table code.
    from briskfit.tabular.loading import with_preprocessing

    whole = with_preprocessing(model, filepath)
    return whole if whole.preprocessing.features else model
