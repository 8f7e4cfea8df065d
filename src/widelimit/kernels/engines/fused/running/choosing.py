"""Calls the routine of a node's activation. Compiled code has no table of functions, so it is a chain of `if`."""

from collections.abc import Callable, Mapping

from widelimit.kernels.engines.fused.running.lanes import inlined
from widelimit.kernels.engines.fused.schema import GENERAL

Pairs = Mapping[int, tuple[Callable, Callable]]  # for each code, a routine without the NTK and one with it


def chooser(routines: Pairs) -> Callable:
    """A routine of a code, the program's `has_ntk` and `has_general`, and the arguments of the routine to call."""
    closed = _chain({code: pair for code, pair in routines.items() if code not in GENERAL})
    general = _chain({code: pair for code, pair in routines.items() if code in GENERAL})

    @inlined
    def choose(code: int, has_ntk: bool | None, has_general: bool | None, arguments: tuple) -> None:
        closed(code, has_ntk, arguments)
        if has_general is not None:
            general(code, has_ntk, arguments)

    return choose


def _chain(routines: Pairs) -> Callable:
    if not routines:
        return _nothing
    (code, (plain, with_ntk)), *rest = routines.items()
    others = _chain(dict(rest))

    @inlined
    def link(wanted: int, has_ntk: bool | None, arguments: tuple) -> None:
        if wanted != code:
            others(wanted, has_ntk, arguments)
        elif has_ntk is None:
            plain(*arguments)
        else:
            with_ntk(*arguments)

    return link


@inlined
def _nothing(wanted: int, has_ntk: bool | None, arguments: tuple) -> None:
    pass
