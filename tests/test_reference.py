"""The reference has every public name, no other, and true signatures."""

import ast
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import briskfit as bf

PAGE = (Path(__file__).parents[1] / "docs/reference.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## `([\w.]+)`\n(.*?)(?=^## |\Z)", PAGE, re.MULTILINE | re.DOTALL))


def expanded(pattern):
    """`Conv{1,2}D` as Conv1D and Conv2D."""
    group = re.search(r"{(.*?)}", pattern)
    if group is None:
        return [pattern]
    choices = [pattern.replace(group[0], choice, 1) for choice in group[1].split(",")]
    return [name for choice in choices for name in expanded(choice)]


def entries(section):
    """The name and the arguments of everything in the first column."""
    cells = re.findall(r"^\| (`.*?) \|", SECTIONS[section], re.MULTILINE)
    spans = re.findall(r"`([\w{},]+)(?:\((.*?)\))?`", " ".join(cells))
    return [(name, arguments) for pattern, arguments in spans for name in expanded(pattern)]


def owner_of(section, need):
    if section == "briskfit.sklearn":
        need("sklearn")
    return pkgutil.resolve_name(section)


def public_names(owner):
    names = getattr(owner, "__all__", None) or [name for name in dir(owner) if name[0] != "_"]
    return set(names) - (public_names(bf.Layer) if owner is bf.Sequential else set())


def test_every_exported_module_has_a_section():
    modules = {name for name in bf.__all__ if inspect.ismodule(getattr(bf, name))}
    modules |= {"debug", "errors", "fann", "optimizers.schedules", "sklearn"}
    assert {f"briskfit.{name}" for name in modules} - set(SECTIONS) == set()


@pytest.mark.parametrize("section", SECTIONS)
def test_names_are_the_public_ones(section, need):
    owner, listed = owner_of(section, need), {name for name, _ in entries(section)}
    public = public_names(owner)
    assert listed - public == set()
    # So that a new layer is a change in one place, its own docstring may stand in for a row.
    described = {name for name in public if owner is bf.layers and getattr(owner, name).__doc__}
    assert public - listed - described == set()


@pytest.mark.parametrize("section", SECTIONS)
def test_arguments_have_their_true_order_and_defaults(section, need):
    owner = owner_of(section, need)
    for name, arguments in entries(section):
        if not arguments:
            continue
        parameters = inspect.signature(getattr(owner, name)).parameters
        written = dict(argument.partition("=")[::2] for argument in arguments.split(", "))
        assert list(written) == [key for key in parameters if key in written], name
        for key, default in written.items():
            assert not default or parameters[key].default == ast.literal_eval(default), (name, key)
