"""Writes a graph, laid out and scheduled, as the flat tables that the machine runs."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from widelimit.engines.fused import tables
from widelimit.engines.fused.graph import Node
from widelimit.engines.fused.lanes import WIDE, lane_count
from widelimit.engines.fused.layout import HORIZONTAL, VERTICAL, lay_out, split_into_runs
from widelimit.engines.fused.schedule import make_schedule
from widelimit.engines.task import Task
from widelimit.model.lowering import SMALLER_IMAGES
from widelimit.runtime import require_memory

# Measured roughly, for one vector; they serve to size tiles and to estimate times.
ACTIVATION_CYCLES = {tables.LINEAR: 0, tables.RECTIFIER: 10, tables.ERF: 25, tables.GELU: 35}
ROW_CYCLES = 80


def profile_places(nodes: list[Node], task: Task) -> tuple[dict[Node, int], int]:
    """Where each activation's summaries lie in an image's profile, and the profile's size."""
    places, size = {}, math.prod(task.shape)
    for node in nodes:
        if node.activation != tables.LINEAR:
            places[node] = size
            size += 2 * math.prod(node.shape)
    return places, size + 1  # a node without an activation reads two entries at the start, and drops them


def _rounded_up(count: Any, unit: int) -> Any:
    return -(-count // unit) * unit


def _padded(array: np.ndarray, value: int) -> np.ndarray:
    """The last axis, filled to a multiple of three."""
    filling = np.full((*array.shape[:-1], -array.shape[-1] % tables.TAPS), value)
    return np.concatenate([array, filling], axis=-1)


def _records(dtype: np.dtype, **fields: Any) -> np.ndarray:
    records = np.zeros(np.broadcast_shapes((1,), *map(np.shape, fields.values())), dtype)
    for name, values in fields.items():
        records[name] = values
    return records


class Plan:
    """A program with its needs. Without `results`, it runs only for the variances that it records."""

    def __init__(self, nodes: list[Node], task: Task, *, selves: bool, results: bool = True) -> None:
        self._task, self._lanes = task, lane_count(task.dtype)
        self._places = profile_places(nodes, task)[0]
        runs, last = split_into_runs(nodes), nodes[-1]
        every_pair = results and not task.readouts
        require_memory(every_pair * 50 * math.prod(last.shape) ** 2, "the kernel of one pair", SMALLER_IMAGES)
        wanted = [np.arange(n * n) if every_pair else np.arange(n) * (n + 1) for n in last.shape]
        self._rows, self._columns = (lay_out(runs, axis, wanted[axis], selves) for axis in (VERTICAL, HORIZONTAL))
        self._schedule = make_schedule(runs, self._rows, self._columns)

        widest = _rounded_up(max(len(layout.pairs) for layout in self._columns.values()), WIDE)
        self._buffer = 1 + widest + WIDE
        self._start = 1 + self._buffer + widest * max(_rounded_up(len(node.weights), tables.TAPS) for node in nodes)
        size = (self._start + self._schedule.size + WIDE) * self._lanes
        self.arena_size = size * (2 if task.kind == "ntk" else 1)
        self.cycles = 0.0

        self._parts: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self._lengths: defaultdict[str, int] = defaultdict(int)
        written = {node: self._write_node(node) for node in nodes}
        for index, group in self._schedule.passes:
            self._write_pass(runs[index], group, written)
        self._append("results", self._results(last, every_pair) if results else np.zeros(0))
        types = {"passes": tables.PASS, "blocks": tables.BLOCK, "nodes": tables.NODE, "spans": tables.SPAN}
        types |= {"rows": tables.ROW, "row_taps": np.dtype(np.int64), "row_weights": np.dtype(task.dtype)}
        types |= {"columns": np.dtype(np.int64), "contraction_weights": np.dtype(float), "results": np.dtype(np.int64)}
        with np.errstate(over="ignore"):
            arrays = {name: np.concatenate(self._parts.pop(name, [[]])).astype(kind) for name, kind in types.items()}
        self.program = tables.Program(
            **arrays,
            channels=task.shape[0],
            positions=math.prod(task.shape[1:]),
            buffer=self._buffer * self._lanes,
            tangent=size if task.kind == "ntk" else 0,
        )

    def _append(self, table: str, values: np.ndarray) -> int:
        """Add to a table, and return where the addition begins."""
        self._parts[table].append(values.ravel())
        self._lengths[table] += values.size
        return self._lengths[table] - values.size

    def _row_addresses(self, node: Node, pairs: np.ndarray) -> np.ndarray:
        """For -1, the row of zeros."""
        found = self._rows[node].find(pairs)
        return np.where(found < 0, 1, self._start + self._schedule.addresses[node][found]) * self._lanes

    def _places_in_row(self, node: Node, pairs: np.ndarray) -> np.ndarray:
        layout = self._columns[node]
        found = layout.find(pairs)
        return found if node in self._schedule.stored else np.where(found < 0, -1, layout.within_group[found])

    def _in_profile(self, node: Node, axis: int, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One axis's share of where a pair's two positions lie in a profile: of one image, and of a vector of them."""
        stride = (1 if node.operation == tables.PIXELS else 2 * (node in self._places)) * (1 if axis else node.shape[1])
        start = 0 if axis else self._places.get(node, 0)
        first, second = np.divmod(pairs, node.shape[axis])
        return start + first * stride, (start + second * stride) * self._lanes

    def _write_node(self, node: Node) -> tuple[int, int]:
        """Returns the node's index, and that of its first row."""
        terms = 1 if len(node.weights) == 1 else _rounded_up(len(node.weights), tables.TAPS)
        spans, column_size = self._write_columns(node)
        first_row, taps = self._write_rows(node, terms)
        rows, columns = len(self._rows[node].pairs), len(self._columns[node].pairs)
        self.cycles += taps * terms * spans["source_count"].sum() / self._lanes * 0.7 + rows * len(spans) * ROW_CYCLES
        per_entry = self._task.shape[0] if node.operation == tables.PIXELS else (column_size - tables.FIRST_TAP) / 2
        self.cycles += rows * columns * (per_entry + ACTIVATION_CYCLES[node.activation])
        record = _records(
            tables.NODE,
            operation=node.operation,
            activation=node.activation,
            random=node.random,
            has_skip=node.skip is not None,
            direct=node.direct,
            weight=node.weights.flat[0] * node.gain if node.direct else 1,
            terms=terms,
            column_size=column_size,
            spans=self._append("spans", spans),
            bias=node.bias * node.gain,
            skip_gain=node.gain,
            bend=node.bend,
        )
        return self._append("nodes", record), first_row

    def _write_rows(self, node: Node, terms: int) -> tuple[int, int]:
        """Returns the first row's index, and the number of taps."""
        pairs = self._rows[node].pairs
        left, right = self._in_profile(node, VERTICAL, pairs)
        rows = _records(tables.ROW, address=self._row_addresses(node, pairs), left=left, right=right)
        if node.skip:
            rows["skip_address"] = self._row_addresses(node.skip, pairs)
        if node.source and node.reads:
            rows["taps"] = self._append("row_taps", self._row_addresses(node.source, node.reads[0]))
            rows["taps_end"] = rows["taps"] + len(node.reads[0])
            weights = np.zeros((*node.weights.shape[:2], len(self._columns[node.source].pairs)))
            weights[:, :, self._places_in_row(node.source, node.reads[1])] = node.weights
            rows["weights"] = self._append("contraction_weights", weights)
        elif node.source and node.direct:
            sources = self._row_addresses(node.source, _padded(node.taps(VERTICAL, pairs), -1))
            rows["source_a"], rows["source_b"], rows["source_c"] = sources.T
        elif node.source:
            # Taps that read padding move to the end, where all but those that fill the last three are cut off.
            read = _padded(node.taps(VERTICAL, pairs), -1)
            order = np.argsort(read < 0, axis=1, kind="stable")
            counts = _rounded_up(np.maximum((read >= 0).sum(1), 1), tables.TAPS)
            kept, starts = np.arange(read.shape[1]) < counts[:, None], np.cumsum(counts) - counts
            weights = np.zeros((read.shape[1], terms))
            weights[: node.weights.shape[1], : len(node.weights)] = node.weights.T * node.gain
            addresses = self._row_addresses(node.source, np.take_along_axis(read, order, 1)[kept])
            rows["taps"] = self._append("row_taps", addresses) + starts
            rows["taps_end"] = rows["taps"] + counts
            rows["weights"] = self._append("row_weights", weights[order[kept]]) + starts * terms
        return self._append("rows", rows), int((rows["taps_end"] - rows["taps"]).sum())

    def _write_columns(self, node: Node) -> tuple[np.ndarray, int]:
        """Returns the node's spans, and the size of one column's entry."""
        layout, lanes = self._columns[node], self._lanes
        firsts = layout.bounds[:-1]
        spans = _records(
            tables.SPAN, count=np.diff(layout.bounds), start=firsts * lanes * (node in self._schedule.stored)
        )
        skip = self._places_in_row(node.skip, layout.pairs) * lanes if node.skip else 0 * layout.pairs
        entries = np.column_stack([*self._in_profile(node, HORIZONTAL, layout.pairs), skip, 0 * skip])
        if node.source and node.reads:
            spans["source_count"] = len(self._columns[node.source].pairs) * lanes
        elif node.source and node.direct:
            read = _padded(self._places_in_row(node.source, node.taps(HORIZONTAL, layout.pairs)), -1)
            entries[1:, tables.SLIDES] = (read[1:, :2] == read[:-1, 1:]).all(1) & (layout.within_group[1:] > 0)
            entries = np.column_stack([entries, read * lanes])
        elif node.source:
            read = self._places_in_row(node.source, node.taps(HORIZONTAL, layout.pairs))
            low, high = np.full(len(spans), max(read.max(), 0)), np.full(len(spans), -1)
            np.minimum.at(low, layout.group, np.where(read < 0, low[0], read).min(1))
            np.maximum.at(high, layout.group, read.max(1))
            counts = _rounded_up(np.maximum(high + 1 - low, 0), WIDE)
            spans["source_start"], spans["source_count"] = low * lanes, counts * lanes
            in_buffer = self._buffer + node.term * counts[layout.group, None] + read - low[layout.group, None]
            entries = np.column_stack([entries, _padded(np.where(read < 0, 0, in_buffer * lanes), 0)])
        spans["columns"] = self._append("columns", entries) + firsts * entries.shape[1]
        return spans, entries.shape[1]

    def _write_pass(self, run: list[Node], group: int, written: dict[Node, tuple[int, int]]) -> None:
        blocks = []
        for node in run:
            (index, first_row), bounds = written[node], self._rows[node].bounds
            blocks.append((index, first_row + bounds[group], first_row + bounds[group + 1]))
        first = self._append("blocks", np.array(blocks, tables.BLOCK))
        groups = len(self._columns[run[0]].bounds) - 1
        self._append("passes", np.array([(first, first + len(run), groups)], tables.PASS))

    def _results(self, node: Node, every_pair: bool) -> np.ndarray:
        height, width = node.shape
        if every_pair:
            y1, x1, y2, x2 = np.indices((height, width, height, width), sparse=True)
        else:
            y1, x1 = y2, x2 = np.indices((height, width), sparse=True)
        return self._row_addresses(node, y1 * height + y2) + self._places_in_row(node, x1 * width + x2) * self._lanes
