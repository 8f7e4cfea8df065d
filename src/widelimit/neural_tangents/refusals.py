"""How this module says what it lacks."""

from collections.abc import Callable
from typing import Any, NoReturn

from widelimit.errors import InputError


class UnsupportedError(InputError, NotImplementedError):
    """neural-tangents has it, and widelimit does not."""


class NoNetwork(UnsupportedError):
    """No `Network` can say it, so its kernel is computed layer by layer."""

    def __init__(self, place: str, reason: str) -> None:
        super().__init__(f"{place}: {reason}, which a Network cannot; kernel_fn still gives its kernel")


def lacking(name: str, advice: str) -> Callable[..., NoReturn]:
    """A function that can be imported, and refuses every call."""

    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise UnsupportedError(f"{name} is not in widelimit; {advice}")

    refuse.__name__ = name
    refuse.__doc__ = f"Not in widelimit; {advice}."
    return refuse


class PrivateModules:
    """A finder for `sys.meta_path` that finds nothing, and says why where one of these is asked for."""

    @staticmethod
    def find_spec(name: str, *_: Any, **__: Any) -> None:
        package, _dot, module = name.rpartition(".")
        if package == __package__ and module in ("_src", "utils"):
            raise ImportError(
                f"{module} is a private module of neural-tangents, and widelimit has only the public interface; write "
                "nt.Kernel, nt.batch, nt.stax, nt.predict or nt.empirical_ntk_fn, for example"
            )
