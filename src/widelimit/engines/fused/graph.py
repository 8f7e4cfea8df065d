"""A network as a list of nodes. Each is a linear map on the table of second moments, then perhaps an activation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from widelimit.engines.fused import tables
from widelimit.engines.task import Task
from widelimit.model.activations import GELU, Erf, Identity, Pointwise, Rectifier
from widelimit.model.lowering import SMALLER_IMAGES
from widelimit.model.patches import Axis, Window
from widelimit.model.prior import Explicit, Prior, Stationary
from widelimit.model.steps import Activate, Add, Average, Convolve, Step
from widelimit.runtime import require_memory

FLOAT64 = np.empty(0)


@dataclass(eq=False)
class Node:
    """out[row, column] = bias + skip + the sum over taps t down and u across of weights[term[u], t] source[t, u].

    A tap of an axis is a pair of patch offsets: every pair if the node `mixes`, and otherwise only the equal ones.
    """

    operation: int
    axes: tuple[Axis, Axis]
    source: "Node | None" = None
    weights: np.ndarray = field(default_factory=lambda: np.ones((1, 1)))
    term: np.ndarray | int = 0
    mixes: bool = False
    bias: float = 0.0
    random: bool = False
    skip: "Node | None" = None
    activation: int = tables.LINEAR
    gain: float = 1.0
    bend: float = 0.0
    reads: tuple[np.ndarray, np.ndarray] | None = None  # the pairs that a contraction's weights refer to

    @property
    def shape(self) -> tuple[int, int]:
        return self.axes[0].outputs, self.axes[1].outputs

    @property
    def direct(self) -> bool:
        return not self.mixes and all(axis.size <= tables.TAPS for axis in self.axes)

    def taps(self, axis: int, pairs: np.ndarray) -> np.ndarray:
        """The source's pairs that each of `pairs` reads, or -1. A pair (q, q') is coded as q * length + q'."""
        if self.reads:
            return self.reads[axis][None, :]
        along = self.axes[axis]
        require_memory(50 * len(pairs) * along.size ** (1 + self.mixes), "the plan of this kernel", SMALLER_IMAGES)
        first, second = (along.sources().T[q] for q in np.divmod(pairs, along.outputs))
        if self.mixes:
            first, second = first[:, :, None], second[:, None, :]
        return np.where((first < 0) | (second < 0), -1, first * along.length + second).reshape(len(pairs), -1)


def build_graph(task: Task) -> list[Node]:
    """Nodes in the order of evaluation. The last holds the kernel."""
    builder = _Builder(task.shape[1:])
    if task.readouts:
        node = builder.chain(task.steps[:-1], builder.nodes[0])
        summed = builder.contraction(node, [step.prior for step in task.readout_steps])
        builder.copy(summed, bias=task.readout_steps[0].bias_var, random=True)
    else:
        builder.chain(task.steps, builder.nodes[0])
    return builder.nodes


def _planar(window: Window) -> tuple[Axis, Axis]:
    vertical, horizontal = (Axis(1, 1), Axis(1, 1), *window.axes)[-2:]
    return vertical, horizontal


def _unchanged(shape: Sequence[int]) -> tuple[Axis, Axis]:
    return _planar(Window(tuple(Axis(length, 1, length) for length in shape)))


def _lags(size: int) -> np.ndarray:
    """|p - p'| for every pair of patch offsets."""
    return np.abs(np.subtract.outer(np.arange(size), np.arange(size))).ravel()


class _Builder:
    def __init__(self, spatial: tuple[int, ...]) -> None:
        self.nodes = [Node(tables.PIXELS, _unchanged(spatial))]

    def add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def copy(self, source: Node, bias: float = 0.0, random: bool = False) -> Node:
        return self.add(Node(tables.FILTER, _unchanged(source.shape), source, bias=bias, random=random))

    def chain(self, steps: Sequence[Step], start: Node) -> Node:
        node = start
        for step in steps:
            match step:
                case Convolve():
                    node = self.convolution(node, step)
                case Average():
                    node = self.average(node, step.window)
                case Activate() if not isinstance(step.activation, Identity):
                    # Another branch may still want `start` as it is.
                    fuses = node is not start and node.operation == tables.FILTER
                    node = _activated(node if fuses else self.copy(node), step.activation)
                case Add():
                    skip = self.chain(step.shortcut, node)
                    node = self.chain(step.body, node)
                    node.skip = skip
        return node

    def convolution(self, source: Node, step: Convolve) -> Node:
        axes, prior, term = _planar(step.window), step.prior, np.zeros(1, int)
        height, width = (axis.size for axis in axes)
        if isinstance(prior, Stationary) and prior.independent:
            weights = np.full((1, height), prior.weight_var / (height * width))
        elif step.window.covers_input:
            return self.copy(self.contraction(source, [prior]), step.bias_var, random=True)
        elif isinstance(prior, Stationary):
            weights, term = prior.by_lag(FLOAT64).reshape(height, width)[_lags(height)].T, _lags(width)
        else:
            weights, term = _by_axis(prior, height, width).T, np.arange(width**2)
        return self.add(
            Node(tables.FILTER, axes, source, weights, term, step.mixes_offsets, step.bias_var, random=True)
        )

    def average(self, source: Node, window: Window) -> Node:
        axes, share = _planar(window), 1 / window.offsets**2
        if window.covers_input:
            return self.sum_by_lag(source, np.full((1, *source.shape), share))
        return self.add(Node(tables.FILTER, axes, source, np.full((1, axes[0].size ** 2), share), mixes=True))

    def contraction(self, source: Node, priors: Sequence[Prior]) -> Node:
        """The sum of Sigma[p, p'] source[p, p'] over the whole feature map, for each prior."""
        height, width = source.shape
        if isinstance(priors[0], Explicit):
            reads = np.arange(height**2), np.arange(width**2)
            return self.weighted_sums(source, _by_axis(priors[0], height, width)[None], reads)
        by_lag = [prior.by_lag(FLOAT64).reshape(height, width) for prior in priors if isinstance(prior, Stationary)]
        return self.sum_by_lag(source, np.stack(by_lag))

    def sum_by_lag(self, source: Node, by_lag: np.ndarray) -> Node:
        """Stationary weights need only each plane's sum: a filter as large as the map, read at pairs (0, d), (d, 0)."""
        height, width = source.shape
        axes = Axis(height, height, height), Axis(width, width, width)
        sums = self.add(Node(tables.FILTER, axes, source, np.ones((1, height))))
        rows, columns = (np.union1d(np.arange(length), np.arange(length) * length) for length in (height, width))
        row_lags, column_lags = np.add(*np.divmod(rows, height)), np.add(*np.divmod(columns, width))
        return self.weighted_sums(sums, by_lag[:, row_lags[:, None], column_lags], (rows, columns))

    def weighted_sums(self, source: Node, weights: np.ndarray, reads: tuple[np.ndarray, np.ndarray]) -> Node:
        return self.add(Node(tables.CONTRACT, _unchanged([len(weights)]), source, weights, mixes=True, reads=reads))


def _by_axis(prior: Explicit, height: int, width: int) -> np.ndarray:
    """Sigma with rows (py, py') and columns (px, px')."""
    return prior.covariance.reshape(height, width, height, width).transpose(0, 2, 1, 3).reshape(height**2, width**2)


def _activated(node: Node, activation: Pointwise) -> Node:
    match activation:
        case Rectifier(slope=slope):
            # A rectifier's moment is homogeneous, so its factor moves into the weights before it.
            node.activation, node.gain = tables.RECTIFIER, (1 + slope**2) / 2
            node.bend = (1 - slope) ** 2 / (1 + slope**2)
        case Erf():
            node.activation = tables.ERF
        case GELU():
            node.activation = tables.GELU
    return node
