"""Layers in a row, and side by side."""

from typing import Any

from widelimit.errors import InputError, whole_number
from widelimit.model.files import MAX_LAYERS
from widelimit.neural_tangents.kernels import Triple, node_of, triple
from widelimit.neural_tangents.nodes import Concatenation, Copies, Node, Parallel, Serial, Summation
from widelimit.neural_tangents.refusals import UnsupportedError


def serial(*layers: Any) -> Triple:
    """The layers, one after the other."""
    return triple(Serial("serial", [node_of(f"serial[{index}]", each) for index, each in enumerate(layers)]))


def parallel(*layers: Any) -> Triple:
    """Each layer on one of the copies that a `FanOut` made."""
    if not layers:
        raise InputError("parallel: it needs at least one layer")
    return triple(Parallel("parallel", [node_of(f"parallel[{index}]", each) for index, each in enumerate(layers)]))


def repeat(layer: Any, n: int) -> Triple:
    """`serial` of n copies of the layer, each with parameters of its own."""
    return triple(Serial("repeat", [node_of("repeat", layer)] * whole_number("n", n, least=0, most=MAX_LAYERS)))


def Identity() -> Triple:
    """Hands on its input."""
    return triple(Node("Identity"))


def FanOut(num: int) -> Triple:
    """`num` copies of its input."""
    return triple(Copies("FanOut", whole_number("num", num, most=MAX_LAYERS)))


def FanInSum() -> Triple:
    """The sum of its inputs. All but one must end in a layer with weights."""
    return triple(Summation("FanInSum"))


def FanInConcat(axis: int = -1) -> Triple:
    """Its inputs side by side. `axis` must be that of the channels."""
    if axis != -1 and not (isinstance(axis, int) and axis > 0):
        raise UnsupportedError(f"FanInConcat(axis={axis}): only the channels, which are the last axis, can be joined")
    return triple(Concatenation("FanInConcat", axis))
