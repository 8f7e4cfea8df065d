"""Flat rows as images, for libraries that take only matrices."""

import math
from collections.abc import Sequence

from widelimit.errors import InputError, lengths
from widelimit.kernels.task import check_one_output
from widelimit.model.arrays import Array
from widelimit.model.network import Network, steps_on


def as_images(net: Network, rows: Array, input_shape: Sequence[int] | None) -> Array:
    """Refuses a network that would not give one number for a pair of them."""
    shape = tuple(rows.shape[1:]) if input_shape is None else lengths("input_shape", input_shape)
    if tuple(rows.shape[1:]) not in (shape, (math.prod(shape),)) or not shape:
        raise InputError(
            f"X: expected rows of {math.prod(shape)} values for input_shape={shape}, got shape {tuple(rows.shape)}"
        )
    check_one_output(steps_on(net, shape))
    return rows.reshape(len(rows), *shape)
