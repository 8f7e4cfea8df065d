"""What stands behind a triple (init_fn, apply_fn, kernel_fn): a finite network in NumPy, and its translation.

Arrays are (n, *spatial, channels). Between `FanOut` and a fan-in, a node takes and gives lists.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from widelimit.errors import InputError
from widelimit.frontends.values import Value, concatenated, summed
from widelimit.model.shapes import Shape
from widelimit.neural_tangents.refusals import UnsupportedError

Random = np.random.Generator
# What is done at a leaf: from it, its parameters, its input and its place, to its output and its new parameters.
Visit = Callable[["Leaf", Any, Any, str], tuple[Any, Any]]
NO_PARAMS = object()  # for a walk that reads none


class Flow(NamedTuple):
    """A tensor, and how neural-tangents arranges its kernel if that keeps positions."""

    value: Value
    is_reversed: bool = False  # each convolution there reverses the order of the spatial axes
    is_diagonal: bool = False  # after a ConvLocal it drops the zeros between different positions


@dataclass
class Node:
    """By default it hands on its input."""

    name: str

    def walk(self, visit: Visit, params: Any, x: Any, place: str) -> tuple[Any, Any]:
        """Takes shapes, arrays or flows through the leaves. It gives the output, and the parameters that they give."""
        return x, ()


@dataclass
class Copies(Node):
    count: int

    def walk(self, visit: Visit, params: Any, x: Any, place: str) -> tuple[Any, Any]:
        return [x] * self.count, ()


@dataclass
class Combination(Node):
    nodes: Sequence[Node]

    def _parts(self, params: Any, place: str) -> list[tuple[Node, Any, str]]:
        """Each node with its parameters and its place."""
        params = [params] * len(self.nodes) if params is NO_PARAMS else params
        if not isinstance(params, list | tuple) or len(params) != len(self.nodes):
            raise InputError(f"{place}: expected a list of {len(self.nodes)} params, as this network's init_fn gives")
        return [(node, params[index], f"{place}[{index}].{node.name}") for index, node in enumerate(self.nodes)]


class Serial(Combination):
    def walk(self, visit: Visit, params: Any, x: Any, place: str) -> tuple[Any, Any]:
        drawn = []
        for node, own, inner in self._parts(params, place):
            x, new = node.walk(visit, own, x, inner)
            drawn.append(new)
        return x, drawn


class Parallel(Combination):
    def walk(self, visit: Visit, params: Any, x: Any, place: str) -> tuple[Any, Any]:
        branches = zip(_several(x, place, len(self.nodes)), self._parts(params, place))
        outputs, drawn = zip(*(node.walk(visit, own, each, inner) for each, (node, own, inner) in branches))
        return list(outputs), drawn


class Leaf(Node):
    """A node that computes. It has a method for each of the triple's functions."""

    def walk(self, visit: Visit, params: Any, x: Any, place: str) -> tuple[Any, Any]:
        return visit(self, params, _single(x, place), place)

    def init(self, rng: Random, shape: Any, place: str) -> tuple[Any, Any]:
        """The output's shape, and the parameters."""
        return shape, ()

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        raise NotImplementedError

    def translate(self, flow: Any, place: str) -> Flow:
        raise NotImplementedError


class FanIn(Leaf):
    def walk(self, visit: Visit, params: Any, x: Any, place: str) -> tuple[Any, Any]:
        return visit(self, params, [_single(each, place) for each in _several(x, place)], place)


class Summation(FanIn):
    def init(self, rng: Random, shape: Any, place: str) -> tuple[Any, Any]:
        return _common(shape, place), ()

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        _common([each.shape for each in x], place)
        return sum(x[1:], start=x[0])

    def translate(self, flow: Any, place: str) -> Flow:
        return _merged(summed, flow, place)


@dataclass
class Concatenation(FanIn):
    axis: int

    def _check_axis(self, axes: int, place: str) -> None:
        if self.axis not in (-1, axes - 1):
            raise UnsupportedError(f"{place}: axis={self.axis} joins positions, and only channels can be joined")

    def init(self, rng: Random, shape: Any, place: str) -> tuple[Any, Any]:
        leading = _common([each[:-1] for each in shape], place)
        self._check_axis(len(leading) + 1, place)
        return (*leading, sum(each[-1] for each in shape)), ()

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        self._check_axis(len(_common([each.shape[:-1] for each in x], place)) + 1, place)
        return np.concatenate(x, axis=-1)

    def translate(self, flow: Any, place: str) -> Flow:
        merged = _merged(concatenated, flow, place)
        self._check_axis(len(merged.value.spatial) + 2, place)
        return merged


def _single(inputs: Any, place: str) -> Any:
    if isinstance(inputs, list):
        raise InputError(f"{place}: it takes one input, and gets {len(inputs)}; put FanInSum or FanInConcat before it")
    return inputs


def _several(inputs: Any, place: str, count: int | None = None) -> list:
    if not isinstance(inputs, list) or len(inputs) != (count or len(inputs)):
        got = len(inputs) if isinstance(inputs, list) else 1
        raise InputError(f"{place}: it takes {count or 'several'} inputs, and gets {got}; put a FanOut before it")
    return inputs


def _common(shapes: Sequence[Shape], place: str) -> Shape:
    if len(set(shapes)) > 1:
        raise InputError(f"{place}: its inputs have the shapes {' and '.join(map(str, shapes))}; they must agree")
    return shapes[0]


def _merged(merge: Callable[[str, list[Value]], Value], flows: list[Flow], place: str) -> Flow:
    values, reversals, diagonals = zip(*flows)
    return Flow(merge(place, list(values)), is_reversed=2 * sum(reversals) > len(flows), is_diagonal=all(diagonals))


class Flattening(Leaf):
    def init(self, rng: Random, shape: Any, place: str) -> tuple[Any, Any]:
        return (shape[0], math.prod(shape[1:])), ()

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        return x.reshape(len(x), -1)

    def translate(self, flow: Any, place: str) -> Flow:
        return Flow(flow.value.flattened(place))
