"""Along one axis: which pairs of positions each node must compute, and which of them travel together.

A *run* is a stretch of nodes that keep offsets apart. Within it, a *strand* is a set of pairs that read only each
other: with stride 1, those of one offset q' - q. A *group* is one strand of rows, or several strands of columns side by
side, and passes through the whole run before the next one starts.

Where filters that mix offsets follow each other, strands would each be read again after all those filters have had a
turn, and so from memory. There a group is a *line*, the rows (y, y') of one y, and only three lines are read at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from widelimit.kernels.engines.fused.planning.nodes import (
    PADDING,
    VERTICAL,
    Contraction,
    Filter,
    Mixing,
    Node,
    diagonal_pairs,
    has_variances,
)
from widelimit.kernels.engines.fused.schema import TWIN
from widelimit.model.shapes import SMALLER_IMAGES
from widelimit.support.memory import require_memory

BYTES_PER_PAIR = 250  # of each node, at the peak of planning; measured on volumes

Run = Sequence[Node]
Needs = dict[Node, np.ndarray]  # the pairs that each node must compute


@dataclass
class Layout:
    """A node's pairs along one axis, group after group."""

    pairs: np.ndarray
    bounds: np.ndarray  # group g is pairs[bounds[g] : bounds[g + 1]]

    def __post_init__(self) -> None:
        self.group_count = len(self.bounds) - 1
        self.group_sizes = np.diff(self.bounds)
        self.group = np.repeat(np.arange(self.group_count), self.group_sizes)
        self.within_group = np.arange(len(self.pairs)) - self.bounds[self.group]
        self._order = np.argsort(self.pairs, kind="stable")
        self._sorted = self.pairs[self._order]

    def find(self, pairs: np.ndarray) -> np.ndarray:
        """The first index of each pair. PADDING stays as it is."""
        found = self._order[np.searchsorted(self._sorted, pairs)]
        return np.where(pairs == PADDING, PADDING, found)


Layouts = dict[Node, Layout]


def split_into_runs(nodes: Sequence[Node]) -> list[list[Node]]:
    """A node that mixes offsets stands alone; the nodes between two such form a run."""
    runs: list[list[Node]] = []
    for node in nodes:
        if not runs or node.mixes_offsets or runs[-1][0].mixes_offsets:
            runs.append([])
        runs[-1].append(node)
    return runs


def lay_out(
    runs: Sequence[Run], axis: int, wanted: np.ndarray, records_variances: bool, group_size: int, in_lines: bool = False
) -> Layouts:
    """`wanted` are the last node's pairs. A group takes whole strands until it has about `group_size` pairs."""
    nodes = [node for run in runs for node in run]
    needs = _needs(nodes, axis, wanted, records_variances)
    layouts = {node: _by_line(node, needs[node]) for node in _chained(runs) if in_lines}
    for run in runs:
        if run[0] not in layouts:
            layouts |= _lay_out_run(run, axis, needs, group_size)
    return layouts


def _chained(runs: Sequence[Run]) -> set[Node]:
    """Mixing filters that read one another, with any pixels that they start from."""
    mixing = {run[0] for run in runs if isinstance(run[0], Filter) and run[0].mixes_offsets}
    chained = {each for node in mixing if node.inputs[0] in mixing for each in (node, node.inputs[0])}
    return chained | {run[0] for run in runs[:1] if len(run) == 1 and runs[1:] and runs[1][0] in chained}


def _by_line(node: Node, pairs: np.ndarray) -> Layout:
    sizes = np.unique(pairs // node.shape[VERTICAL], return_counts=True)[1]
    return Layout(pairs, np.append(0, np.cumsum(sizes)))


def _needs(nodes: Sequence[Node], axis: int, wanted: np.ndarray, records_variances: bool) -> Needs:
    """Works back from the output. Every node has the pair (0, 0), so that none is empty."""
    needs = {node: np.zeros(1, int) for node in nodes}
    needs[nodes[-1]] = wanted
    most = 0
    for node in reversed(nodes):
        if len(needs[node]) > most:
            most = len(needs[node])
            _require_room(nodes, axis, most)
        if records_variances and has_variances(node):
            needs[node] = _union(needs[node], diagonal_pairs(node.shape[axis]))
        for other, pairs in node.reads(axis, needs[node]):
            needs[other] = _union(needs[other], pairs[pairs != PADDING])
    return needs


def _require_room(nodes: Sequence[Node], axis: int, pairs: int) -> None:
    """What one node needs, the others mostly need too, so a plan that cannot fit is refused before it grows."""
    total = sum(min(pairs, node.shape[axis] ** 2) for node in nodes)
    require_memory(BYTES_PER_PAIR * total, "the plan of this kernel", SMALLER_IMAGES)


def _union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """By sorting, which for millions of pairs is many times faster than `np.union1d`."""
    both = np.sort(np.concatenate([first, second]))
    return both[np.diff(both, prepend=PADDING) > 0]


def _lay_out_run(run: Run, axis: int, needs: Needs, group_size: int) -> Layouts:
    offsets = _Offsets(run, axis)
    strands = _strands(run, axis, needs, offsets)
    group_of_strand = _group_of_each_strand(run, axis, strands, group_size)
    layouts = {}
    for node in run:
        pairs = needs[node]
        groups = group_of_strand[strands[node]]
        order = np.lexsort((pairs, offsets.rank(node, pairs), groups))  # by group, then by offset, then by position
        if axis != VERTICAL and not isinstance(node, Contraction):
            order = _in_twins(order, groups)
        bounds = np.searchsorted(groups[order], np.arange(group_of_strand[-1] + 2))
        layouts[node] = Layout(pairs[order], bounds)
    return layouts


def _in_twins(order: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Columns are made two at a time, so a group of an odd size repeats its last."""
    sizes = np.bincount(groups)
    repeats = np.ones_like(order)
    repeats[np.cumsum(sizes)[sizes % TWIN > 0] - 1] = TWIN
    return np.repeat(order, repeats)


class _Offsets:
    """Numbers the offsets of a run's nodes, as the vertices of a graph."""

    def __init__(self, run: Run, axis: int) -> None:
        self._axis = axis
        self._longest = max(node.shape[axis] for node in run)
        self.place_in_run = {node: place for place, node in enumerate(run)}
        self.vertex_count = 2 * self._longest * len(run)

    def rank(self, node: Node, pairs: np.ndarray) -> np.ndarray:
        """In the order 0, 1, 2, ..., -1, -2, ...: variances first, and neighbours together."""
        first, second = np.divmod(pairs, node.shape[self._axis])
        offsets = second - first
        return np.where(offsets >= 0, offsets, self._longest - offsets)

    def vertex(self, node: Node, pairs: np.ndarray) -> np.ndarray:
        """All nodes share vertex 0 for their offset 0, so the first group holds every variance."""
        ranks = self.rank(node, pairs)
        return np.where(ranks == 0, 0, ranks * len(self.place_in_run) + self.place_in_run[node])


def _strands(run: Run, axis: int, needs: Needs, offsets: _Offsets) -> dict[Node, np.ndarray]:
    """The strand of each needed pair, from 0. Strands are the components of the graph of which offset reads which.

    With stride 1, offset d of a node reads offset d of its source, so a strand is one offset all through the run. With
    stride 2 it reads offset 2 d; and with circular padding both d and d - length, which then share a strand.
    """
    links = [np.zeros((2, 1), int)]
    for node in run:
        for other, read in node.reads(axis, needs[node]):
            if other in offsets.place_in_run:
                readers = np.broadcast_to(offsets.vertex(node, needs[node])[:, None], read.shape)
                is_inside = read != PADDING
                links.append(np.stack([readers[is_inside], offsets.vertex(other, read[is_inside])]))
    readers, sources = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(len(readers)), (readers, sources)), shape=(offsets.vertex_count, offsets.vertex_count))
    # Components are numbered by their first vertex, so they keep the order of the ranks.
    _, component_of_vertex = connected_components(graph, directed=False)
    components = {node: component_of_vertex[offsets.vertex(node, needs[node])] for node in run}
    in_use = np.unique(np.concatenate(list(components.values())))
    return {node: np.searchsorted(in_use, components[node]) for node in run}


def _group_of_each_strand(run: Run, axis: int, strands: dict[Node, np.ndarray], group_size: int) -> np.ndarray:
    count = 1 + max(each.max() for each in strands.values())
    if isinstance(run[0], Mixing) or (axis != VERTICAL and run[0].mixes_offsets):  # one sum serves all at once
        return np.zeros(count, int)
    widths = np.max([np.bincount(each, minlength=count) for each in strands.values()], axis=0)
    starts = np.cumsum(widths) - widths
    return np.unique(starts // group_size, return_inverse=True)[1]
