"""All that the bracket needs of a finite network, whoever draws it."""

from typing import Protocol

import numpy as np


class CovarianceSource(Protocol):
    """A network whose last layer is linear and Gaussian, so that its output is Gaussian given all before it."""

    is_gaussian: bool  # whether that covariance is fixed, so that the network equals its limit
    covariance_seconds: float  # for one draw on one core, by a fixed cost model
    covariance_bytes: int

    def covariances(self, draws: int, basis: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """basis^T Khat basis for independent draws of Khat, the covariance of one output channel: (draws, k, k)."""
