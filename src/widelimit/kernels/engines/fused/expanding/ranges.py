"""How large each activation's variances can get, known before any kernel is computed."""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from widelimit.kernels.task import Task
from widelimit.model.gaussian import fine_rule
from widelimit.model.items import unpacked
from widelimit.model.nonlinearity import Nonlinearity
from widelimit.model.steps import (
    Activate,
    Add,
    Attend,
    Average,
    Convolve,
    Drop,
    Embed,
    Gate,
    Join,
    Mix,
    Multiply,
    Normalise,
    Resample,
    Step,
    Steps,
    Unpack,
    Unroll,
    Weigh,
)
from widelimit.model.variances import first_patch_moments, offset_weights


def largest_patch_variance(steps: Steps, images: np.ndarray) -> float:
    """The largest mean square among the patches that the first step reads."""
    return max(float(part.max()) for part in first_patch_moments(steps, images))


def largest_graph_gain(steps: Steps, images: np.ndarray) -> float:
    """The largest sum of the sizes of the weights that reach one node, in the images' own graphs."""
    graphs = unpacked(steps, images.reshape(*images.shape[:2], -1)).weights
    return next((float(np.abs(each).sum(-2).max()) for step, each in graphs.items() if isinstance(step, Mix)), 1.0)


def follow_bound(steps: Sequence[Step], bound: float, task: Task, found: dict[Activate, float]) -> float:
    """From a bound on the input's second moments to one on the output's. Those before activations join `found`."""
    for step in steps:
        match step:
            case Convolve():
                bound = offset_weights(step).sum() * bound + step.bias_var
            case Average() | Resample() | Unroll() | Unpack() | Weigh():  # a mask's gains only complete a mean
                pass
            case Mix():
                bound *= (task.largest_graph_gain if step.matrix is None else np.abs(step.matrix).sum(0).max()) ** 2
            case Embed() | Attend():
                bound = math.inf
            case Multiply():
                bound *= np.max(step.gains**2)
            case Normalise():  # at worst, one position holds all the variance
                bound = (
                    min(bound / (bound / step.pooled_positions + step.eps), task.largest_normalised_variance)
                    if bound
                    else 0.0
                )
            case Drop():
                bound *= 1 + step.excess
            case Activate():
                found[step] = bound
                bound = _largest_mean_square(step.activation, bound)
            case Add() | Join():
                bound = np.dot(
                    step.shares,
                    [follow_bound(branch, bound, task, found) for branch in step.branches.values()],
                )
            case Gate():
                bound = math.prod([follow_bound(each, bound, task, found) for each in step.branches.values()])
            case _:
                assert_never(step)
    return bound


def _largest_mean_square(activation: Nonlinearity, variance: float) -> float:
    """Of phi, at any variance up to this one. It varies so smoothly that a coarse grid finds it within the margin."""
    z, masses = fine_rule()
    is_used = np.abs(z) < 16
    deviations = np.sqrt(variance) * np.append(2 ** -np.arange(0, 6, 0.125), 0)
    return float((activation.at_deviation(deviations[:, None], z[is_used]) ** 2 @ masses[is_used]).max())
