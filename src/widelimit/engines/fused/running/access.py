"""What the routines of every kind of node share.

`right` holds the profiles of a vector of images, lane by lane. `left` is the profile of one image that meets them all,
or, as a 2-D array, `right` again: then each image meets itself, and its variances are recorded on the way.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from widelimit.engines.fused.running.lanes import inlined, item, lanes_in, load, store

Array = np.ndarray


def left_value(left: Array, index: int) -> Any:
    """A vector or a scalar, by the type of `left`. Exists in compiled code only."""


@overload(left_value, jit_options={"forceinline": True, "_nrt": False}, strict=False)
def _left_value_by_type(left: Any, index: Any) -> Callable:
    if left.ndim == 2:
        return lambda left, index: load(left, index * lanes_in(left))
    return lambda left, index: item(left, index)


@inlined
def clear_margin(arena: Array, row: Any, tangent: int) -> None:
    """Writes the zero that stands before a row, which a direct filter reads as padding."""
    store(arena, row.address - lanes_in(arena), 0.0)
    store(arena, tangent + row.address - lanes_in(arena), 0.0)
