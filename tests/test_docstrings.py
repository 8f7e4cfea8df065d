"""Every public docstring names each argument and has an example, and every example runs."""

import doctest
import importlib
import inspect
import pkgutil
import re

import pytest

import widelimit as wl
from widelimit.gp.sweeps import Sweep
from widelimit.model.record import Record
from widelimit.netsor.limit import Limit

MODULES = [each.name for each in pkgutil.walk_packages(wl.__path__, "widelimit.")]
EXPORTED = [
    getattr(module, name)
    for module in (wl, wl.netsor, wl.plots)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
]
METHODS = {
    f"{cls.__name__}.{name}": (cls, method)
    for cls in [*filter(inspect.isclass, EXPORTED), Sweep, Limit]
    for name, method in inspect.getmembers(cls, inspect.isroutine)
    if not name.startswith("_") and getattr(method, "__module__", "").startswith("widelimit")
}


def undocumented(function):
    """The arguments that have no entry under Args."""
    if isinstance(function, type) and issubclass(function, Exception):
        return []
    described = re.findall(r"^    \**(\w+): \S", (inspect.getdoc(function) or "").partition("Args:\n")[2], re.M)
    return [name for name in inspect.signature(function).parameters if name not in ("self", *described)]


@pytest.mark.parametrize("function", EXPORTED, ids=lambda function: function.__name__)
def test_what_is_exported(function):
    assert not undocumented(function)
    assert ">>> " in function.__doc__


@pytest.mark.parametrize(("cls", "method"), METHODS.values(), ids=METHODS)
def test_public_methods(cls, method):
    assert inspect.getdoc(method) and not undocumented(method)
    assert issubclass(cls, Record) or ">>> " in method.__doc__  # a record's methods serve the interpreters


def test_an_omitted_argument_is_noticed():
    def function(given, omitted, *, also_omitted=None):
        """Mentions `omitted` only in passing.

        Args:
            given: Something.
        """

    assert undocumented(function) == ["omitted", "also_omitted"]


@pytest.mark.slow
def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(each.attempted for each in results) > 150
    assert not sum(each.failed for each in results)
