"""Writes nodes as the flat arrays that the machine runs. Each kind of node has its own rows and its own columns."""

from collections import defaultdict
from typing import Any, NamedTuple, assert_never

import numpy as np

from widelimit.engines.fused import schema
from widelimit.engines.fused.planning.addresses import Arena, Profile, rounded_up
from widelimit.engines.fused.planning.layout import Layouts, Run
from widelimit.engines.fused.planning.nodes import HORIZONTAL, PADDING, VERTICAL, Contraction, Filter, Node, Pixels


class WrittenNode(NamedTuple):
    """A node's share of the program."""

    number: int  # in `nodes`
    first_row: int  # in `rows`
    record: np.ndarray
    rows: np.ndarray
    spans: np.ndarray


class ProgramWriter:
    def __init__(self, rows: Layouts, columns: Layouts, arena: Arena, profile: Profile, lanes: int) -> None:
        self._rows = rows
        self._columns = columns
        self._arena = arena
        self._profile = profile
        self._lanes = lanes
        self._parts: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self._lengths: defaultdict[str, int] = defaultdict(int)
        self.written: dict[Node, WrittenNode] = {}

    def write_node(self, node: Node) -> None:
        record = np.zeros(1, schema.NODE)
        rows = self._new_rows(node)
        spans = self._new_spans(node)
        columns = self._new_columns(node)
        match node:
            case Pixels():
                record["operation"] = schema.PIXELS
            case Contraction():
                record["operation"] = schema.CONTRACT
                self._fill_contraction(node, rows, spans)
            case Filter():
                self._fill_filter(node, record, rows, columns)
                if node.is_direct:
                    self._fill_direct_rows(node, rows)
                    columns = self._with_direct_taps(node, columns)
                else:
                    self._fill_buffered_rows(node, rows)
                    columns = self._with_buffered_taps(node, columns, spans)
            case _:
                assert_never(node)
        column_size = columns.shape[1]
        spans["columns"] = self._append("columns", columns) + self._columns[node].bounds[:-1] * column_size
        record["column_size"] = column_size
        record["spans"] = self._append("spans", spans)
        self.written[node] = WrittenNode(self._append("nodes", record), self._append("rows", rows), record, rows, spans)

    def write_pass(self, run: Run, group: int) -> None:
        blocks = []
        for node in run:
            written = self.written[node]
            start, end = written.first_row + self._rows[node].bounds[group : group + 2]
            blocks.append((written.number, start, end))
        first = self._append("blocks", np.array(blocks, schema.BLOCK))
        self._append("passes", np.array([(first, first + len(run), self._columns[run[0]].group_count)], schema.PASS))

    @np.errstate(over="ignore")
    def finished_arrays(self, dtype: str) -> dict[str, np.ndarray]:
        types: dict[str, Any] = {
            "passes": schema.PASS,
            "blocks": schema.BLOCK,
            "nodes": schema.NODE,
            "spans": schema.SPAN,
            "rows": schema.ROW,
            "row_taps": np.int64,
            "row_weights": dtype,
            "columns": np.int64,
            "contraction_weights": np.float64,
        }
        return {name: np.concatenate(self._parts.pop(name, [[]])).astype(kind) for name, kind in types.items()}

    def _append(self, name: str, values: np.ndarray) -> int:
        """Add to one of the arrays, and return where the addition begins."""
        start = self._lengths[name]
        self._parts[name].append(values.ravel())
        self._lengths[name] += values.size
        return start

    # What every kind of node has.

    def _in_profiles(self, node: Node, axis: int, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A pair's first position is the left image's, and its second that of the vector of right ones."""
        first, second = np.divmod(pairs, node.shape[axis])
        return self._profile.places(node, axis, first), self._profile.places(node, axis, second) * self._lanes

    def _new_rows(self, node: Node) -> np.ndarray:
        pairs = self._rows[node].pairs
        rows = np.zeros(len(pairs), schema.ROW)
        rows["address"] = self._arena.row_addresses(node, pairs)
        rows["left"], rows["right"] = self._in_profiles(node, VERTICAL, pairs)
        return rows

    def _new_spans(self, node: Node) -> np.ndarray:
        layout = self._columns[node]
        spans = np.zeros(layout.group_count, schema.SPAN)
        spans["count"] = layout.group_sizes
        if self._arena.keeps_whole_rows(node):
            spans["start"] = layout.bounds[:-1] * self._lanes
        return spans

    def _new_columns(self, node: Node) -> np.ndarray:
        pairs = self._columns[node].pairs
        columns = np.zeros((len(pairs), schema.FIRST_TAP), int)
        columns[:, schema.LEFT], columns[:, schema.RIGHT] = self._in_profiles(node, HORIZONTAL, pairs)
        return columns

    # A contraction reads whole rows of its source, with a weight for each entry.

    def _fill_contraction(self, node: Contraction, rows: np.ndarray, spans: np.ndarray) -> None:
        source_width = len(self._columns[node.source].pairs)
        weights = np.zeros((*node.weights.shape[:2], source_width))
        weights[:, :, self._arena.places_in_row(node.source, node.pairs[HORIZONTAL]) // self._lanes] = node.weights
        rows["weights"] = self._append("contraction_weights", weights)
        rows["taps"] = self._append("row_taps", self._arena.row_addresses(node.source, node.pairs[VERTICAL]))
        rows["taps_end"] = rows["taps"] + len(node.pairs[VERTICAL])
        spans["source_count"] = source_width * self._lanes

    # A filter. The activation's gain multiplies all that comes before it.

    def _fill_filter(self, node: Filter, record: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        gain = node.activation.gain
        record["operation"] = schema.FILTER
        record["activation"] = node.activation.code
        record["kink"] = node.activation.kink
        record["random"] = node.random
        record["direct"] = node.is_direct
        record["weight"] = node.weights.flat[0] * gain if node.is_direct else 1
        record["terms"] = term_count(node)
        record["bias"] = node.bias * gain
        if node.shortcut:
            record["has_shortcut"] = True
            record["shortcut_gain"] = gain
            rows["shortcut_address"] = self._arena.row_addresses(node.shortcut, self._rows[node].pairs)
            columns[:, schema.SHORTCUT] = self._arena.places_in_row(node.shortcut, self._columns[node].pairs)

    # A direct filter reads three rows of its source, at three places each.

    def _fill_direct_rows(self, node: Filter, rows: np.ndarray) -> None:
        taps = _in_threes(node.taps(VERTICAL, self._rows[node].pairs), PADDING)
        rows["source_a"], rows["source_b"], rows["source_c"] = self._arena.row_addresses(node.source, taps).T

    def _with_direct_taps(self, node: Filter, columns: np.ndarray) -> np.ndarray:
        layout = self._columns[node]
        places = self._arena.places_in_row(node.source, _in_threes(node.taps(HORIZONTAL, layout.pairs), PADDING))
        continues_the_last = (places[1:, :2] == places[:-1, 1:]).all(1)
        columns[1:, schema.SLIDES] = continues_the_last & (layout.within_group[1:] > 0)
        return np.column_stack([columns, places])

    # Any other filter sums rows of its source into the buffer, once for each term, and then reads that.

    def _fill_buffered_rows(self, node: Filter, rows: np.ndarray) -> None:
        taps = _in_threes(node.taps(VERTICAL, self._rows[node].pairs), PADDING)
        terms = term_count(node)
        weights = np.zeros((taps.shape[1], terms))
        weights[: node.weights.shape[1], : len(node.weights)] = node.weights.T * node.activation.gain
        # Taps that read padding move to the end, where all but those that fill the last three are cut off.
        order = np.argsort(taps == PADDING, axis=1, kind="stable")
        counts = rounded_up(np.maximum((taps != PADDING).sum(1), 1), schema.TAPS)
        is_kept = np.arange(taps.shape[1]) < counts[:, None]
        starts = np.cumsum(counts) - counts
        addresses = self._arena.row_addresses(node.source, np.take_along_axis(taps, order, 1)[is_kept])
        rows["taps"] = self._append("row_taps", addresses) + starts
        rows["taps_end"] = rows["taps"] + counts
        rows["weights"] = self._append("row_weights", weights[order[is_kept]]) + starts * terms

    def _with_buffered_taps(self, node: Filter, columns: np.ndarray, spans: np.ndarray) -> np.ndarray:
        layout = self._columns[node]
        places = self._arena.places_in_row(node.source, node.taps(HORIZONTAL, layout.pairs))
        is_padding = places < 0
        # The buffer holds just the stretch of the source's row that a group reads.
        farthest = max(places.max(), 0)
        starts = np.full(layout.group_count, farthest)
        np.minimum.at(starts, layout.group, np.where(is_padding, farthest, places).min(1))
        ends = np.zeros(layout.group_count, int)
        np.maximum.at(ends, layout.group, places.max(1) + self._lanes)
        lengths = rounded_up(np.maximum(ends - starts, 0), schema.WIDE * self._lanes)
        spans["source_start"] = starts
        spans["source_count"] = lengths
        term_starts = self._arena.buffer + node.terms * lengths[layout.group, None]
        in_buffer = term_starts + places - starts[layout.group, None]
        return np.column_stack([columns, _in_threes(np.where(is_padding, 0, in_buffer), 0)])  # address 0 holds a zero


def term_count(node: Filter | Contraction) -> int:
    return 1 if len(node.weights) == 1 else rounded_up(len(node.weights), schema.TAPS)


def _in_threes(array: np.ndarray, filling: int) -> np.ndarray:
    """Each row, filled to a multiple of three."""
    return np.pad(array, ((0, 0), (0, -array.shape[1] % schema.TAPS)), constant_values=filling)
