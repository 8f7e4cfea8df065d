"""A mean of draws with its standard error, in memory that does not grow with them."""

from typing import Any

import numpy as np


class RunningMean:
    """By Welford's method."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Any = 0.0
        self._squares: Any = 0.0  # of the deviations from the mean

    def add(self, values: np.ndarray) -> None:
        self.count += 1
        deviation = values - self.mean
        self.mean = self.mean + deviation / self.count
        self._squares = self._squares + deviation**2 * (1 - 1 / self.count)

    @property
    def standard_error(self) -> np.ndarray:
        return np.sqrt(self._squares / (self.count * (self.count - 1)))
