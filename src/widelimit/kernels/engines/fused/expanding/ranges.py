"""How large each activation's variances can get, known before any kernel is computed."""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from widelimit.model.gaussian import fine_rule
from widelimit.model.nonlinearity import Nonlinearity
from widelimit.model.steps import (
    Activate,
    Add,
    Average,
    Convolve,
    Drop,
    Gate,
    Join,
    Multiply,
    Normalise,
    Resample,
    Step,
    Steps,
    Unroll,
)
from widelimit.model.variances import first_patch_moments, offset_weights


def largest_patch_variance(steps: Steps, images: np.ndarray) -> float:
    """The largest mean square among the patches that the first step reads."""
    return max(float(part.max()) for part in first_patch_moments(steps, images))


def follow_bound(steps: Sequence[Step], bound: float, normalised_bound: float, found: dict[Activate, float]) -> float:
    """From a bound on the input's second moments to one on the output's. Those before activations join `found`."""
    for step in steps:
        match step:
            case Convolve():
                bound = offset_weights(step).sum() * bound + step.bias_var
            case Average() | Resample() | Unroll():
                pass
            case Multiply():
                bound *= np.max(step.gains**2)
            case Normalise():  # at worst, one position holds all the variance
                bound = min(bound / (bound / step.pooled_positions + step.eps), normalised_bound) if bound else 0.0
            case Drop():
                bound *= 1 + step.excess
            case Activate():
                found[step] = bound
                bound = _largest_mean_square(step.activation, bound)
            case Add() | Join():
                bound = np.dot(
                    step.shares,
                    [follow_bound(branch, bound, normalised_bound, found) for branch in step.branches.values()],
                )
            case Gate():
                bound = math.prod(
                    [follow_bound(each, bound, normalised_bound, found) for each in step.branches.values()]
                )
            case _:
                assert_never(step)
    return bound


def _largest_mean_square(activation: Nonlinearity, variance: float) -> float:
    """Of phi, at any variance up to this one. It varies so smoothly that a coarse grid finds it within the margin."""
    z, masses = fine_rule()
    is_used = np.abs(z) < 16
    deviations = np.sqrt(variance) * np.append(2 ** -np.arange(0, 6, 0.125), 0)
    return float((activation.at_deviation(deviations[:, None], z[is_used]) ** 2 @ masses[is_used]).max())
