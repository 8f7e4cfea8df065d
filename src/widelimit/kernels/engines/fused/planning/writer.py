"""Writes nodes as the flat arrays that the machine runs. Each kind of node has its own rows and its own columns."""

import math
from collections import defaultdict
from typing import Any, NamedTuple, assert_never

import numpy as np

from widelimit.kernels.engines.fused import schema
from widelimit.kernels.engines.fused.expanding.pieces import Expansion
from widelimit.kernels.engines.fused.planning.addresses import Arena, Profile, rounded_up, term_count
from widelimit.kernels.engines.fused.planning.layout import Layouts, Run
from widelimit.kernels.engines.fused.planning.nodes import (
    HORIZONTAL,
    PADDING,
    VERTICAL,
    Contraction,
    Filter,
    Gating,
    Mixing,
    Node,
    Pixels,
    Resampling,
    has_variances,
)
from widelimit.kernels.engines.fused.planning.replay import Replay

BLOCK_FACTORS = 1024  # vectors


class WrittenNode(NamedTuple):
    """A node's share of the program."""

    number: int  # in `nodes`
    first_row: int  # in `rows`
    rows: np.ndarray
    spans: np.ndarray
    vertical_taps: int  # of all its rows


class GradientSlots(NamedTuple):
    """Where the reverse pass adds up the adjoints of one node's numbers."""

    node: Filter | Contraction
    bias: int
    weights: np.ndarray  # in the shape of the node's


class ProgramWriter:
    def __init__(
        self, rows: Layouts, columns: Layouts, arena: Arena, profile: Profile, lanes: int, replay: Replay | None
    ) -> None:
        self._rows = rows
        self._columns = columns
        self._arena = arena
        self._profile = profile
        self._lanes = lanes
        self._replay = replay or Replay(set(), set(), set())
        self._parts: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self._lengths: defaultdict[str, int] = defaultdict(int)
        self._expansions: dict[Expansion, tuple[int, int, int]] = {}  # where its pieces, sizes and matrices begin
        self.written: dict[Node, WrittenNode] = {}
        self.gradient_slots: list[GradientSlots] = []
        self.gradient_size = 1  # as 0 stands for no gradient

    def write_node(self, node: Node) -> None:
        record = np.zeros(1, schema.NODE)
        rows = self._new_rows(node)
        spans = self._new_spans(node)
        columns = self._new_columns(node)
        taps_before = self._lengths["row_taps"]
        match node:
            case Pixels():
                record["operation"] = schema.PRODUCTS if node.from_blas else schema.PIXELS
                record["weight"] = node.share
            case Contraction():
                record["operation"] = schema.CONTRACT
                self._fill_contraction(node, record, rows, spans)
            case Filter():
                self._fill_filter(node, record, rows, columns)
                if node.is_direct:
                    self._fill_direct_rows(node, rows)
                    columns = self._with_direct_taps(node, columns)
                else:
                    self._fill_buffered_rows(node, rows)
                    columns = self._with_buffered_taps(node, columns, spans)
            case Resampling():
                record["operation"] = schema.RESAMPLE
                columns = self._fill_resampling(node, record, rows, columns)
            case Gating():
                record["operation"] = schema.GATE
                columns = self._fill_gating(node, rows, columns)
            case Mixing():
                record["operation"] = schema.MIX
                self._fill_mixing(node, record, rows, columns)
            case _:
                assert_never(node)
        column_size = columns.shape[1]
        spans["columns"] = self._append("columns", columns) + self._columns[node].bounds[:-1] * column_size
        record["column_size"] = column_size
        record["spans"] = self._append("spans", spans)
        record["replayed"] = node in self._replay.replayed
        taps = self._lengths["row_taps"] - taps_before
        self.written[node] = WrittenNode(self._append("nodes", record), self._append("rows", rows), rows, spans, taps)

    def write_pass(self, run: Run, group: int, wanted: bool) -> None:
        blocks = []
        for node in run:
            written = self.written[node]
            start, end = written.first_row + self._rows[node].bounds[group : group + 2]
            height = self._block_height(node)
            blocks += [(written.number, row, min(row + height, end)) for row in range(start, end, height)]
        first = self._append("blocks", np.array(blocks, schema.BLOCK))
        column_groups = self._columns[run[0]].group_count
        self._append("passes", np.array([(first, first + len(blocks), column_groups, wanted)], schema.PASS))

    @np.errstate(over="ignore")
    def finished_arrays(self, dtype: str) -> dict[str, Any]:
        types: dict[str, Any] = {
            "passes": schema.PASS,
            "blocks": schema.BLOCK,
            "nodes": schema.NODE,
            "spans": schema.SPAN,
            "rows": schema.ROW,
            "tap_bounds": np.int64,
            "row_taps": np.int64,
            "columns": np.int64,
            "weights": dtype,
            "contraction_weights": np.float64,
            "pieces": schema.PIECE,
            "factor_places": np.int64,
            "factor_coefficients": dtype,
            "sizes": np.int64,
            "matrices": dtype,
        }
        return {
            name: np.concatenate(self._parts.pop(name, [np.zeros(0, kind)])).astype(kind)
            for name, kind in types.items()
        }

    def _block_height(self, node: Node) -> int:
        """So few rows that their factors stay in the cache while a batch of left images takes its turns."""
        if not (expansion := node.activation.expansion):
            return len(self._rows[node].pairs)
        return max(BLOCK_FACTORS // (expansion.factor_count * node.shape[HORIZONTAL]), 1)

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

    def _reserve_gradient(self, node: Filter | Contraction, record: np.ndarray, places: np.ndarray, size: int) -> None:
        """`places` says where each of the node's weights lies among the `size` that were written."""
        if node in self._replay.differentiated:
            record["gradient"] = self.gradient_size
            self.gradient_slots.append(GradientSlots(node, self.gradient_size, self.gradient_size + 1 + places))
            self.gradient_size += 1 + size

    def _write_vertical_taps(self, addresses: np.ndarray, counts: np.ndarray) -> int:
        """`counts` has the size of each class of each row. Returns where their bounds begin."""
        return self._append("tap_bounds", self._append("row_taps", addresses) + np.cumsum(np.append(0, counts)))

    # A contraction reads whole rows of its source, with a weight for each entry.

    def _fill_contraction(self, node: Contraction, record: np.ndarray, rows: np.ndarray, spans: np.ndarray) -> None:
        source_width = len(self._columns[node.source].pairs)
        weights = np.zeros((*node.weights.values.shape[:2], source_width))
        places = self._arena.places_in_row(node.source, node.pairs[HORIZONTAL]) // self._lanes
        weights[:, :, places] = node.weights.values
        record["weights"] = self._append("contraction_weights", weights)
        row_starts = np.arange(0, weights.size, source_width).reshape(len(weights), -1, 1)
        self._reserve_gradient(node, record, row_starts + places, weights.size)
        addresses = self._arena.row_addresses(node.source, node.pairs[VERTICAL])
        rows["bounds"] = self._write_vertical_taps(addresses, np.array(len(addresses)))
        spans["source_count"] = source_width * self._lanes

    def _fill_resampling(
        self, node: Resampling, record: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        read, weights = node.taps(VERTICAL, self._rows[node].pairs)
        is_read = read != PADDING
        counts = is_read.sum(1)
        first = self._write_vertical_taps(self._arena.row_addresses(node.source, read[is_read]), counts)
        rows["bounds"] = first + np.arange(len(rows))
        rows["left"] = self._append("weights", weights[is_read]) + np.cumsum(counts) - counts
        read, weights = node.taps(HORIZONTAL, self._columns[node].pairs)
        record["weights"] = self._append("weights", weights)
        return np.column_stack([columns, self._arena.places_in_row(node.source, read)])

    def _fill_gating(self, node: Gating, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        addresses = (self._arena.row_addresses(factor, self._rows[node].pairs) for factor in node.inputs)
        rows["source_a"], rows["shortcut_address"] = addresses
        first, second = (self._arena.places_in_row(factor, self._columns[node].pairs) for factor in node.inputs)
        columns[:, schema.SHORTCUT] = second
        return np.column_stack([columns, first])

    def _fill_mixing(self, node: Mixing, record: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        def in_buffer(table: Node, axis: int, pairs: np.ndarray) -> np.ndarray:
            first, second = np.divmod(pairs, table.shape[axis])
            return (first * node.side + second) * (table.shape[HORIZONTAL] if axis == VERTICAL else 1) * self._lanes

        source = node.source
        down, across = (np.arange(length**2) for length in source.shape)
        record["classes"], record["terms"], record["width"] = math.prod(source.shape), node.step.positions, node.side
        record["summaries"] = self._profile.matrices[node]
        taps = np.column_stack([self._arena.row_addresses(source, down), in_buffer(source, VERTICAL, down)])
        rows["bounds"] = self._write_vertical_taps(taps, np.array(taps.size))
        taps = np.column_stack([self._arena.places_in_row(source, across), in_buffer(source, HORIZONTAL, across)])
        record["sizes"] = self._append("columns", taps)
        record["matrices"] = record["sizes"] + taps.size
        rows["left"] = in_buffer(node, VERTICAL, self._rows[node].pairs)
        columns[:, schema.LEFT] = in_buffer(node, HORIZONTAL, self._columns[node].pairs)

    # A filter. The activation's gain multiplies all that comes before it.

    def _fill_filter(self, node: Filter, record: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        gain = node.activation.gain
        record["operation"] = schema.FILTER
        record["activation"] = node.activation.code
        record["has_variances"] = has_variances(node)
        record["kink"] = node.activation.kink
        record["width"] = node.shape[HORIZONTAL]
        record["random"] = node.is_random
        record["direct"] = node.is_direct
        record["bias"] = node.bias * gain
        self._fill_weights(node, record)
        own_terms = (record["weight"], record["bias"]) if node.is_random else np.multiply(node.tangent_terms, gain)
        record["own_weight"], record["own_bias"] = own_terms
        if node.shortcut:
            record["has_shortcut"] = True
            record["shortcut_gain"] = gain
            rows["shortcut_address"] = self._arena.row_addresses(node.shortcut, self._rows[node].pairs)
            columns[:, schema.SHORTCUT] = self._arena.places_in_row(node.shortcut, self._columns[node].pairs)
        if node.activation.expansion:
            self._fill_expansion(node, node.activation.expansion, record)

    def _fill_weights(self, node: Filter, record: np.ndarray) -> None:
        classes, used_terms = node.weights.values.shape
        terms = term_count(node)
        weights = np.zeros((classes, terms))
        weights[:, :used_terms] = node.weights.values * node.activation.gain
        record["classes"] = classes
        record["terms"] = terms
        record["weight"] = weights.item() if node.has_one_weight else 1
        record["weights"] = self._append("weights", weights)
        self._reserve_gradient(node, record, np.arange(weights.size).reshape(-1, terms)[:, :used_terms], weights.size)

    def _fill_expansion(self, node: Filter, expansion: Expansion, record: np.ndarray) -> None:
        if expansion not in self._expansions:
            pieces = []
            for piece in expansion.pieces:
                first = self._append("factor_places", piece.places)
                self._append("factor_coefficients", piece.coefficients)
                pieces.append((first, first + len(piece.places), piece.lower, piece.upper))
            first_piece = self._append("pieces", np.array(pieces, schema.PIECE))
            first_size = self._append("sizes", expansion.sizes)
            self._expansions[expansion] = first_piece, first_size, self._append("matrices", expansion.matrices)
        record["pieces"], record["sizes"], record["matrices"] = self._expansions[expansion]
        record["pieces_end"] = record["pieces"] + len(expansion.pieces)
        owner = node.borrowed.owner if node.borrowed else node
        record["summaries"] = self._profile.summaries[owner]
        record["factors"] = self._profile.factors[owner]
        record["factor_count"] = expansion.factor_count
        record["at_zero"] = expansion.at_zero
        record["is_entrywise"] = node.activation.is_entrywise

    # A direct filter reads three rows of its source, at three places each.

    def _fill_direct_rows(self, node: Filter, rows: np.ndarray) -> None:
        taps = _in_threes(node.taps[VERTICAL].read_by(self._rows[node].pairs))
        rows["source_a"], rows["source_b"], rows["source_c"] = self._arena.row_addresses(node.source, taps).T

    def _with_direct_taps(self, node: Filter, columns: np.ndarray) -> np.ndarray:
        layout = self._columns[node]
        places = self._arena.places_in_row(node.source, _in_threes(node.taps[HORIZONTAL].read_by(layout.pairs)))
        continues_the_last = (places[1:, :2] == places[:-1, 1:]).all(1)
        columns[1:, schema.SLIDES] = continues_the_last & (layout.within_group[1:] > 0)
        return np.column_stack([columns, places])

    # Any other filter sums rows of its source into the buffer, once for each term, and then reads that.

    def _fill_buffered_rows(self, node: Filter, rows: np.ndarray) -> None:
        taps = node.taps[VERTICAL]
        read = taps.read_by(self._rows[node].pairs)
        is_inside = read != PADDING
        class_starts = np.flatnonzero(np.diff(taps.classes, prepend=-1))
        counts = np.add.reduceat(is_inside.astype(int), class_starts, axis=1)
        first = self._write_vertical_taps(self._arena.row_addresses(node.source, read[is_inside]), counts)
        rows["bounds"] = first + np.arange(len(rows)) * len(class_starts)
        rows["ahead"][:-1] = self._arena.row_addresses(node.source, read[1:].max(1))

    def _with_buffered_taps(self, node: Filter, columns: np.ndarray, spans: np.ndarray) -> np.ndarray:
        layout = self._columns[node]
        places = self._arena.places_in_row(node.source, node.taps[HORIZONTAL].read_by(layout.pairs))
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
        term_starts = self._arena.buffer + node.taps[HORIZONTAL].classes * lengths[layout.group, None]
        in_buffer = term_starts + places - starts[layout.group, None]
        return np.column_stack([columns, np.where(is_padding, 0, in_buffer)])  # address 0 holds a zero


def _in_threes(taps: np.ndarray) -> np.ndarray:
    return np.pad(taps, ((0, 0), (0, schema.TAPS - taps.shape[1])), constant_values=PADDING)
