"""The factors of an expanded activation: numbers that depend on one variance alone, and so live in the profile."""

import math
from typing import Any

from widelimit.kernels.engines.fused.running.access import Array, Places, Settings, settings_of
from widelimit.kernels.engines.fused.running.lanes import (
    Vector,
    fma,
    inlined,
    item,
    lane_sum,
    lanes_in,
    load,
    maximum,
    minimum,
    never_inline,
    routine,
    zeros_like,
)
from widelimit.kernels.engines.fused.schema import COEFFICIENTS, SUMMARIES, Bytecode


@inlined
def factor_places(settings: Settings, summaries: Places, lanes: int) -> Places:
    """Where two positions' factors begin, given where their summaries do. `lanes` is 1 for the left image."""
    start = settings.summaries * lanes
    first = (summaries[0] - start) // SUMMARIES * settings.factor_count
    second = (summaries[1] - start) // SUMMARIES * settings.factor_count
    return settings.factors * lanes + first, settings.factors * lanes + second


@inlined
def correlation(k: Vector, i1: Vector, i2: Vector) -> Vector:
    """Rounding may take it just beyond 1, which high powers would magnify."""
    return maximum(-1.0, minimum(1.0, k * (i1 * i2)))


@routine()
def record_factors(program: Bytecode, node: Any, summary: int, arena: Array, profiles: Array) -> None:
    """From one position's standard deviations, at `summary`. Each factor is a Chebyshev series on their piece."""
    never_inline()
    lanes = lanes_in(arena)
    first = factor_places(settings_of(program, node), (summary, summary), lanes)[0] // lanes
    basis = program.class_sums
    for lane in range(lanes):
        deviation = item(profiles, summary + lane)
        index = node.pieces
        while deviation < program.pieces[index].lower:
            index += 1
        piece = program.pieces[index]
        x = (2 * deviation - piece.lower - piece.upper) / (piece.upper - piece.lower)
        last = x if deviation <= piece.upper else math.nan  # beyond the planned range, which must not pass unseen
        current = 1.0
        for degree in range(COEFFICIENTS):
            arena[basis + degree] = current
            following = 2 * x * current - last
            last = current
            current = following
        for factor in range(piece.factors, piece.factors_end):
            total = zeros_like(load(arena, 0))
            for at in range(0, COEFFICIENTS, lanes):
                coefficients = load(program.factor_coefficients, factor * COEFFICIENTS + at)
                total = fma(coefficients, load(arena, basis + at), total)
            profiles[first + item(program.factor_places, factor), lane] = lane_sum(total)
