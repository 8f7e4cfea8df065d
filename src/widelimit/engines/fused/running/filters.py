"""A filter's rows: the vertical sum, the horizontal sum, and the activation. Nearly all time is spent here."""

from collections.abc import Callable
from typing import Any

from widelimit.engines.fused.running import moments
from widelimit.engines.fused.running.access import Array, clear_margin, left_value
from widelimit.engines.fused.running.lanes import (
    Vector,
    fma,
    inlined,
    item,
    lanes_in,
    load,
    load_wide,
    routine,
    store,
    zeros_like,
)
from widelimit.engines.fused.schema import FIRST_TAP, LEFT, LINEAR, RIGHT, SHORTCUT, SLIDES, TAPS, WIDE, Program


@inlined
def _combine_rows(taps: Array, weights: Array, row: Any, arena: Array, start: int, count: int, buffer: int) -> None:
    """The vertical sum: buffer = a weighted sum of rows of the source."""
    step = WIDE * lanes_in(arena)
    first = row.taps
    for tap in range(first, row.taps_end, TAPS):
        a = start + item(taps, tap)
        b = start + item(taps, tap + 1)
        c = start + item(taps, tap + 2)
        at = row.weights + tap - first
        wa = item(weights, at)
        wb = item(weights, at + 1)
        wc = item(weights, at + 2)
        for j in range(0, count, step):
            total = fma(load_wide(arena, c + j), wc, fma(load_wide(arena, b + j), wb, load_wide(arena, a + j) * wa))
            store(arena, buffer + j, total if tap == first else total + load_wide(arena, buffer + j))


@routine
def _combine_rows_thrice(
    taps: Array, weights: Array, row: Any, arena: Array, start: int, count: int, buffer: int, terms: int
) -> None:
    """The vertical sum for correlated weights: several weighted sums of the same rows, three at a time."""
    first = row.taps
    last = row.taps_end
    first_weight = row.weights
    for j in range(0, count, WIDE * lanes_in(arena)):
        for term in range(0, terms, TAPS):
            a = b = c = zeros_like(load_wide(arena, 0))
            for tap in range(first, last):
                value = load_wide(arena, start + item(taps, tap) + j)
                at = first_weight + (tap - first) * terms + term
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
    """The horizontal sum: the sum of one column's taps in the buffer."""
    total = zeros_like(load(arena, 0))
    tap = at + FIRST_TAP
    while tap < at + size:
        total = total + _sum_of_three(arena, shift, item(columns, tap), item(columns, tap + 1), item(columns, tap + 2))
        tap += TAPS
    return total


@inlined
def _slide(window: tuple, columns: Array, at: int, arena: Array, shift: int, sources: tuple) -> tuple:
    """Both sums at once: the vertical sums at a column's three taps. Two are mostly those of the column before."""
    _, first, second = window
    if not item(columns, at + SLIDES):
        first = _sum_of_three(arena, shift + item(columns, at + FIRST_TAP), *sources)
        second = _sum_of_three(arena, shift + item(columns, at + FIRST_TAP + 1), *sources)
    return first, second, _sum_of_three(arena, shift + item(columns, at + FIRST_TAP + 2), *sources)


def _finisher(activate: Callable, with_ntk: bool) -> Callable:
    """A routine that completes one row: the horizontal sum, the bias, the shortcut and the activation.

    One is compiled for each activation, with and without the NTK, so that the inner loop tests for neither.
    """

    @routine
    def finish(
        columns: Array, node: Any, row: Any, span: Any, arena: Array, left: Array, right: Array, tangent: int
    ) -> None:
        # Fields are read once, since the compiler cannot know that the stores leave them alone.
        lanes = lanes_in(arena)
        size = node.column_size
        at = span.columns
        direct = node.direct
        weight = node.weight
        bias = node.bias
        kink = node.kink
        random = node.random
        has_shortcut = node.has_shortcut
        shortcut_gain = node.shortcut_gain
        shortcut_address = row.shortcut_address
        sources = row.source_a, row.source_b, row.source_c
        row_left = row.left
        row_right = row.right
        first = row.address + span.start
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
            if has_shortcut:
                shortcut = shortcut_address + item(columns, at + SHORTCUT)
                k = fma(load(arena, shortcut), shortcut_gain, k)
                if with_ntk:
                    ntk = fma(load(arena, tangent + shortcut), shortcut_gain, ntk)
            here = row_left + item(columns, at + LEFT)
            there = row_right + item(columns, at + RIGHT)
            s2 = load(right, there)
            i2 = load(right, there + lanes)
            k, ntk = activate(k, ntk, left_value(left, here), left_value(left, here + 1), s2, i2, kink)
            store(arena, address, k)
            if with_ntk:
                store(arena, tangent + address, ntk)
            at += size

    return finish


_FINISHERS = {
    code: (_finisher(plain, with_ntk=False), _finisher(both, with_ntk=True))
    for code, (plain, both) in moments.ROUTINES.items()
}
_finish_without_activation = _FINISHERS[LINEAR][0]


def _chooser(codes: list[int]) -> Callable:
    """A routine that calls the finisher of the node's activation: a chain of `if`, with a link for each code."""
    plain, with_ntk = _FINISHERS[codes[0]]
    code = codes[0]
    others = _chooser(codes[1:]) if codes[1:] else plain  # past the last, since `scope` admits no other code

    @inlined
    def finish(
        columns: Array, node: Any, row: Any, span: Any, arena: Array, left: Array, right: Array, tangent: int
    ) -> None:
        if node.activation != code:
            others(columns, node, row, span, arena, left, right, tangent)
        elif tangent:
            with_ntk(columns, node, row, span, arena, left, right, tangent)
        else:
            plain(columns, node, row, span, arena, left, right, tangent)

    return finish


_finish = _chooser(list(_FINISHERS))


@routine
def _record_variances(columns: Array, node: Any, row: Any, span: Any, arena: Array, profiles: Array) -> None:
    """Pairs (y, y) and (x, x) come first in their groups, so each variance is known before any pair needs it."""
    lanes = lanes_in(arena)
    for j in range(span.count):
        at = span.columns + j * node.column_size
        if item(columns, at + LEFT) * lanes == item(columns, at + RIGHT):
            variance = load(arena, row.address + span.start + j * lanes)
            size, inverse = moments.summarise(node.activation, variance, node.kink)
            store(profiles, row.right + item(columns, at + RIGHT), size)
            store(profiles, row.right + item(columns, at + RIGHT) + lanes, inverse)


@routine
def run_filter(program: Program, node: Any, block: Any, span: Any, arena: Array, left: Array, right: Array) -> None:
    taps = program.row_taps
    weights = program.row_weights
    tangent = program.tangent
    for index in range(block.rows, block.rows_end):
        row = program.rows[index]
        clear_margin(arena, row, tangent)
        if not node.direct:
            for part in range(2 if tangent else 1):
                start = part * tangent + span.source_start
                buffer = part * tangent + program.buffer
                if node.terms == 1:
                    _combine_rows(taps, weights, row, arena, start, span.source_count, buffer)
                else:
                    _combine_rows_thrice(taps, weights, row, arena, start, span.source_count, buffer, node.terms)
        meets_itself = left.ndim == 2  # see `access`
        row_is_on_diagonal = row.left * lanes_in(arena) == row.right
        if meets_itself and node.activation != LINEAR and row_is_on_diagonal:
            # The variances are this row's own sums, so it is made twice: first without the activation that needs them.
            _finish_without_activation(program.columns, node, row, span, arena, left, right, tangent)
            _record_variances(program.columns, node, row, span, arena, right)
        _finish(program.columns, node, row, span, arena, left, right, tangent)
