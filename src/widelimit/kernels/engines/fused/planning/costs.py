"""Processor cycles for one vector of pairs, measured roughly. They size tiles and estimate times."""

import math
from typing import assert_never

from widelimit.kernels.engines.fused.planning.addresses import term_count
from widelimit.kernels.engines.fused.planning.nodes import (
    HORIZONTAL,
    Contraction,
    Filter,
    Gating,
    Mixing,
    Node,
    Pixels,
    Resampling,
)
from widelimit.kernels.engines.fused.planning.writer import WrittenNode
from widelimit.kernels.task import Task

CYCLES_PER_SECOND = 2e9  # of useful work
NTK_FACTOR = 1.6
REVERSE_FACTOR = 3.5  # of the reverse pass with its replay
ROW_CYCLES = 80  # to set up one row of one group
VERTICAL_TAP_CYCLES = 1.2
PRODUCT_CYCLES = 0.35  # within a matrix product
HORIZONTAL_TAP_CYCLES = 0.5
MIXING_CYCLES = 0.6
BLAS_SECONDS_PER_BYTE = 7e-12  # of one number, for each product within a large matrix product


def node_cycles(node: Node, written: WrittenNode, task: Task, lanes: int) -> float:
    rows = len(written.rows)
    spans = written.spans
    per_source_column = written.vertical_taps * VERTICAL_TAP_CYCLES
    match node:
        case Pixels():
            channels = math.prod(task.pixel_shape) / math.prod(node.shape)
            per_entry = channels * (PRODUCT_CYCLES if node.from_blas else 1)
        case Contraction():
            per_source_column *= len(node.weights.values)
            per_entry = 0.0
        case Filter():
            if not node.has_one_weight:
                per_source_column += rows * len(node.weights.values) * term_count(node) * PRODUCT_CYCLES
            per_entry = len(node.taps[HORIZONTAL].first) * HORIZONTAL_TAP_CYCLES + node.activation.cycles
        case Resampling():
            per_entry = written.vertical_taps / rows * node.axes[HORIZONTAL].taps ** 2 + 2
        case Gating():
            per_entry = 2.0
        case Mixing():
            return 2 * node.side**3 * MIXING_CYCLES + 8 * node.side**2
        case _:
            assert_never(node)
    vertical = per_source_column * spans["source_count"].sum() / lanes
    return float(vertical + rows * len(spans) * ROW_CYCLES + rows * spans["count"].sum() * per_entry)
