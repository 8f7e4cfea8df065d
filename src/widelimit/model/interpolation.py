"""Fixed linear maps that change the number of positions, in which each output is a weighted mean of a few inputs."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Interpolation(NamedTuple):
    """Output q is the sum over the taps t of weights[t, q] times the input at sources[t, q]."""

    length: int  # of the input
    sources: np.ndarray
    weights: np.ndarray

    @property
    def taps(self) -> int:
        return len(self.sources)

    @property
    def outputs(self) -> int:
        return self.sources.shape[1]

    @property
    def is_symmetric(self) -> bool:
        """Whether it commutes with a flip, up to rounding."""
        values = np.random.default_rng(0).random(self.length)
        straight, mirrored = ((each[self.sources] * self.weights).sum(0) for each in (values, values[::-1]))
        return np.allclose(straight, mirrored[::-1], rtol=1e-13, atol=0)


def nearest(length: int, outputs: int, step: float | None = None) -> Interpolation:
    """`step` is the distance of two outputs, in input positions. By default the outputs span the input."""
    places = np.arange(outputs) * length // outputs if step is None else np.arange(outputs) * step + 1e-9
    return Interpolation(length, np.minimum(places.astype(int), length - 1)[None], np.ones((1, outputs)))


def nearest_to_centre(length: int, outputs: int, step: float | None = None) -> Interpolation:
    """Each output takes the input that holds its centre."""
    doubled = 2 * np.arange(outputs) + 1
    places = doubled * length // (2 * outputs) if step is None else doubled * step / 2 + 1e-9
    return Interpolation(length, np.minimum(places.astype(int), length - 1)[None], np.ones((1, outputs)))


def triangular(length: int, outputs: int, step: float | None = None) -> Interpolation:
    """As `linear`, but where it shrinks, each output's triangle reaches as far as its neighbours' centres."""
    step = step or length / outputs
    reach = max(step, 1.0)
    places = (np.arange(outputs) + 0.5) * step - 0.5
    sources = np.ceil(places - reach).astype(int) + np.arange(int(2 * reach) + 1)[:, None]
    weights = np.maximum(1 - np.abs(sources - places) / reach, 0) * (sources >= 0) * (sources < length)
    return Interpolation(length, sources.clip(0, length - 1), weights / weights.sum(0))


def linear(length: int, outputs: int, step: float | None, align_corners: bool) -> Interpolation:
    """Beyond the input's first and last position, their values continue."""
    if align_corners:
        places = np.linspace(0, length - 1, outputs)
    else:
        places = np.clip((np.arange(outputs) + 0.5) * (step or length / outputs) - 0.5, 0, length - 1)
    below = places.astype(int)
    share = places - below
    return Interpolation(length, np.stack([below, np.minimum(below + 1, length - 1)]), np.stack([1 - share, share]))


def area(length: int, outputs: int) -> Interpolation:
    """The mean of all the inputs that an output overlaps."""
    starts = np.arange(outputs) * length // outputs
    ends = -(-np.arange(1, outputs + 1) * length // outputs)
    sources = starts + np.arange((ends - starts).max())[:, None]
    return Interpolation(length, np.minimum(sources, ends - 1), (sources < ends) / (ends - starts))


def over_axes(axes: Sequence[Interpolation]) -> Interpolation:
    """The one map of the positions in row-major order."""

    def both(outer: Interpolation, inner: Interpolation) -> Interpolation:
        sources = outer.sources[:, None, :, None] * inner.length + inner.sources[None, :, None, :]
        weights = np.kron(outer.weights, inner.weights)
        return Interpolation(outer.length * inner.length, sources.reshape(weights.shape), weights)

    return functools.reduce(both, axes, nearest(1, 1))
