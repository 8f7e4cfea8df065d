"""Describes whichever widelimit is imported as plain data, and says where one description breaks another's promises."""

import inspect
import json
import shlex

import numpy as np
from typer.main import get_command
from typer.testing import CliRunner

from widelimit.cli import app

INNER_MEMBERS = {"cost", "quadrature_error", "stated_fields", "values_on_grid"}  # which the manual never mentions


def parameters(function):
    """Name, kind and default of each. A class is described by its __init__."""
    function = function.__init__ if isinstance(function, type) else function
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [
        {
            "name": each.name,
            "kind": each.kind.name,
            "default": None if each.default is each.empty else repr(each.default),
        }
        for each in found
        if each.name != "self" and function is not object.__init__
    ]


def interface(thing):
    """The parameters of a callable, and the public members of a class, a module or a returned record."""
    described = {"parameters": parameters(thing)} if inspect.isfunction(thing) or isinstance(thing, type) else {}
    if inspect.ismodule(thing):
        return {"members": {name: interface(getattr(thing, name)) for name in thing.__all__}}
    if inspect.isfunction(thing):
        return described
    members = {}
    for name in dir(thing):
        member = inspect.getattr_static(thing, name)
        function = getattr(member, "__func__", member)
        is_borrowed = str(getattr(function, "__module__", "")).startswith("sklearn")
        if name.startswith("_") or name in INNER_MEMBERS or name in dir(BaseException) or is_borrowed:
            continue
        members[name] = {"parameters": parameters(getattr(thing, name))} if inspect.isfunction(function) else {}
    return described | {"members": members}


def commands():
    """Each command's arguments in order, and each spelling of its flags."""
    group = get_command(app)
    described = {}
    for name, command in {"widelimit": group, **group.commands}.items():
        described[name] = {"parameters": [], "members": {}}
        for each in command.params:
            default = None if each.required else repr(str(each.default))
            if each.param_type_name == "argument":
                described[name]["parameters"].append({"name": "", "kind": "POSITIONAL_ONLY", "default": default})
            else:
                flag = {"default": default, "takes_value": not each.is_flag, "repeats": each.multiple}
                described[name]["members"] |= dict.fromkeys(each.opts + each.secondary_opts, flag)
    return {"members": described}


def json_keys(line):
    """The keys that a command prints, at every depth."""

    def keys(value):
        if isinstance(value, list) and value:
            return keys(value[0])
        return {"members": {key: keys(each) for key, each in value.items()}} if isinstance(value, dict) else {}

    result = CliRunner().invoke(app, [*shlex.split(line), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return keys(json.loads(result.stdout))


def plain(value):
    return np.asarray(value).tolist()


def broken(then, now, place):
    """What a program written against `then` could no longer do. Additions break nothing, unless they are required."""
    for key, value in then.items():
        if key == "parameters":
            yield from _broken_parameters(value, now.get(key, []), place)
        elif key != "members" and now.get(key) != value:
            yield f"{place}: {key} was {value}, and is {now.get(key)}"
    members = now.get("members", {})
    for name, member in then.get("members", {}).items():
        if name in members:
            yield from broken(member, members[name], f"{place} {name}")
        else:
            yield f"{place}: {name} is gone"
    for name, member in members.items():
        if name not in then.get("members", {}) and member.get("default", "") is None:
            yield f"{place}: {name} is new and required"


def _broken_parameters(then, now, place):
    by_name = {each["name"]: each for each in now}
    kept = []
    for position, old in enumerate(then):
        if old["kind"] == "KEYWORD_ONLY":
            new = by_name.get(old["name"])
        else:
            new = now[position] if position < len(now) and now[position]["kind"] == old["kind"] else None
        kept.append(new)
        if new is None or (new["name"] != old["name"] and not old["kind"].startswith("VAR")):
            yield f"{place}: the argument {old['name'] or position} is gone, or has moved"
        elif old["default"] not in (None, new["default"]):
            yield f"{place}: the default of {old['name']} was {old['default']}, and is {new['default']}"
    for new in now:
        if new not in kept and new["default"] is None and not new["kind"].startswith("VAR"):
            yield f"{place}: the argument {new['name']} is new and required"
