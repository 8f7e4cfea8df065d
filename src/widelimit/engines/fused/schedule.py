"""In what order groups of rows pass through the runs, and where in the arena each row lives meanwhile."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit.engines.fused.graph import Node
from widelimit.engines.fused.layout import VERTICAL, Layout, inputs

Pass = tuple[int, int]  # a run and a group of its rows
Block = tuple[Node, int]  # a node and a group of its rows


class Schedule(NamedTuple):
    """Addresses and sizes count vectors."""

    passes: list[Pass]
    addresses: dict[Node, np.ndarray]  # of each row
    stored: set[Node]  # the nodes that keep whole rows, because a later run reads them
    size: int


def padded(width: int) -> int:
    """Room for the zero before the next row; and odd, so that rows do not compete for the same sets of the cache."""
    return (width + 1) | 1


def make_schedule(runs: Sequence[Sequence[Node]], rows: dict[Node, Layout], columns: dict[Node, Layout]) -> Schedule:
    run_of = {node: index for index, run in enumerate(runs) for node in run}
    reads: dict[Pass, set[Block]] = {
        (index, group): set() for index, run in enumerate(runs) for group in range(len(rows[run[0]].bounds) - 1)
    }
    stored = {runs[-1][-1]}
    for node, index in run_of.items():
        for other, pairs in inputs(node, VERTICAL, rows[node].pairs):
            if run_of[other] != index:
                stored.add(other)
                groups = np.broadcast_arrays(rows[node].group[:, None], rows[other].group[rows[other].find(pairs)])
                for mine, theirs in set(zip(*(group[pairs >= 0].tolist() for group in groups))):
                    reads[index, mine].add((other, theirs))

    addresses, scratch = _place_planes(runs, rows, columns, stored)
    # Work on demand keeps a few rows of every run, and run after run keeps one whole table: either may be smaller.
    orders = _on_demand(reads, run_of), list(reads)
    options = [(order, *_place_stored_rows(order, reads, runs, rows, columns, stored, scratch)) for order in orders]
    order, stored_addresses, size = min(options, key=lambda option: option[2])
    return Schedule(order, addresses | stored_addresses, stored, size)


def _on_demand(reads: dict[Pass, set[Block]], run_of: dict[Node, int]) -> list[Pass]:
    order: dict[Pass, None] = {}
    stack = sorted(reads, key=lambda each: (each[0], -each[1]))
    while stack:
        index, group = current = stack.pop()
        # A run's first group holds its variances.
        wanted = {(run_of[node], theirs) for node, theirs in reads[current]} | ({(index, 0)} if group else set())
        if missing := [each for each in wanted if each not in order]:
            stack += [current, *sorted(missing, reverse=True)]
        else:
            order[current] = None
    return list(order)


def _place_planes(
    runs: Sequence[Sequence[Node]], rows: dict[Node, Layout], columns: dict[Node, Layout], stored: set[Node]
) -> tuple[dict[Node, np.ndarray], int]:
    """A node that only its own run reads holds one plane at a time, in a slot that later nodes use again."""
    addresses, size = {}, 0
    for run in runs:
        local = [node for node in run if node not in stored]
        if not local:
            continue
        stride = padded(max(int(np.diff(columns[node].bounds).max()) for node in local))
        slot_size = stride * max(int(np.diff(rows[node].bounds).max()) for node in local)
        last_reader = {other: node for node in run for other in (node.source, node.skip)}
        held: dict[Node, int] = {}
        for node in run:
            if node not in stored:
                held[node] = min(set(range(len(held) + 1)) - set(held.values()))
                addresses[node] = held[node] * slot_size + rows[node].within_group * stride
                size = max(size, (held[node] + 1) * slot_size)
            held = {other: slot for other, slot in held.items() if last_reader.get(other, node) is not node}
    return addresses, size


def _place_stored_rows(
    order: list[Pass],
    reads: dict[Pass, set[Block]],
    runs: Sequence[Sequence[Node]],
    rows: dict[Node, Layout],
    columns: dict[Node, Layout],
    stored: set[Node],
    size: int,
) -> tuple[dict[Node, np.ndarray], int]:
    """A row is freed after its last reader. The latest to be freed is taken first, as it is still in the cache."""
    addresses = {node: np.zeros(len(rows[node].pairs), int) for node in stored}
    readers = Counter(block for blocks in reads.values() for block in blocks)
    free: defaultdict[int, list[int]] = defaultdict(list)  # by capacity
    capacities: dict[int, int] = {}  # by address
    for index, group in order:
        for node in (node for node in runs[index] if node in stored):
            width = padded(len(columns[node].pairs))
            for row in range(*rows[node].bounds[group : group + 2]):
                capacity = min((room for room, spare in free.items() if spare and width <= room < 2 * width), default=0)
                if capacity:
                    addresses[node][row] = free[capacity].pop()
                else:
                    addresses[node][row], capacities[size] = size, width
                    size += width
        readers.subtract(reads[index, group])
        for node, theirs in reads[index, group]:
            if not readers[node, theirs]:
                for address in addresses[node][slice(*rows[node].bounds[theirs : theirs + 2])][::-1].tolist():
                    free[capacities[address]].append(address)
    return addresses, size
