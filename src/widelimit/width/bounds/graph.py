"""From a network's steps to the nodes of the bounds."""

from collections.abc import Sequence
from typing import NamedTuple, assert_never

import numpy as np

from widelimit.errors import InputError
from widelimit.model.activations.rectifiers import Identity
from widelimit.model.nonlinearity import Nonlinearity
from widelimit.model.steps import (
    Activate,
    Add,
    Average,
    Convolve,
    Drop,
    Join,
    Multiply,
    Normalise,
    Step,
    Unroll,
    transported,
)
from widelimit.width.bounds.scope import bound_obstacle, check_size
from widelimit.width.bounds.stages import Fixed, Node, Pooled, Stage, Summed, entrywise


class _Tensor(NamedTuple):
    """A node or the images, and what has followed."""

    node: Node | None
    activation: Nonlinearity | None = None
    pools: tuple[Fixed, ...] = ()
    is_own: bool = False  # whether the node is a stage that no other branch reads


def split_into_nodes(steps: Sequence[Step], x: np.ndarray) -> list[Node]:
    """For steps without an obstacle. Each node comes after those that it reads, and the last is the output."""
    check_size(steps, x)
    graph = _Graph(len(x))
    graph.as_node(graph.follow(steps, _Tensor(None)))
    pixels = x.reshape(*x.shape[:2], -1).swapaxes(0, 1).reshape(x.shape[1], -1).astype(float)
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            match node:
                case Stage():
                    _start(node, pixels)
                case Pooled():
                    node.kernel = transported(node.pools, node.previous.kernel, len(x))
                case Summed():
                    node.kernel = np.sum([branch.kernel for branch in node.branches], 0)
                case _:
                    assert_never(node)
    return graph.nodes


class _Graph:
    def __init__(self, images: int) -> None:
        self._images = images
        self.nodes: list[Node] = []

    def follow(self, steps: Sequence[Step], tensor: _Tensor) -> _Tensor:
        for step in steps:
            match step:
                case Average() | Multiply() if tensor.is_own:
                    assert isinstance(tensor.node, Stage)
                    tensor.node.after.append(step)
                case Average() | Multiply():
                    tensor = tensor._replace(pools=(*tensor.pools, step))
                case Activate():
                    tensor = _Tensor(self.as_node(tensor), step.activation)
                case Convolve():
                    activation = (tensor.activation or Identity()) if tensor.node else None
                    self.nodes.append(Stage(step, activation, self._images, list(tensor.pools), previous=tensor.node))
                    tensor = _Tensor(self.nodes[-1], is_own=True)
                case Add():
                    shared = tensor._replace(is_own=False)
                    branches = [self.as_node(self.follow(branch, shared)) for branch in step.branches.values()]
                    self.nodes.append(Summed(branches))
                    tensor = _Tensor(self.nodes[-1])
                case Unroll() | Normalise() | Drop() | Join():
                    raise InputError(bound_obstacle([step]))
                case _:
                    assert_never(step)
        return tensor

    def as_node(self, tensor: _Tensor) -> Node:
        assert tensor.node and not tensor.activation
        if not tensor.pools:
            return tensor.node
        self.nodes.append(Pooled(tensor.node, list(tensor.pools)))
        return self.nodes[-1]


def _start(stage: Stage, pixels: np.ndarray) -> None:
    if stage.activation and stage.previous:
        stage.start(entrywise(stage.activation.moment, stage.previous.kernel))
    else:
        stage.start(pixels.T @ pixels / len(pixels))
    if 0 < np.abs(stage.kernel).max() < 1e-140:
        raise InputError(f"{stage.conv.path}: the fourth moments underflow; scale the images or weight_var up")
    if not np.abs(stage.kernel).max() < 1e150:
        raise InputError(f"{stage.conv.path}: the fourth moments overflow; scale the images or weight_var down")
