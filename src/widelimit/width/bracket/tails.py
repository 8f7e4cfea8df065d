"""Whether the draws can speak for the mean, and a ceiling on the output's variance for when they cannot.

In a network that is deep for its width, the last layer's covariance is a product of many random factors. Draws too rare
to be seen then carry much of its mean, and an upper limit that averages the draws is too low.
"""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from widelimit.model.activations.rectifiers import Abs, LeakyReLU, ReLU
from widelimit.model.activations.smooth import GELU, Erf, Tanh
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
    SequenceStep,
    Step,
    Unroll,
)
from widelimit.model.variances import fixed_moments, largest_moments, pixel_moments, resampled

DRAWS_PER_CUBED_SKEW = 16  # measured: on ReLU chains the upper limit misses only with fewer
ROUNDING = 1e-9


def is_heavy(variances: np.ndarray, eigenvalues: np.ndarray) -> bool:
    """A heuristic. `variances[i, j]` is draw i's variance along K's eigenvector j."""
    traces = variances.sum(1)
    # At any width the mean misses K by less than the draws scatter, unless they have missed a part of their law.
    if eigenvalues.sum() - traces.mean() > variances.std(0).sum() + ROUNDING:
        return True
    if traces.std() <= ROUNDING:
        return False
    skew = np.mean(((traces - traces.mean()) / traces.std()) ** 3)
    return bool(DRAWS_PER_CUBED_SKEW * skew**3 > len(traces))


@np.errstate(all="ignore")
def trace_ceiling(steps: Sequence[Step], x: np.ndarray) -> float:
    """A proved bound on the mean squared norm of one output channel, at any width. It may be infinite.

    For a chain of rectifiers and independent weights it is exact, and equals tr K.
    """
    total = float(_ceilings(steps, pixel_moments(x), is_gaussian=False)[0].sum())
    return math.inf if math.isnan(total) else total


def _ceilings(steps: Sequence[Step], moments: np.ndarray, is_gaussian: bool) -> tuple[np.ndarray, bool]:
    """`is_gaussian` says whether the values are centred Gaussians given the layer before, which a sum is not."""
    for step in steps:
        match step:
            case Convolve():
                moments = largest_moments(step, moments) + step.bias_var
                is_gaussian = True
            case Average():
                moments = largest_moments(step, moments)
            case Resample():
                moments = resampled(step, moments)
            case Activate():
                moments = _activated(step.activation, moments, is_gaussian)
                is_gaussian = False
            case Multiply() | Unroll() | Drop():
                moments = fixed_moments(step, moments)
                is_gaussian = is_gaussian and isinstance(step, Multiply)
            case Normalise():  # the mean square of all that is normalised together is at most 1
                moments = np.full_like(moments, step.pooled_positions)
                is_gaussian = False
            case Add() | Join():
                branches = [_ceilings(each, moments, is_gaussian)[0] for each in step.branches.values()]
                moments = np.tensordot(step.shares, branches, 1)
                is_gaussian = False
            case Gate() | SequenceStep():  # a product's factors have correlated sizes, and items their own gains
                moments, is_gaussian = np.full((len(moments), *step.spatial), math.inf), False
            case _:
                assert_never(step)
    return moments, is_gaussian


def _activated(activation: Nonlinearity, moments: np.ndarray, is_gaussian: bool) -> np.ndarray:
    """The most that E phi(z)^2 can be, given E z^2. A subclass may be any function, so types are matched exactly."""
    kind = type(activation)
    if activation in (Tanh(), Erf()):  # phi(z)^2 is concave in z^2, so Jensen's inequality applies
        return activation.moment(moments, moments, moments) if is_gaussian else activation(np.sqrt(moments)) ** 2
    if kind is GELU:  # phi(z)^2 + phi(-z)^2 <= z^2
        return moments / 2 if is_gaussian else moments
    if kind in (ReLU, LeakyReLU, Abs) and is_gaussian:
        return activation.moment(moments, moments, moments)
    if activation.lipschitz is None:
        return np.full_like(moments, math.inf)
    return (np.abs(activation(np.zeros(1)))[0] + activation.lipschitz * np.sqrt(moments)) ** 2
