"""From steps to nodes. Activations and sums join the filter before them wherever they can.

A tap or an offset whose weight is exactly 0 is left out, and with it all the work that only it would need.
"""

import dataclasses
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar, assert_never

import numpy as np

from widelimit.kernels.engines.fused.planning.inputs import InputRoute, input_route
from widelimit.kernels.engines.fused.planning.nodes import (
    Borrowed,
    Contraction,
    Filter,
    Gating,
    Mixing,
    Node,
    Pixels,
    Resampling,
    Weights,
    is_activated,
)
from widelimit.kernels.engines.fused.planning.taps import (
    aligned_taps,
    entries_by_axis,
    one_pair_for_each_offset,
    paired_taps,
    planar,
    separated,
    taps_by_gain,
)
from widelimit.kernels.engines.fused.scope import WEIGHER, FusedActivation, normaliser
from widelimit.kernels.task import Task
from widelimit.model.interpolation import over_axes
from widelimit.model.means import steps_with_means
from widelimit.model.patches import Axis, Window
from widelimit.model.prior import Explicit, Stationary, lag_indices
from widelimit.model.steps import (
    Activate,
    Add,
    Attend,
    Average,
    Convolve,
    Drop,
    Embed,
    Gate,
    Join,
    Mix,
    Multiply,
    Normalise,
    Resample,
    Step,
    Unpack,
    Unroll,
    Weigh,
    outer_product,
)

NewNode = TypeVar("NewNode", Filter, Contraction, Resampling, Gating, Mixing)
Activations = Mapping[Activate, FusedActivation]
FLOAT64 = np.empty(0)  # the kind of array in which priors give their weights


class Tables(NamedTuple):
    """The nodes that hold a tensor's second moments, and the products of its means where those matter and are not 0."""

    moments: Node
    means: Node | None = None


def build_graph(
    task: Task, activations: Activations, with_itself: bool, differentiated: Collection[Convolve] = ()
) -> list[Node]:
    """Nodes in the order of evaluation. The last holds the kernel.

    Dropout shows only in the graph of an image `with_itself`. Both graphs lay out their variances alike.
    """
    route = input_route(task)
    spatial = () if route is InputRoute.FLATTENED else task.pixel_shape[1:]
    pixels = Pixels(_planar_shape(spatial), share=1 / task.pixel_shape[0], from_blas=route is not InputRoute.LANES)
    graph = _Graph(pixels, activations, with_itself, task.kind == "ntk", differentiated, steps_with_means(task.steps))
    if task.readouts:
        features = graph.chain(task.steps[:-1], Tables(pixels)).moments
        step = task.readout_steps[0]
        readouts = graph.copy(graph.contraction(features, task.readout_steps), step)
        graph.with_tangent_share(readouts, features, step, copies=len(task.readouts))
    else:
        graph.chain(task.steps, Tables(pixels))
    return graph.nodes


class _Graph:
    """Each method appends nodes, and returns the one that holds its result."""

    def __init__(
        self,
        pixels: Pixels,
        activations: Activations,
        with_itself: bool,
        has_ntk: bool,
        differentiated: Collection[Convolve],
        with_means: Collection[Step],
    ) -> None:
        self.nodes: list[Node] = [pixels]
        self._activations = activations
        self._with_itself = with_itself
        self._has_ntk = has_ntk
        self._differentiated = differentiated
        self._with_means = with_means

    def chain(self, steps: Sequence[Step], start: Tables) -> Tables:
        node, means = start
        for step in steps:
            match step:
                case Convolve():
                    node, means = self.convolution(node, step), None
                    if step.local:
                        node = self.diagonal(node, 1.0)
                case Average() | Resample() | Multiply() | Weigh() | Mix():
                    means = self.fixed_map(means, step) if means and step in self._with_means else None
                    node = self.fixed_map(node, step)
                    if isinstance(step, Multiply) and step.tangent_share:
                        assert isinstance(node, Filter)
                        node.tangent_terms = step.tangent_share
                case Unroll():
                    node = self.diagonal_mean(node, step.window)
                case Activate():
                    node, means = self.activation(node, step, shared=start.moments)
                case Normalise():
                    node, means = self.normalisation(Tables(node, means), step, shared=start.moments)
                case Drop():
                    if self._with_itself:
                        node = self.diagonal(node, step.excess, shortcut=node)
                case Add() | Join():
                    node, means = self.sum_of_branches(Tables(node, means), step)
                case Gate():
                    node, means = self.product_of_branches(Tables(node, means), step)
                case Unpack():
                    pass
                case Embed() | Attend():
                    raise AssertionError(f"{step.path}: the engine's scope has no attention")
                case _:
                    assert_never(step)
        return Tables(node, means)

    def open_filter(self, node: Node, shared: Node) -> Filter:
        """The node itself if more work can join it, or else a copy. Another branch may want `shared` as it is."""
        if isinstance(node, Filter) and node is not shared and not is_activated(node):
            return node
        return self.copy(node)

    def activation(self, source: Node, step: Activate, shared: Node) -> Tables:
        routine = self._activations[step]
        node = self.reading_variances(source, step, routine, shared)
        means = None
        if step in self._with_means:
            uncorrelated = self.activated_like(node, self.scaled(node, 0.0))
            means = self.scaled(uncorrelated, *routine.after)
        return Tables(self.scaled(node, *routine.after), means)

    def reading_variances(self, source: Node, step: Step, routine: FusedActivation, shared: Node) -> Filter:
        node = self.open_filter(source, shared)
        node.activation = routine
        node.reader = step
        return node

    def activated_like(self, model: Filter, node: Node) -> Node:
        """A new filter gets the model's activation, with the model's variances."""
        assert isinstance(node, Filter)
        node.activation = model.activation
        node.borrowed = model.borrowed or Borrowed(model, (np.arange(model.shape[0]), np.arange(model.shape[1])))
        return node

    def normalisation(self, source: Tables, step: Normalise, shared: Node) -> Tables:
        node, means = source
        if means and step.centres:
            difference = self.copy(means)
            difference.weights, difference.shortcut = Weights(-np.ones((1, 1))), node
            node, means = difference, None
        keeps_means = means is not None and step in self._with_means
        if step.pooled_positions == 1:  # a node that lends its variances must lie in the run that borrows them
            node = self.reading_variances(node, step, normaliser(step), node if keeps_means else shared)
        else:
            node = self.pooled_normalisation(node, step)
        return Tables(node, self.activated_like(node, self.copy(means)) if means and keeps_means else None)

    def pooled_normalisation(self, source: Node, step: Normalise) -> Filter:
        """One node pools the variances and records them, and nothing reads its table. The next reads that record."""
        axes = [Axis(n, size=n) if at in step.axes else Axis(n, size=1, outputs=n) for at, n in enumerate(step.spatial)]
        window = Window(tuple(axes))
        pooled = self.diagonal_mean(source, window)
        vertical, horizontal = (
            np.broadcast_to(np.arange(part.outputs).reshape(part.output_shape), [axis.length for axis in part.axes])
            for part in planar(window)
        )
        node = self.copy(source)
        node.activation = pooled.activation = normaliser(step)
        pooled.reader = step
        node.borrowed = Borrowed(pooled, (vertical.ravel(), horizontal.ravel()))
        return node

    def sum_of_branches(self, source: Tables, step: Add | Join) -> Tables:
        """From the last to the first: each branch's last filter takes the sum so far as its shortcut."""
        *others, (last, last_share) = zip(step.branches.values(), step.shares)
        total, means = self.chain(last, source)
        total = self.scaled(total, last_share)
        for branch, share in reversed(others):
            end = self.chain(branch, source)
            node = self.open_filter(self.scaled(end.moments, share), shared=source.moments)
            if node.shortcut:
                node = self.copy(node)
            node.shortcut = total
            total, means = node, means or end.means
        return Tables(total, means)

    def product_of_branches(self, source: Tables, step: Gate) -> Tables:
        def product(nodes: Sequence[Node]) -> Node:
            return functools.reduce(lambda first, second: self.add(Gating((first, second))), nodes)

        ends = [self.chain(branch, source) for branch in step.branches.values()]
        means = [end.means for end in ends if end.means]
        of_means = product(means) if len(means) == len(ends) and step in self._with_means else None
        return Tables(product([end.moments for end in ends]), of_means)

    def fixed_map(self, source: Node, step: Average | Resample | Multiply | Weigh | Mix) -> Node:
        if isinstance(step, Weigh):  # as a normalisation whose inverse deviations are given
            return self.reading_variances(source, step, WEIGHER, shared=source)
        if isinstance(step, Mix):
            return self.add(Mixing(source, _planar_shape(step.spatial), step))
        if isinstance(step, Resample):
            return self.add(Resampling(source, (over_axes(step.axes[:-1]), over_axes(step.axes[-1:]))))
        return self.average(source, step.window) if isinstance(step, Average) else self.product(source, step)

    def convolution(self, source: Node, step: Convolve) -> Node:
        if not step.prior.independent:
            return self.with_tangent_share(self.correlated_convolution(source, step), source, step)
        node = self.aligned_sum(source, step.window)
        node.weights = _weights(step, np.zeros((1, 1), int))
        node.tangent_terms = _tangent_terms(step)
        return node

    def aligned_sum(self, source: Node, window: Window) -> Filter:
        is_flattened = math.prod(source.shape) < window.inputs  # then the input has summed the patch
        *leading, last = separated(Window(()) if is_flattened else window)
        for each in leading:
            source = self.add(Filter(source, aligned_taps(each)))
        return self.add(Filter(source, aligned_taps(last)))

    def with_tangent_share(self, node: Node, source: Node, step: Convolve, copies: int = 1) -> Node:
        """In the standard parameterisation, the share of correlated weights is a sum that `node` has not made."""
        if step.tangent_share is None or not self._has_ntk:
            return node
        share = self.aligned_sum(source, step.window)
        if copies > 1:  # side by side, as the readouts are
            share = self.add(Filter(share, aligned_taps(Window((Axis(1, size=1, outputs=copies, stride=0),)))))
        share.weights = Weights(np.zeros((1, 1)))
        share.tangent_terms = _tangent_terms(step)
        share.shortcut = node
        return share

    def correlated_convolution(self, source: Node, step: Convolve) -> Node:
        if step.window.covers_input:
            return self.copy(self.contraction(source, [step]), step)
        vertical, horizontal = planar(step.window)
        if isinstance(step.prior, Stationary):  # taps that are equally far apart share their weights
            classes = [lag_indices(window.size) for window in (vertical, horizontal)]
            entries = np.arange(step.window.offsets).reshape(vertical.offsets, horizontal.offsets)
        else:
            classes = [np.arange(window.offsets**2) for window in (vertical, horizontal)]
            entries = entries_by_axis(vertical.offsets, horizontal.offsets)
        rows, columns = self._carrying_weight([step], entries)
        taps = paired_taps(vertical, classes[0], rows), paired_taps(horizontal, classes[1], columns)
        return self.add(Filter(source, taps, _weights(step, entries[np.ix_(rows, columns)]), mixes_offsets=True))

    def average(self, source: Node, window: Window) -> Node:
        share = 1 / window.offsets**2
        if window.covers_input:
            rows, columns = (one_pair_for_each_offset(part.size)[0] for part in planar(window))
            weights = Weights(np.full((1, len(rows), len(columns)), share))
            return self.add(Contraction(self.plane_sums(source, window), weights, (rows, columns)))
        vertical, horizontal = (paired_taps(part, np.zeros(part.offsets**2, int), [0]) for part in planar(window))
        return self.add(Filter(source, (vertical, horizontal), Weights(np.full((1, 1), share)), mixes_offsets=True))

    def contraction(self, source: Node, steps: Sequence[Convolve]) -> Node:
        """The sum of Sigma[p, p'] source[p, p'] over the whole feature map, for each step."""
        height, width = source.shape
        window = steps[0].window
        if isinstance(steps[0].prior, Explicit):
            row_pairs = np.arange(height**2)
            column_pairs = np.arange(width**2)
            entries = entries_by_axis(height, width)
        else:
            source = self.plane_sums(source, window)
            row_pairs, row_lags = one_pair_for_each_offset(window.size[:-1])
            column_pairs, column_lags = one_pair_for_each_offset(window.size[-1:])
            entries = row_lags[:, None] * width + column_lags
        rows, columns = self._carrying_weight(steps, entries)
        entries = entries[np.ix_(rows, columns)]
        values = np.stack([_weights(step, entries).values for step in steps])
        weights = Weights(values, steps[0], entries[None]) if len(steps) == 1 else Weights(values)
        return self.add(Contraction(source, weights, (row_pairs[rows], column_pairs[columns])))

    def plane_sums(self, source: Node, covering: Window) -> Filter:
        """All that stationary weights need: a filter as large as the map, to be read at one pair for each offset."""
        sliding = Window(tuple(Axis(length, size=length, outputs=length) for length in covering.size))
        return self.add(Filter(source, aligned_taps(sliding)))

    def diagonal_mean(self, source: Node, window: Window) -> Filter:
        return self.add(Filter(source, aligned_taps(window), Weights(np.full((1, 1), 1 / window.offsets))))

    def diagonal(self, source: Node, weight: float, shortcut: Node | None = None) -> Filter:
        """The entries of each position with itself, and zeros between different ones."""
        vertical, horizontal = (
            dataclasses.replace(taps, mask=np.equal) for taps in aligned_taps(Window.unchanging(source.shape))
        )
        return self.add(Filter(source, (vertical, horizontal), Weights(np.full((1, 1), weight)), shortcut=shortcut))

    def product(self, source: Node, step: Multiply) -> Node:
        if not step.along_axes:
            return self.scaled(source, step.factor**2, is_kept=step.tangent_share is not None)
        vertical, row_gains = taps_by_gain(outer_product(step.along_axes[:-1]))
        horizontal, column_gains = taps_by_gain(step.along_axes[-1])
        weights = Weights(step.factor**2 * np.outer(row_gains, column_gains))
        return self.add(Filter(source, (vertical, horizontal), weights))

    def scaled(self, source: Node, weight: float, constant: float = 0.0, is_kept: bool = False) -> Node:
        if weight == 1 and not constant and not is_kept:
            return source
        node = self.copy(source)
        node.weights = Weights(np.full((1, 1), weight))
        node.constant = constant
        return node

    def copy(self, source: Node, step: Convolve | None = None) -> Filter:
        """With the step's bias, and its share of the NTK."""
        return self.add(Filter(source, aligned_taps(Window.unchanging(source.shape)), Weights(np.ones((1, 1)), step)))

    def add(self, node: NewNode) -> NewNode:
        self.nodes.append(node)
        return node

    def _carrying_weight(self, steps: Sequence[Convolve], entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of `entries` that matter. A weight of 0 does, if its gradient need not be 0."""
        matters = np.zeros(entries.shape, bool)
        matters[0, 0] = True
        for step in steps:
            if isinstance(step.prior, Stationary):
                matters |= dataclasses.replace(step.prior, weight_var=1.0).entries(FLOAT64)[entries] != 0
            else:
                matters |= (step.prior.entries(FLOAT64)[entries] != 0) | (step in self._differentiated)
        return np.flatnonzero(matters.any(1)), np.flatnonzero(matters.any(0))


def _planar_shape(spatial: Sequence[int]) -> tuple[int, int]:
    return math.prod(spatial[:-1]), math.prod(spatial[-1:])


def _weights(step: Convolve, entries: np.ndarray) -> Weights:
    return Weights(step.prior.entries(FLOAT64)[entries], step, entries)


def _tangent_terms(step: Convolve) -> tuple[float, float]:
    share = step.tangent_share
    return (0.0, 0.0) if share is None else (share.fan_in / step.window.offsets, share.bias)
