"""Refuses a kernel that sinks, in any layer, to where floating point loses digits that matter to the result.

Overflow shows itself as infinity, but underflow leaves no trace. So each position's second moment is followed through
the network twice: as it is, and with the precision's smallest number added at every step. A layer may underflow
without harm, as when a bias follows it; then the two still agree at the end.
"""

from collections.abc import Sequence
from typing import assert_never

import numpy as np

from widelimit.errors import InputError
from widelimit.model.items import pixels_of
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
    SequenceStep,
    Step,
    Unpack,
    Unroll,
    Weigh,
    mixes_offsets,
    walk,
)
from widelimit.model.variances import (
    fixed_moments,
    largest_moments,
    mixed_moments,
    offset_weights,
    pixel_moments,
    resampled,
    weighted_patches,
)

MARGIN = 1e3  # above the smallest normal number
NODES, MASSES = np.polynomial.hermite_e.hermegauss(4)  # exact for rectifiers, and of the right size for the others


@np.errstate(all="ignore")
def check_underflow(steps: tuple[Step, ...], x: np.ndarray, dtype: str) -> None:
    """The faintest image stands for all."""
    x = pixels_of(steps, x)
    pixels = tuple(range(1, x.ndim))
    peaks = np.maximum(x.max(pixels).astype(float), -x.min(pixels).astype(float))
    index = int(np.argmin(np.where(peaks > 0, peaks, np.inf)))
    image = x[index : index + 1].astype(float)
    tiny = float(np.finfo(dtype).tiny)
    if _least_possible(steps, image) > MARGIN * tiny:
        return
    plain = pixel_moments(image)
    start = np.concatenate([plain, plain + np.where(image.any(1), tiny, 0)])
    places = ["the input"] if _has_sunk(start) else []
    if _has_sunk(_follow(steps, start, tiny, places)):
        remedy = ", or use `dtype='float64'`" if dtype == "float32" else ""
        raise InputError(
            f"the kernel underflows {dtype} at {places[0]}, for image {index}; "
            f"scale the images or weight_var up{remedy}"
        )


def _least_possible(steps: tuple[Step, ...], image: np.ndarray) -> float:
    """A floor under every moment that `_follow` would find not to be zero. It clears nearly all networks at no cost."""
    least = np.abs(image).min(where=image != 0, initial=1.0) ** 2 / image.shape[1]
    for step in walk(steps):
        match step:
            case Convolve() | Average():
                weights = offset_weights(step)
                least *= weights.min(where=weights > 0, initial=1.0)
                if mixes_offsets(step):
                    least /= step.window.offsets
                if isinstance(step, Convolve) and step.bias_var:
                    least = min(least, step.bias_var)
            case Activate():
                least = min(least, _mean_square(step.activation, np.array([least]))[0])
            case Multiply():
                least *= min(step.factor * step.factor, 1.0) if step.factor else 1.0
            case Resample():
                least *= step.whole.weights.min(where=step.whole.weights > 0, initial=1.0) ** 2
            case Unroll():
                least /= step.window.inputs
            case Normalise():
                least /= 1 + step.eps
            case Mix() if step.matrix is not None:
                least *= np.abs(step.matrix).min(where=step.matrix != 0, initial=1.0) ** 2
            case Drop() | SequenceStep():
                pass
            case Add() | Join():
                least *= min(step.shares)  # the branches were walked
            case Gate():
                least **= len(step.branches)
            case _:
                assert_never(step)
    return least


def _follow(steps: Sequence[Step], moments: np.ndarray, tiny: float, places: list[str]) -> np.ndarray:
    """`moments` holds the plain ones and the padded ones. Each step at which they are apart joins `places`."""
    for step in steps:
        padded = moments[1:]
        match step:
            case Convolve() | Average():
                weights = offset_weights(step)
                # What is exactly zero stays so. Elsewhere both the weights and the sums may underflow.
                reach = np.where(padded > 0, 1 + padded, 0)
                moments = largest_moments(step, moments)
                moments[1:] += tiny * weighted_patches(step, np.sign(weights), reach) / step.window.offsets
                if isinstance(step, Convolve) and step.bias_var:
                    moments += step.bias_var
                    moments[1:] += tiny
            case Activate():
                moments = _mean_square(step.activation, moments)
                moments[1:] += np.where(moments[1:] > 0, tiny, 0)
            case Multiply() | Unroll() | Drop():
                moments = fixed_moments(step, moments)
                if isinstance(step, Multiply) and step.factor:
                    moments[1:] += np.where(padded > 0, tiny * (1 + padded), 0)
            case Resample():
                moments = resampled(step, moments)
            case Normalise():
                flat = moments.reshape(2, -1)
                moments = (flat * step.gains(flat) ** 2).reshape(moments.shape)
            case Add() | Join():
                branches = [_follow(branch, moments, tiny, places) for branch in step.branches.values()]
                moments = np.tensordot(step.shares, branches, 1)
            case Gate():
                factors = np.array([_follow(branch, moments, tiny, places) for branch in step.branches.values()])
                moments = factors.prod(0)
                moments[1:] += np.where(factors[:, 1:].all(0), tiny, 0)
            case Mix():
                moments = mixed_moments(step, moments)
            case Embed():
                moments = moments + step.covariance.diagonal().reshape(step.spatial)
            case Attend():
                moments = _follow(step.branches["values"], moments, tiny, places)
            case Unpack() | Weigh():
                pass
            case _:
                assert_never(step)
        if _has_sunk(moments):
            places.append(step.path)
    return moments


def _has_sunk(moments: np.ndarray) -> bool:
    plain, padded = moments
    return bool(MARGIN * np.max(padded - plain) > np.max(plain))


def _mean_square(activation: Nonlinearity, variances: np.ndarray) -> np.ndarray:
    return activation.at_deviation(np.sqrt(variances)[..., None], NODES) ** 2 @ (MASSES / MASSES.sum())
