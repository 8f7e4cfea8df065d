"""Polynomials in the place of arccos and arcsin, for the processor and the GPU alike."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial


class Series(NamedTuple):
    """Its coefficients from x^0 on, which reach the rounding error of float32 and of float64 on [0, end]."""

    single: np.ndarray
    double: np.ndarray
    end: float


def _fitted(first: float, ratio: Callable[[int], float], end: float, degrees: tuple[int, int]) -> Series:
    """Interpolates a power series, given by its first term and the ratio of its terms."""
    series = Polynomial(np.cumprod([first, *map(ratio, range(1, 80))]))
    fits = (Chebyshev.interpolate(series, degree, domain=[0, end]) for degree in degrees)
    single, double = (fit.convert(kind=Polynomial).coef.astype(float) for fit in fits)
    return Series(single, double, end)


# (sin t - t cos t) / (pi u^1.5), as a function of u = 1 - cos t
EXCESS = _fitted(math.sqrt(8) / (3 * math.pi), lambda n: (2 * n - 1) ** 2 / (4 * n * (2 * n + 3)), 1, (5, 14))
# t / (pi sin t), likewise
ANGLE_PER_SINE = _fitted(1 / math.pi, lambda n: n / (2 * n + 1), 1, (8, 18))
# arcsin(x) / x, as a function of x^2
ARCSINE_RATIO = _fitted(1, lambda n: (2 * n - 1) ** 2 / (2 * n * (2 * n + 1)), 0.25, (5, 12))
