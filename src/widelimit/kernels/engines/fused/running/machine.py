"""The loop that runs a program, its simple kinds of node, and its entry points."""

from collections.abc import Callable
from typing import Any

import numpy as np

from widelimit.kernels.engines.fused.running.access import Array, Places, clear_margin, left_two, load_two, twin_places
from widelimit.kernels.engines.fused.running.caching import code_version, compiled_and_cached
from widelimit.kernels.engines.fused.running.filters import run_filter
from widelimit.kernels.engines.fused.running.gating import gate
from widelimit.kernels.engines.fused.running.lanes import (
    fma,
    in_precision_of,
    inlined,
    item,
    lanes_in,
    load,
    load_twin,
    never_inline,
    routine,
    store,
    zeros_like,
)
from widelimit.kernels.engines.fused.running.mixing import mix
from widelimit.kernels.engines.fused.running.resampling import resample
from widelimit.kernels.engines.fused.schema import (
    CONTRACT,
    FILTER,
    GATE,
    LEFT,
    MIX,
    PRODUCTS,
    RESAMPLE,
    RIGHT,
    TWIN,
    Bytecode,
    Products,
)


@inlined
def product_places(products: Products, start: int, here: Places, there: Places) -> Places:
    """`start` is the place of the pair of images."""
    lanes = lanes_in(products.values)
    first = here[0] * products.per_left_position + there[0] // lanes * products.per_right_position
    second = here[1] * products.per_left_position + there[1] // lanes * products.per_right_position
    return start + first, start + second


@inlined
def _multiply_pixels(
    program: Bytecode,
    node: Any,
    block: Any,
    span: Any,
    arena: Array,
    left: Array,
    right: Array,
    products: Products,
    start: int,
) -> None:
    lanes = lanes_in(arena)
    columns = program.columns
    positions = program.positions
    tangent = program.tangent
    share = node.weight
    size = node.column_size
    from_blas = node.operation == PRODUCTS
    zero = zeros_like(load_twin(arena, 0))
    for row in program.rows[block.rows : block.rows_end]:
        clear_margin(arena, row, tangent)
        row_left = row.left
        row_right = row.right
        first = row.address + span.start
        at = span.columns
        for address in range(first, first + span.count * lanes, TWIN * lanes):
            here = twin_places(columns, at + LEFT, size, row_left)
            there = twin_places(columns, at + RIGHT, size, row_right)
            total = tangent_total = zero
            if from_blas:
                places = product_places(products, start, here, there)
                total = load_two(products.values, places, 0)
                if products.tangent:
                    tangent_total = load_two(products.values, places, products.tangent)
            else:
                shift = 0
                while shift < program.channels * positions:
                    total = fma(load_two(right, there, shift * lanes), left_two(left, here, shift), total)
                    shift += positions
            store(arena, address, total * share)
            if tangent:
                store(arena, tangent + address, tangent_total * share)
            at += TWIN * size


@inlined
def _contract(program: Bytecode, node: Any, block: Any, span: Any, arena: Array) -> None:
    """Weighted sums of a whole table. They are long, so they run in float64."""
    lanes = lanes_in(arena)
    row = program.rows[block.rows]
    weights = program.contraction_weights
    clear_margin(arena, row, program.tangent)
    for part in range(2 if program.tangent else 1):
        shift = part * program.tangent
        at = node.weights
        for output in range(span.count):
            total = zeros_like(in_precision_of(load(arena, 0), weights))
            for tap in range(item(program.tap_bounds, row.bounds), item(program.tap_bounds, row.bounds + 1)):
                start = shift + item(program.row_taps, tap)
                partial = zeros_like(total)
                for address in range(start, start + span.source_count, lanes):
                    partial = fma(in_precision_of(load(arena, address), weights), item(weights, at), partial)
                    at += 1
                total = total + partial
            store(arena, shift + row.address + output * lanes, in_precision_of(total, arena))


@routine()
def run_group(
    program: Bytecode,
    each_pass: Any,
    group: int,
    replaying: bool,
    arenas: Array,
    lefts: Array,
    right: Array,
    products: Products,
    start: int,
) -> None:
    """One group of columns through one pass. Each left image has an arena, and they take turns at every block."""
    never_inline()
    for index in range(each_pass.blocks, each_pass.blocks_end):
        block = program.blocks[index]
        node = program.nodes[block.node]
        span = program.spans[node.spans + group]
        if replaying and not node.replayed:
            continue
        for i in range(len(lefts)):
            if node.operation == FILTER:
                run_filter(program, node, block, span, arenas[i], lefts[i], right)
            elif node.operation == CONTRACT:
                _contract(program, node, block, span, arenas[i])
            elif node.operation == RESAMPLE:
                resample(program, node, block, span, arenas[i])
            elif node.operation == GATE:
                gate(program, node, block, span, arenas[i])
            elif node.operation == MIX:
                mix(program, node, block, span, arenas[i], lefts[i], right)
            else:
                place = start + i * products.per_left_image
                _multiply_pixels(program, node, block, span, arenas[i], lefts[i], right, products, place)


@inlined
def run(
    program: Bytecode, arenas: Array, lefts: Array, right: Array, products: Products, start: int, stop: Array
) -> None:
    for each_pass in program.passes:
        if each_pass.wanted and not stop[0]:
            for group in range(each_pass.column_groups):
                run_group(program, each_pass, group, np.bool_(False), arenas, lefts, right, products, start)


@inlined
def _copy_results(program: Bytecode, arena: Array, out: Array) -> None:
    for entry in range(len(program.results)):
        store(out, entry * lanes_in(arena), load(arena, program.results[entry]))


def _entry_points(version: int) -> list[Callable]:
    # Numba's cache notices edits to this file alone, but it is keyed by what a closure holds.
    def run_pairs(
        program: Bytecode, arenas: Array, lefts: Array, rights: Array, products: Products, out: Array, stop: Array
    ) -> int:
        for first in range(0, len(lefts), len(arenas)):
            batch = lefts[first : first + len(arenas)]
            for j in range(len(rights)):
                start = first * products.per_left_image + j * lanes_in(arenas)
                run(program, arenas, batch, rights[j], products, start, stop)
                for i in range(len(batch)):
                    _copy_results(program, arenas[i], out[first + i, j])
        return version

    def run_each_with_itself(
        program: Bytecode, arenas: Array, profiles: Array, products: Products, out: Array, stop: Array
    ) -> int:
        for j in range(len(profiles)):
            run(program, arenas, profiles[j : j + 1], profiles[j], products, j * lanes_in(arenas), stop)
            _copy_results(program, arenas[0], out[j])
        return version

    return [compiled_and_cached(function) for function in (run_pairs, run_each_with_itself)]


run_pairs, run_each_with_itself = _entry_points(code_version())
