"""Refuses the gradients that neither engine gets right."""

from collections.abc import Collection

import numpy as np

from widelimit.errors import InputError
from widelimit.model.activations.smooth import GELU, Erf, Sigmoid, Tanh
from widelimit.model.breaks import break_distances
from widelimit.model.gaussian import MOST_BREAKS
from widelimit.model.nonlinearity import by_quadrature
from widelimit.model.steps import Activate, Convolve, Steps, walk
from widelimit.model.variances import first_patch_moments

SMOOTH_IN_THE_VARIANCE = (Erf, GELU, Sigmoid, Tanh)  # in both engines' formulas, and by exact type


def check_bias_at_zero(steps: Steps, learnt: Collection[str], *images: np.ndarray | None) -> None:
    """Most activations' moments hold the root of each variance, so their slope at 0 may even be infinite."""
    path = _bias_before_any_other(steps, learnt)
    parts = (part for each in images if each is not None for part in first_patch_moments(steps, each))
    if path and not all(part.all() for part in parts):
        raise InputError(
            f"{path}: it is 0 and some patches are blank, so a variance is 0, where the slope may be infinite; start "
            "from a small positive value, or leave the biases that are 0 out of params"
        )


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


def _bias_before_any_other(steps: Steps, learnt: Collection[str]) -> str | None:
    """The first learnt bias that reaches any other activation while every bias so far is 0."""
    found = None
    for step in walk(steps):
        if found and isinstance(step, Activate) and type(step.activation) not in SMOOTH_IN_THE_VARIANCE:
            return found
        if isinstance(step, Convolve) and step.bias_var > 0:
            break
        if not found and f"{step.path}.bias_var" in learnt:
            found = f"{step.path}.bias_var"
    return None
