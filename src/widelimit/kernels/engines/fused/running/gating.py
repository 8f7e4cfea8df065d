"""The product of two tables, forward and in reverse: K = K1 K2, and Theta = Theta1 K2 + K1 Theta2."""

from typing import Any

from widelimit.kernels.engines.fused.running.access import Array, add_to, clear_margin
from widelimit.kernels.engines.fused.running.lanes import (
    fma,
    inlined,
    item,
    lanes_in,
    load,
    never_inline,
    routine,
    store,
)
from widelimit.kernels.engines.fused.schema import FIRST_TAP, SHORTCUT, Bytecode


@inlined
def _addresses(program: Bytecode, node: Any, row: Any, span: Any, column: int, arena: Array) -> tuple:
    """Of one entry, and of its two factors."""
    at = span.columns + column * node.column_size
    first = row.source_a + item(program.columns, at + FIRST_TAP)
    second = row.shortcut_address + item(program.columns, at + SHORTCUT)
    return row.address + span.start + column * lanes_in(arena), first, second


@routine()
def gate(program: Bytecode, node: Any, block: Any, span: Any, arena: Array) -> None:
    never_inline()
    tangent = program.tangent
    for row in program.rows[block.rows : block.rows_end]:
        clear_margin(arena, row, tangent)
        for column in range(span.count):
            out, first, second = _addresses(program, node, row, span, column, arena)
            k1, k2 = load(arena, first), load(arena, second)
            store(arena, out, k1 * k2)
            if tangent:
                store(arena, tangent + out, fma(load(arena, tangent + first), k2, k1 * load(arena, tangent + second)))


@routine()
def reverse_gate(program: Bytecode, node: Any, block: Any, span: Any, arena: Array, adjoints: Array) -> None:
    never_inline()
    tangent = program.tangent
    for row in program.rows[block.rows : block.rows_end]:
        clear_margin(adjoints, row, tangent)
        for column in range(span.count):
            out, first, second = _addresses(program, node, row, span, column, arena)
            of_k, of_ntk = load(adjoints, out), load(adjoints, tangent + out)
            store(adjoints, out, 0.0)
            store(adjoints, tangent + out, 0.0)
            for own, other in ((first, second), (second, first)):
                add_to(adjoints, own, of_k * load(arena, other))
                if tangent:
                    add_to(adjoints, own, of_ntk * load(arena, tangent + other))
                    add_to(adjoints, tangent + own, of_ntk * load(arena, other))
