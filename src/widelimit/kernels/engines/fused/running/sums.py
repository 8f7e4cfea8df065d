"""A filter's sums for one row: down the source's rows, and then across its columns."""

from typing import Any

from widelimit.kernels.engines.fused.running.access import Array, load_two, twin_places
from widelimit.kernels.engines.fused.running.lanes import (
    Vector,
    fma,
    inlined,
    item,
    joined,
    lanes_in,
    load,
    load_twin,
    load_wide,
    store,
    zeros_like,
)
from widelimit.kernels.engines.fused.schema import FIRST_TAP, SLIDES, TAPS, TWIN, WIDE, Bytecode


@inlined
def _sum_of_three(arena: Array, shift: int, a: int, b: int, c: int) -> Vector:
    return load(arena, shift + a) + load(arena, shift + b) + load(arena, shift + c)


@inlined
def _slide(window: tuple, columns: Array, at: int, arena: Array, sources: tuple) -> tuple:
    """The vertical sums at a column's three taps. Two are mostly those of the column before."""
    _, first, second = window
    if not item(columns, at + SLIDES):
        first = _sum_of_three(arena, item(columns, at + FIRST_TAP), *sources)
        second = _sum_of_three(arena, item(columns, at + FIRST_TAP + 1), *sources)
    return first, second, _sum_of_three(arena, item(columns, at + FIRST_TAP + 2), *sources)


@inlined
def direct_sums(window: tuple, columns: Array, at: int, arena: Array, sources: tuple) -> tuple:
    """Both sums at once, for two columns of a direct filter. Returns them, and the window for the next two."""
    first = _slide(window, columns, at, arena, sources)
    second = _slide(first, columns, at + FIRST_TAP + TAPS, arena, sources)
    return joined(first[0] + first[1] + first[2], second[0] + second[1] + second[2]), second


@inlined
def sources_of(row: Any, shift: int) -> tuple:
    return shift + row.source_a, shift + row.source_b, shift + row.source_c


@inlined
def class_sum(taps: Array, bounds: Array, at: int, arena: Array, start: int) -> Vector:
    """WIDE columns of the sum of one class's rows."""
    total = zeros_like(load_wide(arena, 0))
    for tap in range(item(bounds, at), item(bounds, at + 1)):
        total = total + load_wide(arena, start + item(taps, tap))
    return total


@inlined
def _mix(weights: Array, first: int, classes: int, terms: int, arena: Array, sums: int, out: int, count: int) -> None:
    """The product of the class sums with the matrix of weights, three terms at a time."""
    step = WIDE * lanes_in(arena)
    for term in range(0, terms, TAPS):
        a = b = c = zeros_like(load_wide(arena, 0))
        for each in range(classes):
            value = load_wide(arena, sums + each * step)
            at = first + each * terms + term
            a = fma(value, item(weights, at), a)
            b = fma(value, item(weights, at + 1), b)
            c = fma(value, item(weights, at + 2), c)
        store(arena, out + term * count, a)
        store(arena, out + (term + 1) * count, b)
        store(arena, out + (term + 2) * count, c)


@inlined
def _sum_down(program: Bytecode, node: Any, row: Any, span: Any, arena: Array, shift: int) -> None:
    """Into the buffer. Rows that share their weights are added first, which saves most of the products."""
    step = WIDE * lanes_in(arena)
    start = shift + span.source_start
    count = span.source_count
    bounds = row.bounds
    classes = node.classes
    terms = node.terms
    buffer = program.buffer
    if terms == 1:
        for j in range(0, count, step):
            store(arena, buffer + j, class_sum(program.row_taps, program.tap_bounds, bounds, arena, start + j))
        return
    for j in range(0, count, step):
        for each in range(classes):
            total = class_sum(program.row_taps, program.tap_bounds, bounds + each, arena, start + j)
            store(arena, program.class_sums + each * step, total)
        _mix(program.weights, node.weights, classes, terms, arena, program.class_sums, buffer + j, count)


@inlined
def sum_row(program: Bytecode, node: Any, row: Any, span: Any, arena: Array, shift: int) -> None:
    """Into `sums`, and as yet without the node's one weight. `shift` is 0, or `tangent` for the tangent kernel."""
    columns = program.columns
    size = node.column_size
    at = span.columns
    first = shift + program.sums
    addresses = range(first, first + span.count * lanes_in(arena), TWIN * lanes_in(arena))
    if node.direct:
        sources = sources_of(row, shift)
        zero = load(arena, 0)
        window = (zero, zero, zero)
        for address in addresses:
            total, window = direct_sums(window, columns, at, arena, sources)
            store(arena, address, total)
            at += TWIN * size
        return
    _sum_down(program, node, row, span, arena, shift)
    for address in addresses:
        total = zeros_like(load_twin(arena, 0))
        for tap in range(at + FIRST_TAP, at + size):
            total = total + load_two(arena, twin_places(columns, tap, size, 0), 0)
        store(arena, address, total)
        at += TWIN * size
