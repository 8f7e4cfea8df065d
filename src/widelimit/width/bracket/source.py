"""All that the bracket needs of a finite network, whoever draws it."""

from typing import Protocol

import numpy as np


class CovarianceSource(Protocol):
    """A network whose last layer is linear and Gaussian, so that its output is Gaussian given all before it."""

    is_gaussian: bool  # whether that covariance is fixed, so that the network equals its limit
    covariance_seconds: float  # for one draw on one core, by a fixed cost model
    covariance_bytes: int

    def covariances(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """One batch of independent draws of Khat, the covariance of one output channel: (draws, size, size)."""
