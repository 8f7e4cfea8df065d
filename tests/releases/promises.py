"""Describes whichever widelimit is imported as plain data, and says where one description breaks another's promises."""

import dataclasses
import inspect
import json
import re
import shlex

import numpy as np
from typer.main import get_command
from typer.testing import CliRunner

from widelimit.cli import app

NEW_DEFAULT = r"The default of `([\w-]+)=?` in `(?:[\w.]+[. ])?([\w-]+)` is now `([^`]+)`"
DECLARE = "if that is meant, write in CHANGELOG.md: The default of `ARGUMENT` in `FUNCTION` is now `VALUE`"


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
    fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()  # a class lists only their defaults
    members = {each.name: {} for each in fields if not each.name.startswith("_")}
    for name in dir(thing):
        member = inspect.getattr_static(thing, name)
        function = getattr(member, "__func__", member)
        is_borrowed = str(getattr(function, "__module__", "")).startswith("sklearn")
        if name.startswith("_") or name in dir(BaseException) or is_borrowed:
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


def printed(line):
    result = CliRunner().invoke(app, [*shlex.split(line), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def json_keys(line):
    """The keys that a command prints, at every depth."""

    def keys(value):
        if isinstance(value, list) and value:
            return keys(value[0])
        return {"members": {key: keys(each) for key, each in value.items()}} if isinstance(value, dict) else {}

    return keys(printed(line))


def plain(value):
    return np.asarray(value).tolist()


def new_defaults(changelog, release):
    """What the changelog declares above the release's heading, as {(function or command, argument): default}.

    A declaration reads: The default of `noise=` in `GPRegressor` is now `0.1`. Or: The default of `--folds` in
    `widelimit classify` is now `5`.
    """
    later, _ = re.split(rf"^## .*{release}.*$", changelog, flags=re.M)
    found = re.findall(NEW_DEFAULT, " ".join(later.split()))
    return {(owner, argument): default for argument, owner, default in reversed(found)}  # the latest counts


def broken(then, now, place, shown, declared):
    """What a program written from a release's manual could no longer do.

    `place` is a tuple of names, `shown` holds the manual's names, and `declared` comes from `new_defaults`. Additions
    break nothing, unless they are required.
    """
    where = " ".join(place)
    if "parameters" in then and _was_for_users(then["parameters"]):
        yield from _broken_parameters(then["parameters"], now.get("parameters", []), place, shown, declared)
    if "default" in then and not _keeps_default(then, now, declared.get(place[-2:])):
        yield f"{where}: the default was {then['default']}, and is {now['default']}; {DECLARE}"
    for key in ("takes_value", "repeats"):
        if then.get(key) != now.get(key):
            yield f"{where}: {key} was {then.get(key)}, and is {now.get(key)}"
    members = now.get("members", {})
    for name, member in then.get("members", {}).items():
        if name in shown and name in members:
            yield from broken(member, members[name], (*place, name), shown, declared)
        elif name in shown:
            yield f"{where}: {name} is gone"
    for name, member in members.items():
        if member.get("default", "") is None and then.get("members", {}).get(name, {}).get("default", "") is not None:
            yield f"{where}: {name} is new and required"


def _was_for_users(parameters):
    """What requires a private argument, only the library could call."""
    return not any(each["name"].startswith("_") and each["default"] is None for each in parameters)


def _broken_parameters(then, now, place, shown, declared):
    """An argument that the manual does not name keeps only its position, as examples may pass it so."""
    where = " ".join(place)
    by_name = {each["name"]: each for each in now}
    kept = []
    for position, old in enumerate(then):
        name = old["name"]
        is_named = name in shown and not old["kind"].startswith("VAR")
        if old["kind"] == "KEYWORD_ONLY":
            new = by_name.get(name)
        else:
            new = now[position] if position < len(now) and now[position]["kind"] == old["kind"] else None
        if old["kind"] == "KEYWORD_ONLY" and not is_named:
            kept.append(new if old["default"] is None else None)
            continue
        kept.append(new)
        if new is None or (is_named and new["name"] != name):
            yield f"{where}: the argument {name or position} is gone, or has moved"
        elif not _keeps_default(old, new, declared.get((place[-1], name))):
            yield f"{where}: the default of {name} was {old['default']}, and is {new['default']}; {DECLARE}"
    for new in now:
        if new not in kept and new["default"] is None and not new["kind"].startswith("VAR"):
            yield f"{where}: the argument {new['name']} is new and required"


def _keeps_default(old, new, declared):
    if declared is None:
        return old["default"] in (None, new["default"])
    return new["default"] is not None and new["default"].strip("'") == declared.strip("'\"")
