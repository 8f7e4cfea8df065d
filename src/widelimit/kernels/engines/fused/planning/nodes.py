"""The kinds of node. Each makes a table of second moments, with a row for each pair (y, y') of vertical positions
and a column for each pair (x, x') of horizontal ones. Along an axis, the pair (q, q') is numbered q * length + q'.

The horizontal axis is the images' last. The vertical one is all the others together, so a volume needs nothing more.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, final

import numpy as np

from widelimit.kernels.engines.fused import schema
from widelimit.kernels.engines.fused.scope import NO_ACTIVATION, FusedActivation
from widelimit.model.interpolation import Interpolation
from widelimit.model.patches import Window
from widelimit.model.shapes import SMALLER_IMAGES
from widelimit.model.steps import Convolve, Mix, Step, Weigh
from widelimit.support.memory import require_memory

VERTICAL, HORIZONTAL = range(2)
PADDING = -1  # in the place of a pair that reads a zero

Reads = list[tuple["Node", np.ndarray]]  # each node that is read, with a row of its pairs for each pair of the reader's


@dataclass(frozen=True, eq=False)
class Weights:
    """A node's weights, and where they come from, so that their adjoints find the way back."""

    values: np.ndarray
    step: Convolve | None = None
    entries: np.ndarray | None = None  # each value's index in `step.prior.entries`; None if they are constants


@dataclass(frozen=True, eq=False)
class Taps:
    """Along one axis, the pairs of patch offsets that a filter reads. Those of one class have the same weights."""

    window: Window
    first: np.ndarray
    second: np.ndarray
    classes: np.ndarray  # ascending
    # From the two positions of some pairs, which taps each pair reads. By default it reads them all.
    mask: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    @classmethod
    def aligned(cls, window: Window) -> "Taps":
        """Each offset with itself, as for independent weights."""
        offsets = np.arange(window.offsets)
        return cls(window, offsets, offsets, np.zeros_like(offsets))

    def read_by(self, pairs: np.ndarray) -> np.ndarray:
        """The source's pairs that each of `pairs` reads, or PADDING."""
        require_memory(50 * len(pairs) * len(self.first), "the plan of this kernel", SMALLER_IMAGES)
        length = self.window.inputs
        left, right = np.divmod(pairs[:, None], self.window.outputs)
        first = self.window.patches[self.first, left]
        second = self.window.patches[self.second, right]
        is_read = (first < length) & (second < length)
        if self.mask:
            is_read &= self.mask(left, right)
        return np.where(is_read, first * length + second, PADDING)


class Borrowed(NamedTuple):
    """The variances of another node, which a node reads in the place of its own."""

    owner: "Filter"
    positions: tuple[np.ndarray, np.ndarray]  # along each axis, the owner's position for each of the node's


@final
@dataclass(eq=False)
class Pixels:
    """The sum over channels of the products of two images' pixels, times `share`."""

    shape: tuple[int, int]
    share: float
    from_blas: bool
    inputs = ()
    mixes_offsets = False
    activation = NO_ACTIVATION

    def reads(self, axis: int, pairs: np.ndarray) -> Reads:
        return []


@final
@dataclass(eq=False)
class Filter:
    """activation(bias + shortcut + the sum over taps t down and u across of weights[class t, class u] source[t, u])."""

    source: "Node"
    taps: tuple[Taps, Taps]
    weights: Weights = field(default_factory=lambda: Weights(np.ones((1, 1))))
    mixes_offsets: bool = False
    shortcut: "Node | None" = None
    activation: FusedActivation = NO_ACTIVATION
    borrowed: Borrowed | None = None
    reader: Step | None = None  # the step whose variances it records, or whose gains it is given
    constant: float = 0.0  # a bias that is no parameter
    tangent_terms: tuple[float, float] = (0.0, 0.0)  # a weight of the sum and a bias, for the NTK alone

    @property
    def shape(self) -> tuple[int, int]:
        return self.taps[VERTICAL].window.outputs, self.taps[HORIZONTAL].window.outputs

    @property
    def inputs(self) -> tuple["Node", ...]:
        return (self.source, self.shortcut) if self.shortcut else (self.source,)

    @property
    def is_random(self) -> bool:
        """Whether it has parameters in the NTK parameterisation, which add its output to the NTK."""
        return self.weights.step is not None and self.weights.step.tangent_share is None

    @property
    def bias(self) -> float:
        return self.weights.step.bias_var if self.weights.step else self.constant

    @property
    def has_one_weight(self) -> bool:
        return self.weights.values.size == 1

    @property
    def is_direct(self) -> bool:
        """Whether it has so few taps, of one weight, that the machine sums them without the buffer."""
        has_few_taps = all(len(taps.first) <= schema.TAPS for taps in self.taps)
        return has_few_taps and self.has_one_weight and not self.mixes_offsets

    def reads(self, axis: int, pairs: np.ndarray) -> Reads:
        found: Reads = [(self.source, self.taps[axis].read_by(pairs))]
        if self.shortcut:
            found.append((self.shortcut, pairs[:, None]))
        return found


@final
@dataclass(eq=False)
class Contraction:
    """Weighted sums of the source's whole table, side by side in one row."""

    source: "Node"
    weights: Weights  # (sums, rows, columns)
    pairs: tuple[np.ndarray, np.ndarray]  # of the source, that those rows and columns stand for
    mixes_offsets = True
    activation = NO_ACTIVATION

    @property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.weights.values)

    @property
    def inputs(self) -> tuple["Node", ...]:
        return (self.source,)

    def reads(self, axis: int, pairs: np.ndarray) -> Reads:
        return [(self.source, self.pairs[axis][None, :])]


@final
@dataclass(eq=False)
class Resampling:
    """Sums of the source's entries, whose weights differ from row to row and from column to column."""

    source: "Node"
    axes: tuple[Interpolation, Interpolation]
    mixes_offsets = True
    activation = NO_ACTIVATION

    @property
    def shape(self) -> tuple[int, int]:
        return self.axes[VERTICAL].outputs, self.axes[HORIZONTAL].outputs

    @property
    def inputs(self) -> tuple["Node", ...]:
        return (self.source,)

    def taps(self, axis: int, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The source's pairs that each of `pairs` reads, or PADDING; and their weights."""
        length, sources, weights = along = self.axes[axis]
        require_memory(50 * len(pairs) * along.taps**2, "the plan of this kernel", SMALLER_IMAGES)
        left, right = np.divmod(pairs, along.outputs)
        read = sources.T[left, :, None] * length + sources.T[right, None, :]
        products = weights.T[left, :, None] * weights.T[right, None, :]
        return np.where(products > 0, read, PADDING).reshape(len(pairs), -1), products.reshape(len(pairs), -1)

    def reads(self, axis: int, pairs: np.ndarray) -> Reads:
        return [(self.source, self.taps(axis, pairs)[0])]


@final
@dataclass(eq=False)
class Gating:
    """The product of two tables, entry by entry."""

    inputs: tuple["Node", "Node"]
    mixes_offsets = False
    activation = NO_ACTIVATION

    @property
    def shape(self) -> tuple[int, int]:
        return self.inputs[0].shape

    def reads(self, axis: int, pairs: np.ndarray) -> Reads:
        return [(factor, pairs[:, None]) for factor in self.inputs]


@final
@dataclass(eq=False)
class Mixing:
    """A1^T source A2, with each image's own matrix. It reads the whole table, and makes all its rows at once."""

    source: "Node"
    shape: tuple[int, int]
    step: Mix
    mixes_offsets = True
    activation = NO_ACTIVATION

    @property
    def inputs(self) -> tuple["Node", ...]:
        return (self.source,)

    @property
    def side(self) -> int:
        """Of the squares in which its matrices and tables lie."""
        return -(-self.step.side // schema.WIDE) * schema.WIDE

    def reads(self, axis: int, pairs: np.ndarray) -> Reads:
        return [(self.source, np.arange(self.source.shape[axis] ** 2)[None, :])]


Node = Pixels | Filter | Contraction | Resampling | Gating | Mixing


def is_activated(node: Node) -> bool:
    return node.activation.code != schema.LINEAR


def has_variances(node: Node) -> bool:
    """Whether it records them in the profiles."""
    return isinstance(node, Filter) and node.reader is not None and not isinstance(node.reader, Weigh)


def diagonal_pairs(length: int) -> np.ndarray:
    """The numbers of the pairs (q, q)."""
    return np.arange(length) * (length + 1)
