"""The error that bad input raises, warnings, and the checks that most arguments need.

Messages know nothing of the command. One starts with the argument at fault, and writes an argument in its remedy as
`limit=` or `layout='last'`, backticks included. The command shows both as its flags.
"""

import difflib
import importlib
import inspect
import math
import numbers
import re
import reprlib
import traceback
import warnings
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80


class InputError(ValueError):
    """Something that the caller can mend. The message gives the place, the value and the remedy.

    >>> import widelimit as wl
    >>> wl.Conv(0)
    Traceback (most recent call last):
    widelimit.errors.InputError: size: expected a whole number from 1 to 1,048,576, got 0
    """


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Points at the line that called the package. Python shows each text once for that line, so keep it steady."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())]
    outermost = max(depth for depth, module in enumerate(modules) if module.split(".")[0] == __package__)
    warnings.warn(message, category, stacklevel=outermost + 2)


def order_of_magnitude(value: float) -> str:
    """For a warning whose text must not change at every step of a loop."""
    return f"{10.0 ** round(math.log10(value)):g}" if 0 < value < 1e300 else f"{value:g}"


def shown(value: object) -> str:
    """A value's repr, cut to fit in a message."""
    return _brief.repr(value)


def printable(text: str) -> str:
    """With escapes for control characters, and for the bytes of a file's name that are not UTF-8."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def counted(count: int, one: str, several: str) -> str:
    return f"{count:,} {one if count == 1 else several}"


def whole_number(place: str, value: Any, least: int = 1, most: int = 10**15) -> int:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and least <= value <= most and value == int(value)):
        has_no_cap = most == 10**15 and not (is_number and most < value < math.inf)
        span = f"of at least {least}" if has_no_cap else f"from {least} to {most:,}"
        raise InputError(f"{place}: expected a whole number {span}, got {shown(value)}")
    return int(value)


def real_number(place: str, value: Any, *, least: float = -math.inf, above: float = -math.inf) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    is_finite = is_number and -math.inf < value < math.inf and abs(int(value)) < 1e308
    if is_finite and value >= least and value > above:
        return float(value)
    span = ""
    if above > -math.inf:
        span = f" above {above:g}"
    elif least > -math.inf:
        span = f" of at least {least:g}"
    hint = "; to learn a layer's field, give the tensor to kernel in params" if hasattr(value, "grad") else ""
    raise InputError(f"{place}: expected a finite number{span}, got {shown(value)}{hint}")


def checked_factor(place: str, value: Any) -> float:
    """A number whose powers stay in range."""
    factor = real_number(place, value)
    if abs(factor) > 1e30:
        raise InputError(f"{place}: expected a number from -1e30 to 1e30, got {factor:g}")
    return factor


def true_or_false(place: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{place}: expected true or false, got {shown(value)}")
    return bool(value)


def random_generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(
            f"seed: expected None, a whole number of at least 0 or a Generator, got {shown(seed)}"
        ) from None


def optional_package(name: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs the '{extra}' extra; in widelimit's checkout, run: pip install \".[{extra}]\""
        ) from error


def lengths(place: str, value: Any) -> tuple[int, ...]:
    """A shape, from a number, a sequence, or text such as "3x32x32"."""
    if isinstance(value, str):
        parts = re.split(r"[x,\s]+", value.casefold().strip("()[] "))
        value = [int(part) if part.isdecimal() and len(part) < 16 else part for part in parts]
    return tuple(whole_number(place, length) for length in (value if isinstance(value, Iterable) else [value]))


def one_of(place: str, value: object, choices: Iterable[str]) -> str:
    """The choice that `value` spells, whatever its letter case and separators."""
    by_spelling = {_spelling(choice): choice for choice in choices}
    if isinstance(value, str) and _spelling(value) in by_spelling:
        return by_spelling[_spelling(value)]
    raise InputError(f"{place}: {unknown_choice(value, by_spelling.values())}")


def unknown_choice(value: object, choices: Iterable[str]) -> str:
    """A message that offers the nearest choice, and lists them all."""
    by_spelling = {_spelling(choice): choice for choice in choices}
    nearest = difflib.get_close_matches(_spelling(shown(value).strip("'")), by_spelling, n=1, cutoff=0.7)
    hint = f"; did you mean {by_spelling[nearest[0]]!r}?" if nearest else ""
    return f"{shown(value)} is unknown{hint} (choices: {', '.join(by_spelling.values()) or 'none'})"


def _spelling(name: str) -> str:
    return name.casefold().replace("_", "").replace("-", "").replace(" ", "")
