"""Each random layer's second moments in a widened module, from passes forward and back.

The way back starts from a random sign for each output. So the squared length of a gradient is, on average, the sum of
those of all the outputs on all the images, and one pass serves every layer.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from widelimit.frontends.pytorch.calls import Call
from widelimit.frontends.pytorch.probe import seeded
from widelimit.frontends.pytorch.tangents import signs, transformable
from widelimit.frontends.pytorch.wide.laws import Streams
from widelimit.frontends.pytorch.wide.network import WideNetwork
from widelimit.frontends.pytorch.wide.plan import channel_axis, is_random_layer
from widelimit.frontends.pytorch.wide.running import Copies, Pass
from widelimit.frontends.pytorch.wide.widening import WORKING_BYTES, power_of_two, student_factor
from widelimit.kernels.by_layer.moments import LayerMoments
from widelimit.support.memory import require_memory
from widelimit.support.progress import progress_counter

WIDTH = 512
WIDTH_PER_LAYER = 16  # in a deep module, as a finite width's bias grows with the depth
RUNS = 16
HELD_PER_VALUE = 3  # for the way back


@dataclass
class _WatchedPass(Pass):
    """It keeps each random layer's output, and all that is trained with the number of the layer that it follows."""

    outputs: dict[Call, Tensor] = field(default_factory=dict)
    leaves: dict[int, tuple[Tensor, float, int]] = field(default_factory=dict)  # by the stream, which ties share
    _begun: int = 0

    def _result(self, call: Call) -> Tensor | Copies:
        self._begun += is_random_layer(call)
        result = super()._result(call)
        if not is_random_layer(call) or not isinstance(result, Copies):
            return result
        self.outputs[call] = result.values if result.values.requires_grad else result.values.requires_grad_()
        return Copies(result.values.clone())  # as the module may yet change it in place

    def _trained(self, streams: Streams, values: Tensor, rate: float) -> Tensor:
        if streams.tangent not in self.leaves:
            self.leaves[streams.tangent] = values.requires_grad_(), rate, max(self._begun - 1, 0)
        return self.leaves[streams.tangent][0]


class SampledLayers:
    """Of a `network` whose images pass as one batch. `pairs` of them are (pairs, 2)."""

    def __init__(self, network: WideNetwork, pairs: np.ndarray) -> None:
        self._network, self._pairs = network, pairs
        self.layers = [call for call in network.calls if is_random_layer(call)]
        size = HELD_PER_VALUE * network.images.element_size() * sum(call.values for call in network.calls)
        require_memory(2 * size, "the way back through a wide copy of this module", "use fewer or smaller images")
        wanted = max(WIDTH, WIDTH_PER_LAYER * len(self.layers)) / network.width
        self._copies = power_of_two(min(2 * wanted, max(WORKING_BYTES / size, 2)))
        self.width = self._copies * network.width

    @np.errstate(all="ignore")
    def moments(self, rng: np.random.Generator) -> tuple[LayerMoments, LayerMoments]:
        """Their means; and the standard errors of their means over the images or pairs, which are (layers,)."""
        runs = []
        advance = progress_counter("following the layers", RUNS)
        for _ in range(RUNS):
            with seeded(rng), torch.enable_grad(), transformable():
                runs.append(self._run(int(rng.integers(2**63))))
            advance(1)
        by_field = [np.array(each) for each in zip(*runs)]
        means = [each.sum(2) / each.shape[2] if each.ndim == 3 else each for each in by_field]
        errors = (each.std(0, ddof=1) / math.sqrt(RUNS) * student_factor(RUNS) for each in means)
        return LayerMoments(*(each.mean(0) for each in by_field)), LayerMoments(*errors)

    def _run(self, seed: int) -> list[np.ndarray]:
        network = self._network
        watched = _WatchedPass(network.plan, network.planned, self._copies, network.repeats, False, seed)
        output = watched.output(network.calls, network.images)
        leaves, rates, owners = zip(*watched.leaves.values()) if watched.leaves else ((), (), ())
        values = [watched.outputs[call] for call in self.layers]
        cotangent = signs(output.shape, None, output) / math.sqrt(output.numel())
        gradients = torch.autograd.grad(output, [*values, *leaves], cotangent, materialize_grads=True)
        of_leaves = [rate**2 * _squared_length(each) for rate, each in zip(rates, gradients[len(values) :])]
        tangents = np.bincount(np.array(owners, int), of_leaves, minlength=len(values))
        by_layer = zip(*map(self._of_layer, self.layers, values, gradients))
        return [*map(np.array, by_layer), tangents]

    @torch.no_grad()
    def _of_layer(self, call: Call, values: Tensor, gradient: Tensor) -> tuple:
        """All of `LayerMoments` but the tangents."""
        planned, count = self._network.planned[call], len(self._network.images)
        channels = channel_axis(call)
        images = _image_axis(call.shape, planned.shape, count, channels)
        order = [0, 1 + channels, *([] if images is None else [1 + images])]
        rows = len(values) * call.shape[channels], 1 if images is None else count, -1
        h, g = (each.movedim(order, list(range(len(order)))).reshape(rows).double() for each in (values, gradient))
        channels_in_all, _, positions = h.shape
        gram = (h @ h.mT).mean(0).cpu().numpy() / positions
        squared_sums = h.sum(2).square().mean(0).cpu().numpy() / positions
        between_positions = (squared_sums - gram.diagonal()) / (positions - 1 or np.nan)
        # Another copy's channel stands for this one with new weights.
        changes = (g * h.roll(channels_in_all // 2, 0)).sum((1, 2))
        backward = _squared_length(g), _squared_length(changes)
        if images is None:
            return np.full(count, gram.item()), np.full(count, np.nan), np.full(len(self._pairs), np.nan), *backward
        return gram.diagonal(), between_positions, gram[*self._pairs.T], *backward


def _image_axis(shape: tuple[int, ...], trial_shape: tuple[int, ...], images: int, channels: int) -> int | None:
    """None if the images share theirs with positions."""
    changed = [axis for axis, lengths in enumerate(zip(shape, trial_shape)) if len(set(lengths)) > 1]
    return next((axis for axis in changed or range(len(shape)) if shape[axis] == images and axis != channels), None)


def _squared_length(tensor: Tensor) -> float:
    return torch.linalg.vector_norm(tensor, dtype=torch.float64).item() ** 2
