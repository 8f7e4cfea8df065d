"""A smooth activation as a Hermite series, whose length comes from its error bound.

With h_n the orthonormal Hermite polynomials and a_n(sd) = E phi(sd z) h_n(z), Mehler's formula gives
E phi(a) phi(b) = sum a_n(sd1) a_n(sd2) rho^n. By the Cauchy-Schwarz inequality, what a cut leaves out is at most the
root of the product of the two images' tails, the sums of a_n^2 beyond it. The series of phi' has the terms n a_n^2.

The factors are g_n = a_n / sd, of phi - phi(0), since those stay finite at a variance of 0.
"""

import math

import numpy as np

from widelimit.kernels.engines.fused import schema
from widelimit.kernels.engines.fused.expanding.pieces import Expansion, Piece, fitted_pieces, values_of
from widelimit.model.gaussian import fine_rule
from widelimit.model.nonlinearity import Nonlinearity, value_at_zero

DEGREES = (64, 128, 256, 512, 1024, 2048)  # that are computed, of which three quarters may be used
REACH = 16  # in standard deviations
SLOPE_ALLOWANCE = 10  # times the value's tolerance
CYCLES_PER_TERM = 2


class _Projection:
    """Onto the polynomials up to a degree. Odd and even parts go apart, so that a symmetry gives exact zeros."""

    def __init__(self, activation: Nonlinearity, at_zero: float, degree: int) -> None:
        self._activation = activation
        self._at_zero = at_zero
        z, masses = fine_rule()
        is_used = (z > 0) & (z < REACH)
        self._z = z[is_used]
        self._roots = np.sqrt(2 * masses[is_used])
        self._basis = np.empty((degree + 1, len(self._z)))
        self._basis[0] = self._roots
        self._basis[1] = self._roots * self._z
        for n in range(1, degree):
            self._basis[n + 1] = (self._z * self._basis[n] - math.sqrt(n) * self._basis[n - 1]) / math.sqrt(n + 1)

    def _parts(self, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        above = self._activation.at_deviation(deviations[:, None], self._z) - self._at_zero
        below = self._activation.at_deviation(deviations[:, None], -self._z) - self._at_zero
        scale = self._roots / (2 * deviations[:, None])
        return (above + below) * scale, (above - below) * scale

    def factors(self, deviations: np.ndarray) -> np.ndarray:
        """(deviations, degrees)."""
        factors = np.empty((len(deviations), len(self._basis)))
        for parity, part in enumerate(self._parts(deviations)):
            factors[:, parity::2] = part @ self._basis[parity::2].T
        return factors

    def is_complete(self, deviation: float, tolerance: float) -> bool:
        """Whether next to nothing lies beyond the usable degrees, or near the end of the reach."""
        deviations = np.array([deviation])
        squares = self.factors(deviations) ** 2
        masses = np.square(self._parts(deviations)).sum((0, 1))
        beyond = abs(1 - squares.sum() / masses.sum()) + masses[self._z > REACH - 1].sum() / masses.sum()
        usable = 3 * len(self._basis) // 4
        return bool(beyond <= tolerance / 10 and _tails(squares)[usable] <= tolerance / 10)


def hermite_expansion(activation: Nonlinearity, deviation: float, tolerance: float) -> Expansion | None:
    """For standard deviations up to `deviation`, or None if the series would be too long."""
    at_zero = value_at_zero(activation)
    projections = (_Projection(activation, at_zero, degree) for degree in DEGREES)
    projection = next((each for each in projections if each.is_complete(deviation, tolerance)), None)
    pieces = projection and fitted_pieces(projection.factors, deviation, at_zero, tolerance / 10)
    if not projection or not pieces or not all(projection.is_complete(each.upper, tolerance) for each in pieces):
        return None
    squares = [values_of(piece) ** 2 for piece in pieces]
    odd, even = (_counts(squares, lowest, tolerance / 2) for lowest in (1, 2))
    sizes = np.array([max(odd), max(even)])
    terms = int(sizes.sum())
    return Expansion(
        schema.HERMITE,
        [_cut(piece, counts, sizes) for piece, *counts in zip(pieces, odd, even)],
        schema.FIRST_DEGREE + terms,
        sizes,
        np.zeros(0),
        at_zero,
        cycles=20 + CYCLES_PER_TERM * terms,
        summary=f"a Hermite series of {terms} terms",
    )


def _tails(squares: np.ndarray, degrees: slice = slice(None)) -> np.ndarray:
    """The share of phi or of phi', at the worst, that the first 0, 1, 2, ... of the `degrees` leave out."""
    slopes = squares * np.arange(squares.shape[1])
    shares = [squares / squares.sum(1, keepdims=True), slopes / slopes.sum(1, keepdims=True) / SLOPE_ALLOWANCE]
    tails = np.cumsum(np.concatenate(shares)[:, degrees][:, ::-1], axis=1)[:, ::-1]
    return np.append(tails.max(0), 0.0)


def _counts(squares: list[np.ndarray], lowest: int, tolerance: float) -> list[int]:
    """Of one parity's terms on each piece: enough to meet an image of any other. One more serves the gradients.

    The machine takes them two at a time.
    """
    tails = np.array([_tails(each, slice(lowest, None, 2)) for each in squares])
    needed = np.argmax(np.sqrt(tails * tails.max(0)) <= tolerance, axis=1)
    in_twos = (needed + 2) // 2 * 2
    return np.minimum(in_twos, tails.shape[1] - 1).tolist() if needed.any() else [0] * len(squares)


def _cut(piece: Piece, counts: list[int], sizes: np.ndarray) -> Piece:
    """The factors in the order of `schema`."""
    odd, even = map(np.arange, counts)
    odd_end, even_end = schema.FIRST_DEGREE + np.cumsum(sizes)
    constants = np.outer(counts, np.eye(schema.COEFFICIENTS)[0])
    places = [[schema.ODD_COUNT, schema.EVEN_COUNT, schema.MEAN], odd_end - 1 - odd, even_end - 1 - even]
    degrees = np.concatenate([[0], 1 + 2 * odd, 2 + 2 * even])
    coefficients = np.concatenate([constants, piece.coefficients[degrees]])
    return piece._replace(places=np.concatenate(places), coefficients=coefficients)
