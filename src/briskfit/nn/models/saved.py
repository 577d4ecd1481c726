"""A model that can be saved, loaded, pickled and copied, and then train on as if it had not."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from briskfit.backends import get_backend
from briskfit.errors import ArgumentError, FileFormatError, StateError
from briskfit.files import FilePath
from briskfit.formats import model_file, plain
from briskfit.graph import trees
from briskfit.nn.arguments import whole
from briskfit.nn.configurable import Config
from briskfit.nn.models.supervised import Supervised
from briskfit.nn.saving import state
from briskfit.nn.saving.decoding import Decoder
from briskfit.nn.saving.encoding import Encoder

_COMPILE_ARGUMENTS = ("loss", "loss_weights", "metrics", "weighted_metrics")


class Saved(Supervised):
    """The part of a model that goes to and from files."""

    def __init__(self, inputs: Any = None, outputs: Any = None, **options: Any) -> None:
        #: How many epochs the model has ever trained for. Each has its own order of rows.
        self._epochs = 0
        self._extras: Config = {}
        super().__init__(inputs, outputs, **options)

    @property
    def epochs_trained(self) -> int:
        """How many epochs the model has begun, over all calls of `fit`."""
        return self._epochs

    @property
    def extras(self) -> Config:
        """A dict for plain values and arrays of your own, which is saved with the model."""
        return self._extras

    @extras.setter
    def extras(self, values: Mapping[str, Any]) -> None:
        self._extras = dict(values)

    def __getstate__(self) -> Config:
        # With the calls first, and so in order, pickle need not recurse down the whole graph.
        attributes = {"_calls": self._calls, **super().__getstate__()}
        compiled: Config = {"_plans": {}, "_shortcuts": {}, "_lookups": None}
        return attributes | compiled | {"_checked": -1, "_planned": -1}

    def save(
        self, filepath: FilePath, overwrite: bool = True, *, include_optimizer: bool = True
    ) -> None:
        """Write all that `bf.load` needs to predict and to go on training, atomically.

        Without `include_optimizer` the file is smaller, and the model comes back uncompiled.
        """
        model_file.checked_path(filepath)
        encoder = Encoder()
        document = {
            "model": encoder.encode(self),
            "weights": state.weight_entries(self),
            "builds": state.build_entries(self),
            "progress": {
                "seed": self._random_seed,
                "epochs": self._epochs,
                "calls": self._random_calls,
            },
            "shape_from_data": self._guessed_shapes,
            "columns": self._plain_columns(),
            "extras": self._extras,
        }
        if include_optimizer and self._optimizer is not None:
            optimizer = self._optimizer
            settings = {"optimizer": optimizer, "learning_rate": optimizer._rate}
            document["training"] = encoder.encode(settings | self._compiled_with) | {
                "iterations": int(optimizer.iterations),
                "slots": state.slot_entries(self, optimizer),
            }
        model_file.write(filepath, document, overwrite)

    def _plain_columns(self) -> dict[str, list[Any]]:
        kept = {k: v for k, v in self._columns.items() if all(map(plain.is_leaf, trees.leaves(v)))}
        if len(kept) < len(self._columns):
            warnings.warn(
                "Only column names that are strings or numbers can be saved, so the loaded model "
                "will take a frame's columns by position. Rename them to have them matched.",
                stacklevel=3,
            )
        return kept

    def save_weights(self, filepath: FilePath, overwrite: bool = True) -> None:
        """Write the weights alone, atomically."""
        if not self.built:
            raise StateError(f"{self.name} has no weights yet. Give it an Input, or call build.")
        model_file.write(filepath, {"weights": state.weight_entries(self)}, overwrite)

    def load_weights(self, filepath: FilePath, skip_mismatch: bool = False) -> None:
        """Take the weights, in order, from a file that `save` or `save_weights` wrote.

        If one does not fit, none changes; with `skip_mismatch`, those that fit are taken.
        """
        document = model_file.read(filepath)
        with model_file.blaming(filepath):
            keys = ("values", "assigned")
            entries = [{key: entry[key] for key in keys} for entry in document["weights"]]
        state.assign_weights(self, entries, skip_mismatch)

    def _restore(self, document: Config) -> None:
        state.restore_weights(self, document["weights"], document["builds"])
        self._random_seed, self._epochs, self._random_calls = (
            whole(key, document["progress"][key], 0) for key in ("seed", "epochs", "calls")
        )
        self._columns = {key: list(names) for key, names in document["columns"].items()}
        self._guessed_shapes = document["shape_from_data"] is True
        self._extras = {**document["extras"]}

    def _resume(self, training: Config) -> None:
        arguments = {key: training[key] for key in _COMPILE_ARGUMENTS}
        # A subclass's own `compile` may take other arguments, but it has ended in this call.
        Supervised.compile(self, training["optimizer"], **arguments)
        self.optimizer.learning_rate = training["learning_rate"]
        self.optimizer.iterations = whole("iterations", training["iterations"], 0)
        if self.optimizer.iterations >= 2**62:
            raise ArgumentError("iterations must be below 2**62.")
        state.restore_slots(self, self.optimizer, training["slots"])


def load(
    filepath: FilePath,
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
    *,
    device: str = "cpu",
    threads: int | None = None,
) -> Any:
    """The network in a file, without the preprocessing that `bf.load` adds for a table's model."""
    get_backend(device)
    limit = None if threads is None else whole("threads", threads)
    decoder, document = Decoder(custom_objects), model_file.read(filepath)
    if "model" not in document:
        raise FileFormatError(
            f"{filepath} holds only weights. Make the model, and call its load_weights."
        )
    training = document.get("training") if compile else None
    decoder.check_names([document["model"], training])
    with model_file.blaming(filepath):
        model = decoder.decode(document["model"])
        if not isinstance(model, Saved):
            raise ArgumentError(f"It holds {model!r:.60}, which is not a model.")
        model._restore(document)
        if training is not None:
            model._resume(decoder.decode(training))
    model._device_name, model._threads = device, limit
    return model


def save_model(model: Saved, filepath: FilePath, overwrite: bool = True, **options: Any) -> None:
    """`model.save(filepath)`, under Keras's other name for it."""
    model.save(filepath, overwrite, **options)
