"""Cuts nodes into stages: stretches of one shape, through which a row can pass without leaving the registers.

A filter is *streamed* if its source is in its stage. Then it keeps the last few rows of that source, and so runs some
steps behind it. Any other filter *gathers* from a table of an earlier stage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from widelimit.engines.fused.planning.nodes import HORIZONTAL, VERTICAL, Contraction, Filter, Node
from widelimit.model.patches import Axis, Window

MOST_NODES = 32  # of a stage
MOST_HELD_ROWS = 30  # of a stage; each takes four registers for every chunk of an entry
LONGEST_SPAN = 8  # from a streamed filter's first tap to its last
WIDEST = 256  # positions across, whose threads must share a block


class Stencil(NamedTuple):
    """Along one axis, output q reads the positions q - before + dilation * j, for each j below `size`."""

    size: int
    dilation: int
    before: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation

    @property
    def after(self) -> int:
        return self.span - self.before


def stencil_of(node: Filter, axis: int) -> Stencil:
    last = last_axis(node.taps[axis].window)
    return Stencil(last.size, last.dilation, last.before)


def last_axis(window: Window) -> Axis:
    return window.axes[-1] if window.axes else Axis(length=1, size=1)


def is_buffered(node: Node) -> bool:
    """Whether its vertical sums go through shared memory: to be weighed, or as neighbouring columns share them."""
    if not isinstance(node, Filter):
        return False
    across = last_axis(node.taps[HORIZONTAL].window)
    return not node.has_one_weight or (node.mixes_offsets and across.stride < across.size)


@dataclass(eq=False)
class Stage:
    lags: dict[Node, int]  # in steps behind the first node
    streamed: list[Filter] = field(default_factory=list)
    held_rows: int = 0

    @property
    def nodes(self) -> list[Node]:
        return list(self.lags)

    @property
    def first(self) -> Node:
        return self.nodes[0]

    def sliding(self, axis: int) -> list[Filter]:
        """The streamed filters that read their neighbours along that axis."""
        return [node for node in self.streamed if stencil_of(node, axis).size > 1]

    def take(self, node: Node) -> bool:
        """Adds the node, if it can run here."""
        if not isinstance(node, Filter) or isinstance(self.first, Contraction) or is_buffered(node):
            return False
        ready = {other: self.lags[other] for other in node.inputs if other in self.lags}
        if not ready or node.shape != self.first.shape or len(self.lags) == MOST_NODES:
            return False
        is_streamed = node.source in self.lags
        lag = max(ready.values())
        held_rows = 0
        if is_streamed:
            if not self._can_stream(node):
                return False
            down = stencil_of(node, VERTICAL)
            lag = max(lag, self.lags[node.source] + down.after)
            held_rows = lag - self.lags[node.source] + down.before
        if node.shortcut in self.lags:
            held_rows += lag - self.lags[node.shortcut]
        if self.held_rows + held_rows > MOST_HELD_ROWS:
            return False
        self.lags[node] = lag
        self.held_rows += held_rows
        if is_streamed:
            self.streamed.append(node)
        return True

    def _can_stream(self, node: Filter) -> bool:
        if node.mixes_offsets or any(taps.mask or not _slides_along_last_axis(taps.window) for taps in node.taps):
            return False
        trades_columns = stencil_of(node, HORIZONTAL).size > 1
        return not trades_columns or (node.shape[HORIZONTAL] <= WIDEST and not is_buffered(self.first))


def split_into_stages(nodes: Sequence[Node]) -> list[Stage]:
    stages: list[Stage] = []
    for node in nodes:
        if not stages or not stages[-1].take(node):
            stages.append(Stage({node: 0}))
    return stages


def _slides_along_last_axis(window: Window) -> bool:
    return all(axis.size == 1 for axis in window.axes[:-1]) and all(map(_slides, window.axes))


def _slides(axis: Axis) -> bool:
    """Whether it keeps the length, and reads a short stretch around each position, with zeros beyond the ends."""
    span = (axis.size - 1) * axis.dilation
    is_plain = axis.stride == 1 and axis.spacing == 1 and axis.outputs == axis.length
    is_short = axis.size == 1 or (axis.size < axis.length and span <= LONGEST_SPAN and not axis.circular)
    return is_plain and is_short and 0 <= axis.before <= span
