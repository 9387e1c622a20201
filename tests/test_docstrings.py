"""Every public name has a numpydoc docstring that agrees with its signature and with docs/api.md."""

import inspect
import re

import pytest
from oracles.reference import LISTED, PUBLIC

import hkm

USUAL = ("fit", "predict", "predict_proba", "transform", "score", "__call__")  # public without being listed


def sections(thing):
    """The text under each underlined heading."""
    summary, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(thing) or "", flags=re.M)
    assert summary.strip(), "the docstring has no summary"
    return dict(zip(parts[::2], parts[1::2]))


def described(section):
    """The names of a section's entries, each of which must have a type and a description: `a, b : type`."""
    entries = re.findall(r"^([*\w][*\w, ]*?) : \S.*\n +\S", section, re.M)
    return [name.strip("* ") for entry in entries for name in entry.split(",")]


def parameters(thing):
    return [] if thing is hkm.InputError else [name for name in inspect.signature(thing).parameters if name != "self"]


def members(name):
    """What the reference lists for a class, with what it has "as" another class."""
    listed = [member.partition("(")[0] for member in LISTED[name][1]]
    return [each for member in listed for each in (members(member) if member in PUBLIC else [member])]


def methods():
    """Each of our public methods once, under the first class that has it."""
    found = {}
    for name, thing in PUBLIC.items():
        if inspect.isclass(thing) and not issubclass(thing, hkm.layers.base.Layer):
            for member in (*members(name), *USUAL):
                method = inspect.unwrap(getattr(thing, member, None))
                if inspect.isroutine(method) and (getattr(method, "__module__", None) or "").startswith("hkm."):
                    found.setdefault(method, f"{name}.{member}")
    return {label: method for method, label in found.items()}


METHODS = methods()


@pytest.mark.parametrize("name", PUBLIC)
def test_classes_and_functions(name):
    thing = PUBLIC[name]
    found = sections(thing)
    assert described(found.get("Parameters", "")) == parameters(thing)
    assert ">>>" in found.get("Examples", "")
    if inspect.isclass(thing):
        fitted = {member for member in members(name) if member.endswith("_")}
        assert fitted - set(described(found.get("Attributes", ""))) == set()
    elif inspect.signature(thing).return_annotation not in (None, "None"):
        assert {"Returns", "Yields"} & set(found)


@pytest.mark.parametrize("name", METHODS)
def test_methods(name):
    found = sections(METHODS[name])
    assert described(found.get("Parameters", "")) == parameters(METHODS[name])
    assert "Returns" in found or inspect.signature(METHODS[name]).return_annotation in (None, "None")
