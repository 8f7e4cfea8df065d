"""What the reverse pass must know of the forward one. It stores no tape: it replays one group through one run."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from widelimit.kernels.engines.fused.planning.layout import Run
from widelimit.kernels.engines.fused.planning.nodes import Contraction, Filter, Gating, Node, is_activated
from widelimit.model.steps import Convolve


class Replay(NamedTuple):
    differentiated: set[Node]  # whose weights or bias have a gradient
    replayed: set[Node]  # made again, just before their run goes in reverse
    checkpoints: set[Node]  # kept whole from a first forward pass, as another run reads them


def plan_replay(runs: Sequence[Run], steps: Collection[Convolve]) -> Replay:
    """A linear node with constant weights goes in reverse without any value, and asks for none."""
    replay = Replay(set(), set(), set())
    for run in runs:
        members = set(run)
        for node in reversed(run):
            if isinstance(node, Filter | Contraction) and node.weights.step in steps:
                replay.differentiated.add(node)
            if (
                is_activated(node)
                or isinstance(node, Gating)
                or node in replay.differentiated
                or node in replay.replayed
            ):
                replay.replayed.update(members.intersection(node.inputs))
                replay.checkpoints.update(set(node.inputs) - members)
    return replay
