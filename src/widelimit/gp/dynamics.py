"""Gradient flow on squared error, in closed form (Lee et al. 2019, "Wide Neural Networks of Any Depth ...").

With Theta the training kernel and f the outputs, df/ds = -Theta (f - y). So the residual on the training set shrinks by
exp(-Theta s), and a new point moves by its kernel with the training set times A(s) (y - f0), where
A(s) = Theta^-1 (Id - exp(-Theta s)). Everything here is a matrix, and s is the *flow time*.
"""

import functools
import math
from typing import Any

import numpy as np
import scipy.linalg

from widelimit.errors import InputError, shown, warn
from widelimit.gp.solvers.spectrum import eigh_driver, require_room

EPSILON = float(np.finfo(float).eps)
INDEFINITE = 1e-4  # of the largest eigenvalue; a kernel in float32 goes less far below zero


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

    def __init__(self, kernel: np.ndarray, ridge: float = 0.0) -> None:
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

    def decays(self, time: float) -> np.ndarray:
        """The eigenvalues of exp(-Theta s)."""
        values = self.spectrum[0]
        return np.exp(-np.where(values > 0, time, 0) * values)

    def gains(self, time: float) -> np.ndarray:
        """The eigenvalues of A(s). No kernel with the training set reaches the null space, so there they are 0."""
        values = self.spectrum[0]
        if time == math.inf and not values.all():
            warn(
                "the training kernel is singular, as with repeated images, so at infinite time only the directions "
                "that it resolves are fitted"
            )
        return -np.expm1(-np.where(values > 0, time, 0) * values) / np.where(values > 0, values, 1)

    def remaining(self, time: float, columns: np.ndarray) -> np.ndarray:
        """exp(-Theta s) columns."""
        if time == math.inf and self._cholesky is not None:
            return np.zeros_like(columns)
        return self._through(self.decays(time), columns)

    def solved(self, time: float, columns: np.ndarray) -> np.ndarray:
        """A(s) columns."""
        if time == math.inf and self._cholesky is not None:
            return scipy.linalg.cho_solve((self._cholesky, False), columns)
        return self._through(self.gains(time), columns)

    def _through(self, eigenvalues: np.ndarray, columns: np.ndarray) -> np.ndarray:
        vectors = self.spectrum[1]
        return vectors @ (eigenvalues[:, None] * (vectors.T @ columns))

    def training_covariance(self, time: float, prior: np.ndarray) -> np.ndarray:
        """Over initial outputs whose covariance is `prior`."""
        return _symmetric(self.remaining(time, self.remaining(time, prior).T))

    def covariance(self, time: float, cross: np.ndarray, priors: tuple[np.ndarray, ...]) -> np.ndarray:
        """Of f0(new) - cross A(s) f0(training). The `priors` are of training, new with training, and new points."""
        training, across, new = priors
        weights = self.solved(time, cross.T)
        return _symmetric(new + (weights.T @ training - 2 * across) @ weights)

    def posterior_covariance(self, time: float, cross: np.ndarray, new: np.ndarray) -> np.ndarray:
        """The same where the prior is the training kernel itself, ridge and all."""
        return _symmetric(new - cross @ self.solved(2 * time, cross.T))


def _symmetric(matrix: np.ndarray) -> np.ndarray:
    return (matrix + matrix.T) / 2
