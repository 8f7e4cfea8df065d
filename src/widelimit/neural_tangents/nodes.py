"""What stands behind a triple (init_fn, apply_fn, kernel_fn): a finite network in NumPy, and its translation.

Arrays are (n, *spatial, channels). Between `FanOut` and a fan-in, a node takes and gives lists.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit.errors import InputError
from widelimit.frontends.values import Value, concatenated, summed
from widelimit.model.shapes import Shape
from widelimit.neural_tangents.refusals import UnsupportedError

Random = np.random.Generator


class Flow(NamedTuple):
    """A tensor, and how neural-tangents arranges its kernel if that keeps positions."""

    value: Value
    is_reversed: bool = False  # each convolution there reverses the order of the spatial axes
    is_diagonal: bool = False  # after a ConvLocal it drops the zeros between different positions


class Node:
    """By default it hands on its input."""

    def __init__(self, name: str) -> None:
        self.name = name

    def init(self, rng: Random, shape: Any, place: str) -> tuple[Any, Any]:
        """The output's shape, and the parameters."""
        return shape, ()

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        return x

    def translate(self, flow: Any, place: str) -> Any:
        return flow


def single(inputs: Any, place: str) -> Any:
    if isinstance(inputs, list):
        raise InputError(f"{place}: it takes one input, and gets {len(inputs)}; put FanInSum or FanInConcat before it")
    return inputs


def several(inputs: Any, place: str, count: int | None = None) -> list:
    if not isinstance(inputs, list) or len(inputs) != (count or len(inputs)):
        got = len(inputs) if isinstance(inputs, list) else 1
        raise InputError(f"{place}: it takes {count or 'several'} inputs, and gets {got}; put a FanOut before it")
    return inputs


class Combination(Node):
    def __init__(self, name: str, nodes: Sequence[Node]) -> None:
        super().__init__(name)
        self.nodes = nodes

    def _placed(self, place: str) -> list[tuple[Node, str]]:
        return [(node, f"{place}[{index}].{node.name}") for index, node in enumerate(self.nodes)]

    def _checked(self, params: Any, place: str) -> Sequence:
        if not isinstance(params, list | tuple) or len(params) != len(self.nodes):
            raise InputError(f"{place}: expected a list of {len(self.nodes)} params, as this network's init_fn gives")
        return params


class Serial(Combination):
    def init(self, rng: Random, shape: Any, place: str) -> tuple[Any, Any]:
        params = []
        for node, inner in self._placed(place):
            shape, own = node.init(rng, shape, inner)
            params.append(own)
        return shape, params

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        for (node, inner), own in zip(self._placed(place), self._checked(params, place)):
            x = node.apply(own, x, rng, inner)
        return x

    def translate(self, flow: Any, place: str) -> Any:
        for node, inner in self._placed(place):
            flow = node.translate(flow, inner)
        return flow


class Parallel(Combination):
    def _with_inputs(self, inputs: Any, place: str) -> zip:
        return zip(self._placed(place), several(inputs, place, len(self.nodes)))

    def init(self, rng: Random, shape: Any, place: str) -> tuple[Any, Any]:
        shapes, params = zip(*(node.init(rng, each, inner) for (node, inner), each in self._with_inputs(shape, place)))
        return list(shapes), params

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        jobs = zip(self._with_inputs(x, place), self._checked(params, place))
        return [node.apply(own, each, rng, inner) for ((node, inner), each), own in jobs]

    def translate(self, flow: Any, place: str) -> Any:
        return [node.translate(each, inner) for (node, inner), each in self._with_inputs(flow, place)]


class Copies(Node):
    def __init__(self, name: str, count: int) -> None:
        super().__init__(name)
        self.count = count

    def init(self, rng: Random, shape: Any, place: str) -> tuple[Any, Any]:
        return [shape] * self.count, ()

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        return [x] * self.count

    def translate(self, flow: Any, place: str) -> Any:
        return [flow] * self.count


class Summation(Node):
    def init(self, rng: Random, shape: Any, place: str) -> tuple[Any, Any]:
        return _common(several(shape, place), place), ()

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        _common([each.shape for each in several(x, place)], place)
        return sum(x[1:], start=x[0])

    def translate(self, flow: Any, place: str) -> Any:
        return _merged(summed, flow, place)


class Concatenation(Node):
    def __init__(self, name: str, axis: int) -> None:
        super().__init__(name)
        self.axis = axis

    def _check_axis(self, axes: int, place: str) -> None:
        if self.axis not in (-1, axes - 1):
            raise UnsupportedError(f"{place}: axis={self.axis} joins positions, and only channels can be joined")

    def init(self, rng: Random, shape: Any, place: str) -> tuple[Any, Any]:
        leading = _common([each[:-1] for each in several(shape, place)], place)
        self._check_axis(len(leading) + 1, place)
        return (*leading, sum(each[-1] for each in shape)), ()

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        self._check_axis(len(_common([each.shape[:-1] for each in several(x, place)], place)) + 1, place)
        return np.concatenate(x, axis=-1)

    def translate(self, flow: Any, place: str) -> Any:
        merged = _merged(concatenated, flow, place)
        self._check_axis(len(merged.value.spatial) + 2, place)
        return merged


def _common(shapes: Sequence[Shape], place: str) -> Shape:
    if len({single(shape, place) for shape in shapes}) > 1:
        raise InputError(f"{place}: its inputs have the shapes {' and '.join(map(str, shapes))}; they must agree")
    return shapes[0]


def _merged(merge: Callable[[str, list[Value]], Value], flows: Any, place: str) -> Flow:
    values, reversals, diagonals = zip(*(single(flow, place) for flow in several(flows, place)))
    return Flow(merge(place, list(values)), is_reversed=2 * sum(reversals) > len(flows), is_diagonal=all(diagonals))


class Flattening(Node):
    def init(self, rng: Random, shape: Any, place: str) -> tuple[Any, Any]:
        return (single(shape, place)[0], math.prod(shape[1:])), ()

    def apply(self, params: Any, x: Any, rng: Random | None, place: str) -> Any:
        return single(x, place).reshape(len(x), -1)

    def translate(self, flow: Any, place: str) -> Any:
        return Flow(single(flow, place).value.flattened(place))
