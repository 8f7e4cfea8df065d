"""What every command shares: groups of options, --json, progress, warnings, and errors without a traceback."""

import dataclasses
import functools
import inspect
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from widelimit.cli.display import Report, show, tell
from widelimit.cli.flags import with_flag_at_fault
from widelimit.errors import InputError
from widelimit.kernels.exact import SlowEngineWarning
from widelimit.support.disk import local_path
from widelimit.support.progress import QUIET_SECONDS, Display, displaying

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
KEYWORD = inspect.Parameter.KEYWORD_ONLY


def as_command(function: Callable[..., Report]) -> Callable[..., None]:
    """A parameter that is annotated with a dataclass becomes one option for each of its fields."""
    parameters = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {
        each.name: each.annotation for each in parameters if dataclasses.is_dataclass(each.annotation)
    }

    @functools.wraps(function)
    def command(as_json: bool, **values: Any) -> None:
        told: set[object] = set()
        # A message may also start with a file's name, which may be that of an option.
        options = set(values) - {str(value) for value in values.values() if isinstance(value, str | Path)}

        def warn_once(message: object, *_: object, **__: object) -> None:
            subject = SlowEngineWarning if isinstance(message, SlowEngineWarning) else str(message)
            if subject not in told:
                told.add(subject)
                tell(f"warning: {message}", "yellow")

        try:
            values = {name: local_path(value) if isinstance(value, Path) else value for name, value in values.items()}
            for name, group in groups.items():
                values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
            with warnings.catch_warnings(), displaying(Display(QUIET_SECONDS, tell)):
                warnings.showwarning = warn_once
                report = function(**values)
        except (InputError, ImportError, OSError, MemoryError) as error:
            tell(f"error: {with_flag_at_fault(_explained(error), options)}", "red")
            raise typer.Exit(1) from None
        except KeyboardInterrupt:
            tell("stopped; work that went to a store resumes when you run this again", "yellow")
            raise typer.Exit(130) from None
        if as_json:
            print(json.dumps(report.data, indent=2, allow_nan=False, default=str))
        else:
            show(report)

    flat = [each.replace(kind=KEYWORD) for each in parameters if each.name not in groups]
    for group in groups.values():
        flat += [each.replace(kind=KEYWORD) for each in inspect.signature(group).parameters.values()]
    flat.append(inspect.Parameter("as_json", KEYWORD, default=False, annotation=Json))
    command.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in flat}
    return command


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return "out of memory; use fewer or smaller images" if isinstance(error, MemoryError) else str(error)
