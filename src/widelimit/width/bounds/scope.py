"""What the proved bounds ask of an activation, and up to what size they go."""

import math
from collections.abc import Sequence

import numpy as np

from widelimit.errors import InputError
from widelimit.model.nonlinearity import Nonlinearity, by_quadrature, steepest_slope
from widelimit.model.record import is_built_in
from widelimit.model.steps import Activate, Average, Convolve, Step, walk
from widelimit.support.memory import require_memory

MAX_SIZE = 8192  # positions times images, in any layer
MAX_QUADRATURE_SIZE = 1024  # the same where the fourth moments have no closed form


class Unproved(Exception):
    """A condition of a bound fails. The message becomes the result's `reason`."""


def checked_lipschitz(place: str, activation: Nonlinearity) -> float:
    name = f"{place}: {activation.name}"
    if activation.lipschitz is None and is_built_in(activation):
        raise Unproved(f"{name} has no Lipschitz constant; the bracket still applies")
    if activation.lipschitz is None:
        raise Unproved(f"{name} has no Lipschitz constant; set `lipschitz` on its class, or in Activation(...)")
    if steepest_slope(activation) > activation.lipschitz:
        raise Unproved(f"{name} is steeper than its Lipschitz constant, {activation.lipschitz:g}; raise `lipschitz`")
    return activation.lipschitz


def check_size(steps: Sequence[Step], x: np.ndarray) -> None:
    sizes = [len(x) * math.prod(x.shape[2:])]
    for step in walk(steps):
        sizes.append(len(x) * step.positions)
        size = max(sizes[-1], len(x) * step.window.inputs) if isinstance(step, Convolve | Average) else sizes[-1]
        is_slow = isinstance(step, Activate) and by_quadrature(step.activation, "square_moment")
        limit = MAX_QUADRATURE_SIZE if is_slow else MAX_SIZE
        if size > limit:
            raise InputError(
                f"{step.path}: the bounds need matrices of {size:,} rows (images times positions), past the limit of "
                f"{limit:,}; use fewer or smaller images"
            )
    require_memory(
        8 * (2 * sum(size**2 for size in sizes) + 12 * max(sizes) ** 2), "the bounds", "use fewer or smaller images"
    )
