"""Nested tuples, lists and dicts of arrays, taken apart and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from briskfit.errors import ShapeError

_ROWS = (list, tuple)
_NESTS = (dict, *_ROWS)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with `function` applied to each leaf. `None` is an empty nest."""
    if not isinstance(tree, _NESTS):
        return None if tree is None else function(tree)
    if isinstance(tree, dict):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    items = [map_leaves(function, item) for item in tree]
    return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)


def leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, _NESTS):
        return [] if tree is None else [tree]
    found = []
    for item in tree.values() if isinstance(tree, dict) else tree:
        found += leaves(item)
    return found


def leaves_like(model: Any, tree: Any) -> list[Any]:
    """The leaves of a tree that is nested as `model` is, in the order of the model's."""
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(model, dict) and isinstance(tree, dict) and model.keys() == tree.keys():
        pairs = [(model[key], tree[key]) for key in model]
    elif isinstance(model, _ROWS) and isinstance(tree, _ROWS) and len(model) == len(tree):
        pairs = zip(model, tree, strict=True)
    elif model is None and tree is None:
        return []
    elif any(each is None or isinstance(each, _NESTS) for each in (model, tree)):
        raise ShapeError(f"Expected a value nested like {model!r}, got {tree!r}.")
    else:
        return [tree]
    return [leaf for pair in pairs for leaf in leaves_like(*pair)]


def refill(tree: Any, values: Iterable[Any]) -> Any:
    """The nesting of `tree`, with `values` as its leaves."""
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), tree)
