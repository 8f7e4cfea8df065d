"""Sigma, the covariance of one filter, kept in the smallest form that describes it."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from widelimit.errors import InputError
from widelimit.model.arrays import Array, like, matrix_root, namespace, take
from widelimit.model.correlations import Correlation, Independent, MeanPool
from widelimit.support.memory import require_memory

ROUNDING = 1e-6  # relative; a covariance may have been built in float32
SHORTEST_LENGTHSCALE = 1e-4  # below it, every correlation at distance 1 is exactly 0 in floating point


@dataclass(frozen=True, eq=False)
class Stationary:
    """Sigma = weight_var * R / sum(R). The two scales are numbers, or tensors that carry gradients."""

    size: tuple[int, ...]
    weight_var: Array
    correlation: Correlation
    lengthscale: Array = 1.0

    @property
    def independent(self) -> bool:
        return type(self.correlation) is Independent or math.prod(self.size) == 1

    @property
    def is_mean(self) -> bool:
        return type(self.correlation) is MeanPool

    def by_lag(self, model: Array) -> Array:
        """Sigma[p, p'] indexed by |p - p'| along each axis, as an array of the kind of `model`."""
        lags = np.indices(self.size)
        lengthscale = like(self.lengthscale, model)
        lengthscale = namespace(model).where(lengthscale > SHORTEST_LENGTHSCALE, lengthscale, SHORTEST_LENGTHSCALE)
        if self.correlation.is_product_over_axes:
            values = namespace(model).prod(self.correlation.profile(like(lags, model) / lengthscale), axis=0)
        else:
            values = self.correlation.profile(like(np.sqrt((lags**2).sum(0)), model) / lengthscale)
        pairs_at_lag = math.prod((size - lag) * np.where(lag, 2, 1) for size, lag in zip(self.size, lags))
        return like(self.weight_var, model) * values / namespace(model).sum(values * like(pairs_at_lag, model))

    def entries(self, model: Array) -> Array:
        """The numbers that make up Sigma, in a flat array."""
        return namespace(model).reshape(self.by_lag(model), (-1,))

    def matrix(self, model: Array) -> Array:
        return take(self.entries(model), lag_indices(self.size), -1)

    @functools.cached_property
    def root(self) -> np.ndarray:
        """R with R R^T = Sigma."""
        offsets = math.prod(self.size)
        require_memory(40 * offsets**2, f"the root of a filter of {offsets:,} offsets", "use smaller images or filters")
        if self.independent:
            return math.sqrt(self.weight_var / offsets) * np.eye(offsets)
        return matrix_root(self.matrix(np.empty(0)))


@dataclass(frozen=True, eq=False)
class Explicit:
    """Sigma given entry by entry."""

    covariance: Array
    independent = False

    def entries(self, model: Array) -> Array:
        return namespace(model).reshape(self.matrix(model), (-1,))

    def matrix(self, model: Array) -> Array:
        return like(self.covariance, model)

    @functools.cached_property
    def root(self) -> np.ndarray:
        return matrix_root(self.covariance)


Prior = Stationary | Explicit


def lag_indices(size: tuple[int, ...]) -> np.ndarray:
    """For each pair of a patch's offsets, the index of |p - p'| among the lags, in row-major order."""
    index = np.zeros((1, 1), np.int32)
    for length in size:
        offsets = np.arange(length, dtype=np.int32)
        lag = np.abs(offsets[:, None] - offsets)
        index = (index[:, None, :, None] * length + lag[None, :, None, :]).reshape(len(index) * length, -1)
    return index


def check_covariance(place: str, matrix: np.ndarray) -> None:
    """Refuse a matrix that is not symmetric and positive semidefinite."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{place}: expected a square matrix, got shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise InputError(f"{place}: holds NaN or infinity; every entry must be finite")
    asymmetry = np.abs(matrix - matrix.T)
    if asymmetry.max() > ROUNDING * np.abs(matrix).max():
        i, j = np.unravel_index(asymmetry.argmax(), matrix.shape)
        raise InputError(
            f"{place}: not symmetric, as [{i}, {j}] is {matrix[i, j]:g} and [{j}, {i}] is {matrix[j, i]:g}"
        )
    eigenvalues = np.linalg.eigvalsh(matrix)
    if eigenvalues[0] < -ROUNDING * eigenvalues[-1]:
        raise InputError(
            f"{place}: not positive semidefinite (it has the eigenvalue {eigenvalues[0]:.3g}); build it as A @ A.T"
        )
