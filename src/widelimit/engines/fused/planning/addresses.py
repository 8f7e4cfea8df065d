"""Where each value lies: in a thread's arena, and in an image's profile. `schema` describes both."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from widelimit.engines.fused.planning.layout import Layouts
from widelimit.engines.fused.planning.nodes import HORIZONTAL, PADDING, Filter, Node, Pixels, is_activated
from widelimit.engines.fused.planning.schedule import Schedule
from widelimit.engines.fused.schema import TAPS, WIDE

ZERO_ROW = 1  # in vectors; like every row, it has a zero before it
SUMMARIES = 2  # numbers that a profile keeps of each variance


def rounded_up(count: Any, unit: int) -> Any:
    return -(-count // unit) * unit


class Profile:
    """One image's pixels, and then the summaries of each activation's variances."""

    def __init__(self, nodes: Sequence[Node], image_shape: tuple[int, ...]) -> None:
        self.starts: dict[Node, int] = {}
        end = math.prod(image_shape)
        for node in filter(is_activated, nodes):
            self.starts[node] = end
            end += SUMMARIES * math.prod(node.shape)
        self.size = end + 1  # a filter without an activation reads two entries at the start, and drops them

    def places(self, node: Node, axis: int, positions: np.ndarray) -> np.ndarray:
        """One axis's share of where the node finds what it needs of those positions. The two shares add."""
        if isinstance(node, Pixels):
            stride = 1
        elif is_activated(node):
            stride = SUMMARIES
        else:
            stride = 0
        if axis == HORIZONTAL:
            return positions * stride
        return self.starts.get(node, 0) + positions * stride * node.shape[HORIZONTAL]


class Arena:
    """The row of zeros, the buffer, and then the scheduled rows. Its attributes and results count scalars."""

    def __init__(self, schedule: Schedule, rows: Layouts, columns: Layouts, lanes: int) -> None:
        self._schedule = schedule
        self._rows = rows
        self._columns = columns
        self._lanes = lanes
        widest = rounded_up(max(len(layout.pairs) for layout in columns.values()), WIDE)
        most_terms = max((len(node.weights) for node in columns if isinstance(node, Filter)), default=1)
        buffer = ZERO_ROW + widest + WIDE
        self._first_row = buffer + widest * rounded_up(most_terms, TAPS) + 1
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
