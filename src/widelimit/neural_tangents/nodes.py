"""What stands behind a triple (init_fn, apply_fn, kernel_fn): a tree of nodes, and one walk through it.

The walk takes shapes, arrays, flows or moments from leaf to leaf. Between `FanOut` and a fan-in they are in lists.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from widelimit.errors import InputError
from widelimit.model.arrays import Array, namespace
from widelimit.model.layers.base import Layer, named_layers
from widelimit.neural_tangents.arguments import Seed, is_tree
from widelimit.neural_tangents.layouts import Axes, Dims, Flow
from widelimit.neural_tangents.moments import Moments

NO_PARAMS = object()  # for a walk that reads none


@dataclass(frozen=True)
class At:
    """Where a walk is, and what it has for the node there."""

    place: str
    params: Any = NO_PARAMS
    seed: Seed | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # the keywords of the call
    traced: dict[int, dict[str, Array]] = field(default_factory=dict)  # fields that JAX traces, by their layer's id
    graphs: list[tuple[Any, Flow]] = field(default_factory=list)  # the leaves that read the pattern, with their inputs

    def traced_in(self, layers: Sequence[Layer], place: str) -> dict[str, Array]:
        """By their paths."""
        found = ((path, self.traced.get(id(layer), {})) for path, layer in named_layers(layers, place))
        return {f"{path}.{name}": value for path, fields in found for name, value in fields.items()}


@dataclass(frozen=True)
class Masked:
    """A finite network's tensor. `visible` has its shape, and is 1, or 0 where the values are masked and so are 0."""

    values: Array
    visible: Array | None = None

    def then(self, values: Array, carry: Callable[[Array], Array] = lambda visible: visible) -> "Masked":
        """`carry` takes the mask to the layer's output, or to something that broadcasts to that."""
        if self.visible is None:
            return Masked(values)
        visible = carry(self.visible)
        return Masked(values * visible, namespace(visible).broadcast_to(visible, values.shape))

    def usual(self, axes: Axes) -> "Masked":
        return Masked(axes.inward(self.values), None if self.visible is None else axes.inward(self.visible))


# What is done at a leaf: from it and its input, to its output and its new parameters.
Visit = Callable[["Leaf", Any, At], tuple[Any, Any]]


@dataclass(eq=False)
class Node:
    """By default it hands on its input."""

    name: str

    def walk(self, visit: Visit, x: Any, at: At) -> tuple[Any, Any]:
        """The output, and the parameters that the leaves give."""
        return x, ()

    def inputs(self, convert: Callable[[Any], Any], x: Any) -> Any:
        """Converts each of a user's inputs. Only the node can tell several inputs from one that is a list of rows."""
        return convert(x)

    def parts(self) -> Iterator["Node"]:
        yield self

    @property
    def hands_on(self) -> bool:
        return type(self) is Node


@dataclass(eq=False)
class Copies(Node):
    count: int

    def walk(self, visit: Visit, x: Any, at: At) -> tuple[Any, Any]:
        return [x] * self.count, ()


@dataclass(eq=False)
class Combination(Node):
    nodes: Sequence[Node]

    def parts(self) -> Iterator[Node]:
        for node in self.nodes:
            yield from node.parts()

    def _each(self, at: At, seeds: Callable[[Seed, int], Any]) -> Iterator[tuple[Node, At]]:
        count = len(self.nodes)
        params = [NO_PARAMS] * count if at.params is NO_PARAMS else at.params
        if not isinstance(params, list | tuple) or len(params) != count:
            raise InputError(f"{at.place}: expected a list of {count} params, as this network's init_fn gives")
        for index, (node, seed) in enumerate(zip(self.nodes, seeds(at.seed, count) if at.seed else [None] * count)):
            yield (
                node,
                dataclasses.replace(at, place=f"{at.place}[{index}].{node.name}", params=params[index], seed=seed),
            )


class Serial(Combination):
    def walk(self, visit: Visit, x: Any, at: At) -> tuple[Any, Any]:
        drawn = []
        for node, inner in self._each(at, Seed.in_turn):
            x, new = node.walk(visit, x, inner)
            drawn.append(new)
        return x, drawn

    def inputs(self, convert: Callable[[Any], Any], x: Any) -> Any:
        return next((node for node in self.nodes if not node.hands_on), Node("")).inputs(convert, x)

    @property
    def hands_on(self) -> bool:
        return all(node.hands_on for node in self.nodes)


class Parallel(Combination):
    def walk(self, visit: Visit, x: Any, at: At) -> tuple[Any, Any]:
        branches = zip(several(x, at.place, len(self.nodes)), self._each(at, Seed.split))
        outputs, drawn = zip(*(node.walk(visit, each, inner) for each, (node, inner) in branches))
        return type(x)(outputs), drawn

    def inputs(self, convert: Callable[[Any], Any], x: Any) -> Any:
        x = [None] * len(self.nodes) if x is None else several(x, self.name, len(self.nodes))
        return type(x)(node.inputs(convert, each) for node, each in zip(self.nodes, x))


class Leaf(Node):
    """A node that computes. Its arrays and shapes are in the user's layout."""

    def walk(self, visit: Visit, x: Any, at: At) -> tuple[Any, Any]:
        return visit(self, single(x, at.place), at)

    def expected_axes(self) -> Axes | None:
        """Of its input, if it says."""
        return getattr(self, "axes", None)

    def init(self, shape: Any, at: At) -> tuple[Dims, Any]:
        """The output's shape, and the parameters."""
        return shape, ()

    def apply(self, x: Any, at: At) -> Masked:
        raise NotImplementedError

    def translate(self, flow: Any, at: At) -> Flow:
        """It raises `NoNetwork` where only `carry` can give the kernel."""
        raise NotImplementedError

    def carry(self, moments: Any, at: At) -> Moments:
        flow = self.translate(moments.flow, at)
        layers = [value.layer for value in flow.value.history if value.layer]
        return moments.after(flow, at.place, at.traced_in(layers, at.place))


def single(inputs: Any, place: str) -> Any:
    if is_tree(inputs):
        raise InputError(f"{place}: it takes one input, and gets {len(inputs)}; put FanInSum or FanInConcat before it")
    return inputs


def several(inputs: Any, place: str, count: int | None = None) -> Any:
    if not is_tree(inputs) or len(inputs) != (count or len(inputs)):
        got = len(inputs) if is_tree(inputs) else 1
        raise InputError(f"{place}: it takes {count or 'several'} inputs, and gets {got}; put a FanOut before it")
    return inputs
