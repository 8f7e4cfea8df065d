"""From steps to nodes. Activations and sums join the filter before them wherever they can."""

from collections.abc import Sequence
from typing import TypeVar, assert_never

import numpy as np

from widelimit.engines.fused.planning.nodes import Contraction, Filter, Node, Pixels, is_activated
from widelimit.engines.fused.scope import FUSED_ACTIVATIONS
from widelimit.engines.task import Task
from widelimit.model.patches import Axis, Window
from widelimit.model.prior import Explicit, Prior, Stationary
from widelimit.model.steps import Activate, Add, Average, Convolve, Step, mixes_offsets

NewNode = TypeVar("NewNode", Filter, Contraction)
FLOAT64 = np.empty(0)  # the kind of array in which priors give their weights


def build_graph(task: Task) -> list[Node]:
    """Nodes in the order of evaluation. The last holds the kernel."""
    height, width = (1, 1, *task.shape[1:])[-2:]
    pixels = Pixels((height, width))
    graph = _Graph(pixels)
    if task.readouts:
        features = graph.chain(task.steps[:-1], pixels)
        sums = graph.contraction(features, [step.prior for step in task.readout_steps])
        graph.copy(sums, bias=task.readout_steps[0].bias_var, random=True)
    else:
        graph.chain(task.steps, pixels)
    return graph.nodes


class _Graph:
    """Each method appends nodes, and returns the one that holds its result."""

    def __init__(self, pixels: Pixels) -> None:
        self.nodes: list[Node] = [pixels]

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
                    node.activation = FUSED_ACTIVATIONS[type(step.activation)](step.activation)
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
        axes = _planar(step.window)
        height, width = (axis.size for axis in axes)
        prior = step.prior
        terms = np.zeros(1, int)
        if isinstance(prior, Stationary) and prior.independent:
            weights = np.full((1, height), prior.weight_var / (height * width))
        elif step.window.covers_input:
            return self.copy(self.contraction(source, [prior]), step.bias_var, random=True)
        elif isinstance(prior, Stationary):  # taps across that are equally far apart share their weights
            weights = prior.by_lag(FLOAT64).reshape(height, width)[_lags(height)].T
            terms = _lags(width)
        else:
            weights = _by_axis(prior, height, width).T
            terms = np.arange(width**2)
        return self.add(Filter(source, axes, weights, terms, mixes_offsets(step), step.bias_var, random=True))

    def average(self, source: Node, window: Window) -> Node:
        share = 1 / window.offsets**2
        if window.covers_input:
            return self.sums_by_lag(source, np.full((1, *source.shape), share))
        axes = _planar(window)
        return self.add(Filter(source, axes, np.full((1, axes[0].size ** 2), share), mixes_offsets=True))

    def contraction(self, source: Node, priors: Sequence[Prior]) -> Node:
        """The sum of Sigma[p, p'] source[p, p'] over the whole feature map, for each prior."""
        height, width = source.shape
        if isinstance(priors[0], Explicit):
            every_pair = np.arange(height**2), np.arange(width**2)
            return self.add(Contraction(source, _by_axis(priors[0], height, width)[None], every_pair))
        by_lag = [prior.by_lag(FLOAT64).reshape(height, width) for prior in priors if isinstance(prior, Stationary)]
        return self.sums_by_lag(source, np.stack(by_lag))

    def sums_by_lag(self, source: Node, by_lag: np.ndarray) -> Node:
        """Stationary weights need only each plane's sum: a filter as large as the map, read at pairs (0, d), (d, 0)."""
        height, width = source.shape
        axes = Axis(height, size=height, outputs=height), Axis(width, size=width, outputs=width)
        plane_sums = self.add(Filter(source, axes, np.ones((1, height))))
        rows, row_lags = _one_pair_for_each_offset(height)
        columns, column_lags = _one_pair_for_each_offset(width)
        return self.add(Contraction(plane_sums, by_lag[:, row_lags[:, None], column_lags], (rows, columns)))

    def copy(self, source: Node, bias: float = 0.0, random: bool = False) -> Filter:
        return self.add(Filter(source, _planar(Window.unchanging(source.shape)), bias=bias, random=random))

    def add(self, node: NewNode) -> NewNode:
        self.nodes.append(node)
        return node


def _planar(window: Window) -> tuple[Axis, Axis]:
    """A signal is an image of one row, and a vector of features an image of one pixel."""
    vertical, horizontal = (Axis(1, 1), Axis(1, 1), *window.axes)[-2:]
    return vertical, horizontal


def _lags(size: int) -> np.ndarray:
    """|p - p'| for every pair of patch offsets."""
    return np.abs(np.subtract.outer(np.arange(size), np.arange(size))).ravel()


def _one_pair_for_each_offset(length: int) -> tuple[np.ndarray, np.ndarray]:
    """The pairs (0, d) and (d, 0), and each one's d."""
    pairs = np.union1d(np.arange(length), np.arange(length) * length)
    return pairs, np.add(*np.divmod(pairs, length))


def _by_axis(prior: Explicit, height: int, width: int) -> np.ndarray:
    """Sigma with rows (py, py') and columns (px, px')."""
    return prior.covariance.reshape(height, width, height, width).transpose(0, 2, 1, 3).reshape(height**2, width**2)
