"""Nested tuples, lists and dicts of arrays, taken apart and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with `function` applied to each leaf. `None` is an empty nest."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, item) for item in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
    return None if tree is None else function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def refill(tree: Any, values: Iterable[Any]) -> Any:
    """The nesting of `tree`, with `values` as its leaves."""
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), tree)
