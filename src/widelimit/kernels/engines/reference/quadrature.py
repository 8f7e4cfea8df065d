"""Refuses the kernels and the gradients that quadrature gets wrong."""

from collections.abc import Mapping
from typing import Any

from widelimit.errors import InputError, order_of_magnitude, warn
from widelimit.kernels.task import Task
from widelimit.model.breaks import break_distances
from widelimit.model.gaussian import MOST_BREAKS
from widelimit.model.nonlinearity import by_quadrature, quadrature_error
from widelimit.model.steps import Activate, Steps, walk

QUADRATURE_TOLERANCE = 1e-8
LARGEST_QUADRATURE_ERROR = 1e-3


def check_quadrature(task: Task, largest_variances: Mapping[Any, float]) -> None:
    """Refuses a kernel that has under three digits, and says how many it has if that is under eight."""
    for step, variance in largest_variances.items():
        if not isinstance(step, Activate):
            continue
        needed = ("moment", "slope_moment") if task.kind == "ntk" else ("moment",)
        rough = [name for name in needed if by_quadrature(step.activation, name)]
        error = max((quadrature_error(step.activation, variance, name) for name in rough), default=0.0)
        place = f"{step.path}: quadrature of {step.activation.name!r}"
        if error > LARGEST_QUADRATURE_ERROR:
            raise InputError(
                f"{place} is off by a share of {error:.1g} at a variance of {variance:.3g}; it needs moderate "
                f"variances, and jumps and kinks at no more than {MOST_BREAKS} distances from zero, so scale down the "
                "images or the weights, or smooth the function"
            )
        if error > QUADRATURE_TOLERANCE:
            warn(f"{place} is accurate to a share of the order of {order_of_magnitude(error)}, and not to all digits")


def check_breaks(steps: Steps) -> None:
    """Autograd sees no jump unless the quadrature is cut at it, and in the NTK a kink is a jump of the slope."""
    for step in walk(steps):
        if not isinstance(step, Activate) or not by_quadrature(step.activation, "moment"):
            continue
        if len(break_distances(step.activation)) > MOST_BREAKS:
            raise InputError(
                f"{step.path}: {step.activation.name} has jumps or kinks at more than {MOST_BREAKS} distances from "
                "zero, so a gradient would lack their share; smooth it"
            )
