"""Each random layer's second moments on some images, from the limit's recursion."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from widelimit.kernels.by_layer.following import Follower, mean_weights, moments_of
from widelimit.kernels.dropout import check_masks
from widelimit.kernels.engines.reference.recursion import Kernels, Pairs, input_kernels, needs_full, own_pairs
from widelimit.kernels.engines.tiles import threads_within_memory
from widelimit.kernels.task import Task
from widelimit.model.items import check_packing, unpacked
from widelimit.model.network import Network
from widelimit.model.shapes import SMALLER_IMAGES
from widelimit.model.steps import Convolve, Step, random_steps, walk
from widelimit.support.memory import require_memory
from widelimit.support.progress import progress_counter
from widelimit.support.threads import map_on_threads, one_blas_thread, slices

LARGEST_OPTIONAL_TABLE = 2**20  # entries, where it serves only the correlation between positions
BATCH_ENTRIES = 2**18  # of one step's tables
PAIR_ENTRIES = 2**28  # of all steps' tables for all the pairs of different images
RESCALED_ENTRIES = 2**24  # of one step's tables for all the images, which pass together
LIVE_TABLES = 8
OR_SAMPLED = "or write it as a PyTorch module, whose limit is sampled in linear time"


class LayerMoments(NamedTuple):
    """Of one channel of each layer's output. What is not defined, or not known, is NaN."""

    variances: np.ndarray  # (layers, images): the mean over positions
    between_positions: np.ndarray  # (layers, images): the mean over pairs of different ones
    between_images: np.ndarray  # (layers, pairs): the mean over positions
    # The next three are (layers,), and are means over the images and the outputs.
    gradients: np.ndarray  # the squared length of an output's gradient in the layer's output
    sensitivities: np.ndarray  # that of its gradient in the layer's weights and bias, in units of their deviations
    tangents: np.ndarray  # the layer's part of the NTK's diagonal, with that of any gains and shifts after it


def all_pairs(images: int) -> np.ndarray:
    """(pairs, 2), in an order in which any first few hold all the images about equally often."""
    order = np.random.default_rng(0).permutation(images)
    places = sorted(itertools.combinations(range(images), 2), key=lambda at: min(at[1] - at[0], images + at[0] - at[1]))
    return order[np.array(places, int).reshape(-1, 2)]


class LayerRecursion:
    def __init__(self, net: Network, x: np.ndarray) -> None:
        task = Task.checked(net, x.shape[1:], "ntk", "float64")
        self.steps = task.steps
        self.layers = random_steps(self.steps)
        check_packing(self.steps, x)
        check_masks(self.steps, x)
        for check in net.image_checks:
            check(x, "nngp")
        self._pixels, self._weights, _ = unpacked(self.steps, x.reshape(*x.shape[:2], -1).astype(float))
        self._moments = moments_of(task)
        self._positions = np.array([self._pixels.shape[-1], *(step.positions for step in walk(self.steps))], float)
        self._needs_tables = needs_full(self.steps, False)[0]
        self.has_tables = self._needs_tables or self._positions.max() ** 2 <= LARGEST_OPTIONAL_TABLE
        self.entries = self._sizes(self.has_tables).sum()  # for one image
        affordable = int(PAIR_ENTRIES // self._sizes(self._needs_tables).sum())
        self.pairs = all_pairs(len(x))[: max(affordable, len(x))]

    def moments(self, threads: int | None) -> LayerMoments:
        count = len(self._pixels)
        held = 8 * (self.entries + LIVE_TABLES * self._sizes(self.has_tables).max())
        require_memory(held, "following each pair of positions through this network", f"{SMALLER_IMAGES}, {OR_SAMPLED}")
        threads = threads_within_memory(int(held), threads, "following the layers")
        advance = progress_counter("following the layers", count + len(self.pairs))

        def in_batches(work: Callable, items: np.ndarray, full: bool) -> list:
            batches = [items[part] for part in slices(len(items), int(BATCH_ENTRIES // self._sizes(full).max()) or 1)]
            results = []
            for batch, result in zip(batches, map_on_threads(work, batches, threads)):
                results.append(result)
                advance(len(batch))
            return results

        with one_blas_thread:
            forward, backward, owns = zip(*in_batches(self._each_alone, np.arange(count), self.has_tables))
            own = {step: np.concatenate([each[step] for each in owns]) for step in owns[0]}
            crossed = in_batches(lambda pairs: self._in_pairs(pairs, own), self.pairs, self._needs_tables)
        between_images = np.concatenate([np.empty((len(self.layers), 0)), *crossed], axis=1)
        variances, between_positions = np.concatenate(forward, axis=2)
        return LayerMoments(variances, between_positions, between_images, *np.sum(backward, axis=0) / count)

    @np.errstate(all="ignore")
    def factors(self, factor_of: Callable[[Convolve, float], float]) -> dict[Convolve, float]:
        """Each layer's Sigma in turn gets the factor that suits the variance that its weights give with none."""
        size = self._sizes(self._needs_tables).max()
        require_memory(8 * LIVE_TABLES * size, "following each pair of positions", SMALLER_IMAGES)
        images = spread_out(len(self._pixels), int(RESCALED_ENTRIES // size) or 1)
        found = {}

        def visit(step: Convolve, kernels: Kernels) -> Kernels:
            bias = step.bias_var * (np.eye(step.positions) if step.local and kernels.full else 1)
            of_weights = kernels._replace(nngp=kernels.nngp - bias)
            found[step] = factor_of(step, float(of_weights.narrowed(full=False).nngp.mean()))
            return kernels._replace(nngp=found[step] * of_weights.nngp + bias)

        own = {step: each[images] for step, each in self._weights.items()}
        follower = Follower(self._moments, own_pairs(self.steps, own), visit)
        follower.follow(self.steps, self._start(images, images, self._needs_tables), False)
        return found

    @np.errstate(all="ignore")
    def _each_alone(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[Step, np.ndarray]]:
        """The first two of `LayerMoments`, the sums of its last three, and what pairs need of each image."""
        seen = {}

        def visit(step: Convolve, kernels: Kernels) -> Kernels:
            traces = kernels.narrowed(full=False).nngp.sum(1)
            others = kernels.nngp.sum((1, 2)) - traces if kernels.full else np.nan * traces
            seen[step] = traces / step.positions, others / (step.positions * (step.positions - 1) or np.nan)
            return kernels

        own = {step: each[images] for step, each in self._weights.items()}
        follower = Follower(self._moments, own_pairs(self.steps, own), visit, retraces=True)
        output, back = follower.follow(self.steps, self._start(images, images, self.has_tables), self.has_tables)
        back(np.broadcast_to(mean_weights(self.steps[-1].positions, output.full), output.nngp.shape))
        tangents = _by_layer(self.steps, follower.tangents)
        sums = [[each[step] for step in self.layers] for each in (follower.gradients, follower.sensitivities, tangents)]
        own = {step: each.copy() for step, each in own.items()}  # a diagonal's view would keep its whole table
        return np.stack([seen[step] for step in self.layers], axis=1), np.array(sums), own

    @np.errstate(all="ignore")
    def _in_pairs(self, pairs: np.ndarray, own: dict[Step, np.ndarray]) -> np.ndarray:
        seen = {}

        def visit(step: Convolve, kernels: Kernels) -> Kernels:
            seen[step] = kernels.narrowed(full=False).nngp.mean(1)
            return kernels

        left, right = ({step: each[images] for step, each in own.items()} for images in pairs.T)
        follower = Follower(self._moments, Pairs.of(self.steps, left, right, same=False), visit)
        follower.follow(self.steps, self._start(pairs[:, 0], pairs[:, 1], self._needs_tables), False)
        return np.array([seen[step] for step in self.layers])

    def _start(self, first: np.ndarray, second: np.ndarray, full: bool) -> Kernels:
        return input_kernels(self._pixels[first], self._pixels[second], ntk=False, full=full)

    def _sizes(self, full: bool) -> np.ndarray:
        return self._positions**2 if full else self._positions


def spread_out(count: int, most: int) -> np.ndarray:
    """At most so many of the numbers below `count`, always the same ones, and in no step with any order of classes."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def _by_layer(steps: Sequence[Step], tangents: dict[Step, float]) -> dict[Step, float]:
    totals: dict[Step, float] = defaultdict(float)
    layer = random_steps(steps)[0]
    for step in walk(steps):
        layer = step if isinstance(step, Convolve) else layer
        totals[layer] += tangents[step]
    return totals
