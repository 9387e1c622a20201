"""The public names, signatures and command-line options are those of docs/api.md, no more and no fewer."""

import inspect
import re
from importlib.util import find_spec

import pytest
import typer.main
from oracles.reference import LISTED, PUBLIC, ROWS, TEXT
from sklearn.datasets import load_iris

import hkm
from hkm.cli import app

COMMANDS = typer.main.get_command(app).commands


def written(name, function):
    """A signature as the reference writes it: no annotations, no `self`, and text in double quotes."""
    if function is hkm.InputError:
        return name
    signature = inspect.signature(function)
    parts = [part.replace(annotation=part.empty) for part in signature.parameters.values() if part.name != "self"]
    return name + str(inspect.Signature(parts)).replace("'", '"')


def test_the_names():
    optional = set() if find_spec("torch") else {"to_module", "from_module", "empirical_ntk", "kernel"}
    assert set(LISTED) - optional == set(PUBLIC)


@pytest.mark.parametrize("name", PUBLIC)
def test_signatures_methods_and_attributes(name):
    (entry, members), thing = LISTED[name], PUBLIC[name]
    assert entry == written(name, thing)
    if not inspect.isclass(thing) or not members or issubclass(thing, hkm.layers.base.Layer):
        return
    instance = thing
    if hasattr(thing, "fit"):
        small = {"network": hkm.Network([]), "effort": "low", "code_bytes": 2, "words": 4, "parts": 4, "max_iter": 2}
        arguments = {key: value for key, value in small.items() if key in inspect.signature(thing).parameters}
        arguments |= {"network": None} if "effort" in arguments else {}
        instance = thing(**arguments).fit(*load_iris(return_X_y=True))
    for member in members:
        if (called := member.partition("(")[0]) not in PUBLIC:
            found = getattr(instance, called)
            assert member == called or member == written(called, found)


@pytest.mark.parametrize("command", COMMANDS)
def test_options(command):
    rows = {row[0][0].split()[1]: row[1] for row in ROWS if row[0][0].startswith("hkm ")}
    shared = re.findall(r"`(-[\w-]+)`", TEXT.partition("that read data also take")[2])
    listed = {*rows[command], *(shared if command not in ("demo", "info", "density") else ())}
    options = [part for part in COMMANDS[command].params if part.param_type_name == "option"]
    assert set(rows) == set(COMMANDS)
    assert listed == {flag for part in options for flag in (*part.opts, *part.secondary_opts)}
