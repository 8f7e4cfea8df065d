"""What the linear steps can do to each position's second moment, without looking at pairs of positions.

By the Cauchy-Schwarz inequality, the sum of Sigma[p, p'] N[p, p'] is at most that of |Sigma[p, p']| d[p] d[p'], where
d[p]^2 = N[p, p]. That in turn is at most the sum of w[p] N[p, p], where w holds the row sums of |Sigma|. For
independent weights all three are equal.
"""

from collections.abc import Iterator

import numpy as np

from widelimit.model.arrays import take
from widelimit.model.items import pixels_of
from widelimit.model.patches import Axis
from widelimit.model.prior import Explicit
from widelimit.model.steps import Average, Convolve, Drop, Mix, Multiply, Resample, Steps, Unroll
from widelimit.support.threads import slices

MAX_MATRIX_OFFSETS = 1024
CHUNK = 2**22  # pixels


def pixel_moments(x: np.ndarray) -> np.ndarray:
    """The mean square over channels: shape (n, *spatial)."""
    return np.square(x, dtype=float).mean(1)


def first_patch_moments(steps: Steps, images: np.ndarray) -> Iterator[np.ndarray]:
    """The mean square of each patch that the first step reads, for a few images at a time."""
    first = steps[0]
    for part in slices(len(images), max(CHUNK // images[0].size, 1)):
        moments = pixel_moments(pixels_of(steps, images[part]))
        if isinstance(first, Convolve | Average) and (weights := offset_weights(first)).any():
            moments = weighted_patches(first, weights / weights.sum(), moments)
        yield moments


def largest_moments(step: Convolve | Average, moments: np.ndarray) -> np.ndarray:
    """The most that the step, without its bias, can make of `moments`, which is (n, *spatial)."""
    if isinstance(step, Average):
        return weighted_patches(step, offset_weights(step), np.sqrt(moments)) ** 2
    if step.prior.independent or step.window.offsets > MAX_MATRIX_OFFSETS:
        return weighted_patches(step, offset_weights(step), moments)
    deviations = take(np.sqrt(moments).reshape(len(moments), -1), step.window.patches, -1)
    sigma = np.abs(step.prior.matrix(moments))
    return (deviations * (sigma @ deviations)).sum(1).reshape(len(moments), *step.spatial)


def resampled(step: Resample, moments: np.ndarray, leading: int = 1) -> np.ndarray:
    """The most that the step can make of `moments`, whose spatial axes follow so many `leading` ones."""
    others = moments.shape[:leading]
    return step.apply(moments.reshape(*others, -1)).reshape(*others, *step.spatial)


def mixed_moments(step: Mix, moments: np.ndarray) -> np.ndarray:
    """The most that the step can make of `moments`. An item's own graph counts as the identity."""
    if step.matrix is None:
        return moments
    return ((np.sqrt(moments).reshape(len(moments), -1) @ np.abs(step.matrix)) ** 2).reshape(-1, *step.spatial)


def fixed_moments(step: Multiply | Unroll | Drop, moments: np.ndarray) -> np.ndarray:
    """Exactly what the step makes of `moments`, which is (n, *spatial)."""
    if isinstance(step, Multiply):
        return moments * step.gains.reshape(step.spatial) ** 2
    if isinstance(step, Unroll):
        return moments.reshape(len(moments), -1).mean(1)
    return moments * (1 + step.excess)


def offset_weights(step: Convolve | Average) -> np.ndarray:
    """w, in the shape of the window."""
    size = step.window.size
    if isinstance(step, Average):
        return np.full(size, 1 / step.window.offsets)
    if isinstance(step.prior, Explicit):
        return np.abs(step.prior.covariance).sum(1).reshape(size)
    if step.prior.independent:
        return np.full(size, step.prior.weight_var / step.window.offsets)
    sums = np.abs(step.prior.by_lag(np.empty(0)))
    for axis in range(len(size)):
        backwards = np.cumsum(sums, axis)
        sums = backwards + np.flip(backwards, axis) - sums.take([0], axis)
    return sums


def weighted_patches(step: Convolve | Average, weights: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """The sum of weights[p] moments[q(p)] at each output position q. `moments` is (n, *spatial)."""
    if step.window.covers_input:
        total = moments.reshape(len(moments), -1) @ weights.ravel()
    else:
        total = _along_axes(step.window.axes, weights, moments)
    return total.reshape(len(moments), *step.spatial)


def _along_axes(axes: tuple[Axis, ...], weights: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """One offset at a time, so that large images need no table of patches."""
    if not axes:
        return weights * moments
    sources = axes[0].sources()
    shifted = (take(moments, np.where(row < 0, axes[0].length, row), -len(axes)) for row in sources)
    return np.asarray(sum(_along_axes(axes[1:], *each) for each in zip(weights, shifted)))
