"""Where each value lies: in a thread's arena, and in an image's profile. `schema` describes both."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from widelimit.kernels.engines.fused.planning.layout import Layouts
from widelimit.kernels.engines.fused.planning.nodes import HORIZONTAL, PADDING, Filter, Mixing, Node, Pixels
from widelimit.kernels.engines.fused.planning.schedule import Schedule
from widelimit.kernels.engines.fused.schema import SUMMARIES, TAPS, WIDE, ZERO_ROW


def rounded_up(count: Any, unit: int) -> Any:
    return -(-count // unit) * unit


def term_count(node: Filter) -> int:
    return 1 if node.has_one_weight else rounded_up(node.weights.values.shape[HORIZONTAL], TAPS)


class Profile:
    """One image's pixels, the summaries of its variances and gains, and then any factors and matrices."""

    def __init__(self, nodes: Sequence[Node], image_shape: tuple[int, ...]) -> None:
        from_blas = any(isinstance(node, Pixels) and node.from_blas for node in nodes)
        self.pixels = 0 if from_blas else math.prod(image_shape)
        self.summaries: dict[Node, int] = {}
        self.factors: dict[Node, int] = {}
        end = self.pixels
        for node in filter(lambda node: isinstance(node, Filter) and node.reader, nodes):
            self.summaries[node] = end
            end += SUMMARIES * math.prod(node.shape)
        self.adjoint_size = end  # factors follow from the variances, so they have no adjoints of their own
        for node in self.summaries:
            if expansion := node.activation.expansion:
                self.factors[node] = end
                end += expansion.factor_count * math.prod(node.shape)
        self.matrices: dict[Mixing, int] = {}
        starts: dict[Mixing | None, int] = {}  # None for the item's own graph, which its nodes share
        for mixing in (node for node in nodes if isinstance(node, Mixing)):
            self.matrices[mixing] = starts.setdefault(None if mixing.step.matrix is None else mixing, end)
            end = max(end, self.matrices[mixing] + mixing.side**2)
        self.size = max(end, 1)

    def places(self, node: Node, axis: int, positions: np.ndarray) -> np.ndarray:
        """One axis's share of where the node finds what it needs of those positions. The two shares add."""
        if isinstance(node, Filter) and node.borrowed:
            return self.places(node.borrowed.owner, axis, node.borrowed.positions[axis][positions])
        stride = 1 if isinstance(node, Pixels) else SUMMARIES
        if axis == HORIZONTAL:
            return positions * stride
        return self.summaries.get(node, 0) + positions * stride * node.shape[HORIZONTAL]


class Arena:
    """The row of zeros, the scratch areas, and then the scheduled rows. Its attributes and results count scalars."""

    def __init__(self, schedule: Schedule, rows: Layouts, columns: Layouts, lanes: int) -> None:
        self._schedule = schedule
        self._rows = rows
        self._columns = columns
        self._lanes = lanes
        filters = [node for node in columns if isinstance(node, Filter)]
        widest = rounded_up(max(len(layout.pairs) for layout in columns.values()), WIDE)
        most_terms = max(map(term_count, filters), default=1)
        most_classes = max((len(node.weights.values) for node in filters), default=1)
        sums = ZERO_ROW + widest
        class_sums = sums + widest
        buffer = class_sums + most_classes * WIDE
        squares = [2 * node.side**2 for node in columns if isinstance(node, Mixing)]
        self._first_row = buffer + max([most_terms * widest, *squares]) + 1
        self.sums = sums * lanes
        self.class_sums = class_sums * lanes
        self.buffer = buffer * lanes
        self.size = (self._first_row + schedule.size + WIDE) * lanes

    def keeps_whole_rows(self, node: Node) -> bool:
        """Otherwise its rows hold one group of columns at a time."""
        return node in self._schedule.stored

    def row_addresses(self, node: Node, pairs: np.ndarray) -> np.ndarray:
        """For PADDING, the row of zeros."""
        found = self._rows[node].find(pairs)
        return (
            np.where(found == PADDING, ZERO_ROW, self._first_row + self._schedule.addresses[node][found]) * self._lanes
        )

    def places_in_row(self, node: Node, pairs: np.ndarray) -> np.ndarray:
        """For PADDING, the zero just before the row."""
        layout = self._columns[node]
        found = layout.find(pairs)
        if not self.keeps_whole_rows(node):
            found = layout.within_group[found]
        return np.where(pairs == PADDING, -1, found) * self._lanes
