"""In what order groups of rows pass through the runs, and where in the arena each row lives meanwhile.

The reverse pass takes the same passes backwards. A row's adjoint then lives just as long as the row did, so it can have
the same address in a second arena.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit.kernels.engines.fused.planning.layout import Layouts, Run
from widelimit.kernels.engines.fused.planning.nodes import PADDING, VERTICAL, Node
from widelimit.kernels.engines.fused.planning.replay import Replay

Pass = tuple[int, int]  # a run and a group of its rows
Block = tuple[Node, int]  # a node and a group of its rows


class Schedule(NamedTuple):
    """Addresses and sizes count vectors."""

    passes: list[Pass]
    addresses: dict[Node, np.ndarray]  # of each row
    stored: set[Node]  # the nodes that keep whole rows, because a later run reads them
    size: int


def make_schedule(runs: Sequence[Run], rows: Layouts, columns: Layouts, replay: Replay | None) -> Schedule:
    scheduler = _Scheduler(runs, rows, columns, replay)
    run_after_run = list(scheduler.reads)
    # Work on demand keeps a few rows of every run, and run after run keeps one whole table: either may be smaller.
    options = [scheduler.placed(order) for order in (scheduler.on_demand(), run_after_run)]
    return min(options, key=lambda schedule: schedule.size)


def _room_for(width: int) -> int:
    """With the zero before the next row; and odd, so that rows do not compete for the same sets of the cache."""
    return (width + 1) | 1


class _Scheduler:
    def __init__(self, runs: Sequence[Run], rows: Layouts, columns: Layouts, replay: Replay | None) -> None:
        self._kept = replay.replayed | replay.checkpoints if replay else set()  # in place until they go in reverse
        self._checkpoints = replay.checkpoints if replay else set()
        self._runs = runs
        self._rows = rows
        self._columns = columns
        self._run_of = {node: index for index, run in enumerate(runs) for node in run}
        self._stored = {runs[-1][-1]}
        self.reads: dict[Pass, set[Block]] = {}  # what each pass takes from earlier runs
        for index, run in enumerate(runs):
            self.reads |= {(index, group): set() for group in range(rows[run[0]].group_count)}
            for node in run:
                self._note_reads(node, index)
        self._local_addresses, self._local_size = self._place_local_rows()

    def _note_reads(self, node: Node, index: int) -> None:
        layout = self._rows[node]
        for other, pairs in node.reads(VERTICAL, layout.pairs):
            if self._run_of[other] == index:
                continue
            self._stored.add(other)
            is_inside = pairs != PADDING
            own_groups = np.broadcast_to(layout.group[: len(pairs), None], pairs.shape)[is_inside]
            their_groups = self._rows[other].group[self._rows[other].find(pairs[is_inside])]
            for own, theirs in set(zip(own_groups.tolist(), their_groups.tolist())):
                self.reads[index, own].add((other, theirs))

    def on_demand(self) -> list[Pass]:
        """Each pass of the last run, after just those that it still lacks. It is a depth-first search, on a stack."""
        order: dict[Pass, None] = {}
        stack = sorted(self.reads, key=lambda each: (each[0], -each[1]))
        while stack:
            current = stack.pop()
            index, group = current
            wanted = {(self._run_of[node], theirs) for node, theirs in self.reads[current]}
            if group:
                wanted.add((index, 0))  # a run's first group holds its variances
            if missing := [each for each in wanted if each not in order]:
                stack += [current, *sorted(missing, reverse=True)]
            else:
                order[current] = None
        return list(order)

    def _place_local_rows(self) -> tuple[dict[Node, np.ndarray], int]:
        """A node that only its own run reads holds one group at a time, in a slot that later nodes use again."""
        addresses = {}
        size = 0
        for run in self._runs:
            slots = self._slots(run)
            if not slots:
                continue
            stride = _room_for(max(int(self._columns[node].group_sizes.max()) for node in slots))
            slot_size = stride * max(int(self._rows[node].group_sizes.max()) for node in slots)
            for node, slot in slots.items():
                addresses[node] = slot * slot_size + self._rows[node].within_group * stride
            size = max(size, (max(slots.values()) + 1) * slot_size)
        return addresses, size

    def _slots(self, run: Run) -> dict[Node, int]:
        """Each local node takes the first slot whose last owner has no reader left."""
        last_reader = {other: node for node in run for other in node.inputs}
        slots: dict[Node, int] = {}
        alive: list[Node] = []
        for node in run:
            if node not in self._stored:
                taken = {slots[other] for other in alive}
                slots[node] = next(slot for slot in itertools.count() if slot not in taken)
                alive.append(node)
            alive = [other for other in alive if other in self._kept or last_reader.get(other, node) is not node]
        return slots

    def placed(self, order: list[Pass]) -> Schedule:
        """Gives each stored row an address when it is written, and frees it after its last reader."""
        heap = _RowHeap(start=self._local_size)
        addresses = {node: np.zeros(len(self._rows[node].pairs), int) for node in self._stored}
        readers_left = Counter(block for blocks in self.reads.values() for block in blocks)
        for index, group in order:
            for node in filter(self._stored.__contains__, self._runs[index]):
                width = _room_for(len(self._columns[node].pairs))
                for row in self._rows_of(node, group):
                    addresses[node][row] = heap.take(width)
            for block in self.reads[index, group]:
                readers_left[block] -= 1
                if not readers_left[block] and block[0] not in self._checkpoints:
                    for row in reversed(self._rows_of(*block)):
                        heap.free(int(addresses[block[0]][row]))
        return Schedule(order, self._local_addresses | addresses, self._stored, heap.end)

    def _rows_of(self, node: Node, group: int) -> range:
        return range(*self._rows[node].bounds[group : group + 2])


class _RowHeap:
    """The latest row to be freed is taken first, as it is still in the cache."""

    def __init__(self, start: int) -> None:
        self.end = start
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # addresses by capacity
        self._capacities: dict[int, int] = {}  # by address

    def take(self, width: int) -> int:
        fitting = [capacity for capacity, spare in self._free.items() if spare and width <= capacity < 2 * width]
        if fitting:
            return self._free[min(fitting)].pop()
        address = self.end
        self._capacities[address] = width
        self.end += width
        return address

    def free(self, address: int) -> None:
        self._free[self._capacities[address]].append(address)
