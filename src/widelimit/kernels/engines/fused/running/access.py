"""What the routines of every kind of node share.

`right` holds the profiles of a vector of images, lane by lane. `left` is the profile of one image that meets them all,
or, as a 2-D array, `right` again: then each image meets itself.

Columns are made two at a time, as one *twin* vector. Their `places` in any array are a pair of indices.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from widelimit.kernels.engines.fused.running.lanes import (
    Vector,
    filled_like,
    fma,
    halves,
    inlined,
    item,
    joined,
    lanes_in,
    load,
    store,
)
from widelimit.kernels.engines.fused.schema import Bytecode

Array = np.ndarray
Places = tuple[int, int]


class Settings(NamedTuple):
    """What an activation reads of its node. It is read once, as the compiler cannot know that no store changes it."""

    kink: float
    at_zero: float
    summaries: int
    factors: int
    factor_count: int
    sizes: Array
    first_size: int
    matrices: Array
    first_matrix: int
    is_entrywise: int


@inlined
def settings_of(program: Bytecode, node: Any) -> Settings:
    return Settings(
        node.kink,
        node.at_zero,
        node.summaries,
        node.factors,
        node.factor_count,
        program.sizes,
        node.sizes,
        program.matrices,
        node.matrices,
        node.is_entrywise,
    )


def left_value(left: Array, index: int) -> Vector:
    """The same in every lane, or not, by the type of `left`. Exists in compiled code only."""


@overload(left_value, jit_options={"forceinline": True, "_nrt": False}, strict=False)
def _left_value_by_type(left: Any, index: Any) -> Callable:
    if left.ndim == 2:
        return lambda left, index: load(left, index * lanes_in(left))
    return lambda left, index: filled_like(load(left, 0), item(left, index))


@inlined
def twin_places(columns: Array, at: int, size: int, start: int) -> Places:
    """From one field of two entries of `columns`."""
    return start + item(columns, at), start + item(columns, at + size)


@inlined
def load_two(array: Array, places: Places, shift: int) -> Vector:
    return joined(load(array, places[0] + shift), load(array, places[1] + shift))


@inlined
def left_two(left: Array, places: Places, shift: int) -> Vector:
    return joined(left_value(left, places[0] + shift), left_value(left, places[1] + shift))


@inlined
def add_to(array: Array, index: int, value: Vector) -> None:
    store(array, index, load(array, index) + value)


@inlined
def add_to_two(array: Array, places: Places, shift: int, twin: Vector) -> None:
    """One after the other, as the places may be the same."""
    first, second = halves(twin)
    add_to(array, places[0] + shift, first)
    add_to(array, places[1] + shift, second)


@inlined
def add_products_to_two(array: Array, places: Places, shift: int, twin: Vector, factor: Vector) -> None:
    first, second = halves(twin)
    first_factor, second_factor = halves(factor)
    store(array, places[0] + shift, fma(first, first_factor, load(array, places[0] + shift)))
    store(array, places[1] + shift, fma(second, second_factor, load(array, places[1] + shift)))


@inlined
def summaries(left: Array, right: Array, here: Places, there: Places) -> tuple:
    """The size and the inverse of the left image's variance, and those of the right ones'."""
    lanes = lanes_in(right)
    return left_two(left, here, 0), left_two(left, here, 1), load_two(right, there, 0), load_two(right, there, lanes)


@inlined
def clear_margin(arena: Array, row: Any, tangent: int) -> None:
    """Writes the zero that stands before a row, which a direct filter reads as padding."""
    store(arena, row.address - lanes_in(arena), 0.0)
    store(arena, tangent + row.address - lanes_in(arena), 0.0)
