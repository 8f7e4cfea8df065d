"""From a network's steps to the nodes of the bounds, or to the reason that no bound applies."""

from collections.abc import Sequence
from typing import NamedTuple, assert_never

from widelimit.model.activations.rectifiers import Identity
from widelimit.model.steps import (
    Activate,
    Add,
    Average,
    Convolve,
    Drop,
    Gate,
    Join,
    Multiply,
    Normalise,
    Resample,
    SequenceStep,
    Step,
    Unroll,
)
from widelimit.width.bounds.scope import Unproved, checked_lipschitz
from widelimit.width.bounds.stages import Fixed, Node, Pooled, Stage, Summed

UNPROVED = {
    Join: "a concatenation",
    Unroll: "a Flatten",
    Normalise: "a LayerNorm",
    Drop: "a Dropout",
    Convolve: "a ConvLocal, or a Conv with groups or depthwise filters",
    Resample: "a Resize",
    Gate: "a Product",
    SequenceStep: "a mask, a graph, a linear map or attention",
}


class _Tensor(NamedTuple):
    """A node or the images, and what has followed."""

    node: Node | None
    activate: Activate | None = None
    pools: tuple[Fixed, ...] = ()
    is_own: bool = False  # whether the node is a stage that no other branch reads

    @property
    def non_gaussian_origin(self) -> str | None:
        if self.activate:
            return f"the activation at {self.activate.path}"
        return None if self.node else "the images"


class Graph:
    """The bounds take random layers, pooling, Lipschitz activations, and sums of Gaussian branches.

    Each node comes after those that it reads, and the last is the output. There are none where no bound applies.
    """

    def __init__(self, steps: Sequence[Step], images: int) -> None:
        self._images = images
        self.nodes: list[Node] = []
        self.reason: str | None = None  # why no bound applies; or, with nodes, why Theorem 2.1 does not
        try:
            output = self._follow(steps, _Tensor(None))
            if origin := output.non_gaussian_origin:
                raise Unproved(f"no random layer follows {origin}, so the limit is not Gaussian")
            self._as_node(output)
        except Unproved as obstacle:
            self.nodes = []
            self.reason = str(obstacle)

    def _follow(self, steps: Sequence[Step], tensor: _Tensor) -> _Tensor:
        for step in steps:
            match step:
                case Average():
                    self._beyond_theorem(step, "is a pooling layer", "; it does cover mean_pool correlation")
                    tensor = _pooled(tensor, step)
                case Multiply():
                    self._beyond_theorem(step, "multiplies by a constant", "; weight_var can do the same")
                    tensor = _pooled(tensor, step)
                case Activate():
                    checked_lipschitz(step.path, step.activation)
                    tensor = _Tensor(self._as_node(tensor), step)
                case Convolve() if not step.local and step.mixes_all_channels:
                    if step.window.is_transposed:
                        self._beyond_theorem(step, "is a transposed convolution")
                    linear = Identity() if tensor.node else None  # the images have no activation
                    activation = tensor.activate.activation if tensor.activate else linear
                    self.nodes.append(Stage(step, activation, self._images, list(tensor.pools), previous=tensor.node))
                    tensor = _Tensor(self.nodes[-1], is_own=True)
                case Add():
                    self._beyond_theorem(step, "is a residual sum")
                    shared = tensor._replace(is_own=False)
                    self.nodes.append(Summed([self._branch(step, name, shared) for name in step.branches]))
                    tensor = _Tensor(self.nodes[-1])
                case Convolve() | Unroll() | Normalise() | Drop() | Join() | Resample() | Gate() | SequenceStep():
                    name = next(name for kind, name in UNPROVED.items() if isinstance(step, kind))
                    raise Unproved(f"{step.path} is {name}, for which no bound is proved; the bracket still applies")
                case _:
                    assert_never(step)
        return tensor

    def _branch(self, step: Add, name: str, start: _Tensor) -> Node:
        end = self._follow(step.branches[name], start)
        if origin := end.non_gaussian_origin:
            raise Unproved(
                f"{step.path} is a residual sum whose {name} hands on {origin}, and a bound is proved only where each "
                "branch leads back to a random layer"
            )
        return self._as_node(end)

    def _as_node(self, tensor: _Tensor) -> Node:
        assert tensor.node and not tensor.activate
        if not tensor.pools:
            return tensor.node
        self.nodes.append(Pooled(tensor.node, list(tensor.pools), self._images))
        return self.nodes[-1]

    def _beyond_theorem(self, step: Step, what: str, remedy: str = "") -> None:
        self.reason = self.reason or f"{step.path} {what}, which Theorem 2.1 lacks{remedy}"


def _pooled(tensor: _Tensor, step: Fixed) -> _Tensor:
    if not tensor.is_own:
        return tensor._replace(pools=(*tensor.pools, step))
    assert isinstance(tensor.node, Stage)
    tensor.node.after.append(step)
    return tensor
