"""Refuses the gradient in a bias that is 0, where the slope may be infinite."""

from collections.abc import Collection

import numpy as np

from widelimit.errors import InputError
from widelimit.model.activations.smooth import GELU, Erf, Sigmoid, Tanh
from widelimit.model.steps import Activate, Convolve, Steps, walk
from widelimit.model.variances import first_patch_moments

SMOOTH_IN_THE_VARIANCE = (Erf, GELU, Sigmoid, Tanh)  # in the engines' formulas, and by exact type


def check_bias_at_zero(steps: Steps, learnt: Collection[str], images: Collection[np.ndarray]) -> None:
    """Most activations' moments hold the root of each variance, so their slope at 0 may even be infinite."""
    path = _bias_before_any_other(steps, learnt)
    parts = (part for each in images for part in first_patch_moments(steps, each))
    if path and not all(part.all() for part in parts):
        raise InputError(
            f"{path}: it is 0 and some patches are blank, so a variance is 0, where the slope may be infinite; start "
            "from a small positive value, or leave the biases that are 0 out of params"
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
