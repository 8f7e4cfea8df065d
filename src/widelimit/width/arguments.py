"""The check that the bounds and the bracket share."""

from typing import Any

from widelimit.errors import InputError
from widelimit.netsor.program import Program


def check_inputs(net: Any, x: Any) -> None:
    if isinstance(net, Program) and x is not None:
        raise InputError("x: a program holds its own inputs; leave x out")
    if not isinstance(net, Program) and x is None:
        raise InputError("x: give the images, (n, channels, *spatial); only a NETSOR program needs none")
