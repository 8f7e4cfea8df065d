"""Layers in a row, and side by side; and layers of one's own."""

import functools
from collections.abc import Callable
from typing import Any

from widelimit.errors import InputError, whole_number
from widelimit.model.files import MAX_LAYERS
from widelimit.neural_tangents.fan_ins import Concatenation, Multiplication, Summation
from widelimit.neural_tangents.kernels import Triple, node_of, triple
from widelimit.neural_tangents.nodes import Copies, Node, Parallel, Serial
from widelimit.neural_tangents.own_layers import Foreign
from widelimit.neural_tangents.stax.options import makes_triple


@makes_triple
def serial(*layers: Any) -> Node:
    """The layers, one after the other."""
    return Serial("serial", [node_of(f"serial[{index}]", each) for index, each in enumerate(layers)])


@makes_triple
def parallel(*layers: Any) -> Node:
    """Each layer on one of several inputs, such as the copies that a `FanOut` made."""
    if not layers:
        raise InputError("parallel: it needs at least one layer")
    return Parallel("parallel", [node_of(f"parallel[{index}]", each) for index, each in enumerate(layers)])


@makes_triple
def repeat(layer: Any, n: int) -> Node:
    """`serial` of n copies of the layer, each with parameters of its own."""
    return Serial("repeat", [node_of("repeat", layer)] * whole_number("n", n, least=0, most=MAX_LAYERS))


@makes_triple
def Identity() -> Node:
    """Hands on its input."""
    return Node("Identity")


@makes_triple
def FanOut(num: int) -> Node:
    """`num` copies of its input."""
    return Copies("FanOut", whole_number("num", num, most=MAX_LAYERS))


@makes_triple
def FanInSum() -> Node:
    """The sum of its inputs. All but one must end in a layer with weights."""
    return Summation("FanInSum")


@makes_triple
def FanInProd() -> Node:
    """The product of its inputs. All but one must pass through a layer with weights of their own."""
    return Multiplication("FanInProd")


@makes_triple
def FanInConcat(axis: int = -1) -> Node:
    """Its inputs side by side. Along another `axis` than the channels', all but one must end in weights."""
    return Concatenation("FanInConcat", whole_number("FanInConcat(axis)", axis, -64, 64))


def layer(layer_fn: Callable) -> Callable[..., Triple]:
    """A decorator for a layer of your own, whose `kernel_fn(kernel, **kwargs)` takes a `Kernel` and returns one.

    The decorated layer's `kernel_fn` takes images and `get`, as the others do.
    """

    @functools.wraps(layer_fn)
    def own_layer(*arguments: Any, **keywords: Any) -> Triple:
        found = node_of(layer_fn.__name__, layer_fn(*arguments, **keywords))
        return triple(
            Foreign(layer_fn.__name__, found.init_fn, found.apply_fn, found.kernel_fn)
            if isinstance(found, Foreign)
            else found
        )

    return own_layer


def requires(**requirements: Any) -> Callable[[Callable], Callable]:
    """A decorator for such a `kernel_fn`: a false `diagonal_batch` gets it whole matrices in `cov1` and `cov2`, and
    a true `diagonal_spatial` lets it do without pairs of positions."""

    def decorate(kernel_fn: Any) -> Callable:
        kernel_fn.requirements = requirements
        return kernel_fn

    return decorate
