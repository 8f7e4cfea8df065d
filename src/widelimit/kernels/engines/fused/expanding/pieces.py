"""An expansion's factors as functions of the standard deviation: polynomials, on pieces of its range."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from widelimit.kernels.engines.fused.schema import COEFFICIENTS

POINTS = chebyshev.chebpts1(COEFFICIENTS)
INTERPOLATION = np.linalg.inv(chebyshev.chebvander(POINTS, COEFFICIENTS - 1))
RATIOS = (0.0, 2**-0.5, 2**-0.25, 2**-0.125)  # of a piece's two ends; the first that fits is taken
FAINTEST = 1e-7  # of the largest standard deviation; the last piece takes all that is fainter
ROUNDING = 8 * np.finfo(float).eps


class Piece(NamedTuple):
    lower: float
    upper: float
    places: np.ndarray  # of the factors that are not 0 here
    coefficients: np.ndarray  # (those factors, COEFFICIENTS), in Chebyshev's basis


@dataclass(frozen=True, eq=False)
class Expansion:
    """All that the machine needs of an activation, for variances up to a bound."""

    code: int  # of its routine
    pieces: list[Piece]  # from the brightest to 0
    factor_count: int
    sizes: np.ndarray  # these two are the routine's own
    matrices: np.ndarray
    at_zero: float
    cycles: int  # roughly, for one vector
    summary: str  # for the user


def deviations_on(lower: float, upper: float) -> np.ndarray:
    return lower + (upper - lower) * (POINTS + 1) / 2


def fitted_pieces(
    factors_at: Callable[[np.ndarray], np.ndarray], largest: float, at_zero: float, tolerance: float
) -> list[Piece] | None:
    """Down from the largest standard deviation, or None if polynomials do not fit.

    `factors_at` gives a row for each standard deviation, whose length is the size of (phi - phi(0)) / sd. Errors are
    relative to that, so a faint image is as exact as a bright one.
    """
    pieces: list[Piece] = []
    upper = largest
    while upper:
        is_last = upper < FAINTEST * largest
        fits = (_fit(factors_at, ratio * upper, upper, at_zero, tolerance, is_last) for ratio in RATIOS)
        piece = next(filter(None, fits), None)
        if piece is None or (is_last and piece.lower):
            return None
        pieces.append(piece)
        upper = piece.lower
    return pieces


def _fit(
    factors_at: Callable, lower: float, upper: float, at_zero: float, tolerance: float, is_last: bool
) -> Piece | None:
    deviations = deviations_on(lower, upper)
    values = factors_at(deviations)
    sizes = np.linalg.norm(values, axis=1)
    if not lower and not at_zero and not is_last and sizes.min() < sizes.max() / 4:
        return None  # it vanishes faster than x does, as x^2 does, so only short pieces keep its digits
    coefficients = INTERPOLATION @ values
    noise = ROUNDING * abs(at_zero) / deviations.min()  # of subtracting phi(0)
    if not math.sqrt(np.square(coefficients[-2:]).sum()) <= tolerance * sizes.max() + noise:
        return None
    return Piece(lower, upper, np.arange(values.shape[1]), coefficients.T)


def values_of(piece: Piece) -> np.ndarray:
    """At the piece's own points: (points, factors)."""
    return chebyshev.chebval(POINTS, piece.coefficients.T).T
