"""What an estimator asks of a solver."""

import abc
from collections.abc import Iterable, Iterator

import numpy as np


class Solver(abc.ABC):
    """For a Gram matrix K of n images. Every `noise` is a variance relative to `unit`. Only `solve` is required."""

    unit: float  # the mean of K's diagonal
    least_noise: float  # below it, the solution would be rounding error

    @abc.abstractmethod
    def solve(self, right: np.ndarray, noise: float) -> np.ndarray:
        """(K + noise)^-1 right, for `right` of shape (n, columns)."""

    def inverse_form(self, columns: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
        """A and B with A^T B = columns^T (K + noise)^-1 columns, which the data takes off the prior's covariance."""
        return columns, self.solve(columns, noise)

    def predictions(self, cross: np.ndarray, targets: np.ndarray, noises: Iterable[float]) -> Iterator[np.ndarray]:
        """cross (K + noise)^-1 targets, for each noise."""
        return (cross @ self.solve(targets, noise) for noise in noises)

    def log_marginal_likelihood(self, targets: np.ndarray, noise: float, scales: np.ndarray) -> float | None:
        """Of independent columns of targets, each at its output scale; None if the solver has no determinant."""
        return None
