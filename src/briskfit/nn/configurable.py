"""Objects that remember how they were made, so that none needs code of its own to be saved."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, ValuesView
from typing import Any, Self, TypeVar

from briskfit.nn.tracing.forward import is_builtin

Config = dict[str, Any]

#: The key for positional arguments that have no names, as in `__init__(self, *layers)`.
UNNAMED = "*"

_Parameter = inspect.Parameter

_Result = TypeVar("_Result")


def _per_class(function: Callable[[type], _Result]) -> Callable[[type], _Result]:
    """Reading signatures takes longer than making a layer, so it is done once for each class."""
    return functools.lru_cache(maxsize=512)(function)


class _Origin:
    """How an object was made. It is no tuple or dict, which a layer would search for its parts."""

    def __init__(self, arguments: tuple[Any, ...], options: Config, settled: Config) -> None:
        self.arguments, self.options = arguments, options
        #: The attributes that are named after parameters, as the object's own code left them.
        self.settled = settled


@_per_class
def _constructors(kind: type) -> list[tuple[bool, list[_Parameter]]]:
    """For each `__init__` that the class has or inherits, whether it is ours, and what it takes."""
    bases = [base for base in kind.__mro__ if inspect.isfunction(vars(base).get("__init__"))]
    signatures = [inspect.signature(vars(base)["__init__"]) for base in bases]
    pairs = zip(bases, signatures, strict=True)
    return [
        (is_builtin(base), list(signature.parameters.values())[1:]) for base, signature in pairs
    ]


@_per_class
def _leading(kind: type) -> dict[str, _Parameter]:
    """The parameters of the class's constructor. Ours pass `*arguments` on to their base's."""
    found: dict[str, _Parameter] = {}
    for ours, parameters in _constructors(kind):
        found |= {each.name: each for each in parameters if each.name not in found}
        if not ours or all(each.kind is not each.VAR_POSITIONAL for each in parameters):
            break
    return found


@_per_class
def _keywords(kind: type) -> frozenset[str]:
    """The names that the constructor takes itself, or may pass on to a base's."""
    names: set[str] = set()
    for _, parameters in _constructors(kind):
        names |= {x.name for x in parameters if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)}
        if all(each.kind is not each.VAR_KEYWORD for each in parameters):
            break
    return frozenset(names)


def _same(first: Any, second: Any) -> bool:
    # Pickling does not keep the identity of numbers.
    scalars = type(first) is type(second) and isinstance(first, int | float | str | bool)
    return first is second or (scalars and first == second)


def _positional(kind: type) -> list[str]:
    return [x.name for x in _leading(kind).values() if x.kind is x.POSITIONAL_OR_KEYWORD]


class SpentIterator:
    """Stands for a generator that a constructor has used up, and that could not be pickled."""


def _replace_spent(made: Configurable) -> None:
    """Put in each generator's place the attribute of its name, which holds what it gave."""

    def lasting(name: str, value: Any) -> Any:
        return vars(made).get(name, SpentIterator()) if isinstance(value, Iterator) else value

    origin, names = made._origin, itertools.chain(_positional(type(made)), itertools.repeat(""))
    origin.arguments = tuple(map(lasting, names, origin.arguments))
    origin.options = {name: lasting(name, value) for name, value in origin.options.items()}


def _constructing(method: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(method)
    def construct(self: Configurable, /, *arguments: Any, **options: Any) -> None:
        method(self, *arguments, **options)
        self._settle(_keywords(type(self)), {})
        if type(self).__init__ is construct:
            _replace_spent(self)

    return construct


class Configurable:
    """The base of layers, losses, metrics, optimizers, schedules, initializers and regularizers."""

    _origin: _Origin

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = _constructing(cls.__init__)  # type: ignore[method-assign]

    def __new__(cls, /, *arguments: Any, **options: Any) -> Self:
        def kept(value: Any) -> Any:
            # Scripts often go on appending to a list that they passed.
            value = list(value) if isinstance(value, ValuesView) else value
            return value.copy() if type(value) in (list, dict) else value

        self = super().__new__(cls)
        named = {name: kept(value) for name, value in options.items()}
        vars(self)["_origin"] = _Origin(tuple(map(kept, arguments)), named, {})
        return self

    def _changes(self) -> Config:
        """Arguments that were set afterwards, as in `dropout.rate = 0.1`."""
        now, settled = vars(self), self._origin.settled
        return {
            key: now[key] for key in settled if key in now and not _same(now[key], settled[key])
        }

    def _settle(self, names: Iterable[str], changes: Config) -> None:
        """Note that these attributes now derive from the arguments, which had these changes."""
        attributes, origin = vars(self), self._origin
        settled = {name: attributes[name] for name in names if name in attributes}
        # A new record, since copies of the object share the old one.
        attributes["_origin"] = _Origin(origin.arguments, origin.options | changes, settled)

    def _takes(self, name: str) -> bool:
        return name in _keywords(type(self))

    def _config(self) -> Config:
        """The constructor's arguments by name, as live objects."""
        arguments, leading = self._origin.arguments, _leading(type(self)).values()
        names = _positional(type(self))
        config: Config = {}
        if len(arguments) > len(names) or any(x.kind is x.POSITIONAL_ONLY for x in leading):
            config[UNNAMED] = list(arguments)
        else:
            if is_builtin(type(self)):  # A file then means the same if a default ever changes.
                config |= {x.name: x.default for x in leading if x.default is not x.empty}
            config |= zip(names, arguments, strict=False)
        taken = names[: len(arguments)] if UNNAMED in config else []
        config |= {
            k: v for k, v in (self._origin.options | self._changes()).items() if k not in taken
        }
        return config

    def get_config(self) -> Config:
        """The arguments from which `from_config` makes a like object, with new weights.

        A subclass need not define it. If it does, it may put layers and functions in as they are.
        """
        from briskfit.nn.saving.encoding import Encoder, has_own_config

        return self._config() if has_own_config(self) else Encoder().config(self)

    @classmethod
    def from_config(cls, config: Config, custom_objects: Mapping[str, Any] | None = None) -> Self:
        """The object that `get_config` describes. `custom_objects` has your own code by name."""
        from briskfit.nn.saving.decoding import Decoder

        options = Decoder(custom_objects).decode_all(config)
        return cls(*options.pop(UNNAMED, ()), **options)


def serialize(value: _Result) -> _Result:
    """What a layer's `get_config` should hold for an object: the object, which `save` encodes."""
    return value
