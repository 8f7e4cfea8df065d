"""The predictions of a finite Bayesian network, from draws of its last covariance on training and new images.

Targets are in units of their output scale, and the training images come first in each matrix.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg

from widelimit.errors import InputError
from widelimit.support.batches import in_batches
from widelimit.support.memory import require_memory
from widelimit.width.bracket import costs
from widelimit.width.bracket.networks import CovarianceSource

FEWEST_DRAWS = 128
USUAL_DRAWS = 4096
TRUSTED_SIZE = 100  # effective draws
WANTED_SIZE = 400
MOST_GROWTH = 8  # of the draws, towards that size
TRUSTED_ZETA = 0.25
NEXT_ORDER = 2  # times zeta and the shift; that is the bias of the mean where the training images have rank 1


class Predictions(NamedTuple):
    """Each is (new images, targets)."""

    mean: np.ndarray
    variance: np.ndarray
    mean_error: np.ndarray
    variance_error: np.ndarray


class Measured(NamedTuple):
    predictions: Predictions
    method: str | None  # "importance sampling", "expansion", or None if neither is trusted
    effective_draws: float
    zeta: float
    draws: int


class Terms(NamedTuple):
    """What each draw gives. All are (draws, new images, targets), and the first three the same along later axes."""

    log_weight: np.ndarray
    roughness: np.ndarray  # its mean says how far Delta strays under the prior
    pull: np.ndarray  # and this one's how far the targets move it
    mean: np.ndarray
    variance: np.ndarray
    mean_shift: np.ndarray
    variance_shift: np.ndarray

    @property
    def zeta(self) -> float:
        """The expansion's small parameter."""
        return float(max(self.roughness[:, 0, 0].mean(), self.pull[:, 0, 0].mean()))


class FinitePosterior:
    """`ridge` is the noise as an absolute variance."""

    def __init__(self, limit: np.ndarray, targets: np.ndarray, ridge: float) -> None:
        self._limit = limit
        self._targets = targets
        self._noise = ridge * np.eye(len(targets))
        n = len(targets)
        # With P = W^T W, everything is done where the training images' covariance is the identity.
        self._whitener = scipy.linalg.solve_triangular(self._root(limit), np.eye(n), lower=True)
        self._white_targets = self._whitener @ targets
        self._white_cross = self._whitener @ limit[:n, n:]
        # Directions that hold only noise count in neither of these, or each new image would dilute zeta.
        signal = self._whitener @ limit[:n, :n] @ self._whitener.T
        self._degrees_of_freedom = float(np.trace(signal))
        self._squared_norm = float(np.sum(self._white_targets * (signal @ self._white_targets)))  # of the GP's mean
        self.gp_mean = self._white_cross.T @ self._white_targets
        self.gp_variance = np.maximum(limit.diagonal()[n:] - (self._white_cross**2).sum(0), 0)[:, None]

    def measure(self, source: CovarianceSource, draws: int | None, rng: np.random.Generator, threads: int) -> Measured:
        size = len(self._limit)
        seconds = source.covariance_seconds + 1e-4 + 6e-10 * len(self._targets) * size**2
        affordable = max(costs.affordable_draws(seconds), FEWEST_DRAWS)
        shape = (len(Terms._fields), *self.gp_mean.shape)
        affordable = max(min(affordable, 2 * costs.DRAW_BYTES // (8 * math.prod(shape))), FEWEST_DRAWS)
        first = draws or min(affordable, USUAL_DRAWS)
        require_memory(16 * first * math.prod(shape), "holding the draws", "reduce the draws or the new images")

        def batch(count: int, rng: np.random.Generator) -> np.ndarray:
            return np.stack(np.broadcast_arrays(*self.terms(source.covariances(count, rng))), 1)

        def draw(count: int) -> np.ndarray:
            return in_batches(batch, count, shape, source.covariance_bytes + 64 * size**2, rng, threads)

        drawn = draw(first)
        posterior = self._combined(Terms(*drawn.swapaxes(0, 1)))
        is_within_reach = posterior.effective_draws * MOST_GROWTH >= TRUSTED_SIZE
        wanted = min(int(first * min(WANTED_SIZE / posterior.effective_draws, MOST_GROWTH)), affordable)
        if draws is None and is_within_reach and wanted > first:
            return self._combined(Terms(*np.concatenate([drawn, draw(wanted - first)]).swapaxes(0, 1)))
        return posterior

    def _root(self, covariances: np.ndarray) -> np.ndarray:
        n = len(self._targets)
        try:
            return np.linalg.cholesky(covariances[..., :n, :n] + self._noise)
        except np.linalg.LinAlgError:
            raise InputError(
                "noise: it is so small that a network of this width cannot fit the training images; raise `noise=` "
                "or the width"
            ) from None

    def terms(self, covariances: np.ndarray) -> Terms:
        n, outputs = self._targets.shape
        new_variances = np.einsum("sii->si", covariances)[:, n:, None]

        # Each draw's own Gaussian process, and its likelihood.
        roots = self._root(covariances)
        sides = np.concatenate([np.broadcast_to(self._targets, (len(roots), n, outputs)), covariances[:, :n, n:]], 2)
        targets, cross = np.split(np.linalg.solve(roots, sides), [outputs], 2)
        log_weight = -(targets**2).sum((1, 2)) / 2 - outputs * np.log(np.einsum("sii->si", roots)).sum(1)
        variance = new_variances - (cross**2).sum(1)[..., None]

        # The expansion in Delta. `towards` is W Delta p for each new image, and `own` is p^T Delta p.
        among = self._whitener @ (covariances[:, :n, :n] - self._limit[:n, :n]) @ self._whitener.T
        across = self._whitener @ (covariances[:, :n, n:] - self._limit[:n, n:])
        towards = across - among @ self._white_cross
        own = (
            new_variances
            - self._limit.diagonal()[n:, None]
            - (self._white_cross * (across + towards)).sum(1)[..., None]
        )
        pulled = among @ self._white_targets
        trace = np.einsum("sii->s", among)
        along_targets = (pulled * self._white_targets).sum((1, 2))
        weight = 1 + (along_targets - outputs * trace)[:, None, None] / 2
        slope = towards.mT @ self._white_targets
        roughness = (outputs * trace**2 + 2 * (among**2).sum((1, 2))) / (2 * self._degrees_of_freedom or 1.0)
        pull = along_targets**2 / (2 * self._squared_norm or 1.0)
        return Terms(
            log_weight[:, None, None],
            roughness[:, None, None],
            pull[:, None, None],
            cross.mT @ targets,
            variance,
            mean_shift=weight * slope - towards.mT @ pulled,
            variance_shift=weight * own - (towards**2).sum(1)[..., None] + slope**2,
        )

    def expansion(self, terms: Terms) -> Predictions:
        """Its errors allow for the next order, since more draws would otherwise only make it surer of its bias."""
        shifts = terms.mean_shift, terms.variance_shift
        bias = NEXT_ORDER * terms.zeta
        errors = (np.hypot(each.std(0, ddof=1) / math.sqrt(len(each)), bias * each.mean(0)) for each in shifts)
        return Predictions(self.gp_mean + shifts[0].mean(0), self.gp_variance + shifts[1].mean(0), *errors)

    def _combined(self, terms: Terms) -> Measured:
        """Sampling goes first where both are trusted, as it is exact."""
        draws = len(terms.mean)
        weights = np.exp(terms.log_weight[:, 0, 0] - terms.log_weight[:, 0, 0].max())
        weights /= weights.sum()
        size = float(1 / (weights @ weights))
        zeta = terms.zeta
        sampled = _importance_sampled(terms, weights)
        if size >= TRUSTED_SIZE:
            return Measured(sampled, "importance sampling", size, zeta, draws)
        expanded = self.expansion(terms)
        if zeta <= TRUSTED_ZETA and (expanded.variance >= 0).all():
            return Measured(expanded, "expansion", size, zeta, draws)
        unknown = np.full_like(sampled.mean, math.inf)  # a few draws' scatter would look reassuringly small
        return Measured(sampled._replace(mean_error=unknown, variance_error=unknown), None, size, zeta, draws)


def _importance_sampled(terms: Terms, weights: np.ndarray) -> Predictions:
    mean = np.tensordot(weights, terms.mean, 1)
    squares = (terms.mean - mean) ** 2
    spreads = np.maximum(terms.variance, 0) + squares  # a variance is negative only by rounding
    variance = np.tensordot(weights, spreads, 1)
    errors = (np.sqrt(np.tensordot(weights**2, each, 1)) for each in (squares, (spreads - variance) ** 2))
    return Predictions(mean, variance, *errors)
