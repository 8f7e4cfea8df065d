"""Which networks the proved bounds take, and up to what size."""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from widelimit.errors import InputError
from widelimit.model.nonlinearity import Nonlinearity, by_quadrature, steepest_slope
from widelimit.model.record import is_built_in
from widelimit.model.steps import Activate, Add, Average, Convolve, Drop, Join, Multiply, Normalise, Step, Unroll, walk
from widelimit.support.memory import require_memory

MAX_SIZE = 8192  # positions times images, in any layer
MAX_QUADRATURE_SIZE = 1024  # the same where the fourth moments have no closed form
UNPROVED = {
    Join: "a concatenation",
    Unroll: "a Flatten",
    Normalise: "a LayerNorm",
    Drop: "a Dropout",
    Convolve: "a ConvLocal",
}


def bound_obstacle(steps: Sequence[Step]) -> str | None:
    """Why no bound applies. They take random layers, pooling, Lipschitz activations, and sums of Gaussian branches."""
    for step in walk(steps):
        match step:
            case Convolve() if not step.local:
                pass
            case Average() | Multiply() | Add():
                pass
            case Activate():
                if obstacle := lipschitz_obstacle(step.activation):
                    return f"{step.path}: {obstacle}"
            case Convolve() | Unroll() | Normalise() | Drop() | Join():
                return f"{step.path} is {UNPROVED[type(step)]}, for which no bound is proved; the bracket still applies"
            case _:
                assert_never(step)
    try:
        origin = _not_gaussian(steps, "the images")
    except InputError as error:
        return str(error)
    return origin and f"no random layer follows {origin}, so the limit is not Gaussian"


def _not_gaussian(steps: Sequence[Step], origin: str | None) -> str | None:
    """What the output leads back to, if that is no random layer. It refuses a sum with such a branch."""
    for step in steps:
        if isinstance(step, Convolve):
            origin = None
        elif isinstance(step, Activate):
            origin = f"the activation at {step.path}"
        elif isinstance(step, Add):
            for name, branch in step.branches.items():
                if found := _not_gaussian(branch, origin):
                    raise InputError(
                        f"{step.path} is a residual sum whose {name} hands on {found}, and a bound is proved only "
                        "where each branch leads back to a random layer"
                    )
            origin = None
    return origin


def lipschitz_obstacle(activation: Nonlinearity) -> str | None:
    if activation.lipschitz is None and is_built_in(activation):
        return f"{activation.name} has no Lipschitz constant; the bracket still applies"
    if activation.lipschitz is None:
        return f"{activation.name} has no Lipschitz constant; set `lipschitz` on its class, or in Activation(...)"
    if steepest_slope(activation) > activation.lipschitz:
        return f"{activation.name} is steeper than its Lipschitz constant, {activation.lipschitz:g}; raise `lipschitz`"
    return None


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
