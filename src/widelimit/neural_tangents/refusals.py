"""How this module says what it lacks."""

from collections.abc import Callable
from typing import Any, NoReturn

from widelimit.errors import InputError, shown


class UnsupportedError(InputError, NotImplementedError):
    """neural-tangents has it, and widelimit does not."""


def lacking(name: str, advice: str) -> Callable[..., NoReturn]:
    """A function that can be imported, and refuses every call."""

    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise UnsupportedError(f"{name} is not in widelimit; {advice}")

    refuse.__name__ = name
    refuse.__doc__ = f"Not in widelimit; {advice}."
    return refuse


def require_usual_axes(layer: str, batch_axis: int = 0, channel_axis: int = -1, batch_axis_out: int = 0) -> None:
    given = {"batch_axis": (batch_axis, 0), "channel_axis": (channel_axis, -1), "batch_axis_out": (batch_axis_out, 0)}
    for name, (axis, usual) in given.items():
        if axis != usual:
            raise UnsupportedError(
                f"{layer}({name}={shown(axis)}): only {usual} is supported; put the images first and the channels last"
            )
