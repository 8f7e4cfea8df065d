"""What each stage computes, and where the tables between stages lie."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit.engines.fused.cuda.bundles import CHUNK_BYTES, bundle_for
from widelimit.engines.fused.cuda.grids import Columns, Rows, lines_of
from widelimit.engines.fused.cuda.scope import check_known
from widelimit.engines.fused.cuda.stages import Stage, is_buffered, split_into_stages
from widelimit.engines.fused.cuda.subtotals import Subtotals, subtotals
from widelimit.engines.fused.planning.layout import require_room
from widelimit.engines.fused.planning.nodes import (
    HORIZONTAL,
    PADDING,
    VERTICAL,
    Contraction,
    Filter,
    Node,
    diagonal_pairs,
    has_variances,
)
from widelimit.engines.fused.planning.program import Purpose, nodes_and_wanted_pairs
from widelimit.engines.fused.schema import SUMMARIES
from widelimit.engines.fused.scope import Obstacle
from widelimit.engines.task import Task
from widelimit.runtime import byte_size

LARGEST_ARENA = 2**31 - 1  # chunks, as addresses are 32-bit


class Table(NamedTuple):
    node: Node
    reader: Filter | None = None  # if it holds subtotals, the filter that they are for


class Profile:
    """An image's length; then for each activation its summaries, and each factor at every position."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.starts: dict[Node, int] = {}
        self.size = SUMMARIES
        for node in filter(has_variances, nodes):
            self.starts[node] = self.size
            factors = node.activation.expansion.factor_count if node.activation.expansion else 0
            self.size += (SUMMARIES + factors + factors % 2) * math.prod(node.shape)  # summaries stay aligned


class Plan:
    """Each bundle of pairs has an arena for its tables. Addresses count its entries."""

    def __init__(self, nodes: Sequence[Node], task: Task, purpose: Purpose) -> None:
        check_known(nodes)
        self.with_itself = purpose is not Purpose.PAIRS
        self.profile = Profile(nodes)
        nodes, wanted = nodes_and_wanted_pairs(nodes, task, purpose)
        self.stages = split_into_stages(nodes)
        self.bundle = bundle_for(self.stages, task, self.with_itself)
        self._stage_of = {node: stage for stage in self.stages for node in stage.nodes}
        self.rows = {stage: Rows(stage, pairs) for stage, pairs in self._needs(VERTICAL, wanted).items()}
        self.columns = {stage: Columns(stage, pairs) for stage, pairs in self._needs(HORIZONTAL, wanted).items()}
        found = {Table(node.source, node): self._subtotals(node) for node in nodes if isinstance(node, Filter)}
        self.subtotals = {table: each for table, each in found.items() if each}
        self.result = Table(nodes[-1])
        self.addresses: dict[Table, int] = {}
        self.arena_size = self._place_tables()
        self.arena_bytes = self.arena_size * self.bundle.chunks * CHUNK_BYTES
        if self.arena_size * self.bundle.chunks > LARGEST_ARENA:
            raise Obstacle(f"its tables would take {byte_size(self.arena_bytes)} for each block of threads")

    def pairs(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """Of its rows, and of its columns."""
        stage = self._stage_of[node]
        return self.rows[stage].layout.pairs, self.columns[stage].layout.pairs

    def read_by(self, node: Filter) -> tuple[np.ndarray, np.ndarray]:
        """The source's pairs that each of its rows reads, and each of its columns."""
        rows, columns = self.pairs(node)
        return node.taps[VERTICAL].read_by(rows), node.taps[HORIZONTAL].read_by(columns)

    def source_table(self, node: Filter) -> Table:
        return Table(node.source, node if Table(node.source, node) in self.subtotals else None)

    def row_addresses(self, node: Node, pairs: np.ndarray) -> np.ndarray:
        return self.addresses_of(Table(node), self.rows[self._stage_of[node]].layout.find(pairs))

    def addresses_of(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """PADDING stays as it is."""
        return np.where(rows == PADDING, PADDING, self.addresses[table] + rows * self.shape(table)[HORIZONTAL])

    def places_in_row(self, node: Node, pairs: np.ndarray) -> np.ndarray:
        return self.columns[self._stage_of[node]].layout.find(pairs)

    def shape(self, table: Table) -> tuple[int, int]:
        if table.reader:
            return self.subtotals[table].height, self.subtotals[table].width
        rows, columns = self.pairs(table.node)
        return len(rows), len(columns)

    def _subtotals(self, node: Filter) -> Subtotals | None:
        earlier = self._stage_of[node.source]
        if earlier is self._stage_of[node] or isinstance(node.source, Contraction) or is_buffered(node):
            return None
        return subtotals(self.rows[earlier], self.columns[earlier], *self.read_by(node))

    def _needs(self, axis: int, wanted: Sequence[np.ndarray]) -> dict[Stage, np.ndarray]:
        """Works back from the output. All nodes of a stage compute the same pairs, and (0, 0) keeps it from none."""
        needs = {stage: np.zeros(1, int) for stage in self.stages}
        needs[self.stages[-1]] = wanted[axis]
        for stage in reversed(self.stages):
            require_room([stage.first for stage in self.stages], axis, len(needs[stage]))
            if self.with_itself and any(map(has_variances, stage.nodes)):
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
            for table in made_by[stage]:
                size = math.prod(self.shape(table))
                start = 0
                for taken in sorted(alive.values(), key=lambda each: each.start):
                    if taken.start < start + size:
                        start = taken.stop
                alive[table] = range(start, start + size)
                self.addresses[table] = start
                end = max(end, start + size)
            alive = {table: room for table, room in alive.items() if last_reader.get(table) is not stage}
        return end
