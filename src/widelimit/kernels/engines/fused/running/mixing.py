"""A1^T K A2, where each image has its matrix in its profile. The table is copied to the buffer in the order of its
positions, multiplied there from both sides, and copied out again."""

from typing import Any

from widelimit.kernels.engines.fused.running.access import Array, clear_margin, left_value
from widelimit.kernels.engines.fused.running.lanes import (
    fma,
    halves,
    inlined,
    item,
    joined,
    lanes_in,
    load,
    load_twin,
    never_inline,
    routine,
    store,
    zeros_like,
)
from widelimit.kernels.engines.fused.schema import LEFT, WIDE, Bytecode


@inlined
def _store_column(arena: Array, address: int, stride: int, near: Any, far: Any) -> None:
    a, b = halves(near)
    c, d = halves(far)
    store(arena, address, a)
    store(arena, address + stride, b)
    store(arena, address + 2 * stride, c)
    store(arena, address + 3 * stride, d)


@inlined
def _multiply(node: Any, arena: Array, profile: Array, source: int, target: int, columns: int) -> None:
    """target[j, q] is the sum over p of A[p, q] source[p, j]. It makes WIDE values of j and two of q at a time."""
    lanes = lanes_in(arena)
    side = node.width
    stride = side * lanes
    zero = zeros_like(load_twin(arena, 0))
    for j in range(0, columns, WIDE):
        for q in range(0, node.terms, 2):
            a_near = a_far = b_near = b_far = zero
            at = source + j * lanes
            weight = node.summaries + q
            for _ in range(node.classes):
                near, far = load_twin(arena, at), load_twin(arena, at + 2 * lanes)
                a, b = left_value(profile, weight), left_value(profile, weight + 1)
                a_near, a_far = fma(near, joined(a, a), a_near), fma(far, joined(a, a), a_far)
                b_near, b_far = fma(near, joined(b, b), b_near), fma(far, joined(b, b), b_far)
                at += stride
                weight += side
            _store_column(arena, target + j * stride + q * lanes, stride, a_near, a_far)
            _store_column(arena, target + j * stride + (q + 1) * lanes, stride, b_near, b_far)


@routine()
def mix(program: Bytecode, node: Any, block: Any, span: Any, arena: Array, left: Array, right: Array) -> None:
    never_inline()
    lanes = lanes_in(arena)
    table = program.buffer
    half_done = table + node.width * node.width * lanes
    rows = program.rows[block.rows : block.rows_end]
    first, end = item(program.tap_bounds, rows[0].bounds), item(program.tap_bounds, rows[0].bounds + 1)
    for part in range(2 if program.tangent else 1):
        shift = part * program.tangent
        for down in range(first, end, 2):
            source, target = shift + item(program.row_taps, down), table + item(program.row_taps, down + 1)
            for across in range(node.sizes, node.matrices, 2):
                value = load(arena, source + item(program.columns, across))
                store(arena, target + item(program.columns, across + 1), value)
        _multiply(node, arena, left, table, half_done, node.classes)
        _multiply(node, arena, right, half_done, table, node.terms)
        for row in rows:
            clear_margin(arena, row, program.tangent)
            for column in range(span.count):
                place = row.left + item(program.columns, span.columns + column * node.column_size + LEFT)
                store(arena, shift + row.address + column * lanes, load(arena, table + place))
