"""A node whose weights differ from row to row and from column to column, forward and in reverse."""

from typing import Any

from widelimit.kernels.engines.fused.running.access import Array, add_to, clear_margin
from widelimit.kernels.engines.fused.running.lanes import (
    fma,
    item,
    lanes_in,
    load,
    never_inline,
    routine,
    store,
    zeros_like,
)
from widelimit.kernels.engines.fused.schema import FIRST_TAP, Bytecode


@routine()
def resample(program: Bytecode, node: Any, block: Any, span: Any, arena: Array) -> None:
    never_inline()
    columns = program.columns
    weights = program.weights
    taps = node.column_size - FIRST_TAP
    zero = zeros_like(load(arena, 0))
    for row in program.rows[block.rows : block.rows_end]:
        clear_margin(arena, row, program.tangent)
        first, end = item(program.tap_bounds, row.bounds), item(program.tap_bounds, row.bounds + 1)
        for part in range(2 if program.tangent else 1):
            shift = part * program.tangent
            for column in range(span.count):
                places = span.columns + column * node.column_size + FIRST_TAP
                total = zero
                for down in range(first, end):
                    source = shift + item(program.row_taps, down)
                    across = zero
                    for tap in range(taps):
                        value = load(arena, source + item(columns, places + tap))
                        across = fma(value, item(weights, node.weights + column * taps + tap), across)
                    total = fma(across, item(weights, row.left + down - first), total)
                store(arena, shift + row.address + column * lanes_in(arena), total)


@routine()
def reverse_resampling(program: Bytecode, node: Any, block: Any, span: Any, adjoints: Array) -> None:
    never_inline()
    columns = program.columns
    weights = program.weights
    taps = node.column_size - FIRST_TAP
    for row in program.rows[block.rows : block.rows_end]:
        clear_margin(adjoints, row, program.tangent)
        first, end = item(program.tap_bounds, row.bounds), item(program.tap_bounds, row.bounds + 1)
        for part in range(2 if program.tangent else 1):
            shift = part * program.tangent
            for column in range(span.count):
                places = span.columns + column * node.column_size + FIRST_TAP
                address = shift + row.address + column * lanes_in(adjoints)
                of_total = load(adjoints, address)
                store(adjoints, address, 0.0)
                for down in range(first, end):
                    source = shift + item(program.row_taps, down)
                    across = of_total * item(weights, row.left + down - first)
                    for tap in range(taps):
                        weight = item(weights, node.weights + column * taps + tap)
                        add_to(adjoints, source + item(columns, places + tap), across * weight)
