"""The loop that runs a program, its two simple kinds of node, and its entry points."""

from collections.abc import Callable
from typing import Any

from widelimit.engines.fused.running.access import Array, clear_margin, left_value
from widelimit.engines.fused.running.caching import code_version, compiled_and_cached
from widelimit.engines.fused.running.filters import run_filter
from widelimit.engines.fused.running.lanes import fma, in_precision_of, item, lanes_in, load, routine, store, zeros_like
from widelimit.engines.fused.schema import CONTRACT, LEFT, PIXELS, RIGHT, Program


@routine
def _multiply_pixels(
    program: Program, node: Any, block: Any, span: Any, arena: Array, left: Array, right: Array
) -> None:
    lanes = lanes_in(arena)
    columns = program.columns
    positions = program.positions
    tangent = program.tangent
    share = 1.0 / program.channels
    column_size = node.column_size
    for index in range(block.rows, block.rows_end):
        row = program.rows[index]
        address = row.address + span.start
        row_left = row.left
        row_right = row.right
        clear_margin(arena, row, tangent)
        for j in range(span.count):
            at = span.columns + j * column_size
            here = row_left + item(columns, at + LEFT)
            there = row_right + item(columns, at + RIGHT)
            total = load(right, there) * left_value(left, here)
            for channel in range(1, program.channels):
                shift = channel * positions
                total = fma(load(right, there + shift * lanes), left_value(left, here + shift), total)
            store(arena, address + j * lanes, total * share)
            if tangent:
                store(arena, tangent + address + j * lanes, 0.0)


@routine
def _contract(program: Program, block: Any, span: Any, arena: Array) -> None:
    """Weighted sums of a whole table. They are long, so they run in float64."""
    lanes = lanes_in(arena)
    row = program.rows[block.rows]
    weights = program.contraction_weights
    clear_margin(arena, row, program.tangent)
    for part in range(2 if program.tangent else 1):
        shift = part * program.tangent
        at = row.weights
        for output in range(span.count):
            total = zeros_like(in_precision_of(load(arena, 0), weights))
            for tap in range(row.taps, row.taps_end):
                start = shift + item(program.row_taps, tap)
                partial = zeros_like(total)
                for address in range(start, start + span.source_count, lanes):
                    partial = fma(in_precision_of(load(arena, address), weights), item(weights, at), partial)
                    at += 1
                total = total + partial
            store(arena, shift + row.address + output * lanes, in_precision_of(total, arena))


@routine
def _run(program: Program, arena: Array, left: Array, right: Array, out: Array, stop: Array) -> None:
    for each_pass in program.passes:
        if stop[0]:
            return
        for group in range(each_pass.column_groups):
            for index in range(each_pass.blocks, each_pass.blocks_end):
                block = program.blocks[index]
                node = program.nodes[block.node]
                span = program.spans[node.spans + group]
                if node.operation == PIXELS:
                    _multiply_pixels(program, node, block, span, arena, left, right)
                elif node.operation == CONTRACT:
                    _contract(program, block, span, arena)
                else:
                    run_filter(program, node, block, span, arena, left, right)
    for entry in range(len(program.results)):
        store(out, entry * lanes_in(arena), load(arena, program.tangent + program.results[entry]))


def _entry_points(version: int) -> list[Callable]:
    # Numba's cache notices edits to this file alone, but it is keyed by what a closure holds.
    def run_pairs(program: Program, arena: Array, lefts: Array, rights: Array, out: Array, stop: Array) -> int:
        for j in range(len(rights)):
            for i in range(len(lefts)):
                _run(program, arena, lefts[i], rights[j], out[j, i], stop)
        return version

    def run_each_with_itself(program: Program, arena: Array, profiles: Array, out: Array, stop: Array) -> int:
        for j in range(len(profiles)):
            _run(program, arena, profiles[j], profiles[j], out[j], stop)
        return version

    return [compiled_and_cached(function) for function in (run_pairs, run_each_with_itself)]


run_pairs, run_each_with_itself = _entry_points(code_version())
