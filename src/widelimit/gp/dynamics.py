"""Gradient flow on squared error, in closed form (Lee et al. 2019, "Wide Neural Networks of Any Depth ...").

With Theta the training kernel and f the outputs, df/ds = -Theta (f - y). So the residual on the training set shrinks by
exp(-Theta s), and a new point moves by its kernel with the training set times A(s) (y - f0), where
A(s) = Theta^-1 (Id - exp(-Theta s)). Everything here is a matrix, and s is the *flow time*. Times may be an array,
whose axes then lead each result. All but the factorisations is on the array API, so JAX can trace it.
"""

import functools
import math
import sys
from typing import Any

import numpy as np
import scipy.linalg

from widelimit.errors import InputError, shown, warn
from widelimit.gp.solvers.spectrum import eigh_driver, require_room
from widelimit.model.arrays import Array, common_namespace, is_traced, namespace

EPSILON = float(np.finfo(float).eps)
INDEFINITE = 1e-4  # of the largest eigenvalue, or of a prior variance; a kernel in float32 goes less far below zero


def checked_times(place: str, times: Any) -> np.ndarray:
    """Of any shape. None stands for infinity."""
    try:
        values = np.asarray(math.inf if times is None else times, float)
    except (TypeError, ValueError):
        values = np.array(math.nan)
    if not values.size or not (values >= 0).all():
        raise InputError(f"{place}: expected numbers from 0 to infinity, got {shown(times)}")
    return values


class Dynamics:
    """Of one training kernel, to whose diagonal `ridge` is added."""

    def __init__(self, kernel: np.ndarray, ridge: Array = 0.0) -> None:
        require_room(len(kernel))
        self.kernel = np.array(kernel, float)
        self.kernel[np.diag_indices(len(kernel))] += ridge

    @functools.cached_property
    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """Eigenvalues, of which those within rounding error are exactly 0, and eigenvectors."""
        values, vectors = scipy.linalg.eigh(self.kernel, driver=eigh_driver(len(self.kernel)))
        if values[0] < -INDEFINITE * abs(values[-1]):
            raise InputError(f"the training kernel has the eigenvalue {values[0]:.3g}, so it is no kernel matrix")
        rounding = max(len(values) * EPSILON * values[-1], -2 * values[0])
        return np.where(values > rounding, values, 0.0), vectors

    @functools.cached_property
    def _cholesky(self) -> np.ndarray | None:
        """Far quicker than the spectrum, and enough for infinite time. None if the kernel is nearly singular."""
        factor, failure = scipy.linalg.lapack.dpotrf(self.kernel)
        if failure:
            return None
        inverse_condition, _ = scipy.linalg.lapack.dpocon(factor, np.abs(self.kernel).sum(0).max())
        return factor if inverse_condition > len(factor) * EPSILON else None

    @staticmethod
    def is_for_ever(time: Array) -> bool:
        return not is_traced(time) and not np.ndim(time) and time == math.inf

    def _exponents(self, time: Array) -> tuple[Array, Array]:
        """The eigenvalues of Theta, and those of Theta s, which are 0 in the null space at any time."""
        values = self.spectrum[0]
        xp = common_namespace(values, time)
        return values, xp.where(values > 0, xp.asarray(time)[..., None], 0) * values

    def decays(self, time: Array) -> Array:
        """The eigenvalues of exp(-Theta s)."""
        exponents = self._exponents(time)[1]
        return namespace(exponents).exp(-exponents)

    def gains(self, time: Array) -> Array:
        """The eigenvalues of A(s). No kernel with the training set reaches the null space, so there they are 0."""
        values, exponents = self._exponents(time)
        if not is_traced(exponents) and np.isinf(time).any() and not values.all():
            warn(
                "the training kernel is singular, as with repeated images, so at infinite time only the directions "
                "that it resolves are fitted"
            )
        return -namespace(exponents).expm1(-exponents) / (values + (values <= 0))

    def remaining(self, time: Array, columns: Array) -> Array:
        """exp(-Theta s) columns."""
        if self.is_for_ever(time) and self._cholesky is not None:
            return namespace(columns).zeros_like(columns)
        return self._through(self.decays(time), columns)

    def solved(self, time: Array, columns: Array) -> Array:
        """A(s) columns."""
        if self.is_for_ever(time) and self._cholesky is not None:
            solver = sys.modules["jax"].scipy.linalg if is_traced(columns) else scipy.linalg
            return solver.cho_solve((self._cholesky, False), columns)
        return self._through(self.gains(time), columns)

    def _through(self, eigenvalues: Array, columns: Array) -> Array:
        vectors = self.spectrum[1]
        return vectors @ (eigenvalues[..., None] * (vectors.T @ columns))

    def training_covariance(self, time: Array, prior: Array) -> Array:
        """Over initial outputs whose covariance is `prior`."""
        return _without_rounding(self.remaining(time, self.remaining(time, prior).mT), prior)

    def covariance(self, time: Array, cross: Array, priors: tuple[Array, ...]) -> Array:
        """Of f0(new) - cross A(s) f0(training). The `priors` are of training, new with training, and new points."""
        training, across, new = priors
        weights = self.solved(time, cross.T)
        return _without_rounding(new + (weights.mT @ training - 2 * across) @ weights, new)

    def posterior_covariance(self, time: Array, cross: Array, new: Array) -> Array:
        """The same where the prior is the training kernel itself, ridge and all."""
        return _without_rounding(new - cross @ self.solved(2 * time, cross.T), new)


def _without_rounding(covariance: Array, prior: Array) -> Array:
    """Symmetric, and 0 where only rounding took a variance below that. One that is further below stays."""
    xp = common_namespace(covariance, prior)
    is_rounding = xp.eye(len(prior), dtype=bool) & (covariance < 0) & (covariance > -INDEFINITE * prior.diagonal())
    return xp.where(is_rounding, 0, (covariance + covariance.mT) / 2)
