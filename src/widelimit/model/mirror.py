"""Flips: the mirror image along the last axis, and whether a network treats left and right alike."""

from collections.abc import Sequence
from typing import assert_never

import numpy as np

from widelimit.model.patches import Window
from widelimit.model.prior import Prior, Stationary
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
    walk,
)


def flipped(images: np.ndarray) -> np.ndarray:
    return images[..., ::-1]


def ignores_joint_flips(steps: Sequence[Step]) -> bool:
    """Whether k(Fx, Fx') = k(x, x'): each step commutes with the flip F, and the output has no left and right."""
    return steps[-1].spatial[-1:] in ((), (1,)) and all(map(_commutes_with_flips, walk(steps)))


def _commutes_with_flips(step: Step) -> bool:
    match step:
        case Convolve():
            return _reads_symmetrically(step.window) and _is_symmetric(step.prior, step.window)
        case Average():
            return _reads_symmetrically(step.window)
        case Resample():
            return step.axes[-1].is_symmetric
        case Multiply():
            return all(np.array_equal(gains, gains[::-1]) for gains in step.along_axes[-1:])
        case Unroll() | Activate() | Normalise() | Drop() | Add() | Join() | Gate():
            return True
        case SequenceStep():
            return False  # which only costs time
        case _:
            assert_never(step)


def _reads_symmetrically(window: Window) -> bool:
    """Whether the mirrored offset of the mirrored output reads the mirrored position."""
    if not window.axes:
        return True
    axis = window.axes[-1]
    sources = axis.sources()
    mirrored = np.where(sources < 0, -1, axis.length - 1 - sources)
    return np.array_equal(sources[::-1, ::-1], mirrored)


def _is_symmetric(prior: Prior, window: Window) -> bool:
    if isinstance(prior, Stationary) or not window.axes:
        return True
    order = flipped(np.arange(window.offsets).reshape(window.size)).ravel()
    return np.array_equal(prior.covariance, prior.covariance[np.ix_(order, order)])
