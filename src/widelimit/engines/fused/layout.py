"""Along one axis: which pairs of positions each node must compute, and which of them travel together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from widelimit.engines.fused import tables
from widelimit.engines.fused.graph import Node

VERTICAL, HORIZONTAL = 0, 1
GROUP_COLUMNS = 128  # wide enough to repay a row's set-up, narrow enough for a few rows to stay in the nearest cache


@dataclass
class Layout:
    """A node's pairs along one axis, group after group."""

    pairs: np.ndarray
    bounds: np.ndarray  # group g is pairs[bounds[g] : bounds[g + 1]]

    def __post_init__(self) -> None:
        self.group = np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))
        self.within_group = np.arange(len(self.pairs)) - self.bounds[self.group]
        self._order = np.argsort(self.pairs)

    def find(self, pairs: np.ndarray) -> np.ndarray:
        """The index of each pair, and -1 for -1."""
        return np.where(pairs < 0, -1, self._order[np.searchsorted(self.pairs, pairs, sorter=self._order)])


def split_into_runs(nodes: Sequence[Node]) -> list[list[Node]]:
    """A node that mixes offsets stands alone; the nodes between two such form a run."""
    runs: list[list[Node]] = []
    for node in nodes:
        if not runs or node.mixes or runs[-1][0].mixes:
            runs.append([])
        runs[-1].append(node)
    return runs


def lay_out(runs: Sequence[Sequence[Node]], axis: int, wanted: np.ndarray, selves: bool) -> dict[Node, Layout]:
    """`wanted` are the last node's pairs. With `selves`, every activation also gets its variances."""
    nodes = [node for run in runs for node in run]
    needs = {node: np.zeros(1, int) for node in nodes} | {nodes[-1]: wanted}
    for node in reversed(nodes):
        if selves and node.activation != tables.LINEAR:
            needs[node] = np.union1d(needs[node], np.arange(node.shape[axis]) * (node.shape[axis] + 1))
        for other, pairs in inputs(node, axis, needs[node]):
            needs[other] = np.union1d(needs[other], pairs[pairs >= 0])
    return {node: layout for run in runs for node, layout in zip(run, _lay_out_run(run, axis, needs))}


def inputs(node: Node, axis: int, pairs: np.ndarray) -> list[tuple[Node, np.ndarray]]:
    """The nodes that a node reads, each with the table of its pairs that `pairs` read."""
    found = [(node.source, node.taps(axis, pairs))] if node.source else []
    return [*found, (node.skip, pairs[:, None])] if node.skip else found


def _lay_out_run(run: Sequence[Node], axis: int, needs: dict[Node, np.ndarray]) -> list[Layout]:
    longest = max(node.shape[axis] for node in run)
    places = {node: place for place, node in enumerate(run)}

    def rank(node: Node, pairs: np.ndarray) -> np.ndarray:
        """Offsets in the order 0, 1, 2, ..., -1, -2, ...: variances first, and neighbours together."""
        first, second = np.divmod(pairs, node.shape[axis])
        return np.where(second >= first, second - first, longest + first - second)

    def vertex(node: Node, pairs: np.ndarray) -> np.ndarray:
        ranks = rank(node, pairs)
        return np.where(ranks == 0, 0, ranks * len(run) + places[node])

    links = [np.zeros((2, 1), int)]
    for node in run:
        for other, read in inputs(node, axis, needs[node]):
            if other in places:
                reader = np.broadcast_to(vertex(node, needs[node])[:, None], read.shape)
                links.append(np.stack([reader[read >= 0], vertex(other, read[read >= 0])]))
    edges, size = np.concatenate(links, axis=1), 2 * longest * len(run)
    graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), (size, size))
    # Components are numbered by their first vertex, so they keep the order of the ranks.
    _, component = connected_components(graph, directed=False)
    labels = [component[vertex(node, needs[node])] for node in run]
    used = np.unique(np.concatenate(labels))
    labels = [np.searchsorted(used, label) for label in labels]
    group = np.arange(len(used))
    if axis == HORIZONTAL:
        widths = np.max([np.bincount(label, minlength=len(used)) for label in labels], axis=0)
        bins = (np.cumsum(widths) - widths) // (widths.sum() if run[0].mixes else GROUP_COLUMNS)
        group = np.unique(bins, return_inverse=True)[1]
    layouts = []
    for node, label in zip(run, labels):
        order = np.lexsort((needs[node], rank(node, needs[node]), group[label]))
        layouts.append(Layout(needs[node][order], np.searchsorted(group[label][order], np.arange(group[-1] + 2))))
    return layouts
