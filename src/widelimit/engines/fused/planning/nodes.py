"""The three kinds of node. Each makes a table of second moments, with a row for each pair (y, y') of vertical positions
and a column for each pair (x, x') of horizontal ones. Along an axis, the pair (q, q') is numbered q * length + q'.
"""

from dataclasses import dataclass, field
from typing import final

import numpy as np

from widelimit.engines.fused import schema
from widelimit.engines.fused.scope import NO_ACTIVATION, FusedActivation
from widelimit.model.patches import Axis
from widelimit.model.shapes import SMALLER_IMAGES
from widelimit.runtime import require_memory

VERTICAL, HORIZONTAL = range(2)
PADDING = -1  # in the place of a pair that reads a zero

Reads = list[tuple["Node", np.ndarray]]  # each node that is read, with a row of its pairs for each pair of the reader's


@final
@dataclass(eq=False)
class Pixels:
    """The mean over channels of the products of two images' pixels."""

    shape: tuple[int, int]
    inputs = ()
    mixes_offsets = False
    activation = NO_ACTIVATION

    def reads(self, axis: int, pairs: np.ndarray) -> Reads:
        return []


@final
@dataclass(eq=False)
class Filter:
    """activation(bias + shortcut + the sum over taps t down and u across of weights[terms[u], t] source[t, u]).

    A tap of an axis is a pair of patch offsets: every pair if the node mixes offsets, and otherwise the equal ones.
    """

    source: "Node"
    axes: tuple[Axis, Axis]
    weights: np.ndarray = field(default_factory=lambda: np.ones((1, 1)))
    terms: np.ndarray | int = 0
    mixes_offsets: bool = False
    bias: float = 0.0
    random: bool = False  # whether it has parameters, which add its output to the NTK
    shortcut: "Node | None" = None
    activation: FusedActivation = NO_ACTIVATION

    @property
    def shape(self) -> tuple[int, int]:
        return self.axes[VERTICAL].outputs, self.axes[HORIZONTAL].outputs

    @property
    def inputs(self) -> tuple["Node", ...]:
        return (self.source, self.shortcut) if self.shortcut else (self.source,)

    @property
    def is_direct(self) -> bool:
        """Whether it has so few taps, of one weight, that the machine sums them without the buffer."""
        return not self.mixes_offsets and all(axis.size <= schema.TAPS for axis in self.axes)

    def taps(self, axis: int, pairs: np.ndarray) -> np.ndarray:
        """The source's pairs that each of `pairs` reads, or PADDING."""
        along = self.axes[axis]
        count = along.size**2 if self.mixes_offsets else along.size
        require_memory(50 * len(pairs) * count, "the plan of this kernel", SMALLER_IMAGES)
        first, second = (along.sources().T[q] for q in np.divmod(pairs, along.outputs))
        if self.mixes_offsets:
            first = first[:, :, None]
            second = second[:, None, :]
        return np.where((first < 0) | (second < 0), PADDING, first * along.length + second).reshape(len(pairs), -1)

    def reads(self, axis: int, pairs: np.ndarray) -> Reads:
        found: Reads = [(self.source, self.taps(axis, pairs))]
        if self.shortcut:
            found.append((self.shortcut, pairs[:, None]))
        return found


@final
@dataclass(eq=False)
class Contraction:
    """Weighted sums of the source's whole table, side by side in one row."""

    source: "Node"
    weights: np.ndarray  # (sums, rows, columns)
    pairs: tuple[np.ndarray, np.ndarray]  # of the source, that those rows and columns stand for
    mixes_offsets = True
    activation = NO_ACTIVATION

    @property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.weights)

    @property
    def inputs(self) -> tuple["Node", ...]:
        return (self.source,)

    def reads(self, axis: int, pairs: np.ndarray) -> Reads:
        return [(self.source, self.pairs[axis][None, :])]


Node = Pixels | Filter | Contraction


def is_activated(node: Node) -> bool:
    return node.activation.code != schema.LINEAR


def diagonal_pairs(length: int) -> np.ndarray:
    """The numbers of the pairs (q, q)."""
    return np.arange(length) * (length + 1)
