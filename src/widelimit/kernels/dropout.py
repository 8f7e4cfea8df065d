"""Refuses dropout on the images where its mask does not average out.

The recursion gives an activation its input's mean variance over masks. In a hidden layer that is the variance itself,
as the channels are infinitely many. The images' channels do not grow with the width, so a mask on them leaves the
variance random. Its *noise* is the square of its relative deviation: p / (1 - p) over n, for n inputs of equal size.
"""

from typing import assert_never

import numpy as np

from widelimit.errors import InputError
from widelimit.model.items import pixels_of
from widelimit.model.prior import Explicit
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
    Steps,
    Unpack,
    Unroll,
    Weigh,
    has_dropout,
    mixes_offsets,
)
from widelimit.model.variances import CHUNK, fixed_moments, offset_weights, resampled, weighted_patches
from widelimit.support.threads import slices

MOST_NOISE = 0.04  # docs/model.md gives the kernel's error there


@np.errstate(all="ignore")
def check_masks(steps: Steps, images: np.ndarray) -> None:
    if not has_dropout(steps):
        return
    for part in slices(len(images), max(CHUNK // images[0].size, 1)):
        squares = np.square(pixels := pixels_of(steps, images[part]), dtype=float)
        exposed = np.linalg.norm(squares, axis=1) / squares.shape[1]
        is_signed = pixels.reshape(len(squares), -1).min(1) < 0
        _follow(steps, np.stack([squares.mean(1), exposed, np.zeros_like(exposed)]), is_signed, part.start)


def _follow(steps: Steps, state: np.ndarray, is_signed: np.ndarray, first: int) -> np.ndarray | None:
    """The state after the steps, or None once no mask can matter. `first` is the index of the first image.

    `state` is (3, n, *spatial): the second moment, the root sum of squares of the terms in it that a mask could still
    drop, and its deviation over masks. Deviations are added as if fully correlated, unless they are independent.
    """
    for step in steps:
        moment, exposed, deviation = state
        if not state[1:].any():
            return None
        match step:
            case Drop():
                deviation = np.sqrt((1 + step.excess) * deviation**2 + step.excess * exposed**2)
                state = fixed_moments(step, np.stack([moment, exposed, deviation]))
            case Multiply():
                state = fixed_moments(step, state)
            case Resample():
                state = resampled(step, state, leading=2)
                state[2] *= max(step.positions / step.whole.length, 1) ** 0.5  # as copies of a value share its mask
            case Unroll():
                flat = state.reshape(*state.shape[:2], -1)
                state = np.stack([flat[0].sum(-1), *np.linalg.norm(flat[1:], axis=-1)]) / flat.shape[-1]
            case Average() | Convolve():
                weights = offset_weights(step)
                state = np.stack([weighted_patches(step, weights, each) for each in state])
                if exposed.any():  # each input has a mask of its own
                    independent = np.sqrt(weighted_patches(step, weights**2, deviation**2))
                    if not mixes_offsets(step):
                        state[2] = independent
                    elif not isinstance(getattr(step, "prior", None), Explicit):
                        # The square of a sum doubles its relative deviation. Terms that cancel never average out.
                        state[2, ~is_signed] = np.minimum(state[2], 2 * independent)[~is_signed]
                if isinstance(step, Convolve):
                    state[0] += step.bias_var
                    state[1] = 0
            case Unpack() | Weigh():
                pass
            case Activate() | Normalise() | Mix() | Embed() | Attend():
                _check_noise(step.path, moment, deviation, first)
                return None
            case Gate():
                for branch in step.branches.values():
                    if (end := _follow(branch, state, is_signed, first)) is not None:
                        _check_noise(step.path, end[0], end[2], first)
                return None
            case Add() | Join():
                ends = [_follow(branch, state, is_signed, first) for branch in step.branches.values()]
                if not (parts := [share * end for share, end in zip(step.shares, ends) if end is not None]):
                    return None
                state = np.sum(parts, axis=0)
            case _:
                assert_never(step)
    return state


def _check_noise(path: str, moment: np.ndarray, deviation: np.ndarray, first: int) -> None:
    """Each position counts by its share of the image's second moment."""
    positions = tuple(range(1, moment.ndim))
    noise = np.nan_to_num(np.nansum(deviation**2 / moment, positions) / moment.sum(positions))
    if noise.max() > MOST_NOISE:
        raise InputError(
            f"{path}: Dropout on the images leaves its input's variance random at any width (by "
            f"{noise.max() ** 0.5:.0%} for image {first + noise.argmax()}), and the kernel is accurate only up to "
            f"{MOST_NOISE**0.5:.0%}; move the Dropout behind an activation, lower its p, or enlarge the first filter"
        )
