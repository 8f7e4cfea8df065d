"""The compiled routines that run a program. They know nothing of networks or geometry, only of tables.

`right` holds the profiles of a vector of images, lane by lane. `left` is the profile of one image that meets them all,
or, as a 2-D array, `right` again: then each image meets itself, and its variances are recorded on the way.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from widelimit.engines.fused import moments
from widelimit.engines.fused.caching import code_version, compiled_and_cached
from widelimit.engines.fused.lanes import (
    WIDE,
    Vector,
    fma,
    in_precision_of,
    inlined,
    item,
    lanes_in,
    load,
    load_wide,
    routine,
    store,
    zeros_like,
)
from widelimit.engines.fused.tables import (
    CONTRACT,
    ERF,
    FIRST_TAP,
    LEFT,
    LINEAR,
    PIXELS,
    RECTIFIER,
    RIGHT,
    SKIP,
    SLIDES,
    TAPS,
    Program,
)

Array = np.ndarray


def _left_value(left: Array, index: int) -> Any:
    """A vector or a scalar, by the type of `left`. Exists in compiled code only."""


@overload(_left_value, jit_options={"forceinline": True, "_nrt": False}, strict=False)
def _left_value_by_type(left: Any, index: Any) -> Callable:
    if left.ndim == 2:
        return lambda left, index: load(left, index * lanes_in(left))
    return lambda left, index: item(left, index)


@inlined
def _clear_margin(arena: Array, row: Any, tangent: int) -> None:
    store(arena, row.address - lanes_in(arena), 0.0)
    store(arena, tangent + row.address - lanes_in(arena), 0.0)


@routine
def _multiply_pixels(
    program: Program, node: Any, block: Any, span: Any, arena: Array, left: Array, right: Array
) -> None:
    lanes, columns, positions, tangent = lanes_in(arena), program.columns, program.positions, program.tangent
    share, column_size = 1.0 / program.channels, node.column_size
    for index in range(block.rows, block.rows_end):
        row = program.rows[index]
        address, row_left, row_right = row.address + span.start, row.left, row.right
        _clear_margin(arena, row, tangent)
        for j in range(span.count):
            at = span.columns + j * column_size
            here, there = row_left + item(columns, at + LEFT), row_right + item(columns, at + RIGHT)
            total = load(right, there) * _left_value(left, here)
            for channel in range(1, program.channels):
                shift = channel * positions
                total = fma(load(right, there + shift * lanes), _left_value(left, here + shift), total)
            store(arena, address + j * lanes, total * share)
            if tangent:
                store(arena, tangent + address + j * lanes, 0.0)


@inlined
def _combine_rows(taps: Array, weights: Array, row: Any, arena: Array, start: int, count: int, buffer: int) -> None:
    """The vertical pass: buffer = a weighted sum of rows of the source."""
    step = WIDE * lanes_in(arena)
    first = row.taps
    for tap in range(first, row.taps_end, TAPS):
        a, b, c = start + item(taps, tap), start + item(taps, tap + 1), start + item(taps, tap + 2)
        at = row.weights + tap - first
        wa, wb, wc = item(weights, at), item(weights, at + 1), item(weights, at + 2)
        for j in range(0, count, step):
            total = fma(load_wide(arena, c + j), wc, fma(load_wide(arena, b + j), wb, load_wide(arena, a + j) * wa))
            store(arena, buffer + j, total if tap == first else total + load_wide(arena, buffer + j))


@routine
def _combine_rows_thrice(
    taps: Array, weights: Array, row: Any, arena: Array, start: int, count: int, buffer: int, terms: int
) -> None:
    """The vertical pass for correlated weights: several weighted sums of the same rows, three at a time."""
    first, last, first_weight = row.taps, row.taps_end, row.weights
    for j in range(0, count, WIDE * lanes_in(arena)):
        for term in range(0, terms, TAPS):
            a = b = c = zeros_like(load_wide(arena, 0))
            for tap in range(first, last):
                value, at = load_wide(arena, start + item(taps, tap) + j), first_weight + (tap - first) * terms + term
                a = fma(value, item(weights, at), a)
                b = fma(value, item(weights, at + 1), b)
                c = fma(value, item(weights, at + 2), c)
            store(arena, buffer + term * count + j, a)
            store(arena, buffer + (term + 1) * count + j, b)
            store(arena, buffer + (term + 2) * count + j, c)


@inlined
def _sum_of_three(arena: Array, shift: int, a: int, b: int, c: int) -> Vector:
    return load(arena, shift + a) + load(arena, shift + b) + load(arena, shift + c)


@inlined
def _combine_columns(columns: Array, at: int, size: int, arena: Array, shift: int) -> Vector:
    """The horizontal pass: the sum of one column's taps in the buffer."""
    total, tap = zeros_like(load(arena, 0)), at + FIRST_TAP
    while tap < at + size:
        total = total + _sum_of_three(arena, shift, item(columns, tap), item(columns, tap + 1), item(columns, tap + 2))
        tap += TAPS
    return total


@inlined
def _slide(window: tuple, columns: Array, at: int, arena: Array, shift: int, sources: tuple) -> tuple:
    """Both passes at once: the vertical sums at a column's three taps. Two are mostly those of the column before."""
    _, first, second = window
    if not item(columns, at + SLIDES):
        first = _sum_of_three(arena, shift + item(columns, at + FIRST_TAP), *sources)
        second = _sum_of_three(arena, shift + item(columns, at + FIRST_TAP + 1), *sources)
    return first, second, _sum_of_three(arena, shift + item(columns, at + FIRST_TAP + 2), *sources)


def _finisher(activate: Callable, with_ntk: bool) -> Callable:
    """A routine that completes one row: the horizontal pass, the bias, the shortcut and the activation."""

    @routine
    def finish(
        columns: Array, node: Any, row: Any, span: Any, arena: Array, left: Array, right: Array, tangent: int
    ) -> None:
        lanes, size, at = lanes_in(arena), node.column_size, span.columns
        direct, weight, bias, bend, random = node.direct, node.weight, node.bias, node.bend, node.random
        has_skip, skip_gain, skip_address = node.has_skip, node.skip_gain, row.skip_address
        sources = row.source_a, row.source_b, row.source_c
        row_left, row_right, first = row.left, row.right, row.address + span.start
        ntk = zero = zeros_like(load(arena, 0))
        window = ntk_window = (zero, zero, zero)
        for address in range(first, first + span.count * lanes, lanes):
            if direct:
                window = _slide(window, columns, at, arena, 0, sources)
                k = window[0] + window[1] + window[2]
                if with_ntk:
                    ntk_window = _slide(ntk_window, columns, at, arena, tangent, sources)
                    ntk = ntk_window[0] + ntk_window[1] + ntk_window[2]
            else:
                k = _combine_columns(columns, at, size, arena, 0)
                if with_ntk:
                    ntk = _combine_columns(columns, at, size, arena, tangent)
            k = fma(k, weight, bias)
            if with_ntk:
                ntk = fma(ntk, weight, k if random else zero)
            if has_skip:
                skip = skip_address + item(columns, at + SKIP)
                k = fma(load(arena, skip), skip_gain, k)
                if with_ntk:
                    ntk = fma(load(arena, tangent + skip), skip_gain, ntk)
            here, there = row_left + item(columns, at + LEFT), row_right + item(columns, at + RIGHT)
            s2, i2 = load(right, there), load(right, there + lanes)
            k, ntk = activate(k, ntk, _left_value(left, here), _left_value(left, here + 1), s2, i2, bend)
            store(arena, address, k)
            if with_ntk:
                store(arena, tangent + address, ntk)
            at += size

    return finish


_linear, _linear_ntk = _finisher(moments.unchanged, False), _finisher(moments.unchanged, True)
_rectifier, _rectifier_ntk = _finisher(moments.rectifier, False), _finisher(moments.rectifier_with_ntk, True)
_erf, _erf_ntk = _finisher(moments.erf, False), _finisher(moments.erf, True)
_gelu, _gelu_ntk = _finisher(moments.gelu, False), _finisher(moments.gelu, True)


@routine
def _record_variances(columns: Array, node: Any, row: Any, span: Any, arena: Array, profiles: Array) -> None:
    """Pairs (y, y) and (x, x) come first in their groups, so each variance is known before any pair needs it."""
    lanes = lanes_in(arena)
    for j in range(span.count):
        at = span.columns + j * node.column_size
        if item(columns, at + LEFT) * lanes == item(columns, at + RIGHT):
            variance = load(arena, row.address + span.start + j * lanes)
            size, inverse = moments.summarise(node.activation, variance, node.bend)
            store(profiles, row.right + item(columns, at + RIGHT), size)
            store(profiles, row.right + item(columns, at + RIGHT) + lanes, inverse)


@routine
def _filter(program: Program, node: Any, block: Any, span: Any, arena: Array, left: Array, right: Array) -> None:
    taps, weights, tangent = program.row_taps, program.row_weights, program.tangent
    for index in range(block.rows, block.rows_end):
        row = program.rows[index]
        _clear_margin(arena, row, tangent)
        for part in range(0 if node.direct else 2 if tangent else 1):
            start, buffer = part * tangent + span.source_start, part * tangent + program.buffer
            if node.terms == 1:
                _combine_rows(taps, weights, row, arena, start, span.source_count, buffer)
            else:
                _combine_rows_thrice(taps, weights, row, arena, start, span.source_count, buffer, node.terms)
        arguments = (program.columns, node, row, span, arena, left, right, tangent)
        if left.ndim == 2 and node.activation != LINEAR and row.left * lanes_in(arena) == row.right:
            _linear(*arguments)
            _record_variances(program.columns, node, row, span, arena, right)
        if node.activation == RECTIFIER:
            _rectifier_ntk(*arguments) if tangent else _rectifier(*arguments)
        elif node.activation == LINEAR:
            _linear_ntk(*arguments) if tangent else _linear(*arguments)
        elif node.activation == ERF:
            _erf_ntk(*arguments) if tangent else _erf(*arguments)
        else:
            _gelu_ntk(*arguments) if tangent else _gelu(*arguments)


@routine
def _contract(program: Program, block: Any, span: Any, arena: Array) -> None:
    """Weighted sums of a whole table. They are long, so they run in float64."""
    lanes, row, weights = lanes_in(arena), program.rows[block.rows], program.contraction_weights
    _clear_margin(arena, row, program.tangent)
    for part in range(2 if program.tangent else 1):
        shift, at = part * program.tangent, row.weights
        for output in range(span.count):
            total = zeros_like(in_precision_of(load(arena, 0), weights))
            for tap in range(row.taps, row.taps_end):
                start, partial = shift + item(program.row_taps, tap), zeros_like(total)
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
                    _filter(program, node, block, span, arena, left, right)
    for entry in range(len(program.results)):
        store(out, entry * lanes_in(arena), load(arena, program.tangent + program.results[entry]))


def _entry_points(version: int) -> list[Callable]:
    # Numba's cache notices edits to this file alone, but it is keyed by what a closure holds.
    def run_pairs(program: Program, arena: Array, lefts: Array, rights: Array, out: Array, stop: Array) -> int:
        for j in range(len(rights)):
            for i in range(len(lefts)):
                _run(program, arena, lefts[i], rights[j], out[j, i], stop)
        return version

    def run_selves(program: Program, arena: Array, profiles: Array, out: Array, stop: Array) -> int:
        for j in range(len(profiles)):
            _run(program, arena, profiles[j], profiles[j], out[j], stop)
        return version

    return [compiled_and_cached(function) for function in (run_pairs, run_selves)]


run_pairs, run_selves = _entry_points(code_version())
