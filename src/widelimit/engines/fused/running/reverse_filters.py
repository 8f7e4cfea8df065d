"""A filter's rows in reverse: through the activation, to the shortcut, the bias and the weight, and on to the sums.

Nothing is taped. A row's sums are made again from its source, and the activation's slopes from those.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from widelimit.engines.fused.running.access import (
    Array,
    Settings,
    add_to,
    add_to_two,
    clear_margin,
    settings_of,
    twin_places,
)
from widelimit.engines.fused.running.activations import ROUTINES
from widelimit.engines.fused.running.filters import before_activation, chooser, is_on_diagonal
from widelimit.engines.fused.running.lanes import (
    fma,
    inlined,
    item,
    lane_sum,
    lanes_in,
    load,
    load_twin,
    routine,
    store,
    zeros_like,
)
from widelimit.engines.fused.running.spreading import spread_row
from widelimit.engines.fused.running.sums import sum_row
from widelimit.engines.fused.schema import LEFT, LINEAR, RIGHT, SHORTCUT, TWIN, Program


class Adjoints(NamedTuple):
    """Where the reverse pass adds up. A variance's adjoint lies in the place of its first summary."""

    arena: Array
    left: Array  # the left profile's, with a lane for each right image
    right: Array  # the same array where each image meets itself
    products: Array
    gradient: Array  # of biases and weights, in float64


def _through_activation(slopes: Callable, with_ntk: bool) -> Callable:
    """A routine that takes a row's adjoints back through one activation, in place. Some go to the two variances."""

    @routine
    def pull(
        columns: Array,
        node: Any,
        settings: Settings,
        row: Any,
        span: Any,
        arena: Array,
        left: Array,
        right: Array,
        adjoints: Adjoints,
        sums: int,
        tangent: int,
    ) -> None:
        lanes = lanes_in(arena)
        size = node.column_size
        first = row.address + span.start
        at = span.columns
        for j in range(0, span.count * lanes, TWIN * lanes):
            k, ntk = before_activation(columns, at, node, row, arena, sums + j, tangent)
            here = twin_places(columns, at + LEFT, size, row.left)
            there = twin_places(columns, at + RIGHT, size, row.right)
            slope, by_v1, by_v2, slope_by_k, slope_by_v1, slope_by_v2 = slopes(k, settings, left, right, here, there)
            of_moment = load_twin(adjoints.arena, first + j)
            of_k = of_moment * slope
            of_v1 = of_moment * by_v1
            of_v2 = of_moment * by_v2
            if with_ntk:
                of_ntk = load_twin(adjoints.arena, tangent + first + j)
                of_slope = of_ntk * ntk
                of_k = fma(of_slope, slope_by_k, of_k)
                of_v1 = fma(of_slope, slope_by_v1, of_v1)
                of_v2 = fma(of_slope, slope_by_v2, of_v2)
                store(adjoints.arena, tangent + first + j, of_ntk * slope)
            store(adjoints.arena, first + j, of_k)
            add_to_two(adjoints.left, (here[0] * lanes, here[1] * lanes), 0, of_v1)
            add_to_two(adjoints.right, there, 0, of_v2)
            at += TWIN * size

    return pull


_pull_through_activation = chooser(
    {
        code: (_through_activation(each.slopes, False), _through_activation(each.slopes, True))
        for code, each in ROUTINES.items()
        if each.slopes
    }
)


@inlined
def _collect_variances(columns: Array, node: Any, row: Any, span: Any, adjoints: Adjoints) -> None:
    """A variance is an entry of its image against itself. In reverse that entry comes after all that read it."""
    lanes = lanes_in(adjoints.arena)
    for j in range(span.count):
        at = span.columns + j * node.column_size
        if is_on_diagonal(item(columns, at + LEFT), item(columns, at + RIGHT), adjoints.arena):
            place = row.right + item(columns, at + RIGHT)
            add_to(adjoints.arena, row.address + span.start + j * lanes, load(adjoints.right, place))
            store(adjoints.right, place, 0.0)


@inlined
def _pull_to_sums(program: Program, node: Any, row: Any, span: Any, arena: Array, adjoints: Adjoints) -> None:
    """The adjoint of `before_activation`."""
    lanes = lanes_in(arena)
    tangent = program.tangent
    size = node.column_size
    weight = node.weight
    first = row.address + span.start
    at = span.columns
    of_bias = of_weight = zero = zeros_like(load_twin(arena, 0))
    for j in range(0, span.count * lanes, TWIN * lanes):
        sums = program.sums + j
        of_k = load_twin(adjoints.arena, first + j)
        store(adjoints.arena, first + j, zero)
        if node.has_shortcut:
            shortcut = twin_places(program.columns, at + SHORTCUT, size, row.shortcut_address)
            add_to_two(adjoints.arena, shortcut, 0, of_k * node.shortcut_gain)
        if tangent:
            of_ntk = load_twin(adjoints.arena, tangent + first + j)
            store(adjoints.arena, tangent + first + j, zero)
            if node.has_shortcut:
                add_to_two(adjoints.arena, shortcut, tangent, of_ntk * node.shortcut_gain)
            if node.random:
                of_k = of_k + of_ntk
            of_weight = fma(of_ntk, load_twin(arena, tangent + sums), of_weight)
            store(adjoints.arena, tangent + sums, of_ntk * weight)
        of_bias = of_bias + of_k
        of_weight = fma(of_k, load_twin(arena, sums), of_weight)
        store(adjoints.arena, sums, of_k * weight)
        at += TWIN * size
    if node.gradient:
        adjoints.gradient[node.gradient] += lane_sum(of_bias)
        if node.terms == 1:
            adjoints.gradient[node.gradient + 1] += lane_sum(of_weight)


@inlined
def reverse_filter(
    program: Program, node: Any, block: Any, span: Any, arena: Array, left: Array, right: Array, adjoints: Adjoints
) -> None:
    columns = program.columns
    tangent = program.tangent
    settings = settings_of(program, node)
    parts = range(2 if tangent else 1)
    is_activated = node.activation != LINEAR
    for index in range(block.rows_end - 1, block.rows - 1, -1):
        row = program.rows[index]
        if is_activated or (node.gradient and node.terms == 1):
            for part in parts:
                sum_row(program, node, row, span, arena, part * tangent)
        if is_activated:
            arguments = columns, node, settings, row, span, arena, left, right, adjoints, program.sums, tangent
            _pull_through_activation(node.activation, tangent != 0, arguments)
            if left.ndim == 2 and is_on_diagonal(row.left, row.right, arena):
                _collect_variances(columns, node, row, span, adjoints)
        _pull_to_sums(program, node, row, span, arena, adjoints)
        clear_margin(adjoints.arena, row, tangent)
        for part in parts:
            spread_row(program, node, row, span, arena, adjoints.arena, adjoints.gradient, part * tangent)
