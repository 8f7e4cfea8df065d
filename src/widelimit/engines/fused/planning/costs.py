"""Processor cycles for one vector of pairs, measured roughly. They size tiles and estimate times."""

from typing import assert_never

from widelimit.engines.fused import schema
from widelimit.engines.fused.planning.nodes import Contraction, Filter, Node, Pixels
from widelimit.engines.fused.planning.writer import WrittenNode, term_count

CYCLES_PER_SECOND = 2e9  # of useful work
NTK_FACTOR = 1.6
ROW_CYCLES = 80  # to set up one row of one group
VERTICAL_TAP_CYCLES = 0.7
HORIZONTAL_TAP_CYCLES = 0.5


def node_cycles(node: Node, written: WrittenNode, channels: int, lanes: int) -> float:
    rows = written.rows
    spans = written.spans
    match node:
        case Pixels():
            vertical_sums = 0
            per_entry = float(channels)
        case Contraction():
            vertical_sums = term_count(node)
            per_entry = 0.0
        case Filter():
            vertical_sums = term_count(node)
            taps = written.record["column_size"].item() - schema.FIRST_TAP
            per_entry = taps * HORIZONTAL_TAP_CYCLES + node.activation.cycles
        case _:
            assert_never(node)
    vertical_taps = (rows["taps_end"] - rows["taps"]).sum() * vertical_sums * spans["source_count"].sum() / lanes
    entries = len(rows) * spans["count"].sum()
    return float(vertical_taps * VERTICAL_TAP_CYCLES + len(rows) * len(spans) * ROW_CYCLES + entries * per_entry)
