"""The loop that runs a program in reverse, its simple kinds of node, and its entry points.

It is compiled only when a gradient is asked for.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from widelimit.kernels.engines.fused.running.access import (
    Array,
    add_products_to_two,
    add_to,
    add_to_two,
    clear_margin,
    left_two,
    load_two,
    twin_places,
)
from widelimit.kernels.engines.fused.running.caching import code_version, compiled_and_cached
from widelimit.kernels.engines.fused.running.gating import reverse_gate
from widelimit.kernels.engines.fused.running.lanes import (
    in_precision_of,
    inlined,
    item,
    lane_sum,
    lanes_in,
    load,
    load_twin,
    never_inline,
    routine,
    store,
    zeros_like,
)
from widelimit.kernels.engines.fused.running.machine import product_places, run, run_group
from widelimit.kernels.engines.fused.running.resampling import reverse_resampling
from widelimit.kernels.engines.fused.running.reverse_filters import Adjoints, narrowed, reverse_filter
from widelimit.kernels.engines.fused.schema import (
    CONTRACT,
    FILTER,
    GATE,
    LEFT,
    PRODUCTS,
    RESAMPLE,
    RIGHT,
    TWIN,
    Bytecode,
    Products,
)


@inlined
def _reverse_pixels(
    program: Bytecode,
    node: Any,
    block: Any,
    span: Any,
    left: Array,
    right: Array,
    products: Products,
    start: int,
    adjoints: Adjoints,
) -> None:
    lanes = lanes_in(right)
    columns = program.columns
    positions = program.positions
    size = node.column_size
    share = node.weight
    from_blas = node.operation == PRODUCTS
    zero = zeros_like(load_twin(right, 0))
    for row in program.rows[block.rows : block.rows_end]:
        clear_margin(adjoints.arena, row, program.tangent)
        first = row.address + span.start
        at = span.columns
        for address in range(first, first + span.count * lanes, TWIN * lanes):
            adjoint = load_twin(adjoints.arena, address) * share
            store(adjoints.arena, address, zero)
            if program.tangent:
                store(adjoints.arena, program.tangent + address, zero)
            here = twin_places(columns, at + LEFT, size, row.left)
            there = twin_places(columns, at + RIGHT, size, row.right)
            if from_blas:
                add_to_two(adjoints.products, product_places(products, start, here, there), 0, adjoint)
            else:
                in_lanes = here[0] * lanes, here[1] * lanes
                shift = 0
                while shift < program.channels * positions:
                    if adjoints.wants_left:
                        pixels = load_two(right, there, shift * lanes)
                        add_products_to_two(adjoints.left, in_lanes, shift * lanes, adjoint, pixels)
                    if adjoints.wants_right:
                        add_products_to_two(adjoints.right, there, shift * lanes, adjoint, left_two(left, here, shift))
                    shift += positions
            at += TWIN * size


@inlined
def _reverse_contraction(program: Bytecode, node: Any, block: Any, span: Any, arena: Array, adjoints: Adjoints) -> None:
    lanes = lanes_in(arena)
    row = program.rows[block.rows]
    weights = program.contraction_weights
    clear_margin(adjoints.arena, row, program.tangent)
    for part in range(2 if program.tangent else 1):
        shift = part * program.tangent
        at = 0
        for output in range(shift + row.address, shift + row.address + span.count * lanes, lanes):
            adjoint = load(adjoints.arena, output)
            store(adjoints.arena, output, 0.0)
            for tap in range(item(program.tap_bounds, row.bounds), item(program.tap_bounds, row.bounds + 1)):
                start = shift + item(program.row_taps, tap)
                for address in range(start, start + span.source_count, lanes):
                    add_to(adjoints.arena, address, adjoint * item(weights, node.weights + at))
                    if node.gradient:
                        product = in_precision_of(adjoint, weights) * in_precision_of(load(arena, address), weights)
                        adjoints.gradient[node.gradient + 1 + at] += lane_sum(product)
                    at += 1


@routine()
def _reverse_group(
    program: Bytecode,
    each_pass: Any,
    group: int,
    arenas: Array,
    lefts: Array,
    right: Array,
    products: Products,
    start: int,
    batch: Adjoints,
) -> None:
    """The adjoints of the `batch` have a first axis, for the left images, where each has its own."""
    never_inline()
    for index in range(each_pass.blocks_end - 1, each_pass.blocks - 1, -1):
        block = program.blocks[index]
        node = program.nodes[block.node]
        span = program.spans[node.spans + group]
        for i in range(len(lefts)):
            adjoints = narrowed(batch, batch.arena[i], batch.left[i], batch.right)
            if node.operation == FILTER:
                reverse_filter(program, node, block, span, arenas[i], lefts[i], right, adjoints)
            elif node.operation == CONTRACT:
                _reverse_contraction(program, node, block, span, arenas[i], adjoints)
            elif node.operation == RESAMPLE:
                reverse_resampling(program, node, block, span, adjoints.arena)
            elif node.operation == GATE:
                reverse_gate(program, node, block, span, arenas[i], adjoints.arena)
            else:
                place = start + i * products.per_left_image
                _reverse_pixels(program, node, block, span, lefts[i], right, products, place, adjoints)


@inlined
def _reverse(
    program: Bytecode,
    arenas: Array,
    lefts: Array,
    right: Array,
    products: Products,
    start: int,
    seeds: Array,
    batch: Adjoints,
    stop: Array,
) -> None:
    """The checkpoints first. Then, from the last pass to the first, each group is replayed and at once reversed."""
    run(program, arenas, lefts, right, products, start, stop)
    for i in range(len(lefts)):
        for entry in range(len(program.results)):
            add_to(batch.arena[i], program.results[entry], load(seeds[i], entry * lanes_in(arenas)))
    for index in range(len(program.passes) - 1, -1, -1):
        if stop[0]:
            return
        each_pass = program.passes[index]
        for group in range(each_pass.column_groups - 1, -1, -1):
            run_group(program, each_pass, group, np.bool_(True), arenas, lefts, right, products, start)
            _reverse_group(program, each_pass, group, arenas, lefts, right, products, start, batch)


def _entry_points(version: int) -> list[Callable]:
    def reverse_pairs(
        program: Bytecode,
        arenas: Array,
        lefts: Array,
        rights: Array,
        products: Products,
        seeds: Array,
        wanted: Array,
        scratch: Adjoints,
        of_lefts: Array,
        of_rights: Array,
        stop: Array,
    ) -> int:
        """`seeds` are the adjoints of `run_pairs`'s results. Each left image meets only the first `wanted` vectors."""
        lanes = lanes_in(arenas)
        for first in range(0, len(lefts), len(arenas)):
            end = min(first + len(arenas), len(lefts))
            for j in range(wanted[end - 1]):
                batch = narrowed(scratch, scratch.arena, scratch.left, of_rights[j])
                start = first * products.per_left_image + j * lanes
                _reverse(
                    program, arenas, lefts[first:end], rights[j], products, start, seeds[first:end, j], batch, stop
                )
            for i in range(first, end):
                in_lanes = scratch.left[i - first]
                for place in range(of_lefts.shape[1]):
                    of_lefts[i, place] = lane_sum(load(in_lanes, place * lanes))
                    store(in_lanes, place * lanes, 0.0)
        return version

    def reverse_each_with_itself(
        program: Bytecode,
        arenas: Array,
        profiles: Array,
        products: Products,
        seeds: Array,
        scratch: Adjoints,
        of_profiles: Array,
        stop: Array,
    ) -> int:
        """Takes the adjoints of the variances, in `of_profiles`, back to the pixels."""
        for j in range(len(profiles)):
            batch = narrowed(scratch, scratch.arena, of_profiles[j : j + 1], of_profiles[j])
            start = j * lanes_in(arenas)
            _reverse(program, arenas, profiles[j : j + 1], profiles[j], products, start, seeds[j : j + 1], batch, stop)
        return version

    return [compiled_and_cached(function) for function in (reverse_pairs, reverse_each_with_itself)]


reverse_pairs, reverse_each_with_itself = _entry_points(code_version())
