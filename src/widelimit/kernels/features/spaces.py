"""The space in which a layer's vectors lie, and the orthonormal directions that are kept of it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse

from widelimit.model.arrays import Array, largest_magnitude, like, take
from widelimit.model.prior import Prior, Stationary

MOST_MODES = 1024  # of a stationary Sigma
ROUNDING = 1e-14  # of Sigma's largest eigenvalue


class Mirror(NamedTuple):
    """How a vector changes when the image is flipped: coordinate i becomes signs[i] times coordinate order[i].

    Where flips do not matter, it changes nothing.
    """

    order: np.ndarray
    signs: np.ndarray

    @classmethod
    def of_signs(cls, signs: np.ndarray) -> "Mirror":
        return cls(np.arange(len(signs)), signs)

    @classmethod
    def of_order(cls, order: np.ndarray) -> "Mirror":
        return cls(order, np.ones(len(order)))

    def __call__(self, vectors: Array) -> Array:
        return take(vectors, self.order, -1) * like(self.signs, vectors) if len(self.order) else vectors

    def with_each(self, inner: "Mirror") -> "Mirror":
        """Of a vector that has a whole `inner` one for each of these coordinates."""
        order = np.add.outer(self.order * len(inner.order), inner.order)
        return Mirror(order.ravel(), np.outer(self.signs, inner.signs).ravel())

    def even_part(self, vectors: Array) -> Array:
        """`vectors @ basis(1)`, in any library."""
        kept, weights = self._pairs(1)
        return take(vectors + self(vectors), kept, -1) * like(weights, vectors)

    def basis(self, parity: int) -> sparse.csc_array:
        """Orthonormal columns for the vectors that it multiplies by `parity`, which is 1 or -1."""
        kept, weights = self._pairs(parity)
        values = np.concatenate([weights, parity * self.signs[kept] * weights])
        entries = np.concatenate([kept, self.order[kept]]), np.tile(np.arange(len(kept)), 2)
        return sparse.csc_array((values, entries), shape=(len(self.order), len(kept)))

    def _pairs(self, parity: int) -> tuple[np.ndarray, np.ndarray]:
        """The first coordinate of each pair that it swaps, and each that it leaves with that parity."""
        places = np.arange(len(self.order))
        kept = np.flatnonzero((places < self.order) | ((places == self.order) & (self.signs == parity)))
        return kept, np.where(self.order[kept] == kept, 0.5, math.sqrt(0.5))


class Space(NamedTuple):
    """A vector holds its inner products with a basis, which is orthonormal unless `gram` gives its Gram matrix."""

    mirror: Mirror
    gram: Callable[[], np.ndarray] | None = None
    constant: Array = None  # the vector of a value that is the same in every channel, where a mean matters

    @classmethod
    def plain(cls, width: int) -> "Space":
        return cls(Mirror.of_signs(np.ones(width)))

    @property
    def width(self) -> int:
        return len(self.mirror.order)


def side_by_side(spaces: Sequence[Space]) -> Space:
    starts = np.cumsum([0, *(space.width for space in spaces)])
    order = np.concatenate([start + space.mirror.order for start, space in zip(starts, spaces)])
    mirror = Mirror(order, np.concatenate([space.mirror.signs for space in spaces]))

    def gram() -> np.ndarray:
        return scipy.linalg.block_diag(*(space.gram() if space.gram else np.eye(space.width) for space in spaces))

    constant = None
    for start, space in zip(starts, spaces):
        if space.constant is not None:  # of uncorrelated terms, only one can have a mean
            places = np.arange(starts[-1]) - start
            constant = take(space.constant, np.where((places >= 0) & (places < space.width), places, space.width), -1)
    return Space(mirror, gram if any(space.gram for space in spaces) else None, constant)


class Directions(NamedTuple):
    matrix: np.ndarray  # (width, kept), which multiplies vectors from the right
    signs: np.ndarray  # of each under the mirror


def principal_directions(space: Space, sample: np.ndarray | None, most: int) -> Directions:
    """Orthonormal coordinates: the `most` that hold the most of the `sample`, or without one, all."""
    gram = space.gram and space.gram()
    moments = None if sample is None else _second_moments(sample)
    matrices, variances = [], []
    for basis in map(space.mirror.basis, (1, -1)):
        count = basis.shape[1]
        inner = np.eye(count) if gram is None else basis.T @ gram @ basis
        if moments is None or not count:
            values, vectors = (
                np.zeros(count),
                scipy.linalg.solve_triangular(scipy.linalg.cholesky(inner), np.eye(count)),
            )
        else:
            values, vectors = scipy.linalg.eigh(basis.T @ moments @ basis, None if gram is None else inner)
        matrices.append(basis @ vectors)
        variances.append(values)
    kept = np.argsort(-np.concatenate(variances), kind="stable")[:most]
    return Directions(np.hstack(matrices)[:, kept], np.where(kept < len(variances[0]), 1.0, -1.0))


def _second_moments(sample: np.ndarray) -> np.ndarray:
    sample = sample.astype(float)  # whitening would magnify the rounding of a float32 sum
    sample /= largest_magnitude(sample) or 1.0
    return sample.T @ sample


def modes_of(prior: Prior, mirror: Mirror, most: int) -> Directions:
    """A root R of Sigma, with a column for each of its `most` strongest modes. `mirror` is that of the patch's offsets.

    For a large stationary patch, R R^T is Sigma as seen through a regular part of the offsets, which is never more.
    """
    offsets = len(mirror.order)
    seen = np.arange(offsets)
    if isinstance(prior, Stationary):
        seen = _regular_part(prior.size)
        lags = (np.abs(each[:, None] - each[seen]) for each in np.indices(prior.size).reshape(len(prior.size), offsets))
        sigma = np.broadcast_to(prior.by_lag(np.empty(0))[tuple(lags)], (offsets, len(seen)))
    else:
        sigma = prior.covariance
    within = Mirror.of_order(np.searchsorted(seen, mirror.order[seen]))
    roots, variances = [], []
    for basis in map(within.basis, (1, -1)):
        values, vectors = np.linalg.eigh(basis.T @ sigma[seen] @ basis)
        roots.append(sigma @ (basis @ vectors))
        variances.append(values)
    values = np.concatenate(variances)
    kept = np.argsort(-values, kind="stable")[: min(most, np.sum(values > ROUNDING * len(seen) * values.max()))]
    return Directions(np.hstack(roots)[:, kept] / np.sqrt(values[kept]), np.where(kept < len(variances[0]), 1.0, -1.0))


def _regular_part(size: tuple[int, ...]) -> np.ndarray:
    """About MOST_MODES offsets at most, which are the same from either end of each axis."""
    share = min(MOST_MODES / math.prod(size), 1) ** (1 / max(sum(length > 1 for length in size), 1))
    places = np.zeros(1, int)
    for length in size:
        spread = np.linspace(0, length - 1, math.ceil(share * length)).round().astype(int)
        half = spread[: (len(spread) + 1) // 2]
        places = np.add.outer(places * length, np.union1d(half, length - 1 - half)).ravel()
    return places
