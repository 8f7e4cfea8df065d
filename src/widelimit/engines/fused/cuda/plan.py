"""What each stage computes, and where the tables between stages lie."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit.engines.fused.cuda.entries import ENTRY_BYTES
from widelimit.engines.fused.cuda.grids import Columns, Rows, lines_of
from widelimit.engines.fused.cuda.stages import Stage, last_axis, split_into_stages
from widelimit.engines.fused.planning.nodes import (
    HORIZONTAL,
    PADDING,
    VERTICAL,
    Filter,
    Node,
    diagonal_pairs,
    is_activated,
)
from widelimit.engines.fused.planning.program import Purpose, nodes_and_wanted_pairs
from widelimit.engines.fused.schema import SUMMARIES
from widelimit.engines.fused.scope import Obstacle
from widelimit.engines.task import Task
from widelimit.runtime import byte_size

LARGEST_ARENA = 2**31 - 1  # entries, as addresses are 32-bit


class Table(NamedTuple):
    node: Node
    by_line: bool = False  # whether it holds the sum of each line's rows, in the place of the rows


class Profile:
    """An image's squared length; then for each activation its summaries, and each factor at every position."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.starts: dict[Node, int] = {}
        self.size = SUMMARIES
        for node in filter(is_activated, nodes):
            self.starts[node] = self.size
            factors = node.activation.expansion.factor_count if node.activation.expansion else 0
            self.size += (SUMMARIES + factors + factors % 2) * math.prod(node.shape)  # summaries stay aligned


class Plan:
    """Each bundle of pairs has an arena for its tables. Addresses count its entries."""

    def __init__(self, nodes: Sequence[Node], task: Task, purpose: Purpose) -> None:
        self.with_itself = purpose is not Purpose.PAIRS
        self.profile = Profile(nodes)
        nodes, wanted = nodes_and_wanted_pairs(nodes, task, purpose)
        self.stages = split_into_stages(nodes)
        self._stage_of = {node: stage for stage in self.stages for node in stage.nodes}
        self.rows = {stage: Rows(stage, pairs) for stage, pairs in self._needs(VERTICAL, wanted).items()}
        self.columns = {stage: Columns(stage, pairs) for stage, pairs in self._needs(HORIZONTAL, wanted).items()}
        self.result = Table(nodes[-1])
        self.addresses: dict[Table, int] = {}
        self.arena_size = self._place_tables()
        if self.arena_size > LARGEST_ARENA:
            raise Obstacle(f"the tables of one pair would take {byte_size(self.arena_size * ENTRY_BYTES)} on the GPU")

    def source_table(self, node: Filter) -> Table:
        """A filter that sums whole lines, as a readout's does, has that done by the stage that makes them."""
        down = last_axis(node.taps[VERTICAL].window)
        lines = self.rows[self._stage_of[node.source]].lines
        is_plain = (down.stride, down.dilation, down.spacing, down.before, down.circular) == (1, 1, 1, 0, False)
        if node.mixes_offsets or not is_plain or not 1 < down.size == down.length == lines.inner:
            return Table(node.source)
        first, second = np.divmod(self.rows[self._stage_of[node]].layout.pairs, node.shape[VERTICAL])
        return Table(node.source, by_line=not np.minimum(first % down.outputs, second % down.outputs).any())

    def row_addresses(self, table: Table, pairs: np.ndarray) -> np.ndarray:
        """Of the rows, or of their lines. PADDING stays as it is."""
        rows = self.rows[self._stage_of[table.node]]
        found = rows.layout.find(pairs)
        found = rows.line[found] if table.by_line else found
        return np.where(pairs == PADDING, PADDING, self.addresses[table] + found * self.width(table.node))

    def places_in_row(self, node: Node, pairs: np.ndarray) -> np.ndarray:
        return self.columns[self._stage_of[node]].layout.find(pairs)

    def width(self, node: Node) -> int:
        return len(self.columns[self._stage_of[node]].layout.pairs)

    def _needs(self, axis: int, wanted: Sequence[np.ndarray]) -> dict[Stage, np.ndarray]:
        """Works back from the output. All nodes of a stage compute the same pairs, and (0, 0) keeps it from none."""
        needs: defaultdict[Stage, np.ndarray] = defaultdict(lambda: np.zeros(1, int))
        needs[self.stages[-1]] = wanted[axis]
        for stage in reversed(self.stages):
            if self.with_itself and any(map(is_activated, stage.nodes)):
                needs[stage] = np.union1d(needs[stage], diagonal_pairs(stage.first.shape[axis]))
            if stage.sliding(axis):
                needs[stage] = lines_of(stage, axis).completed(needs[stage])
            for node in stage.nodes:
                if all(other in stage.lags for other in node.inputs):
                    continue
                for other, pairs in node.reads(axis, needs[stage]):
                    if (earlier := self._stage_of[other]) is not stage:
                        needs[earlier] = np.union1d(needs[earlier], pairs[pairs != PADDING])
        return needs

    def _tables_read_by(self, stage: Stage) -> list[Table]:
        tables = []
        for node in stage.nodes:
            for place, other in enumerate(node.inputs):
                if other not in stage.lags:
                    tables.append(self.source_table(node) if isinstance(node, Filter) and not place else Table(other))
        return tables

    def _place_tables(self) -> int:
        """Each takes the first room that is free from its own stage to that of its last reader."""
        last_reader = {table: stage for stage in self.stages for table in self._tables_read_by(stage)}
        made_by = defaultdict(list)
        for table in [*last_reader, self.result]:
            made_by[self._stage_of[table.node]].append(table)
        alive: dict[Table, range] = {}
        end = 0
        for stage in self.stages:
            rows = self.rows[stage]
            for table in made_by[stage]:
                size = (rows.line_count if table.by_line else len(rows.layout.pairs)) * self.width(table.node)
                start = 0
                for taken in sorted(alive.values(), key=lambda each: each.start):
                    if taken.start < start + size:
                        start = taken.stop
                alive[table] = range(start, start + size)
                self.addresses[table] = start
                end = max(end, start + size)
            alive = {table: room for table, room in alive.items() if last_reader.get(table) is not stage}
        return end
