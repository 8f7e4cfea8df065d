"""From steps to nodes. Activations and sums join the filter before them wherever they can.

A tap or an offset whose weight is exactly 0 is left out, and with it all the work that only it would need.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar, assert_never

import numpy as np

from widelimit.engines.fused.planning.inputs import InputRoute, input_route
from widelimit.engines.fused.planning.nodes import Contraction, Filter, Node, Pixels, Taps, Weights, is_activated
from widelimit.engines.fused.schema import TAPS
from widelimit.engines.fused.scope import FusedActivation
from widelimit.engines.task import Task
from widelimit.model.patches import Axis, Window
from widelimit.model.prior import Explicit, Stationary, lag_indices
from widelimit.model.shapes import Shape
from widelimit.model.steps import Activate, Add, Average, Convolve, Step

NewNode = TypeVar("NewNode", Filter, Contraction)
Activations = Mapping[Activate, FusedActivation]
FLOAT64 = np.empty(0)  # the kind of array in which priors give their weights


def build_graph(task: Task, activations: Activations, differentiated: Collection[Convolve] = ()) -> list[Node]:
    """Nodes in the order of evaluation. The last holds the kernel."""
    route = input_route(task)
    spatial = () if route is InputRoute.FLATTENED else task.shape[1:]
    height, width = (window.outputs for window in _planar(Window.unchanging(spatial)))
    pixels = Pixels((height, width), share=1 / task.shape[0], from_blas=route is not InputRoute.LANES)
    graph = _Graph(pixels, activations, differentiated)
    if task.readouts:
        features = graph.chain(task.steps[:-1], pixels)
        graph.copy(graph.contraction(features, task.readout_steps), task.readout_steps[0])
    else:
        graph.chain(task.steps, pixels)
    return graph.nodes


class _Graph:
    """Each method appends nodes, and returns the one that holds its result."""

    def __init__(self, pixels: Pixels, activations: Activations, differentiated: Collection[Convolve]) -> None:
        self.nodes: list[Node] = [pixels]
        self._activations = activations
        self._differentiated = differentiated

    def chain(self, steps: Sequence[Step], start: Node) -> Node:
        node = start
        for step in steps:
            match step:
                case Convolve():
                    node = self.convolution(node, step)
                case Average():
                    node = self.average(node, step.window)
                case Activate():
                    node = self.open_filter(node, shared=start)
                    node.activation = self._activations[step]
                case Add():
                    node = self.sum_of_branches(node, list(step.branches.values()))
                case _:
                    assert_never(step)
        return node

    def open_filter(self, node: Node, shared: Node) -> Filter:
        """The node itself if more work can join it, or else a copy. Another branch may want `shared` as it is."""
        if isinstance(node, Filter) and node is not shared and not is_activated(node):
            return node
        return self.copy(node)

    def sum_of_branches(self, source: Node, branches: Sequence[Sequence[Step]]) -> Node:
        """From the last to the first: each branch's last filter takes the sum so far as its shortcut."""
        total = self.chain(branches[-1], source)
        for branch in reversed(branches[:-1]):
            node = self.open_filter(self.chain(branch, source), shared=source)
            if node.shortcut:
                node = self.copy(node)
            node.shortcut = total
            total = node
        return total

    def convolution(self, source: Node, step: Convolve) -> Node:
        if step.prior.independent:
            is_flattened = math.prod(source.shape) < step.window.inputs  # then the input has summed the patch
            *leading, last = _separated(Window(()) if is_flattened else step.window)
            for window in leading:
                source = self.add(Filter(source, _aligned(window)))
            return self.add(Filter(source, _aligned(last), _weights(step, np.zeros((1, 1), int))))
        if step.window.covers_input:
            return self.copy(self.contraction(source, [step]), step)
        vertical, horizontal = _planar(step.window)
        if isinstance(step.prior, Stationary):  # taps that are equally far apart share their weights
            classes = [lag_indices(window.size) for window in (vertical, horizontal)]
            entries = np.arange(step.window.offsets).reshape(vertical.offsets, horizontal.offsets)
        else:
            classes = [np.arange(window.offsets**2) for window in (vertical, horizontal)]
            entries = _by_axis(vertical.offsets, horizontal.offsets)
        rows, columns = self._carrying_weight([step], entries)
        taps = _paired(vertical, classes[0], rows), _paired(horizontal, classes[1], columns)
        return self.add(Filter(source, taps, _weights(step, entries[np.ix_(rows, columns)]), mixes_offsets=True))

    def average(self, source: Node, window: Window) -> Node:
        share = 1 / window.offsets**2
        if window.covers_input:
            rows, columns = (_one_pair_for_each_offset(part.size)[0] for part in _planar(window))
            weights = Weights(np.full((1, len(rows), len(columns)), share))
            return self.add(Contraction(self.plane_sums(source, window), weights, (rows, columns)))
        vertical, horizontal = (_paired(part, np.zeros(part.offsets**2, int), [0]) for part in _planar(window))
        return self.add(Filter(source, (vertical, horizontal), Weights(np.full((1, 1), share)), mixes_offsets=True))

    def contraction(self, source: Node, steps: Sequence[Convolve]) -> Node:
        """The sum of Sigma[p, p'] source[p, p'] over the whole feature map, for each step."""
        height, width = source.shape
        window = steps[0].window
        if isinstance(steps[0].prior, Explicit):
            row_pairs = np.arange(height**2)
            column_pairs = np.arange(width**2)
            entries = _by_axis(height, width)
        else:
            source = self.plane_sums(source, window)
            row_pairs, row_lags = _one_pair_for_each_offset(window.size[:-1])
            column_pairs, column_lags = _one_pair_for_each_offset(window.size[-1:])
            entries = row_lags[:, None] * width + column_lags
        rows, columns = self._carrying_weight(steps, entries)
        entries = entries[np.ix_(rows, columns)]
        values = np.stack([_weights(step, entries).values for step in steps])
        weights = Weights(values, steps[0], entries[None]) if len(steps) == 1 else Weights(values)
        return self.add(Contraction(source, weights, (row_pairs[rows], column_pairs[columns])))

    def plane_sums(self, source: Node, covering: Window) -> Filter:
        """All that stationary weights need: a filter as large as the map, to be read at one pair for each offset."""
        sliding = Window(tuple(Axis(length, size=length, outputs=length) for length in covering.size))
        return self.add(Filter(source, _aligned(sliding)))

    def copy(self, source: Node, step: Convolve | None = None) -> Filter:
        """With the step's bias, and its share of the NTK."""
        return self.add(Filter(source, _aligned(Window.unchanging(source.shape)), Weights(np.ones((1, 1)), step)))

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


def _weights(step: Convolve, entries: np.ndarray) -> Weights:
    return Weights(step.prior.entries(FLOAT64)[entries], step, entries)


def _planar(window: Window) -> tuple[Window, Window]:
    """Its vertical and horizontal parts. A signal is an image of one row, and a vector of features one of one pixel."""
    return Window(window.axes[:-1]), Window(window.axes[-1:])


def _separated(window: Window) -> list[Window]:
    """A small box over three or more axes as direct filters in turn: one for each leading axis, then the last two."""
    if len(window.axes) < 3 or max(window.size) > TAPS or _planar(window)[0].offsets <= TAPS:
        return [window]
    done = Window.unchanging(window.output_shape).axes
    waiting = Window.unchanging(tuple(axis.length for axis in window.axes)).axes
    leading = [Window((*done[:at], axis, *waiting[at + 1 :])) for at, axis in enumerate(window.axes[:-2])]
    return [*leading, Window((*done[:-2], *window.axes[-2:]))]


def _aligned(window: Window) -> tuple[Taps, Taps]:
    vertical, horizontal = _planar(window)
    return Taps.aligned(vertical), Taps.aligned(horizontal)


def _paired(window: Window, classes: np.ndarray, kept: Sequence[int] | np.ndarray) -> Taps:
    """Every pair of patch offsets whose class is among the `kept`, which are numbered afresh."""
    classes = classes.ravel()
    order = np.argsort(classes, kind="stable")
    order = order[np.isin(classes[order], kept)]
    first, second = np.divmod(order, window.offsets)
    return Taps(window, first, second, np.searchsorted(kept, classes[order]))


def _one_pair_for_each_offset(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that are (0, d) or (d, 0) along each axis, and the index of each one's lags d."""
    first = second = np.zeros(1, int)
    for length in shape:
        offsets = np.arange(1 - length, length)
        first = np.add.outer(first * length, np.maximum(-offsets, 0)).ravel()
        second = np.add.outer(second * length, np.maximum(offsets, 0)).ravel()
    return first * math.prod(shape) + second, first + second


def _by_axis(height: int, width: int) -> np.ndarray:
    """The indices of a whole Sigma's entries, with rows (py, py') and columns (px, px')."""
    indices = np.arange((height * width) ** 2).reshape(height, width, height, width)
    return indices.transpose(0, 2, 1, 3).reshape(height**2, width**2)
