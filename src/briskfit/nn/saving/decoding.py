"""Makes objects from their descriptions. It imports nothing by name, and evaluates nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from briskfit import limits
from briskfit.errors import ArgumentError, ArgumentTypeError
from briskfit.graph import trees
from briskfit.nn.arguments import float_width, whole
from briskfit.nn.configurable import Config, Configurable
from briskfit.nn.layers.base import Layer, checked_format
from briskfit.nn.layers.core import InputLayer
from briskfit.nn.layers.holder import reserve_name
from briskfit.nn.models.network import Network
from briskfit.nn.saving import catalogue

_NAMING = ("$class", "$name", "$instance")
MARKERS = frozenset([*_NAMING, "$same", "$value", "$graph", "$verbatim"])


def _names_in(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from (value[marker] for marker in _NAMING if marker in value)
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _names_in(item)


class Decoder:
    """Decodes values in the order in which they were encoded. Live objects pass through."""

    def __init__(self, custom_objects: Mapping[str, Any] | None) -> None:
        if not isinstance(custom_objects, Mapping | None):
            raise ArgumentTypeError(
                f'custom_objects must be a dict, as {{"Gate": Gate}}; got {custom_objects!r:.60}.'
            )
        self._custom = custom_objects or {}
        self._objects: dict[int, Any] = {}
        self._values: list[Any] = []

    def check_names(self, value: Any) -> None:
        """Raise, before anything is made, for all the names that stand for nothing."""
        names, ours = dict.fromkeys(map(str, _names_in(value))), catalogue.entries()
        missing = [name for name in names if name not in self._custom and name not in ours]
        if strange := [name for name in missing if "." in name]:
            raise ArgumentError(
                f"This briskfit has nothing by the name {strange[0]!r:.80}. If a later one "
                "saved the model, upgrade: pip install --upgrade briskfit"
            )
        if missing:
            listed = ", ".join(f"{name!r:.80}: ..." for name in missing[:20])
            raise ArgumentError(
                "The model uses classes or functions of your own, and code is never saved. "
                f"Pass them as custom_objects={{{listed}}}."
            )

    def decode_all(self, value: Any) -> Any:
        self.check_names(value)
        return self.decode(value)

    def decode(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self.decode, value))
        if type(value) is not dict:
            return value
        if "$verbatim" in value:
            return value["$verbatim"]
        if "$class" in value:
            self._objects[value["id"]] = made = self._object(value)
            return made
        if "$same" in value:
            return self._objects[value["$same"]]
        if "$value" in value:
            return self._values[whole("$value", value["$value"], 0)]
        if "$name" in value:
            return self._find(value["$name"])
        if "$instance" in value:
            name = value["$instance"]
            if isinstance(self._custom[name], type):
                raise ArgumentError(f"custom_objects[{name!r}] must be an instance, not the class.")
            return self._custom[name]
        outer = self._values
        if "$graph" in value:
            self._replay(value["$graph"])
        decoded = {key: self.decode(item) for key, item in value.items() if key != "$graph"}
        self._values = outer
        return decoded

    def _find(self, name: str) -> Any:
        return self._custom[name] if name in self._custom else catalogue.entries()[name]

    def _object(self, entry: Config) -> Any:
        kind, config = self._find(entry["$class"]), self.decode(entry["config"])
        if not isinstance(kind, type):
            raise ArgumentError(f"{entry['$class']} must stand for a class, got {kind!r:.60}.")
        if not (entry["$class"] in self._custom or issubclass(kind, Configurable)):
            raise ArgumentError(f"A file cannot make an object of the class {entry['$class']}.")
        made = kind.from_config(config) if hasattr(kind, "from_config") else kind(**config)
        if isinstance(made, Layer):
            _place(made, entry)
        return made

    def _replay(self, graph: Config) -> None:
        inputs = [_of_class(InputLayer, layer) for layer in self.decode(graph["inputs"])]
        self._values = [layer.output for layer in inputs]
        calls = graph["calls"]
        limits.check_count("uses of layers", len(calls), limits.LAYER_CALLS, "Use fewer.")
        for call in map(self.decode, calls):
            # Not the layer's `__call__`, which would compute if it were given plain arrays.
            first, *others = call["arguments"]
            outputs = _of_class(Layer, call["layer"])._connect(first, others, call["options"])
            self._values += trees.leaves(outputs)


def _of_class(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise ArgumentTypeError(f"Expected a {kind.__name__}, got {value!r:.60}.")
    return value


def _place(layer: Layer, entry: Config) -> None:
    """Give a new layer what the saved one had from its surroundings."""
    layer.name = reserve_name(_of_class(str, entry["name"]))
    layout = checked_format(entry.get("data_format"))
    for member in layer._family():
        member._data_format = member._data_format or layout
    if "dtype" in entry:
        layer._float_width = float_width(entry["dtype"])
        layer._share_settings()
    if "input_shape" in entry and isinstance(layer, Network) and layer._inputs is None:
        layer._specify(entry["input_shape"])
